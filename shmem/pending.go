package shmem

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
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
	hasty atomic.Bool // the last Flush closely followed the first write that it covered

	completing sync.Mutex // so that nobody returns while another completes its operations

	listed   bool
	dirtied  time.Time
	requests []weft.Request
}

const (
	// maxStarted bounds the requests of a program that seldom calls Quiet.
	maxStarted = 4096

	// A put is held back to share a packet with the flush, if the last flush came this soon.
	haste = 20 * time.Microsecond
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
	if t.dirty.Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.list(pe, t)
	t.dirtied = time.Now()
	t.dirty.Store(true)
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
	err = p.settleAll(pe, targets)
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

// settleAll overlaps the round trips to many ranks.
func (p *pending) settleAll(pe *PE, targets []*target) (err error) {
	const inTurn = 2 // A goroutine costs about as much as a round trip.
	if len(targets) > inTurn {
		rest := make(chan error)
		go func(targets []*target) { rest <- p.settleAll(pe, targets) }(targets[len(targets)/2:])
		return cmp.Or(p.settleAll(pe, targets[:len(targets)/2]), <-rest)
	}
	for _, t := range targets {
		err = cmp.Or(err, p.settle(pe, t))
	}
	return err
}

// settle completes the operations on one target. It fails only if the job does.
func (p *pending) settle(pe *PE, t *target) (err error) {
	t.completing.Lock()
	defer t.completing.Unlock()
	p.mu.Lock()
	requests, dirty := t.requests, t.dirty.Swap(false)
	t.hasty.Store(dirty && time.Since(t.dirtied) < haste)
	p.mu.Unlock()

	if dirty {
		err = pe.peers[t.rank].ep.Load().Flush(pe.ctx)
	}
	for _, req := range requests {
		_, failure := req.Wait(pe.ctx)
		err = cmp.Or(err, failure)
	}
	if len(requests) > 0 {
		p.mu.Lock()
		t.requests = slices.Delete(t.requests, 0, len(requests))
		p.mu.Unlock()
	}
	return pe.blame(t.rank, err)
}
