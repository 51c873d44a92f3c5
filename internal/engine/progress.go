package engine

import (
	"runtime/metrics"
	"time"
)

// progress says who moves a worker's operations on. At any time a goroutine
// holds the poller's role, or the watchdog is ticking, or the set is armed.
type progress struct {
	turn    uint64 // counts the times that a goroutine began to poll
	poller  uint64 // the turn that holds the role, or zero
	awaited *op    // what that goroutine waits for
	halt    bool   // the current poll should return
	chores  bool   // service has something to do
	ticking bool   // the watchdog will look within a tick
	roused  bool   // a goroutine was made runnable and may need this processor
	served  bool   // a peer's one-sided operation was served
	stopped bool

	streak     int    // polls since a goroutine last slept or the watchdog took over
	handedTurn uint64 // the turn after which the set was armed
	lentTurn   uint64 // the last turn of a Region.Wait
	dependents int    // sleepers, Done channels, handlers and regions: they need polling though nobody spins
	followers  list[op]
	relief     *op // the follower that has been woken to poll

	busy     list[Endpoint]
	corked   list[Endpoint]
	deferred list[op]
	watchers []*bell // Region.Wait calls that sleep

	pace
	ticks
	born         time.Time
	watchdogDone chan struct{}
}

func (p *progress) initProgress() {
	p.born, p.watchdogDone = time.Now(), make(chan struct{})
	p.ticking, p.spinRounds = true, maxSpinRounds
	p.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	metrics.Read(p.runnable[:]) // the first read is slow
}

// step polls once, and reports whether there was work.
func (w *Worker) step() bool { return w.stepFor(&backoff{}) }

// stepFor is step for a waiter, which may poll several times while it is idle.
func (w *Worker) stepFor(b *backoff) bool {
	w.halt = false
	worked := w.set.Spin(w.burstOf(b))
	if w.chores {
		worked = w.service() || worked
	}
	return worked
}

func (w *Worker) haltPoll() {
	w.halt = true
	w.set.Stop()
}

// stir has service look at the endpoint's queues.
func (e *Endpoint) stir() {
	if !e.stirred.listed() {
		e.w.busy.push(&e.stirred, e)
		e.w.chores = true
	}
}

// service does what must not be done during a poll: a step of each busy
// endpoint's queues, flushing, and closing links. It reports whether there was work.
func (w *Worker) service() (worked bool) {
	for last := w.busy.tail; last != nil && !w.busy.empty(); {
		n := w.busy.head
		n.remove()
		n.value.service()
		if worked = true; n == last {
			break
		}
	}
	if !w.deferred.empty() && w.settleDeferred() {
		worked = true
	}
	if !w.ready.empty() && (w.awaited == nil || w.awaited.kind != opLend) {
		w.summon()
	}
	w.chores = !w.busy.empty() || !w.deferred.empty()
	return worked
}

func (e *Endpoint) service() {
	e.closeOldSide()
	switch {
	case e.link == nil:
	case e.doomed:
		e.teardown()
	default:
		e.relieve()
		e.pump()
		e.flush()
	}
}

// attend is service for a caller that is about to leave.
func (w *Worker) attend() {
	w.service()
	if w.chores {
		w.alert()
	}
}

// glance polls every source once, for a caller that does not wait.
func (w *Worker) glance() {
	if w.set.Blind() {
		w.set.Check()
	}
	w.turn++
	w.uncork()
	w.step()
	if !w.set.Armed() {
		w.alert()
	}
}

// alert makes sure that the watchdog ticks.
func (w *Worker) alert() {
	if !w.ticking {
		w.ticking = true
		w.set.Interrupt()
	}
}

// arm leaves the worker to the watchdog, unless it meets work.
func (w *Worker) arm() bool {
	w.halt = false
	w.uncork()
	armed := w.set.Arm()
	if w.chores {
		w.service()
	}
	if !armed || !w.busy.empty() || !w.set.Armed() {
		return false
	}
	w.handedTurn = w.turn
	if w.chores {
		w.alert()
	}
	return true
}

// standDown has the watchdog take over at once, unless a goroutine is polling.
func (w *Worker) standDown() {
	if w.poller != 0 {
		w.uncork()
		return
	}
	w.streak = 0
	w.armOrHand()
}

func (w *Worker) armOrHand() {
	if !w.arm() {
		w.handedTurn, w.ticking = w.turn, true
		w.set.Interrupt()
	}
}
