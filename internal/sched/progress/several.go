package progress

// Waiting for requests of several loops, whose locks are held one at a time.

import (
	"context"
	"slices"
)

// So many loops need no allocation.
const fewLoops = 12

// withMembers adds l to loops, and also the rest of its group if it is a hub.
func withMembers(loops []*Loop, l *Loop) []*Loop {
	if slices.Contains(loops, l) {
		return loops
	}
	if l.isHub {
		for _, member := range l.group.Loops() {
			if !slices.Contains(loops, member) {
				loops = append(loops, member)
			}
		}
	}
	return append(loops, l)
}

func loopsOf(loops []*Loop, reqs []Request) []*Loop {
	for _, r := range reqs {
		if !r.instant() {
			loops = withMembers(loops, r.op.loop)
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
			_, _ = firstReady(ctx, loops, reqs[i:i+1])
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
	if ctx == nil {
		return -1, Status{}, errNoContext
	}
	var few [fewLoops]*Loop
	i, err := firstReady(ctx, loopsOf(few[:0], reqs), reqs)
	if err != nil {
		return -1, Status{}, err
	}
	st, err := reqs[i].Wait(ctx)
	reqs[i] = Request{}
	return i, st, err
}

// waitAtHub is wait for an op of the hub.
func (l *Loop) waitAtHub(ctx context.Context, o *Op) error {
	reqs := []Request{o.Request()}
	l.UnlockOnly()
	var few [fewLoops]*Loop
	_, _ = firstReady(ctx, withMembers(few[:0], l), reqs)
	if l.Lock(); o.done {
		return nil
	}
	return ctx.Err()
}

// firstReady polls the loops until one of the requests is ready.
func firstReady(ctx context.Context, loops []*Loop, reqs []Request) (int, error) {
	if i := slices.IndexFunc(reqs, func(r Request) bool { return r.op != nil && r.instant() }); i >= 0 {
		return i, nil
	}
	if len(loops) == 0 {
		return -1, errNoneLeft
	}
	w := waiter{burst: pollBurst / len(loops), style: AwaitsAnswer}
	for {
		shouldPark := false
		for _, l := range loops {
			l.Lock()
			i := l.readyIn(reqs)
			if i < 0 && !l.isHub {
				worked := l.pollWithoutRole(nil, &w)
				if i = l.readyIn(reqs); i < 0 && !l.spinOn(&w, worked) {
					shouldPark = l.yield(&w, worked)
				}
			}
			l.Unlock()
			if i >= 0 {
				return i, nil
			}
		}
		if err := ctx.Err(); err != nil {
			return -1, Describe("wait", nil, err)
		}
		if shouldPark {
			sleepOnAny(ctx, loops, reqs)
			w.idleSince = 0
		}
	}
}

func (l *Loop) readyIn(reqs []Request) int {
	for i, r := range reqs {
		if r.op != nil && r.op.loop == l && !r.pending() {
			return i
		}
	}
	return -1
}

// sleepOnAny returns when one of the requests may be ready, or ctx ends.
func sleepOnAny(ctx context.Context, loops []*Loop, reqs []Request) {
	b := getBell()
	defer putBell(b)
	forEachPending := func(l *Loop, f func(*Op)) {
		for _, r := range reqs {
			if r.op != nil && r.op.loop == l && r.pending() {
				f(r.op)
			}
		}
	}
	for _, l := range loops {
		l.Lock()
		forEachPending(l, func(o *Op) { o.bells, o.observed = append(o.bells, b), true })
		if l.readyIn(reqs) >= 0 {
			b.ring()
		}
		l.sleepers++
		l.handToWatchdog()
		l.Unlock()
	}
	select {
	case <-b.c:
	case <-ctx.Done():
	}
	for _, l := range loops {
		l.Lock()
		forEachPending(l, func(o *Op) { o.bells = withoutBell(o.bells, b) })
		l.sleepers--
		l.Unlock()
	}
}
