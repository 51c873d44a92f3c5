package shmem

import (
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// PEs that outnumber their cores wait long for every answer from another host. A worker's waiter would
// soon sleep, and they would pay for a sleep and a wake where a yield would do. So such a PE lingers
// first: it polls the transports itself, and yields its thread between polls.

// linger reports whether ready, which polls, became true before it was time to leave the wait to the worker.
func (pe *PE) linger(ready func() bool) bool {
	w := &pe.waiter
	if !w.lingers {
		return false
	}
	if ready() {
		return true
	}
	// Several goroutines that wait at once do better in the worker, where one polls for all.
	if !w.lingering.TryLock() {
		return false
	}
	defer w.lingering.Unlock()
	// Slow yields show that the core is shared with more than waiting PEs, and a sleeper would get it back sooner.
	start := time.Since(epoch)
	for before, slowYields := start, 0; before-start < w.patience && slowYields < tuning.MaxMisses && pe.ctx.Err() == nil; {
		poll.YieldThread()
		if w.othersRunnable() {
			runtime.Gosched()
		}
		if ready() {
			return true
		}
		now := time.Since(epoch)
		if slowYields++; now-before < tuning.Tick {
			slowYields = 0
		}
		before = now
	}
	return false
}

// othersRunnable reports whether a goroutine lacks a processor. An unknown metric counts as a yes.
func (w *waiter) othersRunnable() bool {
	w.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	metrics.Read(w.runnable[:])
	v := w.runnable[0].Value
	return v.Kind() != metrics.KindUint64 || v.Uint64() > 0
}

// wait ends a request.
func (pe *PE) wait(r weft.Request) error {
	pe.linger(r.Ready)
	_, err := r.Wait(pe.ctx)
	return err
}

// poll serves the transports once, and sends what they hold back.
func (pe *PE) poll() { pe.waiter.never.Ready() }
