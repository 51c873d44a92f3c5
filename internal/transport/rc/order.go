package rc

import (
	"slices"

	"github.com/weft-hpc/weft/internal/transport"
)

// maxAside bounds the memories of devices that a link remembers having written to.
const maxAside = 16

// order is what a link needs to keep the promises of Fence and Drain.
//
// A device's own fence waits only for earlier reads and atomics. Writes may pass
// each other on an adaptively routed network, and again on the peer's bus, and they
// are acknowledged before they reach memory. A message is delivered after all of
// them regardless. For anything else the link makes a flush: once the writes have
// been acknowledged it reads a word of the peer's, and a read pushes earlier writes
// along the bus ahead of it.
//
// Neither that read nor a message pushes writes that take another way over the bus,
// to a device's memory. Those are flushed by reading that memory, at the latest
// before the next frame, which may tell its owner to withdraw the key.
type order struct {
	ordered bool   // writes take effect before later requests
	visible bool   // a write that has completed has taken effect
	scratch []byte // where a flush's reply goes

	fence   bool // the next operation waits for earlier reads and atomics
	barrier bool // the next one-sided operation waits for a flush
	wrote   bool // a put or atomic was submitted after the last flush

	aside []transport.Target // a byte of each device's memory that was written after its last flush

	unacked   bool   // a put is under way
	lastWrite uint32 // the link's count of posts, with that one
}

func (l *link) Fence() {
	l.fence = true
	l.barrier = l.barrier || l.wrote && !l.ordered
}

// sequence applies the last fence to o, which is about to be submitted.
func (l *link) sequence(o *op) {
	if o.kind == opDrain || o.kind == opFlush {
		return
	}
	if l.barrier || o.kind == opFrame {
		l.flushAside()
	}
	if l.barrier && o.kind != opFrame {
		l.barrier, l.fence = false, true
		if l.wrote {
			l.pending.push(l.flushOp())
		}
	}
	if l.fence {
		l.fence = false
		o.flags |= Fenced
	}
}

func (l *link) flushOp() *op {
	l.wrote = false
	o := l.f.newOp(opFlush, Read)
	o.local, o.key, o.remote = l.scratch, l.memory.key, l.probe
	return o
}

func (l *link) wroteAside(at transport.Target) {
	if slices.ContainsFunc(l.aside, func(t transport.Target) bool { return t.Key == at.Key }) {
		return
	}
	if len(l.aside) == maxAside {
		l.flushAside()
	}
	l.aside = append(l.aside, at)
}

// flushAside queues a read of each device's memory that has been written, and has the next operation wait for them.
func (l *link) flushAside() {
	for _, at := range l.aside {
		o := l.f.newOp(opFlush, Read)
		o.local, o.key, o.remote = l.scratch[:1], l.memory.key, at
		l.pending.push(o)
		l.fence = true
	}
	l.aside = l.aside[:0]
}

// awaitsWrites reports whether o is a flush that could still pass a write.
func (l *link) awaitsWrites(o *op) bool { return o.kind == opFlush && l.unacked && !l.ordered }

// Drain covers frames too, and so waits for the window if they do.
func (l *link) Drain(done transport.Completion) {
	switch {
	case l.closed:
		done.Complete(0, l.err)
	case l.ended:
		l.f.later(event{link: l, kind: eventDone, done: done})
	case l.err != nil:
		o := l.f.newOp(opDrain, Write)
		o.done = done
		l.pending.push(o)
	case l.wrote && !l.visible:
		l.flushAside()
		o := l.flushOp()
		l.start(o, o.remote, done)
	default:
		l.start(l.f.newOp(opDrain, Write), transport.Target{}, done)
	}
}

func (l *link) Push(at transport.Target, done transport.Completion) {
	switch {
	case l.err != nil:
		l.Drain(done)
	case l.visible:
		l.f.later(event{link: l, kind: eventDone, done: done})
	default:
		o := l.f.newOp(opGet, Read)
		o.local, o.key = l.scratch[:1], l.memory.key
		if !at.OnDevice {
			o.local, at = l.scratch, l.probe
		}
		l.start(o, at, done)
	}
}
