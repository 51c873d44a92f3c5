package shmem

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/job/hook"
)

// pending is the operations of one context that have yet to be completed. Access
// through a mapping never appears here.
type pending struct {
	failure firstError

	making  sync.Once
	targets []atomic.Pointer[target] // by rank; each is made on first use

	completing sync.Mutex // held while all of listed is completed

	mu     sync.Mutex // also guards the targets' fields
	listed []*target  // all that have something to complete, and perhaps more
}

// A target is the pending operations on one rank.
type target struct {
	rank  int
	dirty atomic.Bool // its endpoint needs a Flush

	// A run of writes ends with a Flush, or with the first write after a fence.
	running atomic.Bool
	hasty   atomic.Bool // the last run was short

	completing sync.Mutex     // so that nobody returns while another completes its operations; it guards due and taken
	due        []weft.Request // those that are being completed
	taken      int            // how many of them are the first of requests

	listed   bool
	started  time.Time // of the run
	requests []weft.Request
}

const (
	// maxStarted bounds the requests of a program that seldom calls Quiet.
	maxStarted = 4096

	// The first put of a run is held back to share a packet with the rest, if the last run was this short.
	haste = 50 * time.Microsecond
)

func (p *pending) target(pe *PE, rank int) *target {
	p.making.Do(func() { p.targets = make([]atomic.Pointer[target], pe.size) })
	if p.targets[rank].Load() == nil {
		p.targets[rank].CompareAndSwap(nil, &target{rank: rank})
	}
	return p.targets[rank].Load()
}

// wrote comes after a put or an update on a target's endpoint.
func (p *pending) wrote(pe *PE, t *target) {
	if t.dirty.Load() && t.running.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list(pe, t)
	t.started = time.Now()
	t.dirty.Store(true)
	t.running.Store(true)
}

// flagged comes after the first write that follows a fence.
func (p *pending) flagged(pe *PE, t *target) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list(pe, t)
	t.dirty.Store(true)
	t.endRun()
}

// endRun runs with the mutex of t's pending held.
func (t *target) endRun() {
	if t.running.Swap(false) {
		t.hasty.Store(time.Since(t.started) < haste)
	}
}

// track leaves a request for Quiet.
func (p *pending) track(pe *PE, rank int, req weft.Request) error {
	t := p.target(pe, rank)
	p.mu.Lock()
	p.list(pe, t)
	t.requests = append(t.requests, req)
	full := len(t.requests) >= maxStarted
	p.mu.Unlock()
	if full {
		return p.settle(pe, t)
	}
	return nil
}

// list runs with p.mu held.
func (p *pending) list(pe *PE, t *target) {
	if t.listed {
		return
	}
	t.listed, p.listed = true, append(p.listed, t)
	if u := &pe.outstanding; len(p.listed) == 1 {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.busy = append(u.busy, p)
		u.count.Add(1)
	}
}

// complete waits for the operations on some ranks, or on all if none is given.
func (p *pending) complete(pe *PE, ranks []int) (err error) {
	if len(ranks) > 0 {
		for _, rank := range ranks {
			err = cmp.Or(err, p.settle(pe, p.target(pe, rank)))
		}
		return err
	}
	p.completing.Lock()
	defer p.completing.Unlock()
	// The list stays in place and may grow meanwhile, so its memory is reused.
	p.mu.Lock()
	targets := p.listed
	p.mu.Unlock()
	if len(targets) == 0 {
		return nil
	}
	err = p.settle(pe, targets...)
	p.unlist(pe)
	return err
}

// unlist drops the targets that have nothing left to complete.
func (p *pending) unlist(pe *PE) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.listed = slices.DeleteFunc(p.listed, func(t *target) bool {
		// One that is locked is being completed by a call for its rank alone.
		if t.completing.TryLock() {
			t.listed = t.dirty.Load() || len(t.requests) > 0
			t.completing.Unlock()
		}
		return !t.listed
	})
	if u := &pe.outstanding; len(p.listed) == 0 {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.busy = slices.DeleteFunc(u.busy, func(other *pending) bool { return other == p })
		u.count.Add(-1)
	}
}

var (
	startFlush = hook.StartFlush.(func(context.Context, *weft.Endpoint) weft.Request)
	push       = hook.Push.(func(*weft.Worker))
)

// settle completes the operations on some targets, whose round trips overlap. It fails only if the job does.
// Callers that give more than one take turns.
func (p *pending) settle(pe *PE, targets ...*target) (err error) {
	for _, t := range targets {
		t.completing.Lock()
		p.mu.Lock()
		dirty := t.dirty.Swap(false)
		t.endRun()
		t.due, t.taken = append(t.due[:0], t.requests...), len(t.requests)
		p.mu.Unlock()
		if dirty {
			t.due = append(t.due, startFlush(pe.ctx, pe.peers[t.rank].ep.Load()))
		}
	}
	for _, t := range targets {
		var failure error
		for _, req := range t.due {
			failure = cmp.Or(failure, pe.wait(req))
		}
		if t.taken > 0 {
			p.mu.Lock()
			t.requests = slices.Delete(t.requests, 0, t.taken)
			p.mu.Unlock()
		}
		t.completing.Unlock()
		err = cmp.Or(err, pe.blame(t.rank, failure))
	}
	return err
}
