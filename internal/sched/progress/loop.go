// Package progress moves operations on, and lets goroutines wait for them. It
// knows nothing of messages or memory.
//
// A [Loop] is a lock, a poll set, a queue of tasks and some timers. At any time
// a waiting goroutine polls it (wait.go), or its watchdog is ticking
// (watchdog.go), or its links are armed to wake the watchdog. Methods expect the
// loop's lock unless they say otherwise.
package progress

import (
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/idle"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A Task is work that must not be done during a poll, or that takes several steps.
type Task interface {
	// Step moves about budget bytes, or does as much other work, and reports
	// whether there is more to do at once.
	Step(budget int) (more bool)
}

// A Flusher holds output back in the hope of more.
type Flusher interface{ Flush() }

const (
	// LongStep is the most bytes that a step moves.
	LongStep = 512 << 10
	// ShortStep takes its place while others want the loop too. With its headers it
	// fits two of TCP's largest packets, where a power of two would need a third.
	ShortStep = 124 << 10
	// RecordCost is what dealing with one record counts for in a budget.
	RecordCost = 1 << 10
)

// A Loop is one shard's progress.
type Loop struct {
	Set poll.Set

	turn    uint64 // counts the times that a goroutine began to poll
	poller  uint64 // the turn that holds the role, or zero
	awaited *Op    // what that goroutine waits for

	halt        bool // the current poll should return
	hasPending  bool // runPending has something to do
	ticking     bool // the watchdog will look within a tick
	woke        bool // a goroutine was made runnable and may need this processor
	served      bool // a peer's one-sided operation was served
	shared      bool // a small operation has had to wait since the clock was read
	rangSpinner bool // A watch that is awake has been rung.
	sliceOver   bool
	stopped     bool

	waking        int // waiters that have been woken and have not run yet
	instantSerial uint64
	tasks         list.List[Task]
	corked        list.List[Flusher]
	collected     *Op // heads the ops whose queues have their outcomes, and which are yet to be freed
	handlers
	pollers
	readAhead

	untimed, timeEvery int // work until the clock is read, and between readings
	timedAt            time.Duration
	sliceEnd           time.Duration
	sharedUntil        time.Duration
	timers             timers
	policy             idle.Policy
	briefly            idle.Backoff // It says whether Done should poll.

	polled uint32 // It is 1 if a goroutine has polled since the last tick, and is likely to be back.
	owed   atomic.Bool

	group        *Group
	isHub        bool
	assistedTurn uint64
	assisted     atomic.Uint32 // It counts the loops that its waiters have looked at.
	trafficAt    time.Duration // It is when the watchdog last found work.
	watchdogAt   time.Duration // when it will wake at the latest
	watchdogDone chan struct{}
	knocking     atomic.Int32 // It counts the watchdog and the tick while they wait for the lock.

	// Warm is true while the watchdog ticks. Watches load it without the lock, so it has a cache line to itself.
	_    [cpu.CacheLine]byte
	warm atomic.Bool
	_    [cpu.CacheLine]byte
}

// Lock takes the lock.
func (l *Loop) Lock() { l.Set.Mu.Lock() }

// TryLock takes the lock if it is free.
func (l *Loop) TryLock() bool { return l.Set.Mu.TryLock() }

// Unlock first takes a step of whatever the caller has left to do.
func (l *Loop) Unlock() {
	if l.hasPending {
		l.runPendingAndLeave()
	}
	l.Set.Mu.Unlock()
}

// UnlockOnly is Unlock for a short path, which has scheduled nothing.
func (l *Loop) UnlockOnly() { l.Set.Mu.Unlock() }

// Group returns the loops that belong together with this one. It needs no lock.
func (l *Loop) Group() *Group { return l.group }

// HasPending reports whether a task is queued.
func (l *Loop) HasPending() bool { return !l.tasks.Empty() }

// Turn changes whenever a goroutine begins to poll.
func (l *Loop) Turn() uint64 { return l.turn }

func (l *Loop) beginTurn() {
	l.turn++
	cpu.StoreRelease32(&l.polled, 1) // This pairs with the swap in tick.
}

// letGo has the watchdog take over at its next look, although the loop has been polled.
func (l *Loop) letGo() { cpu.StoreRelease32(&l.polled, 0) }

// owe has the next tick see to output, tasks, handlers and timers, even if the loop has been polled.
func (l *Loop) owe() {
	if !l.owed.Load() {
		l.owed.Store(true)
	}
	l.StartWatchdog()
}

// oweSoon is owe, except that a watchdog that does not tick sees to it at once.
func (l *Loop) oweSoon() {
	if !l.ticking {
		l.ticking = true
		l.Set.Interrupt()
	}
	l.owe()
}

// Schedule queues t through its node, unless it is queued.
func (l *Loop) Schedule(n *list.Node[Task], t Task) {
	if !n.Listed() {
		l.tasks.Push(n, t)
		l.hasPending = true
	}
}

// Offload runs work on a goroutine of its own, without the lock, and then done
// with it. Either may be nil. It needs no lock.
func (l *Loop) Offload(work, done func()) {
	l.group.offload(func() {
		if work != nil {
			work()
		}
		if done != nil {
			l.Lock()
			defer l.Unlock()
			done()
		}
	})
}

// Offloaded follows an Offload whose end somebody may wait for, so that a
// poller makes room for its goroutine.
func (l *Loop) Offloaded() { l.woke = true }

// Cork has f flushed when a goroutine next polls, and within a tick in any case.
func (l *Loop) Cork(n *list.Node[Flusher], f Flusher) {
	l.corked.Push(n, f)
	l.oweSoon()
}

// Uncork flushes what is held back, and reports whether there was any.
func (l *Loop) Uncork() (flushed bool) {
	for !l.corked.Empty() {
		l.corked.Pop().Flush()
		flushed = true
	}
	return flushed
}

// OthersFollow reports whether goroutines are about to resume. Output can wait
// for theirs, since the last of them sees to it that it is flushed.
func (l *Loop) OthersFollow() bool { return l.waking > 0 }

// Halt asks the current poll to return.
func (l *Loop) Halt() {
	l.halt = true
	l.Set.Stop()
}

// Halted reports whether the current poll should return.
func (l *Loop) Halted() bool { return l.halt }

// Budget returns how many bytes a step may move now.
func (l *Loop) Budget() int {
	if l.shared || l.timedAt < l.sharedUntil {
		return ShortStep
	}
	return LongStep
}

// Moved notes that a step or a frame has moved n bytes.
func (l *Loop) Moved(n int) {
	if n >= tuning.Heavy {
		l.untimed = 0
		l.policy.NoteHeavy()
	}
}

// countWork notes a piece of work of unknown length.
func (l *Loop) countWork() {
	l.untimed--
	if l.untimed < 0 {
		l.readClock()
	}
}

func (l *Loop) readClock() {
	now := l.Now()
	if now-l.timedAt > tuning.Slice/4 {
		l.timeEvery = 0
	} else {
		l.timeEvery = min(2*l.timeEvery+1, tuning.Untimed)
	}
	l.untimed, l.timedAt, l.sliceOver = l.timeEvery, now, now >= l.sliceEnd
	if l.shared {
		l.shared, l.sharedUntil = false, now+tuning.SharingLasts
	}
}

// poll polls up to n times while there is no work, and reports whether there was any.
func (l *Loop) poll(n int) bool {
	if l.Set.Paused {
		return false
	}
	l.halt = false
	worked := l.Set.Spin(n)
	if l.hasPending {
		worked = l.runPending() || worked
	}
	return worked
}

// runPending gives tasks a step each, until the slice is over, and sees to it
// that handlers run. It reports whether there was a task.
func (l *Loop) runPending() (worked bool) {
	if l.Set.Paused {
		return false
	}
	for last := l.tasks.Last(); !l.tasks.Empty(); {
		n := l.tasks.FirstNode()
		t := l.tasks.Pop()
		if t.Step(l.Budget()) {
			l.Schedule(n, t)
		}
		worked = true
		if t == last {
			break
		}
		l.countWork()
		if l.sliceOver {
			break
		}
	}
	if !l.ready.Empty() && !l.pollerRunsHandlers() {
		l.startHandlerGoroutine()
	}
	l.hasPending = !l.tasks.Empty()
	return worked
}

func (l *Loop) runPendingAndLeave() {
	l.runPending()
	if l.hasPending {
		l.oweSoon()
	}
}

// PollOnce polls every source once, for a caller that does not wait. It may let
// go of the lock meanwhile.
func (l *Loop) PollOnce() {
	if l.Set.Paused {
		return
	}
	l.checkCold()
	l.beginTurn()
	l.Uncork()
	l.poll(1)
	l.afterPassingPoll()
}

func (l *Loop) lockAndPollOnce() {
	l.Lock()
	if !l.stopped {
		l.PollOnce()
	}
	l.Unlock()
}

// afterPassingPoll follows a poll whose goroutine may not be back. If the links
// are still armed, the watchdog must not take that poll for a reason to wait a tick.
// But a goroutine that keeps polling needs no watchdog that wakes for each frame.
func (l *Loop) afterPassingPoll() {
	l.streak++
	if l.Set.Armed() && l.streak <= tuning.Streak {
		l.letGo()
		return
	}
	l.Set.Disarm()
	l.StartWatchdog()
}

// checkCold precedes a poll that must also find the work of cold links. A costly one does so itself.
func (l *Loop) checkCold() {
	if l.Set.Blind() && !l.Set.Costly() && !l.Set.Paused {
		l.Set.Check()
	}
}

// StartWatchdog makes sure that the watchdog takes over at a tick, once nobody polls.
func (l *Loop) StartWatchdog() {
	if !l.ticking {
		l.startTicking()
	}
}

func (l *Loop) startTicking() {
	l.ticking = true
	l.letGo()
	l.warm.Store(!l.stopped) // Only the watchdog ends the ticks.
	l.group.tickSoon()
}

// arm leaves the loop to the watchdog, unless it meets work.
func (l *Loop) arm() bool {
	l.Uncork()
	if l.Set.Paused {
		return false
	}
	l.halt = false
	armed := l.Set.Arm()
	if l.hasPending {
		l.runPending()
	}
	if !armed || l.hasPending || !l.Set.Armed() {
		return false
	}
	l.letGo()
	return true
}

// Attend has a new link polled, without running a handler in the caller.
func (l *Loop) Attend() {
	l.aside = true
	l.handToWatchdog()
	l.aside = false
}

// handToWatchdog has the watchdog take over at once, unless a goroutine is polling.
func (l *Loop) handToWatchdog() {
	if l.poller != 0 {
		l.Uncork()
		return
	}
	l.streak = 0
	l.armOrWakeWatchdog()
}

func (l *Loop) armOrWakeWatchdog() {
	if !l.arm() {
		l.ticking = true
		l.letGo()
		l.Set.Interrupt()
	}
}

// NoteServed notes that a peer's one-sided operation may have changed memory.
func (l *Loop) NoteServed() {
	l.served = true
	l.wakeWatchers()
}
