package progress

// Waiting for requests of several loops, whose locks are held one at a time.

import (
	"context"
	"slices"
)

// withMembers adds to loops those whose polling can end an op of l.
func withMembers(loops []*Loop, l *Loop) []*Loop {
	if l.isHub && len(loops) == 0 {
		return append(loops, l.group.Loops()...)
	}
	if l.isHub {
		for _, member := range l.group.Loops() {
			loops = withMembers(loops, member)
		}
	} else if !slices.Contains(loops, l) {
		loops = append(loops, l)
	}
	return loops
}

// watchFor returns a watch over the loops that can end the requests.
func watchFor(reqs []Request, style Style) *watch {
	w := newWatch(style)
	var last *Loop
	for _, r := range reqs {
		if !r.instant() && r.op.loop != last {
			last = r.op.loop
			w.loops = withMembers(w.loops, last)
		}
	}
	return w
}

// WaitAll ends every request and returns the first error.
func WaitAll(ctx context.Context, reqs []Request) (first error) {
	if ctx == nil {
		return errNoContext
	}
	w := watchFor(reqs, AwaitsAnswer)
	defer w.free()
	for _, l := range w.loops {
		l.Lock()
		l.Uncork()
		l.Unlock()
	}
	// Those that have succeeded are ended under one lock.
	var locked *Loop
	for i, r := range reqs {
		if r.op == nil {
			continue
		}
		locked = relock(locked, r.op.loop)
		if locked == nil || !r.endIfClean() {
			if locked != nil && len(w.loops) > 1 {
				// Its peer may be served by one of the other loops. If ctx ends, Wait cancels.
				locked = relock(locked, nil)
				w.firstReady(ctx, reqs[i:i+1])
			}
			locked = relock(locked, nil)
			if _, err := r.Wait(ctx); first == nil {
				first = err
			}
		}
	}
	relock(locked, nil)
	clear(reqs)
	return first
}

// relock trades one loop's lock for another's, and returns that. Either may be nil.
func relock(from, to *Loop) *Loop {
	if from != to {
		tradeLocks(from, to)
	}
	return to
}

func tradeLocks(from, to *Loop) {
	if from != nil {
		from.UnlockOnly()
	}
	if to != nil {
		to.Lock()
	}
}

// WaitAny ends one request, and returns its index.
func WaitAny(ctx context.Context, reqs []Request) (int, Status, error) {
	switch {
	case ctx == nil:
		return -1, Status{}, errNoContext
	case !slices.ContainsFunc(reqs, func(r Request) bool { return r.op != nil }):
		return -1, Status{}, errNoneLeft
	}
	w := watchFor(reqs, AwaitsAnswer)
	defer w.free()
	i := w.firstReady(ctx, reqs)
	// With a context that has ended, it still finds what one poll brings.
	if i < 0 {
		w.pollOnce()
		i = findRequest(reqs, func(r Request) bool { return !r.pending() })
	}
	if i < 0 {
		return -1, Status{}, Describe("wait", nil, ctx.Err())
	}
	st, err := reqs[i].Wait(ctx)
	reqs[i] = Request{}
	return i, st, err
}

func (w *watch) pollOnce() {
	for _, l := range w.loops {
		l.lockAndPollOnce()
	}
}

// waitAtHub is Wait for an op of the hub.
func (l *Loop) waitAtHub(ctx context.Context, o *Op) error {
	w := newWatch(o.style)
	defer w.free()
	w.loops = withMembers(w.loops, l)
	w.rung.Store(false)
	o.Request().observe(w, true)
	l.UnlockOnly()
	w.await(ctx, w.rung.Load, func(bool) {})
	l.Lock()
	if o.Request().observe(w, false) {
		return ctx.Err()
	}
	return nil
}

// observe has w rung when the request ends, or stops that. It reports false if that has happened.
func (r Request) observe(w *watch, add bool) bool {
	if r.pending() {
		r.op.watches, r.op.observed = withWatch(r.op.watches, w, add), true
	}
	return r.pending()
}

// firstReady polls until one of the requests is ready. It returns -1 if the wait ends first.
func (w *watch) firstReady(ctx context.Context, reqs []Request) int {
	w.rung.Store(false)
	first := findRequest(reqs, func(r Request) bool { return !r.observe(w, true) })
	if first < 0 {
		w.await(ctx, w.rung.Load, func(bool) {})
	} else {
		reqs = reqs[:first]
	}
	// Each search stops at a request that is ready, which no longer knows the watch.
	for from := 0; ; {
		i := findRequest(reqs[from:], func(r Request) bool { return !r.observe(w, false) })
		if i < 0 {
			return first
		}
		if first < 0 {
			first = from + i
		}
		from += i + 1
	}
}

// findRequest returns the first request that is instant or for which is, called
// under that request's lock, is true. It skips zero ones, and returns -1 if there is none.
func findRequest(reqs []Request, is func(Request) bool) int {
	var locked *Loop
	found := -1
	for i, r := range reqs {
		if r.op == nil {
			continue
		}
		locked = relock(locked, r.op.loop)
		if r.instant() || is(r) {
			found = i
			break
		}
	}
	relock(locked, nil)
	return found
}
