package progress

// A goroutine that waits polls the links itself, so that a message crosses no
// channel and no scheduler.

import (
	"context"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// pollers says who else could poll a loop.
type pollers struct {
	streak         int            // polls since a goroutine last slept or the watchdog took over
	sleepers       int            // and Done channels: they need polling though nobody spins
	yielders       int            // waiters that are in Gosched
	standbyPollers list.List[*Op] // sleepers that would rather poll
	leftToReceiver uint64         // the last turn that ended because it had read too far ahead
	finishedBytes  int            // of operations that ended since giveWay yielded
	scheduler      scheduler
	timersDue      time.Duration // It is when a poller next gives Go's timers a processor.
	doorUntil      time.Duration // Until then the watchdog leaves the links to an event loop.
}

func (l *Loop) depend(n int) {
	if l.isHub {
		l.group.Depend(n)
	} else {
		l.sleepers += n
	}
}

func (l *Loop) hasDependents() bool { return l.sleepers > 0 || l.group.dependents.Load() > 0 }

// Await returns when o is done, having cancelled it if ctx ended first.
func (l *Loop) Await(ctx context.Context, o *Op) {
	o.waited = true
	l.giveUp(o, l.Wait(ctx, o))
}

// giveUp cancels o if its wait ended with an error, and returns when it is done.
func (l *Loop) giveUp(o *Op, err error) {
	if err == nil {
		return
	}
	if !l.isHub {
		l.PollOnce() // an operation that has finished reports success
	}
	if !o.done {
		o.cancel(err)
	}
	_ = l.Wait(context.Background(), o)
}

// Wait polls, and then sleeps, until o is done or ctx ends.
func (l *Loop) Wait(ctx context.Context, o *Op) error {
	switch {
	case o.done:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case l.isHub:
		return l.waitAtHub(ctx, o)
	}
	return l.sleepUntilDone(ctx, o, l.spin(ctx, o, nil))
}

// sleepUntilDone is the rest of Wait, after a spin.
func (l *Loop) sleepUntilDone(ctx context.Context, o *Op, end spinEnd) error {
	for turns := 0; !o.done; turns++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		l.sleep(ctx, o, end == displaced && turns < tuning.StandbyTurns)
		end = displaced
		if !o.done && l.poller == 0 && ctx.Err() == nil {
			end = l.spin(ctx, o, nil)
		} else if l.waking == 0 {
			l.afterLastResumed()
		}
	}
	return nil
}

type spinEnd uint8

const (
	left      spinEnd = iota // done, cancelled, or idle with the set armed
	displaced                // another goroutine polls, or is about to
	ended                    // The op is done, or the wait is over for another reason.
	goesOn                   // Only pause returns this, and the one before.
)

// spin is the one wait loop. It polls until o is done or it is time to sleep, and holds a lock
// except while it yields. A watch, whose condition is met, may end with another loop's.
func (l *Loop) spin(ctx context.Context, o *Op, met func() bool) spinEnd {
	w := waiter{policy: &l.policy, burst: tuning.MinRounds, style: o.style}
	if o.watch != nil || l.waking > 0 || l.policy.Doubtful() {
		if end, over := l.spareSpin(o, &w); over {
			return end
		}
	}
	if o.watch == nil {
		// The newest waiter takes the role, since its reply is likely to come first.
		l.beginTurn()
		w.turn, l.poller, l.awaited = l.turn, l.turn, o
		if !w.parkAtOnce {
			l.Set.Disarm()
		}
		if !l.corked.Empty() {
			l.Uncork()
		}
		if !l.ready.Empty() {
			l.hasPending = true
		}
		if !l.hasPending {
			l.Set.Expect()
		}
	}
	for {
		worked := false
		if o.watch != nil {
			worked = o.watch.visit(&w, met)
			l = o.loop
		} else if !l.Set.Paused {
			// This is poll, without the call.
			l.halt = false
			worked = l.Set.Spin(l.burstOf(&w))
			if l.hasPending {
				worked = l.stepBeside(o) || worked
			}
		}
		if o.done || worked && ctx.Err() != nil {
			break
		}
		if l.spinOn(&w, worked) {
			continue
		}
		end := l.pause(ctx, o, &w, worked)
		if end == ended {
			break
		}
		if end == left && o.style&(unrung|brief) == 0 {
			w.policy.Park(w.style.kind(), w.idleSince)
		}
		if end != goesOn {
			return end
		}
	}
	if w.policy.Doubtful() && o.style&(unrung|brief) == 0 {
		w.policy.Found(w.style.kind(), w.idleFor)
	}
	if l.poller != w.turn || o.watch != nil {
		return displaced
	}
	l.poller, l.awaited = 0, nil
	if (l.streak <= tuning.Streak || !l.ticking || !l.standbyPollers.Empty()) && o.style&runsHandlers == 0 {
		l.handOver()
	}
	return left
}

// pause yields in the middle of a spin, and says how that goes on.
func (l *Loop) pause(ctx context.Context, o *Op, w *waiter, worked bool) spinEnd {
	if o.watch != nil {
		sliceOver := l.sliceOver
		shouldPark := l.yield(w, worked)
		switch {
		case ctx.Err() != nil:
			return ended
		case shouldPark, o.style&brief != 0 && (sliceOver || w.idleFor > tuning.ArrivalSpin), l.poller != 0 && o.watch.alone && o.style == runsHandlers:
			return left
		}
		return goesOn
	}
	shouldPark := l.yieldFor(o, w, worked)
	leavesToReceiver := l.poller == w.turn && !o.done && l.tooFarAhead() && l.stillTaking(o)
	if l.poller != w.turn {
		if o.done || !l.needsPoller() || o.style&runsHandlers != 0 {
			return displaced
		}
		l.beginTurn()
		w.turn, l.poller, l.awaited = l.turn, l.turn, o
	}
	if o.done || l.stopped || ctx.Err() != nil {
		return ended
	}
	o.observed = o.doneChan != nil || len(o.watches) > 0
	if l.waking == 0 {
		l.Uncork()
	}
	if leavesToReceiver {
		l.poller, l.awaited, l.leftToReceiver = 0, nil, l.turn
		l.letGo()
		l.StartWatchdog()
		return displaced
	}
	if shouldPark && l.arm() && l.poller == w.turn {
		l.poller, l.awaited, l.streak = 0, nil, 0
		return left
	}
	return goesOn
}

// stepBeside is runPending for the waiter of o. A small operation that has ended
// amid long work waits only for the step that Unlock takes, and makes that a short one.
func (l *Loop) stepBeside(o *Op) (worked bool) {
	if o.clean && l.policy.Heavy {
		l.shared = true
		return false
	}
	return l.runPending()
}

// yieldFor is yield for the waiter of o. Whoever ends o meanwhile treats that
// goroutine like a sleeper that it has woken: it makes room, and output waits for it.
func (l *Loop) yieldFor(o *Op, w *waiter, worked bool) (shouldPark bool) {
	o.observed, o.yielding = true, true
	shouldPark = l.yield(w, worked)
	o.yielding = false
	if o.resuming {
		o.resuming = false
		l.waking--
		if l.waking == 0 {
			l.afterLastResumed()
		}
	}
	return shouldPark
}

// needsPoller reports whether the goroutine that took the role has left already, and no other is due.
func (l *Loop) needsPoller() bool {
	return l.poller == 0 && l.waking == 0 && !l.Set.Armed() && l.leftToReceiver != l.turn
}

// spareSpin gives a tour its policy, and deals with the waits that should poll little or not at all.
func (l *Loop) spareSpin(o *Op, w *waiter) (end spinEnd, over bool) {
	if o.watch != nil && len(o.watch.loops) > 1 {
		w.policy = o.watch.policy
	}
	switch {
	case o.style&(unrung|brief) != 0:
		return left, false
	case l.waking > 0 && o.watch == nil && w.style&runsHandlers == 0 && (l.waking >= tuning.Crowd || l.Set.Costly()):
		// Those goroutines need this processor, and the last of them finds a poller.
		// For a few, sleeping would take longer than an answer through memory.
		l.StartWatchdog()
		return displaced, true
	case w.policy.Spins(w.style.kind()):
		return left, false
	case l.poller == 0 && l.Set.Armed() && !l.hasPending:
		l.Uncork()
		if l.Set.Armed() {
			l.letGo()
			w.policy.Park(w.style.kind(), l.Now())
			return left, true
		}
	}
	w.parkSoon()
	return left, false
}

// afterLastResumed sees to what the goroutines before this one have left to it.
func (l *Loop) afterLastResumed() {
	switch {
	case l.poller == 0 && !l.standbyPollers.Empty():
		l.wake(l.standbyPollers.Last())
	case !l.corked.Empty():
		l.Uncork()
	}
}

// handOver sees to progress after a poller has left.
func (l *Loop) handOver() {
	l.streak++
	switch {
	case l.waking > 0 && !l.standbyPollers.Empty():
	case !l.standbyPollers.Empty():
		l.wake(l.standbyPollers.Last())
	case l.streak <= tuning.Streak && (l.hasDependents() || !l.ticking):
		l.armOrWakeWatchdog()
		return
	}
	l.StartWatchdog()
}

// sleep returns when o is done, ctx ends or, for a standby poller, the role is free.
func (l *Loop) sleep(ctx context.Context, o *Op, standby bool) {
	if l.needsPoller() {
		l.handToWatchdog()
		if o.done {
			return
		}
	}
	if o.wake == nil {
		o.wake = make(chan struct{}, 1)
	}
	o.asleep, o.observed, l.taken = true, true, false // It may be the one that was taking messages.
	l.sleepers++
	if standby {
		l.standbyPollers.Push(&o.standby, o)
	}
	l.Unlock()
	woken := true
	if done := ctx.Done(); done == nil {
		<-o.wake
	} else {
		select {
		case <-o.wake:
		case <-done:
			woken = false
		}
	}
	l.Lock()
	if o.asleep {
		l.wake(o)
	}
	if !woken {
		<-o.wake
	}
	if l.policy.TimesWake() {
		l.policy.Awake(l.Now())
	}
	l.waking--
	if l.waking == 0 && l.yielders == 0 {
		l.woke = false
	}
}

func (l *Loop) wake(o *Op) {
	o.asleep, l.woke = false, true
	o.standby.Remove()
	l.sleepers--
	l.waking++
	o.wake <- struct{}{}
}
