package engine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

// recheck is how often a sleeping Region.Wait looks, since mapped stores wake nobody.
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

func withoutBell(all []*bell, b *bell) []*bell {
	return slices.DeleteFunc(all, func(other *bell) bool { return other == b })
}

// pollLoosely polls once without keeping the poller's role, for a waiter whose
// condition is checked without the lock. With lend, the caller will run a
// handler that becomes ready.
func (w *Worker) pollLoosely(lend *op, b *backoff) (worked bool) {
	if w.poller != 0 && (lend == nil || w.awaited.kind != opLend) {
		return false
	}
	w.turn++
	if lend != nil {
		w.lentTurn, lend.done = w.turn, false
	}
	w.poller, w.awaited = 0, lend
	if !w.corked.empty() {
		w.uncork()
	}
	worked = w.stepFor(b)
	w.awaited = nil
	w.alert()
	return worked
}

// Wait serves the transports, and runs handlers, until ok is true.
func (r *Region) Wait(ctx context.Context, ok func() bool) error {
	if ok == nil {
		return describe("wait for region", nil, errNoCondition)
	}
	w := r.w
	var b backoff
	var running Claimed
	defer running.exited()
	for expect := false; ; {
		cpu.RaceAcquire()
		if ok() {
			cpu.RaceAcquire()
			return nil
		}
		if err := ctx.Err(); err != nil {
			return describe("wait for region", nil, err)
		}
		w.lock()
		if r.closed {
			w.unlock()
			return describe("wait for region", nil, transport.ErrClosed)
		}
		if expect && w.poller == 0 && !w.chores && w.ready.empty() {
			w.set.Expect()
		}
		expect = false
		worked := w.ready.empty() && w.pollLoosely(&w.lender, &b)
		if !w.ready.empty() && w.runHandler(&running) {
			// The condition is likely to wait for handlers, not for mapped stores.
			worked, b.burst, expect = true, pollBurst, true
		}
		tired := !w.spinOn(&b, worked) && w.rest(&b, worked)
		w.unlock()
		if tired {
			if r.sleep(ctx, ok) {
				cpu.RaceAcquire()
				return nil
			}
			b = backoff{}
		}
	}
}

// sleep returns once ok is true, ctx ends, or the worker has served something.
// It reports whether ok was true, which it need not be again. It runs without the lock.
func (r *Region) sleep(ctx context.Context, ok func() bool) bool {
	w, b := r.w, getBell()
	w.lock()
	w.watchers = append(w.watchers, b)
	if w.standDown(); r.closed {
		signal(b.c)
	}
	w.unlock()
	defer func() {
		b.timer.Stop()
		w.lock()
		w.watchers = withoutBell(w.watchers, b)
		w.unlock()
		putBell(b)
	}()
	for !ok() {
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
	return true
}

// signalWatchers wakes the sleeping Region.Wait calls, and reports whether there were any.
func (w *Worker) signalWatchers() bool {
	if len(w.watchers) == 0 {
		return false
	}
	for _, b := range w.watchers {
		signal(b.c)
	}
	clear(w.watchers)
	w.watchers, w.roused = w.watchers[:0], true
	return true
}
