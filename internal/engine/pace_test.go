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

func TestNaps(t *testing.T) {
	// upFor returns how much of ten seconds a worker stays up, if it tires once in each gap.
	upFor := func(gap time.Duration) (total time.Duration) {
		var n naps
		for now := time.Second; now < 11*time.Second; now += gap {
			if now < n.upUntil {
				total += gap
			} else {
				n.begin(now)
			}
		}
		return total
	}
	if up := upFor(3 * time.Millisecond); up != 0 {
		t.Errorf("long sleeps kept it up for %v", up)
	}
	if up := upFor(400 * time.Microsecond); up == 0 || up > 100*time.Millisecond {
		t.Errorf("beside a slow peer it stayed up for %v; want a few tries", up)
	}
}
