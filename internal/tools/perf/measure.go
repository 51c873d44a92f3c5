package perf

import (
	"math"
	"slices"
	"time"
)

const (
	// maxRound keeps a run responsive to cancellation and to a change of speed.
	maxRound = 100 * time.Millisecond
	// maxGrowth bounds how far a round relies on the speed of a shorter one.
	maxGrowth = 8
)

// A Timing is a number of operations and the time that they took.
type Timing struct {
	Operations int64
	Elapsed    time.Duration
}

// Nanos returns the mean time of an operation.
func (t Timing) Nanos() float64 { return float64(t.Elapsed) / float64(t.Operations) }

// Measure warms up for a fifth of d and then measures for about d. It does so in
// rounds: each call of round does n operations and returns the time they took.
func Measure(d time.Duration, round func(n int) (time.Duration, error)) (Timing, error) {
	// The first operation pays for page faults and whatever is set up on first use.
	elapsed, err := round(1)
	last := Timing{1, elapsed}
	if err != nil {
		return Timing{}, err
	}
	runFor := func(goal time.Duration) (total Timing, err error) {
		for total.Operations == 0 || total.Elapsed < goal-goal/10 {
			aim := min(goal-total.Elapsed, d/2, maxRound)
			n := int64(min(float64(aim)/max(last.Nanos(), 0.01), float64(last.Operations*maxGrowth), math.MaxInt32))
			last.Operations = max(n, 1)
			if last.Elapsed, err = round(int(last.Operations)); err != nil {
				return Timing{}, err
			}
			total.Operations += last.Operations
			total.Elapsed += max(last.Elapsed, 1)
		}
		return total, nil
	}
	if _, err := runFor(d / 5); err != nil {
		return Timing{}, err
	}
	return runFor(d)
}

// A stopwatch notes the time at the same point of each operation.
type stopwatch struct {
	start time.Time
	ticks []time.Duration
}

func newStopwatch(n int) *stopwatch {
	ticks := make([]time.Duration, n)
	clear(ticks) // Takes the page faults now.
	return &stopwatch{start: time.Now(), ticks: ticks[:0]}
}

// tick does nothing on a nil stopwatch, and then costs one branch.
func (s *stopwatch) tick() {
	if s != nil {
		s.note()
	}
}

//go:noinline
func (s *stopwatch) note() { s.ticks = append(s.ticks, time.Since(s.start)) }

// intervals returns the nanoseconds between ticks, sorted. If serial, the
// operations waited for each tick, whose usual cost is then taken off.
func (s *stopwatch) intervals(serial bool) []float64 {
	var cost float64
	if serial {
		const n = 1001
		empty := newStopwatch(n)
		for range n {
			empty.tick()
		}
		cost = percentile(empty.intervals(false), 0.5)
	}
	times := make([]float64, len(s.ticks)-1)
	for i := range times {
		times[i] = max(float64(s.ticks[i+1]-s.ticks[i])-cost, 1)
	}
	slices.Sort(times)
	return times
}

// percentile returns the least of the sorted values that a share of them do not exceed.
func percentile(sorted []float64, share float64) float64 {
	return sorted[max(int(math.Ceil(share*float64(len(sorted))))-1, 0)]
}
