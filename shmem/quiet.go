package shmem

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/cpu"
)

// unquiet is what a PE has started and not yet completed. Access through a
// mapping never appears here.
type unquiet struct {
	count  atomic.Int64          // of ranks and started, including those being completed
	fences atomic.Uint64         // calls of Fence that had something to order
	err    atomic.Pointer[error] // the first since the last Quiet

	completing sync.Mutex // so that nobody returns while another completes its operations

	mu      sync.Mutex
	ranks   []int // whose endpoints need a Flush
	started []started
}

type started struct {
	rank int
	req  weft.Request
}

// maxStarted bounds the requests of a program that seldom calls Quiet.
const maxStarted = 4096

// Fence makes the puts and atomics that this PE has started take effect before
// those that it starts later on the same target. It does not wait, and orders
// neither gets nor operations on different targets.
func (pe *PE) Fence() {
	cpu.StoreFence()
	if pe.unquiet.count.Load() != 0 {
		pe.unquiet.fences.Add(1) // Each endpoint catches up on its next use.
	}
}

// Quiet waits until every put, atomic and [Array.StartGet] of this PE has taken
// effect. If any of them has failed since the last Quiet or Barrier, even with an
// error that its call returned, Quiet returns the first such error.
func (pe *PE) Quiet() error {
	cpu.Fence()
	if err := cmp.Or(pe.complete(), pe.err()); err != nil {
		return named("Quiet", err)
	}
	return pe.unquiet.takeError()
}

// remember keeps the error of an operation without a reply for the next Quiet.
func (u *unquiet) remember(err error) { u.err.CompareAndSwap(nil, &err) }

func (u *unquiet) takeError() error {
	if u.err.Load() != nil {
		if err := u.err.Swap(nil); err != nil {
			return *err
		}
	}
	return nil
}

// order comes before a put or an atomic on a rank's endpoint.
func (pe *PE) order(rank int) {
	p := &pe.peers[rank]
	if fences := pe.unquiet.fences.Load(); p.fenced.Load() != fences {
		p.ep.Load().Fence()
		p.fenced.Store(fences)
	}
}

// wrote comes after a put or an update on a rank's endpoint.
func (pe *PE) wrote(rank int) {
	if p, u := &pe.peers[rank], &pe.unquiet; !p.dirty.Load() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if !p.dirty.Load() {
			u.ranks = append(u.ranks, rank)
			u.count.Add(1)
			p.dirty.Store(true)
		}
	}
}

// track leaves a request for Quiet.
func (pe *PE) track(rank int, req weft.Request) error {
	u := &pe.unquiet
	u.mu.Lock()
	u.started = append(u.started, started{rank, req})
	u.count.Add(1)
	full := len(u.started) >= maxStarted
	u.mu.Unlock()
	if full {
		return pe.complete()
	}
	return nil
}

// complete waits for all that is unquiet. It fails only if the job does.
func (pe *PE) complete() (err error) {
	u := &pe.unquiet
	if u.count.Load() == 0 {
		return nil
	}
	u.completing.Lock()
	defer u.completing.Unlock()
	// The lists stay in place and may grow meanwhile, so their memory is reused.
	u.mu.Lock()
	ranks, requests := u.ranks, u.started
	for _, rank := range ranks {
		pe.peers[rank].dirty.Store(false)
	}
	u.mu.Unlock()

	for _, s := range requests {
		_, failure := s.req.Wait(pe.ctx)
		err = cmp.Or(err, pe.blame(s.rank, failure))
	}
	err = cmp.Or(err, pe.flush(ranks))

	u.mu.Lock()
	defer u.mu.Unlock()
	u.ranks = append(u.ranks[:0], u.ranks[len(ranks):]...)
	u.started = append(u.started[:0], u.started[len(requests):]...)
	u.count.Add(-int64(len(ranks) + len(requests)))
	return err
}

// flush overlaps the round trips to many ranks.
func (pe *PE) flush(ranks []int) error {
	const inTurn = 2 // A goroutine costs about as much as a round trip.
	if len(ranks) > inTurn {
		rest := make(chan error)
		go func(ranks []int) { rest <- pe.flush(ranks) }(ranks[len(ranks)/2:])
		return cmp.Or(pe.flush(ranks[:len(ranks)/2]), <-rest)
	}
	for _, rank := range ranks {
		if err := pe.peers[rank].ep.Load().Flush(pe.ctx); err != nil {
			return pe.blame(rank, err)
		}
	}
	return nil
}
