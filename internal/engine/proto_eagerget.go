package engine

// An eager get is an offer that the receiver fetches at once, matched or not.
// Data that the link cannot read where it lies is first packed into a fragment.

import (
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	fragmentSize = 256 << 10
	// Fragments pin memory on RDMA, so few may be out and fewer are kept.
	maxFragments  = 8
	keptFragments = 4
)

func costEagerGet(c costing) (choose.Line, bool) {
	line := c.direct()
	if c.key.Class() != layout.Contiguous {
		line = choose.Line{Overhead: c.Direct + c.packing(), PerByte: c.DirectByte + memoryByte}
	}
	line.Min, line.Max = 1, fragmentSize
	line.Overhead += 2 * c.trip()
	// It costs a second copy if it is not matched, and then spares the sender the wait.
	if c.key.Flags()&choose.FreeSoon == 0 {
		line.Overhead += c.Frame
	} else {
		line.Overhead -= c.Frame
	}
	return line, c.unsynced() && c.canGet()
}

// A fragment is memory that the peer can read.
type fragment struct {
	data         []byte
	registration transport.Registration // nil until a device has needed it
}

type fragmentPool struct {
	idle []*fragment
	out  int
}

func (p *fragmentPool) get() *fragment {
	if p.out == maxFragments {
		return nil
	}
	p.out++
	if last := len(p.idle) - 1; last >= 0 {
		f := p.idle[last]
		p.idle = p.idle[:last]
		return f
	}
	return &fragment{data: make([]byte, fragmentSize)}
}

func (p *fragmentPool) put(f *fragment) {
	if p.out--; len(p.idle) < keptFragments {
		p.idle = append(p.idle, f)
	} else {
		f.free()
	}
}

func (p *fragmentPool) trim() {
	for _, f := range p.idle {
		f.free()
	}
	p.idle = nil
}

func (f *fragment) free() {
	if f.registration != nil {
		f.registration.Close()
	}
}

// exposable returns o's data as one run that the link can read.
func (e *Endpoint) exposable(o *op) ([]byte, bool) {
	if o.fragment != nil {
		return o.fragment.data[:o.size], true
	}
	data, ok := o.buf.Buffer().Contiguous()
	if ok && memory.Address(data)%uint64(max(1, e.route.caps.GetAlign)) == 0 {
		return data, true
	}
	if o.protocol != protoEagerGet {
		return nil, false
	}
	if o.fragment = e.w.fragments.get(); o.fragment == nil {
		return nil, false
	}
	data = o.fragment.data[:o.size]
	o.buf.Pack(data, 0)
	return data, true
}
