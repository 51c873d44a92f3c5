package progress

// What a poller does between polls: it lets go of the lock, and of the processor
// if something else needs it. The policy (package idle) says which.

import (
	"runtime"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/idle"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// ForeignThreads says that the callers are a C program's threads. Each is locked to its goroutine,
// so that Gosched takes two switches of threads. It is set before any loop exists.
var ForeignThreads bool

// A waiter is the state of one wait.
type waiter struct {
	policy     *idle.Policy // It is its loop's, unless the wait tours several.
	rounds     int          // idle polls since it last yielded
	burst      int          // polls in one go
	idleSince  time.Duration
	idleFor    time.Duration // at its last yield
	style      Style
	parkAtOnce bool
	turn       uint64 // It is the one in which it took the role.
	expected   bool   // The wait is for the links rather than for mapped stores.
}

// parkSoon has the waiter sleep after one idle poll.
func (w *waiter) parkSoon() { w.burst, w.rounds, w.parkAtOnce = 1, tuning.MaxRounds, true }

func (w *waiter) yieldsNow() bool {
	return w.style&YieldsFirst != 0 && w.idleSince == 0
}

// burstOf returns how many idle polls the waiter may make before it looks around.
func (l *Loop) burstOf(w *waiter) int {
	if l.hasPending || l.woke || w.yieldsNow() {
		return 1
	}
	return w.burst
}

// spinOn follows a poll, and reports whether to poll again without yielding.
func (l *Loop) spinOn(w *waiter, worked bool) bool {
	switch {
	case worked:
		w.rounds, w.idleSince, w.idleFor, w.parkAtOnce = 0, 0, 0, w.parkAtOnce && !l.policy.Heavy
		l.countWork()
		if l.sliceOver || l.woke || l.unexpected || w.parkAtOnce {
			w.rounds = tuning.MaxRounds
		}
	case l.woke, w.yieldsNow():
		w.rounds = tuning.MaxRounds
	case l.Set.Costly():
		w.rounds += tuning.MinRounds
		if w.idleSince == 0 {
			w.idleSince = l.Now() // The polls before the first yield are much of a spin.
		}
	default:
		w.rounds += w.burst
		if w.policy == &l.policy {
			cpu.Pause()
		}
	}
	return w.rounds < w.policy.Rounds() && !l.Set.Mu.Wanted()
}

// yield lets go of the lock for a moment, and reports whether the waiter has been
// idle long enough to sleep.
func (l *Loop) yield(w *waiter, worked bool) (shouldPark bool) {
	if l.policy.Heavy && l.Set.Mu.Contenders() > l.knocking.Load() {
		l.shared = true
	}
	if w.rounds < w.policy.Rounds() {
		l.Set.Mu.Share()
		return false
	}
	w.rounds = 0
	start := l.Now()
	if !worked && w.idleSince == 0 {
		w.idleSince = start
	}
	// Parking can fail, as it does beside an inline handler, so it is no way to share the lock.
	if w.parkAtOnce && !worked && !l.Set.Paused && !l.Set.Mu.Wanted() {
		return true
	}
	if start >= l.sliceEnd {
		l.startSlice(start)
	} else if !worked {
		l.checkCold()
	}
	wanted := l.woke || l.Set.Mu.Wanted()
	plan := w.policy.Plan(start, idle.Situation{
		Kind: w.style.kind(), Unrung: w.style&(unrung|brief) != 0, Worked: worked, Wanted: wanted, Owed: l.yielders > 0 || w.style&YieldsFirst != 0,
		Runnable: !wanted && l.scheduler.othersRunnable(),
	})

	l.woke, l.unexpected = false, false
	if plan.Gosched {
		l.yielders++
	}
	l.UnlockOnly()
	if len(l.group.Loops()) > 1 && w.policy == &l.policy && (!worked || w.style&runsHandlers == 0) {
		l.group.assist(l)
	}
	if plan.Gosched {
		runtime.Gosched()
	} else if plan.YieldThread {
		poll.YieldThread()
	}
	end := l.Now()
	l.Lock()

	if plan.Gosched {
		l.yielders--
	}
	if w.policy.Learn(plan, end-start, end) {
		l.UnlockOnly()
		poll.MoveThread()
		l.Lock()
	}
	if worked {
		return false
	}
	w.idleFor = end - w.idleSince
	return w.idleFor > plan.SpinFor
}

// yieldNow is yield for a goroutine that has had work, and is not in a wait.
func (l *Loop) yieldNow(style Style) {
	l.yield(&waiter{policy: &l.policy, style: style, rounds: tuning.MaxRounds}, true)
}

// startSlice attends to whatever a busy poller would overlook.
func (l *Loop) startSlice(now time.Duration) {
	if ForeignThreads && now-l.sliceEnd > tuning.Tick {
		l.timersDue = now + tuning.Tick // Nobody has held the processor meanwhile.
	}
	l.sliceEnd, l.sliceOver = now+tuning.Slice, false
	l.checkCold()
	l.fireTimers(now)
	if poll.WakeNeighbours() {
		l.woke = true
	} else if now >= l.timersDue && l.scheduler.full() {
		l.woke = true
		if ForeignThreads {
			l.timersDue = now + tuning.Tick
		}
	}
}

// giveWay follows an operation of n bytes. It lets other waiters have their
// messages and a processor, which a stream of large operations would otherwise
// keep until Go preempts it.
func (l *Loop) giveWay(n int) {
	if l.isHub {
		return
	}
	l.Moved(n)
	l.finishedBytes += n
	if l.finishedBytes < l.Budget()/2 {
		return
	}
	l.finishedBytes = 0
	if l.sleepers > 0 || l.yielders > 0 || l.woke || l.Set.Mu.Wanted() || l.Now() >= l.sliceEnd {
		if l.poller == 0 && !l.stopped && (l.yielders > 0 || l.hasDependents()) {
			l.PollOnce()
		}
		l.yieldNow(0)
	}
}
