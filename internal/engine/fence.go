package engine

import (
	"context"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// ordering is what Fence and Flush need to know.
//
// Frames take effect in the order they are sent, so a fence holds later ops at
// the gate until earlier ones have left. A direct op, through a mapping or the
// device, could overtake frames, so it also waits to hear that they arrived.
type ordering struct {
	issued, arrived uint64 // the wire's arrivals: sent, and known to have got there
	arrivals        uint64 // from the peer
	lastWrite       uint64 // issued, after the last put or atomic in a frame
	fenced          uint64 // lastWrite at the last fence
	probing         bool

	deviceWrites, deviceSettled uint64
	deviceAtomics               int // past the gate and unfinished
	deviceBytes                 int // the sum of its ops'

	held             atomic.Bool // mapped operations must take the lock
	firstFault       error
	flushedBeforeBye bool
}

// marks are what a flush confirms.
type marks struct{ issued, deviceWrites uint64 }

func (e *Endpoint) refreshHeld() {
	if held := !e.gate.empty() || e.arrived < e.fenced; held != e.held.Load() {
		e.held.Store(held)
	}
}

// wrote records a put or atomic that has left in a frame.
func (e *Endpoint) wrote(arrivals int) {
	e.issued += uint64(arrivals)
	e.lastWrite = e.issued
}

// Fence orders earlier puts and atomics before whatever follows.
func (e *Endpoint) Fence() {
	e.w.lock()
	defer e.w.unlock()
	switch {
	case e.usable() != nil:
	case e.gate.empty() && e.access.empty() && e.deviceAtomics == 0:
		e.applyFence()
		e.refreshHeld()
	case e.gate.empty() || e.gate.tail.value.kind != opFence:
		o := e.own(opFence)
		e.gate.push(&o.queue, o)
		e.refresh()
	}
}

func (e *Endpoint) applyFence() {
	cpu.StoreFence()
	e.fenced = e.lastWrite
	if e.deviceSettled < e.deviceWrites {
		e.rdma.Fence()
	}
}

func (o *op) direct() bool {
	return o.protocol == protoMappedAccess || o.protocol == protoRDMACopy || o.protocol == protoRDMADirect
}

// passes reports whether the op at the head of the gate may go on.
func (e *Endpoint) passes(o *op) bool {
	switch o.kind {
	case opFence:
		return e.access.empty() && e.deviceAtomics == 0
	case opFlush:
		return e.deviceAtomics == 0
	}
	return e.arrived >= e.fenced || !o.direct()
}

// openGate moves ops from the gate to their queues.
func (e *Endpoint) openGate() {
	for o := e.gate.first(); o != nil; o = e.gate.first() {
		if !e.passes(o) {
			if o.direct() && !e.probing {
				probe := e.own(opProbe)
				e.access.push(&probe.queue, probe)
				e.probing = true
			}
			return
		}
		o.queue.remove()
		switch o.kind {
		case opFence:
			e.applyFence()
			e.w.finish(o, nil)
		case opSend, opActive:
			e.sends.push(&o.queue, o)
		case opWrite, opShutdown:
			e.stream.writers.push(&o.queue, o)
		default:
			if o.kind == opAtomic && o.protocol == protoRDMADirect {
				o.operands.counted = true
				e.deviceAtomics++
			}
			e.access.push(&o.queue, o)
		}
	}
}

// nothingUnflushed reports whether all that a Flush would wait for has happened.
func (e *Endpoint) nothingUnflushed() bool {
	for _, q := range []*list[op]{&e.gate, &e.access} {
		for n := q.head; n != nil; n = n.next {
			if kind := n.value.kind; kind == opPut || kind == opAtomic {
				return false
			}
		}
	}
	return e.arrived == e.issued && e.deviceSettled == e.deviceWrites && e.deviceAtomics == 0
}

// Flush waits until earlier puts and atomics have taken effect and completed sends have arrived.
func (e *Endpoint) Flush(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return describe("flush", e, err)
	}
	w := e.w
	w.lock()
	if e.usable() == nil && e.nothingUnflushed() || e.flushedBeforeBye && !e.closedHere {
		err := e.takeFault()
		w.unlock()
		cpu.Fence()
		if err != nil {
			return describe("flush", e, err)
		}
		return nil
	}
	o := e.begin(opFlush, layout.Buffer{}, 0)
	if !o.done {
		e.submit(o)
	}
	_, err := w.run(ctx, o)
	return err
}

func (e *Endpoint) stepFlush(o *op) int {
	o.mark = marks{e.issued, e.deviceWrites}
	device := e.deviceSettled < e.deviceWrites
	switch {
	case e.arrived < e.issued:
		if device {
			e.rdma.Fence()
		}
		return e.ask(o, transport.Header{Op: wire.Probe}, nil)
	case device:
		o.queue.remove()
		o.inflight++
		e.rdma.Drain(o)
	default:
		cpu.Fence()
		e.flushed(o)
	}
	return 0
}

func (e *Endpoint) flushed(o *op) {
	e.arrived, e.deviceSettled = max(e.arrived, o.mark.issued), max(e.deviceSettled, o.mark.deviceWrites)
	if e.refreshHeld(); !e.gate.empty() {
		e.stir()
	}
	if o.kind == opProbe {
		e.probing = false
		e.w.finish(o, nil)
	} else {
		e.w.finish(o, e.takeFault())
	}
}

func (e *Endpoint) onFault(result wire.Result) {
	if e.firstFault == nil {
		e.firstFault = refusal(result)
	}
}

func (e *Endpoint) takeFault() (err error) {
	err, e.firstFault = e.firstFault, nil
	return err
}
