package world

import (
	"container/heap"
	"context"
	"math"
	"time"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// An Alarm calls a function between tasks.
type Alarm struct {
	at     time.Duration
	serial uint64
	place  int // in the heap, plus one; zero unless it is set
	ring   func()
}

// At has ring called in d, between tasks. It must not block.
func At(d time.Duration, ring func()) *Alarm {
	w.set++
	a := &Alarm{at: w.now + min(max(d, 0), math.MaxInt64/2), serial: w.set, ring: ring}
	heap.Push(&w.alarms, a)
	return a
}

// Stop keeps the alarm from ringing, and reports whether it would have.
func (a *Alarm) Stop() bool {
	if a == nil || a.place == 0 || a.place > len(w.alarms) || w.alarms[a.place-1] != a {
		return false
	}
	heap.Remove(&w.alarms, a.place-1)
	return true
}

// alarms implements [heap.Interface], whose values have type any.
type alarms []*Alarm

func (h alarms) Len() int { return len(h) }

func (h alarms) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].serial < h[j].serial
}

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *alarms) Push(x any) {
	*h = append(*h, x.(*Alarm))
	x.(*Alarm).place = len(*h)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	*h, a.place = (*h)[:last], 0
	return a
}

// Elapsed returns the age of the world, and takes no time itself.
func Elapsed() time.Duration { return w.now }

// Now stands in for time's. Reading the clock is slow here, which keeps spinning cheap.
func Now() time.Time {
	w.now += w.clockTime
	return Seen(epoch.Add(w.now))
}

// Since stands in for time's.
func Since(t time.Time) time.Duration { return Now().Sub(t) }

// Until stands in for time's.
func Until(t time.Time) time.Duration { return t.Sub(Now()) }

// Sleep stands in for time's.
func Sleep(d time.Duration) { BlockFor(d, func() bool { return false }) }

// BlockFor is Block for at most d. It reports false if that passed.
func BlockFor(d time.Duration, ready func() bool) bool {
	due := false
	defer At(d, func() { due = true }).Stop()
	Block(func() bool { return due || ready() })
	return !due
}

// Eventually stands in for rig's.
func Eventually(limit time.Duration, ok func() bool) bool {
	for pause, end := 100*time.Microsecond, w.now+limit; !ok(); pause *= 2 {
		if w.now > end {
			return false
		}
		Sleep(pause)
	}
	return true
}

// A Timer stands in for time's, and for its Ticker.
type Timer struct {
	C      chan time.Time
	fire   func()
	period time.Duration
	alarm  *Alarm
}

// NewTimer stands in for time's.
func NewTimer(d time.Duration) *Timer {
	t := &Timer{C: make(chan time.Time, 1)}
	t.fire = func() {
		if len(t.C) == 0 {
			t.C <- epoch.Add(w.now)
		}
		if t.period > 0 {
			t.alarm = At(t.period, t.fire)
		}
	}
	t.Reset(d)
	return t
}

// NewTicker stands in for time's.
func NewTicker(d time.Duration) *Timer {
	t := NewTimer(d)
	t.period = d
	return t
}

// After stands in for time's.
func After(d time.Duration) <-chan time.Time { return NewTimer(d).C }

// AfterFunc stands in for time's.
func AfterFunc(d time.Duration, f func()) *Timer {
	host := Here()
	t := &Timer{fire: func() { host.Go(f) }}
	t.Reset(d)
	return t
}

// Stop is as in package time.
func (t *Timer) Stop() bool {
	if len(t.C) > 0 {
		<-t.C
		t.alarm.Stop()
		return true
	}
	return t.alarm.Stop()
}

// Reset is as in package time.
func (t *Timer) Reset(d time.Duration) bool {
	wasSet := t.Stop()
	t.alarm = At(d, t.fire)
	return wasSet
}

// A deadlineContext ends by the simulated clock. It has an AfterFunc method, so
// package context links children to it without a goroutine.
type deadlineContext struct {
	context.Context // the parent
	deadline        time.Time
	done            chan struct{}
	err             error
	followers       []func()
}

// WithTimeout stands in for context's.
func WithTimeout(parent context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	return WithDeadline(parent, Now().Add(d))
}

// WithDeadline stands in for context's.
func WithDeadline(parent context.Context, at time.Time) (context.Context, context.CancelFunc) {
	if sooner, ok := parent.Deadline(); ok && sooner.Before(at) {
		return context.WithCancel(parent)
	}
	c := &deadlineContext{Context: parent, deadline: at, done: make(chan struct{})}
	left := at.Sub(epoch) - w.now
	if err := parent.Err(); err != nil {
		c.end(err)
	} else if left <= 0 {
		c.end(context.DeadlineExceeded)
	}
	alarm := At(left, func() { c.end(context.DeadlineExceeded) })
	unfollow := ContextAfterFunc(parent, func() { c.end(parent.Err()) })
	c.AfterFunc(func() { unfollow() })
	return c, func() {
		alarm.Stop()
		unfollow()
		c.end(context.Canceled)
	}
}

func (c *deadlineContext) Deadline() (time.Time, bool) { return c.deadline, true }
func (c *deadlineContext) Done() <-chan struct{}       { return c.done }
func (c *deadlineContext) Err() error                  { return c.err }

func (c *deadlineContext) AfterFunc(f func()) (stop func() bool) {
	i := len(c.followers)
	c.followers = append(c.followers, f)
	return func() bool {
		c.followers[i] = func() {}
		return c.err == nil
	}
}

func (c *deadlineContext) end(err error) {
	if c.err == nil {
		c.err = err
		close(c.done)
		for _, f := range c.followers {
			f()
		}
	}
}

// ContextAfterFunc stands in for context.AfterFunc.
func ContextAfterFunc(ctx context.Context, f func()) (stop func() bool) {
	if ctx.Done() == nil {
		return func() bool { return true }
	}
	stopped, ended := false, func() bool { return canReceive(ctx.Done()) }
	Here().Go(func() {
		w.current.optional = true
		Block(func() bool { return stopped || ended() })
		w.current.optional = false
		if !stopped {
			f()
		}
	})
	return func() bool {
		if stopped || ended() {
			return false
		}
		stopped = true
		return true
	}
}
