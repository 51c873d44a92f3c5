package perf

import (
	"errors"
	"testing"
	"time"
)

func TestMeasureLeavesOutTheWarmUp(t *testing.T) {
	const d = 100 * time.Millisecond
	for _, each := range []time.Duration{1, time.Microsecond, 7 * time.Millisecond, time.Second} {
		cold := 50 * time.Millisecond
		timing, err := Measure(d, func(n int) (time.Duration, error) {
			defer func() { cold = 0 }()
			return cold + time.Duration(n)*each, nil
		})
		if err != nil || timing.Nanos() != float64(each) {
			t.Errorf("operations of %v measure %v ns (%v)", each, timing.Nanos(), err)
		}
		if timing.Elapsed < d*9/10 || timing.Elapsed > d+each {
			t.Errorf("operations of %v were measured for %v, want about %v", each, timing.Elapsed, d)
		}
	}
}

func TestMeasureStopsAtAnError(t *testing.T) {
	broken := errors.New("broken")
	for failAt := range 5 {
		rounds := 0
		_, err := Measure(time.Second, func(n int) (time.Duration, error) {
			if rounds++; rounds > failAt {
				return 0, broken
			}
			return time.Duration(n) * time.Millisecond, nil
		})
		if !errors.Is(err, broken) || rounds != failAt+1 {
			t.Errorf("a failure in round %d gave %v after %d rounds", failAt+1, err, rounds)
		}
	}
}

func TestPercentiles(t *testing.T) {
	watch := &stopwatch{ticks: []time.Duration{0}}
	for gap := time.Duration(1000); gap > 0; gap-- {
		watch.ticks = append(watch.ticks, watch.ticks[len(watch.ticks)-1]+gap)
	}
	times := watch.intervals(false)
	for share, want := range map[float64]float64{0: 1, 0.5: 500, 0.99: 990, 0.999: 999, 1: 1000} {
		if got := percentile(times, share); got != want {
			t.Errorf("percentile %v is %v, want %v", share, got, want)
		}
	}
}

func TestVerifyingFindsDamage(t *testing.T) {
	const size = 21
	buf := make([]byte, size)
	sender := &lane{src: [][]byte{buf}, rewrite: true, verify: true}
	check := func(message uint64, length int) error {
		return (&lane{dst: [][]byte{buf}, consumed: message, verify: true}).consume(0, length)
	}
	sender.produce(0)
	if err := check(0, size); err != nil {
		t.Fatal(err)
	}
	for i := range buf {
		buf[i] ^= 1
		if err := check(0, size); !errors.Is(err, errCorrupt) {
			t.Errorf("a changed byte %d gave %v", i, err)
		}
		buf[i] ^= 1
	}
	if err := check(1, size); !errors.Is(err, errCorrupt) {
		t.Errorf("a stale message gave %v", err)
	}
	if err := check(0, size-1); !errors.Is(err, errCorrupt) {
		t.Errorf("a short message gave %v", err)
	}
}
