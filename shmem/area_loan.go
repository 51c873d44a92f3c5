package shmem

import (
	"errors"
	"math"
	"sync/atomic"
	"unsafe" // a lender's memory is mapped

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// Data in the symmetric heap need not go through a ring, since the other members can map it.
// Its owner lends it instead: they read it where it is. That takes a second step, to say that
// it has been read. Other memory is not lent, since the kernel copies it more slowly than a ring does twice.

// From these lengths on, the copy saved repays a step.
const (
	minLoan        = 4 << 10
	minCrowdedLoan = 32 << 10 // if members have to take turns on their cores
)

// A loan is a payload that says where the data is.
type loan struct{ segment, offset int }

// lentChunk marks a cell whose payload is a loan.
const lentChunk = math.MaxUint16

// symmetric returns the loan of data, if that lies in the heap and is worth lending.
func (a *exchangeArea) symmetric(data []byte) (l loan, ok bool) {
	pe := a.team.pe
	if len(data) < minLoan || len(data) < minCrowdedLoan && pe.waiter.perCore > 1 {
		return l, false
	}
	l.segment, l.offset = pe.heap.locate(data)
	return l, l.segment != 0
}

// lend begins a step whose payload is a loan.
func (a *exchangeArea) lend(l loan) error {
	room, err := a.begin(sizeOf[loan]())
	if err == nil {
		elementsOf[loan](room)[0], a.offset = l, lentChunk
	}
	return err
}

// offer begins a step by lending all the data if it can, and else by staging the first piece.
func (a *exchangeArea) offer(data, piece []byte) error {
	if l, ok := a.symmetric(data); ok {
		return a.lend(l)
	}
	return a.stage(piece)
}

func (a *exchangeArea) lentBy(member int) bool {
	if member == a.me {
		return a.offset == lentChunk // Its cell has moved to the readers' caches.
	}
	return a.cell(member, a.step).chunk == lentChunk
}

func (a *exchangeArea) noteLenders() {
	for i := range a.lenders {
		a.lenders[i] = a.lentBy(i)
	}
}

// borrow fills dst from an offset in what a member lends in this step, and reports whether it could.
func (a *exchangeArea) borrow(member int, dst []byte, offset int) bool {
	l := elementsOf[loan](a.part(member, sizeOf[loan]()))[0]
	pe := a.team.pe
	s := pe.awaitSegment(l.segment)
	offset += l.offset
	if s == nil || offset < 0 || len(dst) > len(s.memory)-offset {
		return false
	}
	w, err := pe.open(s, a.team.WorldRank(a.ranks[member]))
	switch {
	case err != nil:
		return false
	case w.base == nil:
		return w.remote.Get(pe.ctx, offset, dst) == nil
	}
	cpu.CopyShared(dst, unsafe.Slice((*byte)(unsafe.Add(w.base, offset)), len(dst)))
	return !w.bell().gone()
}

// repay ends the loans of symmetric memory, which only a failure of the job keeps from being read.
func (a *exchangeArea) repay(read bool) error {
	read, err := a.endLoans(read)
	if err == nil && !read {
		return a.team.pe.blame(a.team.pe.rank, errors.New("symmetric memory was freed during a collective call"))
	}
	return err
}

// endLoans waits until nobody reads this member's blocks, and reports whether all got theirs.
func (a *exchangeArea) endLoans(read bool) (bool, error) {
	const size = 4
	verdict := func(member int) *atomic.Uint32 { return &elementsOf[atomic.Uint32](a.part(member, size))[0] }
	room, err := a.begin(size)
	if err != nil {
		return false, err
	}
	if clear(room); read {
		verdict(a.me).Store(1)
	}
	if err := a.finish(); err != nil {
		// The program may now change blocks that are still being read. Pairs with the
		// load below: whoever has read such a change does not take the call for done.
		verdict(a.me).Store(0)
		return false, err
	}
	for i := range a.ranks {
		read = read && verdict(i).Load() == 1
	}
	return read, nil
}
