package engine

import "time"

// Where waking takes longer than spinTime, as on a busy hypervisor, both ends can
// sleep through every exchange, each waiting for the other to wake. So after
// several short sleeps in a row a worker stays up for a while. If the sleeps go
// on, the peer is simply slow, and it tries ever less often.
type naps struct {
	lastAt      time.Duration // when a waiter last gave up
	count, goal int
	upUntil     time.Duration
}

const (
	minNaps = 4
	maxNaps = 4096
	longNap = 2 * time.Millisecond // a sleep that waking cannot explain
	vigil   = 4 * time.Millisecond // how long it stays up
	// After this long without a sleep, earlier ones say nothing.
	napMemory = 10 * time.Millisecond
)

// begin notes that a waiter is about to sleep.
func (n *naps) begin(now time.Duration) {
	gap := now - n.lastAt
	n.lastAt = now
	if gap > napMemory || n.goal == 0 {
		n.goal = minNaps
	}
	if n.count++; gap > longNap {
		n.count = 0
	} else if n.count >= n.goal {
		n.count, n.goal, n.upUntil = 0, min(4*n.goal, maxNaps), now+vigil
	}
}
