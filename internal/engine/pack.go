package engine

// Scattered data is packed straight into the link's buffers, with two exceptions
// that go through memory in this processor's cache.

import (
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/layout"
)

// packAsideFrom is the shortest frame that a link over shared memory may copy
// faster from one run than the pieces could be stored in its ring.
const packAsideFrom = 8 << 10

// packAside returns n bytes of c in one run, which lasts until the next call.
func (r *route) packAside(c *layout.Cursor, off, n int) []byte {
	if len(r.packed) < n {
		r.packed = make([]byte, max(n, pipelineFragment))
	}
	c.Pack(r.packed[:n], off)
	return r.packed[:n]
}

// sendPackedNow takes a small message of any layout down the short path.
func (e *Endpoint) sendPackedNow(tag uint64, buf layout.Buffer, flags choose.Flags) bool {
	if buf.Len() > e.quick || flags&choose.Sync != 0 || buf.Err() != nil {
		return false
	}
	if data, ok := buf.Contiguous(); ok {
		return e.sendNow(tag, data, flags)
	}
	var c layout.Cursor
	c.Reset(buf)
	return e.sendNow(tag, e.route.packAside(&c, 0, buf.Len()), flags)
}
