package conn

import (
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// CommitNothing gives up room that was reserved and could not be filled. A link
// cannot take a reservation back, so it leaves as a frame that the peer ignores.
func (c *Conn) CommitNothing(room []byte) {
	clear(room)
	c.Link.Commit(transport.Header{Op: wire.Keepalive})
}
