// Package world stands in for Go's scheduler, clock and random numbers in the
// simulator. Goroutines become tasks, of which exactly one runs at a time. One
// seed decides which, and for how long, so a run can be repeated exactly.
//
// Package rewrite makes code use it. A process has one world at a time.
package world

import (
	"container/heap"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"
)

// maxSteps ends a run in which something spins for ever.
const maxSteps = 100_000_000

// A Host is a simulated process. A task belongs to the host of the one that started it.
type Host struct {
	Name       string
	Processors int
	Frozen     bool // its tasks do not run
}

type task struct {
	id       int
	host     *Host
	ready    func() bool // nil unless it is blocked
	optional bool        // it only waits for a context that may never end
	resume   func() (struct{}, bool)
	pause    func(struct{}) bool
}

type state struct {
	seed    uint64
	serial  uint64 // differs from that of every earlier run
	rng     *rand.Rand
	tasks   []*task
	current *task // nil between tasks
	started int

	now, idle time.Duration
	alarms    alarms
	set       uint64 // alarms so far

	// The seed draws how often tasks are preempted, and how slow the machine is.
	meanRun, untilPreempted int
	stepTime, clockTime     time.Duration
	stallEvery              int
	steps, stalled          int

	keys        map[any]int // of maps, whatever their type, in the order of their first use
	descriptors []func() bool
	recorder
}

var w = &state{rng: rand.New(rand.NewPCG(0, 0))}

// An Outcome describes a run.
type Outcome struct {
	Failure string        // empty if all went well
	Hash    uint64        // of everything that the trace would show
	Elapsed time.Duration // by the world's clock
	Took    time.Duration // by the real one
}

// Run runs main, and then the tasks that it leaves, until none is left. It is a
// failure if some never end. Unless trace is nil, it gets a line for each event.
// After a failure the process must not run another world.
func Run(seed uint64, trace func(line string), main func()) Outcome {
	w = &state{seed: seed, serial: w.serial + 1, rng: rand.New(rand.NewPCG(seed, 0)), keys: map[any]int{}}
	w.trace = trace
	w.meanRun, w.stallEvery = Pick(10, 100, 100, 1000, 10000), Pick(10, 100, 1<<30)
	w.stepTime = Pick[time.Duration](1, 10, 50)
	w.clockTime = Pick(500*time.Nanosecond, 2*time.Microsecond, 5*time.Microsecond, 10*time.Microsecond, 20*time.Microsecond)
	(&Host{Name: "test", Processors: 1}).Go(main)
	began := time.Now()
	over := make(chan struct{})
	go schedule(over)
	<-over
	return Outcome{w.failure, w.hash, w.now, time.Since(began)}
}

func schedule(over chan struct{}) {
	finished := false
	defer func() {
		if finished {
			close(over)
		} else {
			go schedule(over) // A task that calls runtime.Goexit takes this goroutine along.
		}
	}()
	for w.current = nil; w.failure == "" && slices.ContainsFunc(w.tasks, (*task).needed); w.current = nil {
		if t := next(); t != nil {
			w.current, t.ready = t, nil
			w.untilPreempted = 1 + w.rng.IntN(2*w.meanRun)
			w.mix(uint64(t.id))
			t.resume()
		} else if len(w.alarms) > 0 && w.now < 24*time.Hour {
			if w.stalled == 0 {
				w.idle += w.alarms[0].at - w.now
			}
			w.now = w.alarms[0].at
		} else {
			w.failure = "some goroutines never end"
		}
	}
	if w.failure != "" {
		w.failure += "\n" + stacks()
	}
	finished = true
}

func (t *task) needed() bool { return !t.optional }

// next rings the alarms that are due, and draws a task that can run.
func next() *task {
	for len(w.alarms) > 0 && w.alarms[0].at <= w.now {
		heap.Pop(&w.alarms).(*Alarm).ring()
	}
	for left := len(w.tasks); left > 0; left-- {
		i := w.rng.IntN(left)
		t := w.tasks[i]
		if !t.host.Frozen && (t.ready == nil || t.ready()) {
			return t
		}
		w.tasks[i], w.tasks[left-1] = w.tasks[left-1], t
	}
	return nil
}

// Go starts a task on this host.
func (h *Host) Go(f func()) {
	w.started++
	t := &task{id: w.started, host: h}
	t.resume, _ = iter.Pull(func(pause func(struct{}) bool) {
		t.pause = pause
		defer func() {
			if cause := recover(); cause != nil {
				w.failure = fmt.Sprintf("panic: %v\n    %s", cause, callers(30))
			}
			note("ends")
			w.tasks = slices.DeleteFunc(w.tasks, func(other *task) bool { return other == t })
		}()
		handBack(false)
		f()
	})
	w.tasks = append(w.tasks, t)
}

// Go stands in for a go statement.
func Go(f func()) {
	Here().Go(f)
	if w.trace != nil {
		note(fmt.Sprint("starts g", w.started))
	}
}

// Here returns the host of the task that is running.
func Here() *Host { return w.current.host }

// handBack returns to the scheduler if it must. After a failure, a task runs only to say where it is.
func handBack(must bool) {
	t := w.current
	if must {
		t.pause(struct{}{})
	}
	for w.failure != "" {
		w.where = callers(8)
		t.pause(struct{}{})
	}
}

// Block returns once ready is true. Ready runs between tasks, and must change nothing.
func Block(ready func() bool) {
	if !ready() {
		w.current.ready = ready
		note("sleeps")
		handBack(true)
		note("wakes")
	}
}

// Gosched lets any task run next.
func Gosched() {
	Preempt()
	handBack(true)
}

// Preempt marks a place where another goroutine could get in.
func Preempt() {
	w.now += w.stepTime
	w.untilPreempted--
	if w.untilPreempted <= 0 && w.current != nil {
		preempt()
	}
}

func preempt() {
	w.steps += w.meanRun
	if w.steps > maxSteps {
		Fail("something spins for ever")
	}
	// Now and then the system takes the thread away for longer.
	if OneIn(w.stallEvery) {
		due := false
		At(Within(Pick(20*time.Microsecond, 20*time.Microsecond, 2*time.Millisecond)), func() { due, w.stalled = true, w.stalled-1 })
		w.current.ready = func() bool { return due }
		w.stalled++
	}
	handBack(true)
}

// Seen follows an atomic operation, and returns its result.
func Seen[T any](v T) T {
	Preempt()
	return v
}

// OthersRunnable reports whether another task of this host could run.
func OthersRunnable() bool {
	return slices.ContainsFunc(w.tasks, func(t *task) bool {
		return t != w.current && t.host == Here() && (t.ready == nil || t.ready())
	})
}

// GOMAXPROCS stands in for runtime's.
func GOMAXPROCS(int) int { return Here().Processors }

// Idle returns the time so far during which every task was asleep.
func Idle() time.Duration { return w.idle }

// NewDescriptor returns a number for something that a poll set can watch.
func NewDescriptor(ready func() bool) int {
	w.descriptors = append(w.descriptors, ready)
	return len(w.descriptors) - 1
}

// Ready reports whether a descriptor is.
func Ready(fd int) bool { return w.descriptors[fd]() }
