package rc

import "github.com/weft-hpc/weft/internal/transport"

// order is what a link needs to keep the promises of Fence and Drain.
//
// A device's own fence waits only for earlier reads and atomics. Writes may pass
// each other on an adaptively routed network, and again on the peer's bus, and they
// are acknowledged before they reach memory. A message is delivered after all of
// them regardless. For anything else the link makes a flush: once the writes have
// been acknowledged it reads a word of the peer's, and a read pushes earlier writes
// along the bus ahead of it.
type order struct {
	ordered bool   // writes take effect before later requests
	visible bool   // a write that has completed has taken effect
	scratch []byte // where a flush's reply goes

	fence   bool // the next operation waits for earlier reads and atomics
	barrier bool // the next one-sided operation waits for a flush
	wrote   bool // a put or atomic was submitted after the last flush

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
		o := l.flushOp()
		l.start(o, o.remote, done)
	default:
		l.start(l.f.newOp(opDrain, Write), transport.Target{}, done)
	}
}
