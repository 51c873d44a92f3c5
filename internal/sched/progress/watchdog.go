package progress

import (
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
	for seen := uint64(0); !l.stopped; {
		l.ticking = true
		attended := l.poller != 0 || l.Set.Paused || l.turn != seen && l.turn != l.handedTurn
		seen = l.turn
		flushed := l.Uncork()
		armed := !attended && l.takeOver()
		l.fireTimers(l.Now())
		l.runPending()
		l.ticking = !armed || flushed || l.hasPending || !l.corked.Empty() || !l.Set.Armed()
		now := l.Now()
		sleep := min(l.timers.next()-now, time.Hour)
		// The loops of a group tick together, so that one thread wakes for them all.
		if tick := tuning.Tick - now%tuning.Tick; l.ticking && (sleep > tick || l.Set.Paused) {
			sleep = tick
		}
		l.warm.Store(l.ticking)
		l.watchdogAt = now + sleep
		l.UnlockOnly()
		l.Set.Wait(sleep)
		l.knocking.Store(1)
		l.Lock()
		l.knocking.Store(0)
		l.Set.Woke()
	}
	stopped = true
	l.UnlockOnly()
}

// takeOver polls until there is no work, and reports whether it then armed the
// set. It gives way to any other goroutine that polls.
func (l *Loop) takeOver() (armed bool) {
	l.streak, l.lentTurn = 0, 0
	l.unexpected, l.woke, l.ahead = false, false, 0
	now := l.Now()
	l.sliceEnd, l.sliceOver = now+tuning.Slice, false
	l.Set.Check()
	w := waiter{policy: &l.policy}
	worked := false // An event loop that has left work to the watchdog is busy.
	for turn := l.turn; l.turn == turn && !l.stopped && !l.Set.Paused; {
		if l.poll(1) {
			l.policy.Resume(now)
			worked = true
		} else {
			// The next request is likely to follow soon, unless such hopes have been in vain.
			spins := l.policy.Spins(idle.Arrival)
			l.served = l.served && (worked || !l.group.lent.Load())
			if l.served && spins {
				l.startHandlerGoroutine()
			} else if l.served {
				l.policy.Park(idle.Arrival, now)
			}
			l.served = false
			if l.starting && spins || l.waking >= tuning.Crowd {
				return false
			}
			if !worked && now < l.doorUntil && l.Set.Cool() && !l.hasPending {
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
