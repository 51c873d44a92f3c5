package progress

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
	"github.com/weft-hpc/weft/internal/transport"
)

var (
	errQueueClosed = fmt.Errorf("weft: queue: %w", transport.ErrClosed)
	errDropped     = fmt.Errorf("its queue was closed: %w", context.Canceled)
	errNoRoom      = errors.New("weft: wait: there is no room for a completion")
)

// A Completion is the outcome of a request that was added to a queue.
type Completion struct {
	Token uint64
	Status
	Err error
}

// A Queue collects requests as they end. Its methods take the locks that they need.
type Queue struct {
	group *Group
	loops atomic.Pointer[[]*Loop] // those whose polling can end its requests
	// hasEnded says that ended is not empty. It is written under mu, and lets a poller look without.
	hasEnded atomic.Bool
	// over says, in the same way, that nothing is pending and the queue or its worker is closed.
	over atomic.Bool
	// armed says that the next completion rings the door. Only Poll writes it without mu.
	armed atomic.Bool

	mu       poll.Mutex // may be taken while a loop's lock is held
	pending  list.List[*Op]
	ended    []Completion // from first on
	first    int
	closed   bool
	sleepers []*watch
	door     *poll.Door // nil until Descriptor is called
}

// membership is an op's place in a queue.
type membership struct {
	queue  *Queue
	token  uint64
	member list.Node[*Op]
}

// NewQueue returns an empty queue.
func (g *Group) NewQueue() *Queue {
	q := &Queue{group: g}
	q.loops.Store(new([]*Loop))
	return q
}

// RunHandlers promises that none of the worker's handlers blocks. Whoever waits for one of its
// queues then runs them, and takes the polling over from a goroutine that was started for that.
func (q *Queue) RunHandlers() { q.group.lent.Store(true) }

// Add hands r to the queue. A request that cannot be waited for completes with that error.
func (q *Queue) Add(r Request, token uint64) {
	if r.instant() {
		st, err := r.Wait(context.Background())
		q.Post(Completion{token, st, err})
		return
	}
	o, l := r.op, r.op.loop
	l.Lock()
	l.freeCollected()
	if o.gen != r.gen || o.waited || o.done {
		st, err := r.waitAndUnlock(context.Background())
		q.Post(Completion{token, st, err})
		return
	}
	o.waited, o.observed, o.queue, o.token = true, true, q, token
	q.mu.Lock()
	q.pending.Push(&o.member, o)
	q.review()
	q.follow(l)
	q.wakeOne() // It may have to flush the request, or to poll one more loop.
	closed := q.closed
	q.mu.Unlock()
	l.Unlock()
	if closed {
		q.cancelPending()
	}
}

// follow needs mu.
func (q *Queue) follow(l *Loop) {
	loops := *q.loops.Load()
	if all := withMembers(slices.Clip(loops), l); len(all) > len(loops) {
		longer := all // Only this copy is on the heap.
		q.loops.Store(&longer)
	}
}

// Post adds a completion that no request stands behind. It may be called from a handler.
func (q *Queue) Post(c Completion) {
	q.mu.Lock()
	q.push(c)
	q.mu.Unlock()
}

// push needs mu, and reports whether it woke a goroutine.
func (q *Queue) push(c Completion) (woke bool) {
	if q.first > len(q.ended)/2 && len(q.ended) == cap(q.ended) {
		q.ended, q.first = slices.Delete(q.ended, 0, q.first), 0
	}
	q.ended = append(q.ended, c)
	if !q.hasEnded.Load() {
		q.hasEnded.Store(true)
	}
	q.ringDoor()
	return q.wakeOne()
}

// ringDoor needs mu.
func (q *Queue) ringDoor() {
	if q.armed.Load() {
		q.armed.Store(false)
		q.door.Ring()
	}
}

// wakeOne needs mu.
func (q *Queue) wakeOne() bool {
	last := len(q.sleepers) - 1
	if last < 0 {
		return false
	}
	q.sleepers[last].ring()
	q.sleepers = q.sleepers[:last]
	return true
}

// collect takes the outcome of an op that has just completed, under its loop's
// lock. The op's owner may still be using it, so it is freed later.
func (q *Queue) collect(o *Op) (woke bool) {
	l := o.loop
	c := Completion{o.token, o.Status, o.describedErr()}
	o.queue, o.next, l.collected = nil, l.collected, o
	q.mu.Lock()
	o.member.Remove()
	if !q.closed || !errors.Is(c.Err, errDropped) {
		woke = q.push(c)
	}
	q.review()
	q.mu.Unlock()
	return woke
}

func (l *Loop) freeCollected() {
	for l.collected != nil {
		o := l.collected
		l.collected = o.next
		o.Free()
	}
}

// Take passes up to n completions to put, oldest first, and returns how many.
// It does not poll. Put runs under the queue's lock.
func (q *Queue) Take(n int, put func(i int, c *Completion)) int {
	if !q.hasEnded.Load() {
		return 0
	}
	q.mu.Lock()
	taken := q.ended[q.first:]
	taken = taken[:min(n, len(taken))]
	for i := range taken {
		put(i, &taken[i])
		taken[i].From, taken[i].Err = nil, nil
	}
	q.first += len(taken)
	if q.first < len(q.ended) {
		q.wakeOne()
	} else {
		q.ended, q.first = q.ended[:0], 0
		if cap(q.ended) > list.MaxSpare {
			q.ended = nil
		}
		q.hasEnded.Store(false)
	}
	q.mu.Unlock()
	return len(taken)
}

// Poll is Take after one poll.
func (q *Queue) Poll(n int, put func(int, *Completion)) int {
	// An event loop that has just woken is not rung for what it finds itself.
	wasArmed := q.armed.Load() && q.armed.Swap(false)
	for _, l := range *q.loops.Load() {
		l.lockAndPollOnce()
	}
	taken := q.Take(n, put)
	if wasArmed {
		q.mu.Lock()
		q.armed.Store(q.door != nil)
		if q.hasEnded.Load() {
			q.ringDoor()
		}
		q.mu.Unlock()
	}
	return taken
}

// Wait is Take once there is something to take. It fails if ctx ends first, or
// if the queue or its worker is closed and nothing is left.
func (q *Queue) Wait(ctx context.Context, n int, put func(int, *Completion)) (int, error) {
	switch {
	case ctx == nil:
		return 0, errNoContext
	case n == 0:
		return 0, errNoRoom
	}
	for {
		if taken := q.Take(n, put); taken > 0 {
			return taken, nil
		}
		if err := q.await(ctx, q.hasEnded.Load); err != nil {
			return 0, err
		}
	}
}

// await polls, and then sleeps, until ready is true, or something else has changed.
func (q *Queue) await(ctx context.Context, ready func() bool) error {
	if q.over.Load() && !ready() {
		return errQueueClosed
	}
	loops := q.loops.Load()
	met := func() bool { return ready() || q.over.Load() || q.loops.Load() != loops }
	w := newWatch(AwaitsAnswer)
	defer w.free()
	if q.group.lent.Load() {
		w.style |= runsHandlers
	}
	w.loops = append(w.loops, *loops...)
	if w.await(ctx, met, func(add bool) { q.enlist(w, add) }) {
		return nil
	}
	return Describe("wait", nil, ctx.Err())
}

func (q *Queue) enlist(w *watch, add bool) {
	q.group.enlist(&q.group.untilStopped, w, add)
	q.mu.Lock()
	q.sleepers = withWatch(q.sleepers, w, add)
	q.review()
	q.mu.Unlock()
}

// review needs mu. It tells the waiters if no more completions are to be expected.
func (q *Queue) review() {
	over := (q.closed || q.group.stopped.Load()) && q.pending.Empty()
	if over != q.over.Load() {
		q.over.Store(over)
	}
	for woke := over; woke; {
		woke = q.wakeOne()
	}
}

// Close cancels what is unfinished, and returns once it has ended.
func (q *Queue) Close() (err error) {
	q.mu.Lock()
	if q.closed {
		err = errQueueClosed
	} else if q.door != nil {
		q.door.Close()
	}
	q.closed, q.door = true, nil
	q.armed.Store(false)
	q.review()
	q.mu.Unlock()
	q.cancelPending()
	return err
}

func (q *Queue) cancelPending() {
	var reqs []Request
	q.mu.Lock()
	for o := range q.pending.All {
		reqs = append(reqs, o.Request()) // An op's generation stands still while it is pending.
	}
	q.mu.Unlock()
	// The newest go first, so that none takes the place of an older one that was cancelled.
	for _, r := range slices.Backward(reqs) {
		r.cancel(errDropped)
	}
	for !q.over.Load() {
		_ = q.await(context.Background(), q.over.Load) // This context never ends.
	}
}

// Descriptor returns what an event loop sleeps on after Arm. From now on, Poll
// serves all of the worker's links. Close closes the descriptor.
func (q *Queue) Descriptor() (fd int, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return -1, errQueueClosed
	}
	if q.door == nil {
		if q.door, err = poll.OpenDoor(); err != nil {
			return -1, Describe("queue", nil, err)
		}
	}
	for _, l := range q.group.Loops() {
		q.follow(l)
	}
	return q.door.FD(), nil
}

// Arm reports whether the caller may sleep until the descriptor is readable,
// which it becomes when a link has work or a completion arrives. Otherwise the
// caller should Poll and try again. An operation that is started afterwards needs another Arm.
func (q *Queue) Arm() bool {
	quiet := true
	for _, l := range q.group.Loops() {
		l.Lock()
		q.mu.Lock()
		q.follow(l)
		watched := q.door != nil && !l.stopped && q.door.Watch(&l.Set) == nil
		q.mu.Unlock()
		if watched {
			quiet = l.leaveToDoor() && quiet
		} else if !l.stopped {
			l.handToWatchdog()
		}
		l.Unlock()
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.door == nil {
		return false
	}
	q.door.Silence()
	quiet = quiet && !q.hasEnded.Load()
	q.armed.Store(quiet)
	return quiet
}

// leaveToDoor makes the links cold without having them wake the watchdog, which
// takes over at its next tick if nobody has come back. It reports false if it met work.
func (l *Loop) leaveToDoor() bool {
	l.Uncork()
	// Once the watchdog has armed the links, an arrival wakes both threads, and the event loop's has to wait for it.
	l.doorUntil = l.Now() + tuning.Memory
	if l.poller != 0 || l.Set.Paused || l.Set.Armed() && !l.hasPending {
		return true
	}
	l.StartWatchdog()
	l.halt = false
	return l.Set.Cool() && !l.hasPending
}
