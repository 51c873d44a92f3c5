package shmem

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/idle"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A waiter is what a PE needs to wait for a change in memory. There are two ways.
// If whoever makes the change rings the bell, the PE can sleep on it, at no cost.
// Otherwise it serves the transports, and looks each millisecond once they are idle.
type waiter struct {
	region *weft.Region // only for its Wait
	never  weft.Request // only for its Ready, which polls
	spins  bool         // before it sleeps

	lingers  bool // see PE.linger
	lingerer lingerer

	allMapped      bool // every PE shares memory with this one, so no transport needs polling
	oversubscribed bool // and they outnumber their cores, so whoever is awaited needs this one
	inProcess      bool // the other PEs are goroutines
	perCore        int  // the most PEs on a core of this machine, if they are evenly spread

	looks atomic.Uint32 // see PE.looked
	slow  atomic.Bool   // the last wait in the transports was long, so the next may park early

	mu       sync.Mutex
	policy   idle.Policy
	sleeping []*bell
}

// serveTime is how long a PE that could sleep serves the transports first, in a
// job of several hosts. After that the worker serves them in the background.
var serveTime = tuning.Memory

// firstSleep makes up for a ring that was missed; see bell.
var firstSleep = tuning.Tick

// longSleep bounds the wait for a bell whose mapping has been taken away, and which
// nobody can ring any more. Tests lengthen it.
var longSleep = time.Second

var epoch = time.Now()

func (w *waiter) open(ctx context.Context, worker *weft.Worker, spin time.Duration) (err error) {
	w.policy, w.spins = idle.New(spin), spin >= 0
	w.lingerer.patience = cmp.Or(spin, serveTime)
	w.never = worker.StartRecv(weft.Match{Tag: tag(worldID, channelUnused, 0)}, weft.Bytes(nil))
	worker.HandleInline(activeWake, func(*weft.Message) {})
	worker.Handle(activeRecheck, func(*weft.Message) { w.wakeAll() })
	context.AfterFunc(ctx, w.wakeAll)
	w.region, err = worker.Register(make([]byte, 8), 0)
	return err
}

// settle chooses how to wait, once the PE knows who shares memory with it.
func (w *waiter) settle(allMapped, inProcess bool) {
	w.allMapped, w.inProcess, w.oversubscribed = allMapped, allMapped && inProcess, allMapped && w.perCore > 1
	w.lingers = w.spins && !allMapped && w.perCore > 1
}

// looked follows a read through a mapping. A program that reads its own copy may be waiting
// for another host to write there, and may leave the worker no core to serve that on.
func (pe *PE) looked(rank int) {
	if !pe.waiter.allMapped && rank == pe.rank && pe.waiter.looks.Add(1)%uint32(tuning.Seldom) == 0 {
		pe.poll()
	}
}

// await returns when ok is true. Whoever makes it so rings b.
func (pe *PE) await(b *bell, ok func() bool) error {
	if pe.awaitBriefly(ok) {
		return nil
	}
	if !pe.waiter.allMapped {
		if done, err := pe.serveUntil(b, ok, serveTime); done || err != nil {
			return err
		}
	} else if pe.waiter.spinUntil(ok) {
		return nil
	}
	return pe.sleepUntil(b, ok)
}

// awaitUnrung is await for a change that may come without a ring.
func (pe *PE) awaitUnrung(b *bell, ok func() bool) error {
	if pe.awaitBriefly(ok) {
		return nil
	}
	_, err := pe.serveUntil(b, ok, 0)
	return err
}

// awaitBriefly covers the shortest waits without reading the clock.
func (pe *PE) awaitBriefly(ok func() bool) bool {
	for range 2 * tuning.MinRounds {
		if ok() {
			return true
		}
		switch {
		case pe.waiter.lingers:
			return false
		case !pe.waiter.oversubscribed:
			cpu.Pause()
		case pe.ctx.Err() != nil || !pe.waiter.spins:
			return false
		default:
			poll.YieldThread()
		}
	}
	return false
}

// spinUntil reports whether ok became true before it was time to sleep.
func (w *waiter) spinUntil(ok func() bool) bool {
	// Goroutines that wait at once each learn for themselves, and the last to finish is remembered.
	w.mu.Lock()
	policy := w.policy
	w.mu.Unlock()
	defer func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.policy = policy
	}()
	for start := time.Since(epoch); w.spins; {
		rounds := policy.Rounds()
		if w.oversubscribed {
			rounds = 1
		}
		for range rounds {
			if ok() {
				return true
			}
			cpu.Pause()
		}
		before := time.Since(epoch)
		plan := policy.Plan(before, idle.Situation{Kind: idle.Answer, Wanted: w.inProcess})
		if plan.Gosched {
			runtime.Gosched()
		} else if plan.YieldThread {
			poll.YieldThread()
		}
		now := time.Since(epoch)
		if policy.Learn(plan, now-before, now) && !w.oversubscribed {
			poll.MoveThread()
		}
		if now-start > plan.SpinFor {
			break
		}
	}
	return false
}

func (pe *PE) sleepUntil(b *bell, ok func() bool) error {
	pe.waiter.addSleeper(b)
	defer pe.waiter.removeSleeper(b)
	runtime.Gosched() // A thread in a system call keeps other goroutines waiting for a while.
	for timeout := firstSleep; ; timeout = longSleep {
		state := b.Load()
		if state&wantsFutex == 0 {
			state, timeout = b.ask(wantsFutex), firstSleep
		}
		if ok() {
			return nil
		}
		// Pairs with wakeAll: either this sees the end of the job, or that sees the bit.
		if err := pe.err(); err != nil {
			return err
		}
		if state == bellGone {
			time.Sleep(firstSleep) // The news of its owner is on the way.
		} else if b.sleep(state, timeout); ok() {
			return nil
		}
	}
}

func (w *waiter) addSleeper(b *bell) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sleeping = append(w.sleeping, b)
}

func (w *waiter) removeSleeper(b *bell) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.Index(w.sleeping, b)
	w.sleeping = slices.Delete(w.sleeping, i, i+1)
}

// wakeAll has every goroutine of this PE that sleeps on a bell look again.
func (w *waiter) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, b := range w.sleeping {
		b.ringSleepers()
	}
}

// serveUntil serves the transports until ok is true, or until a limit other than 0 has passed.
func (pe *PE) serveUntil(b *bell, ok func() bool, limit time.Duration) (done bool, err error) {
	if pe.linger(func() bool { return ok() || !pe.waiter.never.Ready() && ok() }) {
		return true, nil
	}
	w := &pe.waiter
	shortWait := tuning.ArrivalSpin // Region.Wait does not park in a shorter one, as a rule.
	start, slow := time.Now(), w.slow.Load()
	err = w.region.Wait(pe.ctx, func() bool {
		if done = ok(); done {
			return true
		}
		waited := time.Since(start)
		if b.Load()&wantsMessage == 0 && (slow || waited > shortWait) {
			b.ask(wantsMessage)
			done = ok() // The change may have come just before.
		}
		return done || limit > 0 && waited > limit
	})
	if err != nil {
		return false, cmp.Or(pe.err(), err)
	}
	w.slow.Store(time.Since(start) > 2*shortWait)
	return done, nil
}
