package shmem

import (
	"runtime"
	"runtime/metrics"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// PEs that outnumber their cores wait long for every answer from another host. A worker's waiter would
// soon sleep, and they would pay for a sleep and a wake where a yield would do. So such a PE lingers
// first: it polls the transports itself, and yields its thread between polls.

// A lingerer is the state of that, which belongs to the one goroutine that holds its lock.
type lingerer struct {
	sync.Mutex
	patience time.Duration

	// A yield to a thread that computes costs its whole time slice, where a sleeper would have been woken at once.
	lost      time.Duration // to such yields, less the sleeps that lingering has saved
	restUntil time.Duration // since epoch

	runnable [1]metrics.Sample
}

// linger reports whether ready, which polls, became true before it was time to leave the wait to the worker.
func (pe *PE) linger(ready func() bool) bool {
	if !pe.waiter.lingers {
		return false
	}
	if ready() {
		return true
	}
	// Several goroutines that wait at once do better in the worker, where one polls for all.
	l := &pe.waiter.lingerer
	if !l.TryLock() {
		return false
	}
	defer l.Unlock()
	start := time.Since(epoch)
	for before := start; before >= l.restUntil && before-start < l.patience && pe.ctx.Err() == nil; {
		poll.YieldThread()
		if l.othersRunnable() {
			runtime.Gosched()
		}
		now := time.Since(epoch)
		l.noteYield(now-before, now)
		if ready() {
			l.lost = max(l.lost-tuning.AnswerSpin, 0)
			return true
		}
		before = now
	}
	return false
}

func (l *lingerer) noteYield(took, now time.Duration) {
	if took < tuning.Tick {
		return
	}
	// The rest is short, since the PEs themselves may have been at work, and sleeping makes their short steps slow.
	if l.lost += took; l.lost > serveTime {
		l.lost, l.restUntil = serveTime/2, now+serveTime
	}
}

// othersRunnable reports whether a goroutine lacks a processor. An unknown metric counts as a yes.
func (l *lingerer) othersRunnable() bool {
	l.runnable[0].Name = "/sched/goroutines/runnable:goroutines"
	metrics.Read(l.runnable[:])
	v := l.runnable[0].Value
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
