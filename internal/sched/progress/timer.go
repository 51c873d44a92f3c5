package progress

import (
	"container/heap"
	"math"
	"time"

	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A Timer calls a function under its loop's lock, and never during a poll.
type Timer struct {
	fire  func()
	at    time.Duration
	place int // in the heap, plus one; zero while it is not set
}

// Init gives the timer its function.
func (t *Timer) Init(fire func()) { t.fire = fire }

// Ready reports whether Init has been called.
func (t *Timer) Ready() bool { return t.fire != nil }

// Set reports whether the timer will fire.
func (t *Timer) Set() bool { return t.place != 0 }

// After has t fire in d, instead of any other time.
func (l *Loop) After(t *Timer, d time.Duration) { l.at(t, l.Now()+d) }

// AtNext has t fire at the next multiple of period, so that timers with equal
// periods wake the watchdog together.
func (l *Loop) AtNext(t *Timer, period time.Duration) { l.at(t, (l.Now()/period+1)*period) }

func (l *Loop) at(t *Timer, at time.Duration) {
	l.StopTimer(t)
	t.at = at
	heap.Push(&l.timers, t)
	if at < l.watchdogAt {
		l.oweSoon()
	}
}

// StopTimer keeps t from firing.
func (l *Loop) StopTimer(t *Timer) {
	if t.place != 0 {
		heap.Remove(&l.timers, t.place-1)
	}
}

// fireTimers fires those that are due, for at most a slice.
func (l *Loop) fireTimers(now time.Duration) {
	if l.timers.next() > now || l.Set.Paused {
		return
	}
	// What has arrived meanwhile may be what a timer was waiting for.
	l.checkCold()
	l.poll(1)
	for n := 1; l.timers.next() <= now; n++ {
		heap.Pop(&l.timers).(*Timer).fire()
		if n%(tuning.Untimed+1) == 0 && l.Now()-now > tuning.Slice {
			break
		}
	}
}

// timers implements [heap.Interface], whose values have type any.
type timers []*Timer

func (h timers) next() time.Duration {
	if len(h) == 0 {
		return math.MaxInt64
	}
	return h[0].at
}

func (h timers) Len() int           { return len(h) }
func (h timers) Less(i, j int) bool { return h[i].at < h[j].at }

func (h timers) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *timers) Push(x any) {
	t := x.(*Timer)
	*h = append(*h, t)
	t.place = len(*h)
}

func (h *timers) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h, t.place = nil, (*h)[:last], 0
	return t
}
