package shmem

import (
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"unsafe" // another process is told an address

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// Data in the symmetric heap need not go through a ring, since the other members can map it.
// Its owner lends it instead: they read it where it is. That takes a second step, to say that
// it has been read.
//
// In an all-to-all every member is busy with blocks of its own, so a second copy cannot run beside
// the first as it does in a broadcast. There members lend long blocks of any memory, which the
// others read with the kernel's help.

// From these lengths on, the copy saved repays a step.
const (
	minLoan        = 4 << 10
	minCrowdedLoan = 128 << 10 // if members have to take turns on their cores
	minPrivateLoan = 48 << 10  // of each block, which also takes a system call
)

// A loan is a payload that says where the data is.
type loan struct {
	segment, offset int // the segment's id is 0 for private memory

	lender  process
	address uintptr
}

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
	if l.segment == 0 {
		return l.lender.read(dst, l.address+uintptr(offset))
	}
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

// borrowBlocks is allToAll by loans of any memory. It reports, alike on all members, whether that could be done.
func (a *exchangeArea) borrowBlocks(dst, src []byte) (done bool, err error) {
	if overlap(dst, src) {
		err = a.stage(nil)
	} else {
		a.lent = src
		defer func() { a.lent = nil }()
		l := loan{lender: thisProcess(), address: uintptr(unsafe.Pointer(&src[0]))}
		l.segment, l.offset = a.team.pe.heap.locate(src)
		err = a.lend(l)
	}
	if err == nil {
		err = a.finish()
	}
	a.noteLenders()
	if err != nil || slices.Contains(a.lenders, false) {
		return false, err
	}
	n, block := len(a.ranks), len(src)/len(a.ranks)
	cpu.CopyShared(dst[a.me*block:][:block], src[a.me*block:])
	read := true
	for k := 1; k < n && read; k++ {
		from := (a.me + k) % n
		read = a.borrow(from, dst[from*block:][:block], a.me*block)
	}
	done, err = a.endLoans(read)
	a.loansFail = !done
	return done, err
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
