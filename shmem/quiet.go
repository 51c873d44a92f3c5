package shmem

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// A Context is a set of operations that can be completed apart from the rest, so
// that one goroutine, or one stage of a pipeline, does not wait for another's.
// [Array.In] puts operations in a context. [PE.Quiet] and barriers complete those
// of every context, and [PE.Fence] orders them all.
//
// Contexts share the connection to each PE, so completing writes to one may also
// wait for earlier writes to that same PE. A Context needs no closing.
type Context struct {
	pe      *PE
	pending pending
}

// NewContext returns a context without operations. It is not collective.
func (pe *PE) NewContext() *Context { return &Context{pe: pe} }

// In returns a handle on the same array whose operations belong to c, or to no
// context if c is nil. If c is another PE's, calls on the handle fail.
func (a Array[T]) In(c *Context) Array[T] {
	if c != nil && a.a != nil && c.pe != a.a.pe {
		return Array[T]{}
	}
	return Array[T]{a.a, c}
}

// Quiet is [PE.Quiet] for the operations in c. If ranks are given, it waits only
// for the operations on those.
func (c *Context) Quiet(ranks ...int) error {
	cpu.Fence()
	err := c.pe.checkRanks(ranks)
	if err == nil {
		err = cmp.Or(c.pending.complete(c.pe, ranks), c.pe.err())
	}
	if err != nil {
		return named("Quiet", err)
	}
	return c.pending.failure.take()
}

// outstanding is what a PE has started and not yet completed, in any context or none.
type outstanding struct {
	loose   pending       // the operations outside any context
	failure firstError    // of all operations
	count   atomic.Int64  // of the elements of busy
	fences  atomic.Uint64 // calls of Fence that had something to order

	mu   sync.Mutex
	busy []*pending // those that list a target
}

// Fence makes the puts and atomics that this PE has started take effect before
// those that it starts later on the same target. It does not wait, and orders
// neither gets nor operations on different targets.
func (pe *PE) Fence() {
	cpu.StoreFence()
	if pe.outstanding.count.Load() != 0 {
		pe.outstanding.fences.Add(1) // Each endpoint catches up on its next use.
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
	return pe.outstanding.takeError()
}

// QuietRank is [PE.Quiet] for the operations on one rank. It leaves the errors
// of earlier calls for Quiet.
func (pe *PE) QuietRank(rank int) error {
	cpu.Fence()
	ranks := []int{rank}
	err := pe.checkRanks(ranks)
	if err == nil {
		err = cmp.Or(pe.completeOn(ranks), pe.err())
	}
	return named("QuietRank", err)
}

func (pe *PE) checkRanks(ranks []int) error {
	for _, rank := range ranks {
		if rank < 0 || rank >= pe.size {
			return pe.noRank(rank)
		}
	}
	return nil
}

// complete waits for all that is outstanding. It fails only if the job does.
func (pe *PE) complete() error {
	if pe.outstanding.count.Load() == 0 {
		return nil
	}
	return pe.completeOn(nil)
}

// completeOn is complete for some ranks, or for all if none is given.
func (pe *PE) completeOn(ranks []int) (err error) {
	u := &pe.outstanding
	u.mu.Lock()
	busy := append(make([]*pending, 0, 8), u.busy...)
	u.mu.Unlock()
	for _, p := range busy {
		err = cmp.Or(err, p.complete(pe, ranks))
	}
	return err
}

// order comes before a put or an atomic on a rank's endpoint.
func (pe *PE) order(rank int) {
	p := &pe.peers[rank]
	if fences := pe.outstanding.fences.Load(); p.fenced.Load() != fences {
		p.ep.Load().Fence()
		p.fenced.Store(fences)
		p.urgent.Store(true)
	}
}

func (u *outstanding) takeError() error { return u.failure.take() }

// A firstError keeps the error of an operation without a reply for the next Quiet.
type firstError struct{ atomic.Pointer[error] }

func (f *firstError) remember(err error) { f.CompareAndSwap(nil, &err) }

func (f *firstError) take() error {
	if f.Load() != nil {
		if err := f.Swap(nil); err != nil {
			return *err
		}
	}
	return nil
}
