package engine

import (
	"math/rand/v2"
	"time"
)

// In a virtual machine an idle processor looks busy to the scheduler, which
// therefore wakes a thread beside its waker. Two ends that spin then take turns
// on one processor for tens of milliseconds, at ten times the latency, until the
// scheduler parts them. So a waiter that keeps yielding to another thread moves.
type crowding struct {
	left     int // shared yields until a move
	lastAt   time.Duration
	movedAt  time.Duration
	interval time.Duration // least time between moves
}

const (
	// A move takes between one and three times this many yields, so that the two
	// ends seldom move together.
	crowdedYields = 8
	// Where every processor is taken, moving does not help and becomes rare.
	minMoveInterval = time.Millisecond
	maxMoveInterval = time.Second
)

// shared notes a yield that let another thread run, and reports whether to move.
func (c *crowding) shared(now time.Duration) (move bool) {
	if now-c.lastAt > slowYield || c.left == 0 {
		c.left = crowdedYields + rand.IntN(2*crowdedYields)
	}
	c.lastAt = now
	if c.left--; c.left > 0 || now-c.movedAt < c.interval {
		return false
	}
	if now-c.movedAt < 2*c.interval {
		c.interval = min(2*c.interval, maxMoveInterval)
	} else {
		c.interval = max(c.interval/4, minMoveInterval)
	}
	c.movedAt = now
	return true
}
