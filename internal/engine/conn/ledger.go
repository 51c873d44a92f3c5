package conn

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

// NoteIssued counts what has left towards the peer's arrivals.
func (c *Ledger) NoteIssued(n int) { c.Issued += uint64(n) }

// NoteArrived counts what has come from the peer.
func (c *Ledger) NoteArrived(n int) { c.Arrivals += uint64(n) }

// Wrote records a put or atomic that has left in a frame.
func (c *Ledger) Wrote(arrivals int) {
	c.Issued += uint64(arrivals)
	c.lastWrite = c.Issued
}

// FencedArrived reports whether the frames before the last fence are known to have taken effect.
func (c *Ledger) FencedArrived() bool { return c.Arrived >= c.fenced }

// MarkFence records a fence behind the frames that have left.
func (c *Conn) MarkFence() {
	c.fenced = c.lastWrite
	c.refreshHeld()
}

// Confirm records that the peer has had everything up to issued.
func (c *Conn) Confirm(issued uint64) {
	c.Arrived = max(c.Arrived, issued)
	c.refreshHeld()
	c.RetryGate()
}

func (c *Conn) refreshHeld() {
	if held := c.Err != nil || !c.gate.Empty() || !c.FencedArrived(); held != c.Held.Load() {
		c.Held.Store(held)
	}
}
