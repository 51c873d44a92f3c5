package conn

import "sync/atomic"

// A ledger counts the wire's arrivals, by which Fence, Flush and Close know what
// has reached the peer.
type ledger struct {
	issued, arrived uint64 // sent, and known to have got there
	arrivals        uint64 // from the peer
	lastWrite       uint64 // issued, after the last put or atomic in a frame
	fenced          uint64 // lastWrite at the last fence

	// held says that mapped operations must take the lock, since they could
	// overtake a fence or the endpoint has ended. It is stored under the lock and loaded without.
	held atomic.Bool
}

// Issued returns how many arrivals this side has sent.
func (c *ledger) Issued() uint64 { return c.issued }

// Arrived returns how many of those are known to have got there.
func (c *ledger) Arrived() uint64 { return c.arrived }

// Arrivals returns how many have come from the peer.
func (c *ledger) Arrivals() uint64 { return c.arrivals }

// Held reports whether mapped operations must take the lock. It needs none itself.
func (c *ledger) Held() bool { return c.held.Load() }

// HeldFlag returns what Held loads, for a path that cannot afford to find it each time.
func (c *ledger) HeldFlag() *atomic.Bool { return &c.held }

// NoteIssued counts what has left towards the peer's arrivals.
func (c *ledger) NoteIssued(n int) { c.issued += uint64(n) }

// NoteArrived counts what has come from the peer.
func (c *ledger) NoteArrived(n int) { c.arrivals += uint64(n) }

// Wrote records a put or atomic that has left in a frame.
func (c *ledger) Wrote(arrivals int) {
	c.issued += uint64(arrivals)
	c.lastWrite = c.issued
}

// FencedArrived reports whether the frames before the last fence are known to have taken effect.
func (c *ledger) FencedArrived() bool { return c.arrived >= c.fenced }

// MarkFence records a fence behind the frames that have left.
func (c *Conn) MarkFence() {
	c.fenced = c.lastWrite
	c.refreshHeld()
}

// Confirm records that the peer has had everything up to issued.
func (c *Conn) Confirm(issued uint64) {
	c.arrived = max(c.arrived, issued)
	c.refreshHeld()
	c.RetryGate()
}

func (c *Conn) refreshHeld() {
	if held := c.err != nil || !c.gate.Empty() || !c.FencedArrived(); held != c.held.Load() {
		c.held.Store(held)
	}
}
