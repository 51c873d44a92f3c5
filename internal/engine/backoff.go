package engine

import (
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/poll"
)

const (
	// A waiter rests after this many idle polls of memory: the fewest while
	// resting lets something else run, and the most while it does not.
	minSpinRounds = 16
	maxSpinRounds = 256
	syscallRounds = 8 // what a poll with a system call counts as
	pollBurst     = minSpinRounds
	sharedYield   = 3 * time.Microsecond

	// A waiter that keeps finding work rests after this many polls, or fewer if
	// they move bulk data, or at once if another goroutine has some too.
	maxWorks  = 512
	heavyWork = 32

	// A goroutine whose calls never have to wait gives way after this many bytes.
	turnAfter = 256 << 10

	// spinTime is how long a waiter stays idle before it sleeps.
	spinTime = 100 * time.Microsecond
	// Where waking takes about as long, both ends of a stream could sleep through
	// every exchange. So a reader whose last sleep was shorter than this stays up for as long.
	shortNap = 300 * time.Microsecond

	// A yield to a hog costs its whole time slice. After one, a waiter does
	// without for a while, and sleeps sooner instead.
	slowYield    = 500 * time.Microsecond
	hogMemory    = 20 * time.Millisecond
	hogSpinTime  = 25 * time.Microsecond
	handOffSpins = 32 // for another goroutine to take the lock
)

// pace is what a worker has learnt about the processors it runs on.
type pace struct {
	spinRounds              int
	threadHog, goroutineHog time.Duration // until when one is remembered
	naps                    naps
	runnable                [1]metrics.Sample
	crowding                crowding

	moved     int    // bytes of finished operations since giveWay
	yielders  int    // waiters that are in Gosched
	strayTurn uint64 // the last turn in which a message found no receive
	strayed   bool   // one has since the last rest
}

// A backoff is one waiter's patience.
type backoff struct {
	rounds    int
	works     int
	burst     int // polls in one go
	idleSince time.Duration
	courteous bool // it has just handed work to other goroutines, as a stream's reader does
}

// burstOf returns how many idle polls the waiter may make before it looks around.
func (w *Worker) burstOf(b *backoff) int {
	if w.chores || w.roused || b.courteous && b.idleSince == 0 {
		return 1
	}
	return max(1, b.burst)
}

// spinOn follows a poll, and reports whether to poll again without a rest.
func (w *Worker) spinOn(b *backoff, worked bool) bool {
	switch {
	case worked:
		b.rounds, b.idleSince = 0, 0
		if b.works++; w.chores {
			b.works += heavyWork
		}
		if b.works >= maxWorks || w.roused || w.strayed {
			b.rounds, b.works = maxSpinRounds, 0
		}
	case w.roused, b.courteous && b.idleSince == 0:
		b.rounds = maxSpinRounds
	case w.set.Costly():
		b.rounds += syscallRounds
	default:
		b.rounds += max(1, b.burst)
		cpu.Pause()
	}
	return b.rounds < w.spinRounds && !w.set.Mu.Wanted()
}

// stray notes a message that found no receive. Its receiver may only lack a
// processor, and then reading further ahead would queue all its other messages too.
func (w *Worker) stray() {
	w.strayed = true
	if w.strayTurn != w.turn && (w.yielders > 0 || w.roused || w.awaited != nil && w.awaited.done) {
		w.strayTurn = w.turn
		w.haltPoll()
	}
}

// rest lets go of the lock, and of the processor if something else needs it. It
// reports whether the waiter has been idle long enough to sleep.
func (w *Worker) rest(b *backoff, worked bool) (tired bool) {
	if b.rounds < w.spinRounds {
		w.shareLock()
		return false
	}
	b.rounds = 0
	if !worked && w.set.Blind() {
		w.set.Check()
	}
	start := w.now()
	limit, gosched, yield := spinTime, w.roused || w.set.Mu.Wanted(), !worked
	if start < w.naps.upUntil {
		limit = vigil
	} else if b.courteous && b.idleSince < w.naps.lastAt+shortNap {
		limit = shortNap
	}
	if start < w.threadHog {
		limit, yield = hogSpinTime, false
	}
	if !gosched && w.othersRunnable() {
		if gosched = b.courteous || w.yielders > 0 || start >= w.goroutineHog; !gosched {
			limit = hogSpinTime
		}
	}
	if w.roused, w.strayed = false, false; gosched {
		w.yielders++
	}
	w.set.Mu.Unlock()
	if gosched {
		runtime.Gosched()
	} else if yield {
		poll.YieldThread()
	}
	end := w.now()
	w.lock()

	if gosched {
		w.yielders--
	}
	if gosched || yield {
		w.learn(gosched, end-start, end)
	}
	if worked {
		return false
	}
	if b.idleSince == 0 {
		b.idleSince = start
	}
	if tired = end-b.idleSince > limit; tired {
		w.naps.begin(end)
	}
	return tired
}

// giveWay lets other waiters have their messages and a processor. A stream of
// large operations would otherwise keep both until Go preempts it.
func (w *Worker) giveWay() {
	w.moved = 0
	if w.dependents == 0 && w.yielders == 0 && !w.roused && !w.set.Mu.Wanted() {
		return
	}
	if w.poller == 0 {
		w.glance()
	}
	w.rest(&backoff{rounds: maxSpinRounds}, true)
}

func (w *Worker) learn(gosched bool, took, now time.Duration) {
	switch {
	case took <= sharedYield:
		w.spinRounds = min(2*w.spinRounds, maxSpinRounds)
		return
	case took <= slowYield:
		if !gosched && w.crowding.shared(now) {
			w.set.Mu.Unlock()
			poll.MoveThread()
			w.lock()
		}
	case gosched:
		w.goroutineHog = now + hogMemory
	default:
		w.threadHog = now + hogMemory
	}
	w.spinRounds = minSpinRounds
}

// shareLock gives the lock to a goroutine that wants it, and takes it back.
func (w *Worker) shareLock() {
	mu := &w.set.Mu
	mu.Unlock()
	for i := 0; i < handOffSpins && mu.Wanted(); i++ {
		cpu.Pause()
	}
	if mu.Wanted() {
		runtime.Gosched()
	}
	mu.Lock()
}

// othersRunnable reports whether a goroutine lacks a processor. Gosched would
// wake an idle thread even if none does.
func (w *Worker) othersRunnable() bool {
	metrics.Read(w.runnable[:])
	v := w.runnable[0].Value
	return v.Kind() != metrics.KindUint64 || v.Uint64() > 0
}
