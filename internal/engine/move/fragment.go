package move

import (
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// Fragments pin memory on RDMA, so few may be out and fewer are kept.
const (
	maxFragments  = 8
	keptFragments = 4
)

// A fragment is memory that the peer can read.
type fragment struct {
	data         []byte
	fabric       transport.Fabric       // that registration belongs to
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
	return &fragment{data: make([]byte, choose.MaxEagerGet)}
}

func (p *fragmentPool) put(f *fragment, loop *progress.Loop) {
	if p.out--; len(p.idle) < keptFragments {
		p.idle = append(p.idle, f)
	} else {
		f.deregister(loop)
	}
}

func (p *fragmentPool) trim(loop *progress.Loop) {
	for _, f := range p.idle {
		f.deregister(loop)
	}
	p.idle = nil
}

func (f *fragment) deregister(loop *progress.Loop) {
	if f.registration != nil {
		loop.Offload(f.registration.Close, nil)
		f.fabric, f.registration = nil, nil
	}
}
