package lane

import "sync/atomic"

// A Ledger counts the wire's arrivals, by which Fence, Flush and Close know what
// has reached the peer.
type Ledger struct {
	Issued, Arrived uint64 // sent, and known to have got there
	Arrivals        uint64 // from the peer
	lastWrite       uint64 // Issued, after the last put or atomic in a frame
	fenced          uint64 // lastWrite at the last fence

	// Held says that mapped operations must take the lock, since they could
	// overtake a fence or the endpoint has ended. It is stored under the lock and loaded without.
	Held atomic.Bool
}

// Wrote records a put or atomic that has left in a frame.
func (l *Ledger) Wrote(arrivals int) {
	l.Issued += uint64(arrivals)
	l.lastWrite = l.Issued
}

// FencedArrived reports whether the frames before the last fence are known to have taken effect.
func (l *Ledger) FencedArrived() bool { return l.Arrived >= l.fenced }

// MarkFence records a fence behind the frames that have left.
func (l *Lane) MarkFence() {
	l.fenced = l.lastWrite
	l.refreshHeld()
}

// Confirm records that the peer has had everything up to issued.
func (l *Lane) Confirm(issued uint64) {
	l.Arrived = max(l.Arrived, issued)
	l.refreshHeld()
	l.RetryGate()
}

func (l *Lane) refreshHeld() {
	if held := l.Err != nil || !l.gate.Empty() || !l.FencedArrived(); held != l.Held.Load() {
		l.Held.Store(held)
	}
}
