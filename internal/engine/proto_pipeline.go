package engine

// The pipeline sends an offered message in frames, once the receiver has asked
// for it. It works on every link, and is what the other protocols fall back on.

import (
	"math"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

func costPipeline(c costing) (choose.Line, bool) {
	line := choose.Line{Max: math.MaxInt, Overhead: 4*c.trip() + 2*c.Frame + c.packing(), PerByte: c.Byte}
	if c.caps.MaxGather > 0 {
		line.Overhead += c.gathering()
		line.PerByte = min(c.Byte, c.GatherByte)
	}
	return line, true
}

// gathers reports whether what o has left is better sent from where it lies.
func (e *Endpoint) gathers(o *op) bool {
	const minGather = 16 << 10
	buf := o.buf.Buffer()
	return e.route.caps.MaxGather > 0 && o.end-o.off >= minGather && buf.Len()/buf.Pieces() >= minPiece/4
}

// stepBulk sends one frame of what the peer has asked for.
func (e *Endpoint) stepBulk(o *op) int {
	h := transport.Header{Op: wire.Data, A: o.id, B: uint64(o.off)}
	if o.kind == opServe {
		h.Op = wire.GetData
	}
	n := e.emit(h, o, e.gathers(o))
	if n == blocked {
		return blocked
	}
	if o.advance(n); o.off == o.end {
		o.queue.remove()
		if o.kind == opServe {
			e.endServe(o, wire.OK)
		}
	}
	return n
}

func (e *Endpoint) onData(id, off uint64, data []byte) {
	if o := e.fetching(id); o != nil && e.storePulled(o, off, data) {
		e.continueFetch(o)
	}
}

// storePulled stores the next bytes that the peer owes.
func (e *Endpoint) storePulled(o *op, off uint64, data []byte) bool {
	if !o.pulled.expects(off, len(data)) {
		e.broke("it sent data that was not asked for")
		return false
	}
	o.store(o.pulled.off, data)
	o.pulled.off += len(data)
	o.touched = true
	return true
}
