package engine

import "time"

// tick is how often the watchdog looks while other goroutines use the worker.
const tick = time.Millisecond

// watch is the watchdog: the goroutine that polls when nobody else does. It
// never runs a handler, so nothing that a user does can stop it.
func (w *Worker) watch() {
	defer close(w.watchdogDone)
	w.lock()
	for seen := uint64(0); !w.stopped; {
		w.ticking = true
		w.tickSlowly()
		attended := w.poller != 0 || w.turn != seen && w.turn != w.handedTurn
		seen = w.turn
		flushed := w.uncork()
		armed := !attended && w.takeOver()
		stalled := w.unstallHandlers()
		w.service()
		w.ticking = !armed || flushed || stalled || w.chores || !w.set.Armed()
		sleep := tick
		if !w.ticking {
			sleep = w.nextTick - w.now()
		}
		w.set.Mu.Unlock()
		w.set.Wait(sleep)
		w.lock()
		w.set.Woke()
	}
	w.set.Mu.Unlock()
}

// takeOver polls until there is no work, and reports whether it then armed the
// set. It gives way to any other goroutine that polls.
func (w *Worker) takeOver() (armed bool) {
	w.streak, w.lentTurn = 0, 0
	w.strayed, w.roused, w.strayTurn = false, false, 0
	w.set.Check()
	var b backoff
	for turn := w.turn; w.turn == turn && !w.stopped; {
		if !w.step() {
			if w.served && !w.closed {
				w.summon() // more is likely to follow
			}
			w.served = false
			if w.summoned {
				return false
			}
			if w.arm() {
				return true
			}
		}
		if w.set.Mu.Wanted() && w.dependents == 0 && !w.chores {
			return false // reading ahead of a busy application only fills its queues
		}
		if w.strayed && w.roused {
			w.strayed, w.roused = false, false
			return false // likewise: the goroutine that was woken will post more receives
		}
		if !w.spinOn(&b, true) {
			w.rest(&b, true)
			w.tickSlowly()
		}
	}
	return false
}
