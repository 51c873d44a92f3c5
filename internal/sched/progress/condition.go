package progress

// Waiting for anything but one op of one loop: for any of several requests, for a
// queue, or for a change in memory. Such a waiter visits the loops in turn, and
// looks at its condition between them, with no lock. It never takes the poller's
// role, so any number can wait beside each other.

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/sched/idle"
)

// A bell wakes a goroutine that sleeps until a condition may hold.
type bell struct {
	c     chan struct{} // holds one token
	timer *time.Timer
}

var bells = sync.Pool{New: func() any {
	b := &bell{c: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)}
	b.timer.Stop()
	return b
}}

func (b *bell) ring() {
	select {
	case b.c <- struct{}{}:
	default:
	}
}

// withBell adds b to all, or takes it out.
func withBell(all []*bell, b *bell, add bool) []*bell {
	if add {
		return append(all, b)
	}
	return slices.DeleteFunc(all, func(other *bell) bool { return other == b })
}

// await polls the loops, and then sleeps, until met is true or ctx ends. It reports
// whether met was true. Enlist has a bell rung when that may have changed, or stops that.
//
// With a runner, the caller also runs handlers, and its condition may change with
// nobody to ring, as it does by a mapped store. The caller holds no lock.
func await(ctx context.Context, loops []*Loop, r *runner, met func() bool, enlist func(b *bell, add bool)) bool {
	fresh := waiter{style: AwaitsAnswer, learns: r == nil && len(loops) == 1}
	if r == nil {
		fresh.burst = idle.MinRounds / max(len(loops), 1)
	}
	w := fresh
	for pass, next := 0, 0; !met(); next++ {
		if ctx.Err() != nil {
			return false
		}
		if next == len(loops) {
			pass, next = pass+1, 0
		}
		shouldPark := len(loops) == 0
		if !shouldPark {
			l := loops[next]
			l.Lock()
			switch {
			case len(loops) > 1 && pass%idle.MinRounds != 0 && l.isCold():
				l.UnlockOnly() // It costs a system call, which must not slow down the hot ones.
			case r != nil:
				shouldPark = l.serveAndUnlock(&w, r, len(loops) == 1)
			default:
				shouldPark = l.visitAndUnlock(&w)
			}
		}
		if !shouldPark {
			continue
		}
		if sleepUntil(ctx, loops, r != nil, met, enlist) {
			return true
		}
		w, next = fresh, -1
	}
	return true
}

func (l *Loop) isCold() bool { return l.Set.Armed() && !l.hasPending && l.ready.Empty() }

// visitAndUnlock polls, and reports whether the waiter should sleep.
func (l *Loop) visitAndUnlock(w *waiter) (shouldPark bool) {
	if w.learns && !l.policy.Spins(w.kind()) {
		w.parkSoon()
	}
	worked := l.pollWithoutRole(nil, w)
	if worked && w.learns {
		w.learns, w.parkAtOnce = false, false
		if l.policy.Doubtful() {
			l.policy.Found(w.kind(), w.idleFor)
		}
	}
	shouldPark = !l.spinOn(w, worked) && l.yield(w, worked)
	if shouldPark && w.learns {
		l.policy.Park(w.kind(), w.idleSince)
	}
	l.Unlock()
	return shouldPark
}

// serveAndUnlock is visitAndUnlock for a waiter that also runs a handler, if one is ready.
func (l *Loop) serveAndUnlock(w *waiter, r *runner, alone bool) (shouldPark bool) {
	worked := false
	if l.ready.Empty() {
		if w.expects && l.poller == 0 && !l.hasPending {
			l.Set.Expect()
		}
		l.lentTurn, l.served = l.turn+1, false
		worked = l.pollWithoutRole(&l.lender, w)
	}
	ready := !l.ready.Empty()
	w.expects = ready || l.served
	if w.expects && alone {
		w.burst = idle.MinRounds // The condition is likely to wait for the links, and not for mapped stores.
	}
	if ready {
		w.rounds, w.idleSince = 0, 0
		l.runHandler(r)
		if !l.woke && !l.hasPending {
			l.UnlockOnly()
			return false
		}
	}
	worked = worked || w.expects
	shouldPark = !l.spinOn(w, worked) && l.yield(w, worked)
	l.Unlock()
	return shouldPark
}

// pollWithoutRole polls once, unless a goroutine that waits for an op is polling.
// With lender, the caller will run a handler that becomes ready.
func (l *Loop) pollWithoutRole(lender *Op, w *waiter) (worked bool) {
	if l.poller != 0 && (lender == nil || !l.pollerRunsHandlers()) || l.Set.Paused || l.stopped {
		return false
	}
	l.turn++
	l.poller, l.awaited = 0, lender
	if !l.corked.Empty() {
		l.Uncork()
	}
	// This is poll, without the call.
	l.halt = false
	worked = l.Set.Spin(l.burstOf(w))
	if l.hasPending {
		worked = l.runPending() || worked
	}
	if l.poller == 0 {
		l.awaited = nil
	}
	l.afterPassingPoll()
	return worked
}

// sleepUntil leaves the loops to their watchdogs until the bell rings or ctx ends.
// It reports whether it found met true, which that need not be again.
func sleepUntil(ctx context.Context, loops []*Loop, unrung bool, met func() bool, enlist func(*bell, bool)) bool {
	b := bells.Get().(*bell)
	enlist(b, true)
	for _, l := range loops {
		l.Lock()
		l.sleepers++
		l.handToWatchdog()
		l.Unlock()
	}
	defer func() {
		for _, l := range loops {
			l.Lock()
			l.sleepers--
			l.Unlock()
		}
		enlist(b, false)
		b.timer.Stop()
		if len(b.c) > 0 {
			<-b.c
		}
		bells.Put(b)
	}()
	for !met() {
		if unrung {
			b.timer.Reset(idle.Tick)
		}
		select {
		case <-b.timer.C:
		case <-b.c:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return true
}
