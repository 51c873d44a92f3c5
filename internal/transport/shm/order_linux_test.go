package shm

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// collide runs left and right on two threads at nearly the same moment, again
// and again, and after each time calls check. Only so tight a race shows a missing fence.
func collide(t *testing.T, left, right func(), check func() bool) {
	var started, finished atomic.Int64
	await := func(counter *atomic.Int64, round int64) {
		for spins := 0; counter.Load() == round-1; spins++ {
			if spins > 10000 {
				runtime.Gosched()
			}
		}
	}
	var helper sync.WaitGroup
	defer helper.Wait()
	defer started.Store(-1)
	helper.Go(func() {
		for round := int64(1); ; round++ {
			if await(&started, round); started.Load() < 0 {
				return
			}
			right()
			finished.Store(round)
		}
	})
	for round, start := int64(1), time.Now(); time.Since(start) < 300*time.Millisecond; round++ {
		started.Store(round)
		for range round % 997 {
			finished.Load() // a delay
		}
		left()
		if await(&finished, round); !check() {
			t.Fatalf("round %d: each side missed the other's store", round)
		}
	}
}

func TestFrameMeetsArm(t *testing.T) {
	a, b := sides(t)
	var seen bool
	collide(t, func() { a.link.Send(transport.Header{}, nil) }, func() {
		b.link.Arm()
		seen = uint8(atomic.LoadUint64(&b.link.in.slots[b.link.read%slotCount].word)>>8) == stamp(b.link.read)
	}, func() bool {
		rung := atomic.SwapUint32(&b.link.in.asleep, 0) == 0
		b.link.read++
		b.link.tell()
		return seen || rung
	})
}

func TestRoomMeetsArm(t *testing.T) {
	a, b := sides(t)
	a.link.refused = true
	var consumed uint64
	collide(t, func() {
		b.link.read++
		b.link.tell()
	}, func() {
		a.link.Arm()
		consumed = atomic.LoadUint64(&a.link.out.consumed)
	}, func() bool {
		return atomic.SwapUint32(&a.link.out.wantRoom, 0) == 0 || consumed == uint64(b.link.read)
	})
}
