package engine

import (
	"context"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/cpu"
)

// Status describes a finished operation.
type Status struct {
	Tag  uint64
	Len  int
	From *Endpoint
}

// A Request names an op until its Wait. One that was complete when it started
// has no op of its own, and carries its status.
type Request struct {
	op   *op
	gen  uint64
	tag  uint64
	size int
}

func (o *op) request() Request { return Request{op: o, gen: o.gen} }

// instantRequest's serial numbers are even, and mappedRequest's odd.
func (e *Endpoint) instantRequest(tag uint64, size int) Request {
	e.w.instants += 2
	return Request{&e.instant, e.w.instants, tag, size}
}

// mappedRequest needs no lock.
func (e *Endpoint) mappedRequest(size int) Request {
	return Request{&e.instant, e.w.mappedStarts.Add(2) + 1, 0, size}
}

// Failed returns a request that has failed without reaching a worker.
func Failed(err error) Request { return Request{op: &op{instant: true, err: err}} }

// endInstant needs no lock. A second Wait is caught unless hundreds of other
// requests have ended since the first.
func (r Request) endInstant() (Status, error) {
	if r.op == nil {
		return Status{}, errEnded
	}
	w := r.op.w
	if w == nil {
		return Status{}, r.op.err
	}
	slot := &w.ended[r.gen/2%uint64(len(w.ended))]
	if atomic.LoadUint64(slot) == r.gen {
		return Status{}, errEnded
	}
	cpu.StoreRelease64(slot, r.gen)
	return Status{r.tag, r.size, r.op.ep}, nil
}

// Wait ends the request, cancelling it if ctx ends first.
func (r Request) Wait(ctx context.Context) (Status, error) {
	o := r.op
	if o == nil || o.instant {
		return r.endInstant()
	}
	w := o.w
	if !w.set.Mu.TryLock() {
		w.lock()
		return r.waitSlowly(ctx)
	}
	if o.gen != r.gen || o.waited || !o.clean {
		return r.waitSlowly(ctx)
	}
	st := Status{o.tag, o.size, o.ep}
	w.freePlainOp(o)
	w.set.Mu.Unlock()
	return st, nil
}

// waitSlowly unlocks.
func (r Request) waitSlowly(ctx context.Context) (Status, error) {
	o := r.op
	w := o.w
	switch {
	case o.gen != r.gen:
		w.unlock()
		return Status{}, errEnded
	case o.waited:
		w.unlock()
		return Status{}, errWaited
	case !o.done:
		o.waited, o.patient = true, o.kind == opRecv
		w.giveUp(o, ctx.Err())
	}
	return w.run(ctx, o)
}

// run waits for o, frees it and unlocks.
func (w *Worker) run(ctx context.Context, o *op) (Status, error) {
	if !o.done {
		o.waited = true
		if end := w.spin(ctx, o); !o.done {
			w.giveUp(o, w.waitOn(ctx, o, end))
		}
	}
	if o.clean && !w.chores {
		st := Status{o.tag, o.size, o.ep}
		w.freePlainOp(o)
		w.set.Mu.Unlock()
		return st, nil
	}
	st, err := w.result(o)
	if w.moved += st.Len; w.moved >= turnAfter {
		w.giveWay()
	}
	w.unlock()
	return st, err
}

// pending needs the lock of a request that has an op of its own.
func (r Request) pending() bool { return r.op.gen == r.gen && !r.op.done }

// Ready reports whether Wait would not block.
func (r Request) Ready() bool {
	if r.op == nil || r.op.instant {
		return true
	}
	w := r.op.w
	w.lock()
	defer w.unlock()
	if r.pending() {
		w.glance()
	}
	return !r.pending()
}

var closedChan = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

// Done is closed once Wait would not block.
func (r Request) Done() <-chan struct{} {
	o := r.op
	if o == nil || o.instant {
		return closedChan
	}
	w := o.w
	w.lock()
	defer w.unlock()
	if !r.pending() {
		return closedChan
	}
	done := o.doneChan
	if done == nil {
		done = make(chan struct{})
		o.doneChan, o.observed = done, true
		w.dependents++
		w.standDown()
	}
	return done
}

// workersOf appends the distinct workers of the requests.
func workersOf(workers []*Worker, reqs []Request) []*Worker {
next:
	for _, r := range reqs {
		if r.op == nil || r.op.w == nil {
			continue
		}
		for _, w := range workers {
			if w == r.op.w {
				continue next
			}
		}
		workers = append(workers, r.op.w)
	}
	return workers
}

// WaitAll ends every request and returns the first error.
func WaitAll(ctx context.Context, reqs []Request) (first error) {
	var few [4]*Worker
	workers := workersOf(few[:0], reqs)
	for _, w := range workers {
		w.lock()
		w.uncork()
		w.unlock()
	}
	for i, r := range reqs {
		if r.op == nil {
			continue
		}
		if len(workers) > 1 {
			// Its peer may be one of the other workers. If ctx ends, Wait cancels.
			_, _ = firstReady(ctx, workers, reqs[i:i+1])
		}
		if _, err := r.Wait(ctx); first == nil {
			first = err
		}
		reqs[i] = Request{}
	}
	return first
}

// WaitAny ends one request, and returns its index.
func WaitAny(ctx context.Context, reqs []Request) (int, Status, error) {
	var few [4]*Worker
	i, err := firstReady(ctx, workersOf(few[:0], reqs), reqs)
	if err != nil {
		return -1, Status{}, err
	}
	st, err := reqs[i].Wait(ctx)
	reqs[i] = Request{}
	return i, st, err
}

// firstReady polls the workers until one of the requests is ready.
func firstReady(ctx context.Context, workers []*Worker, reqs []Request) (int, error) {
	left := false
	for i, r := range reqs {
		if r.op != nil && r.op.instant {
			return i, nil
		}
		left = left || r.op != nil
	}
	if !left {
		return -1, errNoneLeft
	}
	b := backoff{burst: pollBurst / len(workers)}
	for {
		tired := false
		for _, w := range workers {
			w.lock()
			i, worked := w.readyIn(reqs), false
			if i < 0 {
				worked = w.pollLoosely(nil, &b)
				i = w.readyIn(reqs)
			}
			if i < 0 && !w.spinOn(&b, worked) {
				tired = w.rest(&b, worked)
			}
			w.unlock()
			if i >= 0 {
				return i, nil
			}
		}
		if err := ctx.Err(); err != nil {
			return -1, describe("wait", nil, err)
		}
		if tired {
			sleepOnAny(ctx, workers, reqs)
			b.idleSince = 0
		}
	}
}

func (w *Worker) readyIn(reqs []Request) int {
	for i, r := range reqs {
		if r.op != nil && r.op.w == w && !r.pending() {
			return i
		}
	}
	return -1
}

// sleepOnAny returns when one of the requests may be ready, or ctx ends.
func sleepOnAny(ctx context.Context, workers []*Worker, reqs []Request) {
	bell := getBell()
	defer putBell(bell)
	forEachPending := func(w *Worker, f func(*op)) {
		for _, r := range reqs {
			if r.op != nil && r.op.w == w && r.pending() {
				f(r.op)
			}
		}
	}
	for _, w := range workers {
		w.lock()
		forEachPending(w, func(o *op) { o.bells, o.observed = append(o.bells, bell), true })
		if w.readyIn(reqs) >= 0 {
			signal(bell.c)
		}
		w.dependents++
		w.standDown()
		w.unlock()
	}
	select {
	case <-bell.c:
	case <-ctx.Done():
	}
	for _, w := range workers {
		w.lock()
		forEachPending(w, func(o *op) { o.bells = withoutBell(o.bells, bell) })
		w.dependents--
		w.unlock()
	}
}
