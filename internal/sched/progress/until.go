package progress

// Waiting for a condition that is checked without the lock.

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// recheck is how often a sleeping Until looks, since mapped stores wake nobody.
const recheck = time.Millisecond

// A bell wakes a goroutine that sleeps for something other than one op.
type bell struct {
	c     chan struct{} // holds one token
	timer *time.Timer
}

var bells = sync.Pool{New: func() any {
	b := &bell{c: make(chan struct{}, 1), timer: time.NewTimer(time.Hour)}
	b.timer.Stop()
	return b
}}

func getBell() *bell { return bells.Get().(*bell) }

func putBell(b *bell) {
	select {
	case <-b.c:
	default:
	}
	bells.Put(b)
}

func (b *bell) ring() {
	select {
	case b.c <- struct{}{}:
	default:
	}
}

func withoutBell(all []*bell, b *bell) []*bell {
	return slices.DeleteFunc(all, func(other *bell) bool { return other == b })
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
	l.halt = false
	worked = l.Set.Spin(l.burstOf(w))
	if l.hasPending {
		worked = l.runPending() || worked
	}
	if l.poller == 0 {
		l.awaited = nil
	}
	l.StartWatchdog()
	return worked
}

// Until polls the group's loops, and runs handlers, until ok is true, ctx ends
// or quit is set. It reports whether ok was true. The caller holds no lock.
func (g *Group) Until(ctx context.Context, ok func() bool, quit *atomic.Bool) bool {
	w := waiter{style: AwaitsAnswer}
	var r runner
	defer r.cleanUp()
	for next, expect := 0, false; ; next++ {
		cpu.RaceAcquire()
		if ok() {
			cpu.RaceAcquire()
			return true
		}
		if ctx.Err() != nil || quit.Load() {
			return false
		}
		loops := g.Loops()
		if next >= len(loops) {
			next = 0
		}
		l := loops[next]
		l.Lock()
		if expect && l.poller == 0 && !l.hasPending && l.ready.Empty() {
			l.Set.Expect()
		}
		worked := false
		if l.ready.Empty() {
			l.lentTurn, l.served = l.turn+1, false
			worked = l.pollWithoutRole(&l.lender, &w)
		}
		ran := !l.ready.Empty()
		if expect = ran || l.served; expect && len(loops) == 1 {
			w.burst = pollBurst // the condition is likely to wait for the links, not for mapped stores
		}
		if ran {
			w.rounds, w.idleSince = 0, 0
			if l.runHandler(&r); !l.woke && !l.hasPending {
				l.UnlockOnly()
				continue
			}
		}
		shouldPark := !l.spinOn(&w, worked || expect) && l.yield(&w, worked || expect)
		l.Unlock()
		if shouldPark {
			if g.sleep(ctx, ok, quit) {
				cpu.RaceAcquire()
				return true
			}
			w = waiter{style: AwaitsAnswer}
		}
	}
}

// sleep returns once ok is true, ctx ends, or a loop has served something. It
// reports whether ok was true, which it need not be again.
func (g *Group) sleep(ctx context.Context, ok func() bool, quit *atomic.Bool) bool {
	b := getBell()
	g.mu.Lock()
	g.watchers = append(g.watchers, b)
	g.watched.Store(true)
	g.mu.Unlock()
	defer func() {
		b.timer.Stop()
		g.mu.Lock()
		g.watchers = withoutBell(g.watchers, b)
		g.watched.Store(len(g.watchers) > 0)
		g.mu.Unlock()
		putBell(b)
	}()
	g.Hub.each((*Loop).handToWatchdog)
	for !quit.Load() {
		if ok() {
			return true
		}
		b.timer.Reset(recheck)
		select {
		case <-b.timer.C:
			cpu.RaceAcquire()
		case <-b.c:
			return false
		case <-ctx.Done():
			return false
		}
	}
	return false
}
