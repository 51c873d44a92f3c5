package progress

import (
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/sched/idle"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// Watch starts the watchdog: the goroutine that polls when nobody else does. It
// runs no handler that may block, so nothing that a user does can stop it. The
// caller holds no lock.
func (l *Loop) Watch() {
	l.watchdogDone = make(chan struct{})
	go l.watch()
}

// Stop ends the watchdog, and with it all polling. The caller holds no lock.
func (l *Loop) Stop() {
	l.Lock()
	l.stopped = true
	l.Set.Interrupt()
	l.Unlock()
	l.group.noteStopped()
	if l.watchdogDone != nil {
		<-l.watchdogDone
	}
}

func (l *Loop) watch() {
	stopped := false
	defer func() {
		if stopped {
			close(l.watchdogDone)
		} else {
			go l.watch() // an inline handler has ended this goroutine
		}
	}()
	l.Lock()
	for wasArmed := false; !l.stopped; {
		l.ticking = true
		attended := l.poller != 0 || l.Set.Paused || atomic.LoadUint32(&l.polled) != 0
		flushed := l.Uncork()
		armed := !attended && l.takeOver(wasArmed)
		l.fireTimers(l.Now())
		l.runPending()
		l.ticking = !armed || flushed || l.hasPending || !l.corked.Empty() || !l.Set.Armed()
		now := l.Now()
		sleep := min(l.timers.next()-now, time.Hour)
		if l.Set.Paused {
			sleep = max(sleep, tuning.Tick)
		}
		l.watchdogAt = now + sleep
		l.warm.Store(l.ticking)
		if l.ticking {
			l.group.tickSoon()
		}
		l.UnlockOnly()
		l.Set.Wait(sleep)
		l.knock()
		wasArmed = l.Set.Armed()
		l.Set.Woke()
	}
	l.warm.Store(false)
	stopped = true
	l.UnlockOnly()
}

// knock takes the lock for a look that is no reason to shorten steps.
func (l *Loop) knock() {
	l.knocking.Add(1)
	l.Lock()
	l.knocking.Add(-1)
}

func (g *Group) tickSoon() {
	if !g.ticks.Load() && !g.ticks.Swap(true) {
		g.ticker.Reset(tuning.Tick)
	}
}

// tick wakes the watchdog of each loop that nobody has polled since the last tick, or that has
// work left over. It leaves a busy loop alone, since a poller that is asked for its lock loses its processor.
func (g *Group) tick() {
	g.ticks.Store(false)
	for _, l := range g.Loops() {
		if !l.warm.Load() {
			continue
		}
		g.tickSoon()
		polled := atomic.SwapUint32(&l.polled, 0) != 0
		if polled && !l.owed.Load() {
			continue
		}
		l.knock()
		l.owed.Store(false)
		l.Uncork()
		if l.hasPending || !l.ready.Empty() || l.timers.next() < l.watchdogAt || !polled && l.poller == 0 {
			l.Set.Interrupt()
		}
		l.UnlockOnly()
	}
}

// takeOver polls until there is no work, and reports whether it then armed the
// set. It gives way to any other goroutine that polls.
func (l *Loop) takeOver(byTraffic bool) (armed bool) {
	l.lentTurn = 0
	if !byTraffic {
		l.streak = 0
	}
	l.unexpected, l.woke, l.rangSpinner, l.ahead = false, false, false, 0
	now := l.Now()
	l.sliceEnd, l.sliceOver = now+tuning.Slice, false
	if ForeignThreads {
		l.timersDue = now + tuning.Tick
	}
	l.Set.Check()
	w := waiter{policy: &l.policy}
	worked, lingers := false, now < l.doorUntil
	for turn := l.turn; l.turn == turn && !l.stopped && !l.Set.Paused; {
		if l.poll(1) {
			l.policy.Resume(now)
			worked, l.trafficAt = true, now
			l.doorUntil = 0         // An event loop that has not come back by the next tick is busy.
			if l.woke || l.served { // Somebody has depended on the links being armed.
				l.streak = 0
			}
		} else {
			// The next request is likely to follow soon, unless such hopes have been in vain.
			spins := l.policy.Spins(idle.Arrival) || l.group.touring.Load()
			l.served = l.served && (worked || !l.group.lent.Load())
			if l.served && spins {
				l.startHandlerGoroutine()
			} else if l.served {
				l.policy.Park(idle.Arrival, now)
			}
			l.served = false
			if l.starting && spins || l.rangSpinner || l.waking >= tuning.Crowd {
				return false
			}
			if lingers && l.Set.Cool() && !l.hasPending {
				return false
			}
			if l.arm() {
				return true
			}
		}
		if l.Set.Mu.Wanted() && !l.hasDependents() && !l.hasPending {
			return false // reading ahead of a busy application only fills its queues
		}
		if l.unexpected && l.woke {
			l.unexpected, l.woke = false, false
			return false // likewise: the goroutine that was woken will post more receives
		}
		if l.woke && !l.policy.Heavy && !l.hasPending && l.Now()-now < tuning.Slice {
			l.woke = false // parking in a moment gives that goroutine the processor for less
		}
		if !l.spinOn(&w, true) {
			l.yield(&w, true)
		}
		if l.tooFarAhead() {
			return false
		}
	}
	return false
}
