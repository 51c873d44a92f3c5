package progress

// Waiting for requests of several loops, whose locks are held one at a time.

import (
	"context"
	"slices"
)

// So many loops need no allocation.
const fewLoops = 12

// withMembers adds to loops those whose polling can end an op of l.
func withMembers(loops []*Loop, l *Loop) []*Loop {
	if l.isHub {
		for _, member := range l.group.Loops() {
			loops = withMembers(loops, member)
		}
	} else if !slices.Contains(loops, l) {
		loops = append(loops, l)
	}
	return loops
}

func loopsOf(loops []*Loop, reqs []Request) []*Loop {
	var last *Loop
	for _, r := range reqs {
		if !r.instant() && r.op.loop != last {
			last = r.op.loop
			loops = withMembers(loops, last)
		}
	}
	return loops
}

// WaitAll ends every request and returns the first error.
func WaitAll(ctx context.Context, reqs []Request) (first error) {
	if ctx == nil {
		return errNoContext
	}
	var few [fewLoops]*Loop
	loops := loopsOf(few[:0], reqs)
	for _, l := range loops {
		l.Lock()
		l.Uncork()
		l.Unlock()
	}
	for i, r := range reqs {
		if r.op == nil {
			continue
		}
		if len(loops) > 1 {
			// Its peer may be served by one of the other loops. If ctx ends, Wait cancels.
			firstReady(ctx, loops, reqs[i:i+1])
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
	switch {
	case ctx == nil:
		return -1, Status{}, errNoContext
	case !slices.ContainsFunc(reqs, func(r Request) bool { return r.op != nil }):
		return -1, Status{}, errNoneLeft
	}
	var few [fewLoops]*Loop
	i := firstReady(ctx, loopsOf(few[:0], reqs), reqs)
	// With a context that has ended, it still finds what one poll brings.
	if i < 0 {
		for _, l := range loopsOf(few[:0], reqs) {
			l.lockAndPollOnce()
		}
		i = findRequest(reqs, func(r Request) bool { return !r.pending() })
	}
	if i < 0 {
		return -1, Status{}, Describe("wait", nil, ctx.Err())
	}
	st, err := reqs[i].Wait(ctx)
	reqs[i] = Request{}
	return i, st, err
}

// waitAtHub is Wait for an op of the hub.
func (l *Loop) waitAtHub(ctx context.Context, o *Op) error {
	reqs := []Request{o.Request()}
	l.UnlockOnly()
	firstReady(ctx, l.group.Loops(), reqs)
	l.Lock()
	if o.done {
		return nil
	}
	return ctx.Err()
}

// firstReady polls the loops until one of the requests is ready. It returns -1 if ctx ends first.
func firstReady(ctx context.Context, loops []*Loop, reqs []Request) int {
	i := -1
	met := func() bool {
		i = findRequest(reqs, func(r Request) bool { return !r.pending() })
		return i >= 0
	}
	await(ctx, loops, nil, met, func(b *bell, add bool) {
		findRequest(reqs, func(r Request) bool {
			if o := r.op; r.pending() {
				o.bells, o.observed = withBell(o.bells, b, add), true
			}
			return false
		})
	})
	return i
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
		if l := r.op.loop; l != locked && l != nil {
			if locked != nil {
				locked.UnlockOnly()
			}
			locked = l
			l.Lock()
		}
		if r.instant() || is(r) {
			found = i
			break
		}
	}
	if locked != nil {
		locked.UnlockOnly()
	}
	return found
}
