package msg

// A message for a buffer on a GPU. One that is offered goes there as any transfer
// does. One that is eager first arrives whole, and is then uploaded.

import (
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
)

// DataToGPU is [move.GPUReceiver.ToGPU] for Data frames.
func (e *Messages) DataToGPU(h transport.Header, data []byte) bool {
	t := e.fetching(h.A)
	if t != nil && !t.OnGPU() {
		return false
	}
	t.Data(h.B, data)
	return true
}

// upload cannot be cancelled: the message is the receive's, and it only waits for the GPU.
func (r *receive) upload(data []byte) {
	r.message = nil
	r.e.path.Stage(r.buf.Buffer(), data, func(err error) {
		if err != nil {
			r.finish(err)
		} else {
			r.filled()
		}
	})
}

func (c *call) upload(data []byte) {
	c.offer, c.uploading = nil, true
	c.releaseID()
	c.e.path.Stage(c.reply.Buffer(), data, func(err error) {
		if c.uploading = false; err != nil {
			c.finish(err)
		} else {
			c.filled()
		}
	})
}

// gather has an eager answer arrive on the host.
func (c *call) gather() {
	c.onGPU = c.reply.Buffer()
	c.reply.Reset(layout.Bytes(make([]byte, min(c.Len, c.onGPU.Len()))))
}

// gathered follows the last of that.
func (c *call) gathered() {
	data := c.reply.Buffer().Run()
	c.reply.Reset(c.onGPU)
	c.upload(data)
}
