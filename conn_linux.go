package weft

import (
	"syscall"

	"github.com/weft-hpc/weft/internal/base/rawconn"
)

// SyscallConn lets a connection pool peek at an idle stream, as it would at a socket.
func (c *conn) SyscallConn() (syscall.RawConn, error) { return rawconn.New(peeker{c}), nil }

type peeker struct{ *conn }

func (p peeker) Peek(b []byte, wait bool) (int, error) {
	n, err := p.e.e.Stream.Peek(b, wait)
	return n, p.wrap("read", err)
}
