package engine

import (
	"testing"
	"time"
)

func TestCrowding(t *testing.T) {
	moves := func(c *crowding, from, to, gap time.Duration) (n int) {
		for now := from; now < to; now += gap {
			if c.shared(now) {
				n++
			}
		}
		return n
	}
	var c crowding
	if n := moves(&c, time.Second, 2*time.Second, time.Millisecond); n != 0 {
		t.Errorf("occasional yields caused %d moves", n)
	}
	if n := moves(&c, 2*time.Second, 2*time.Second+500*time.Microsecond, 5*time.Microsecond); n != 1 {
		t.Errorf("a short run of yields caused %d moves, want 1", n)
	}
	if n := moves(&c, 3*time.Second, 8*time.Second, 5*time.Microsecond); n > 20 {
		t.Errorf("on a full host it moved %d times in 5 s", n)
	}
}
