package shmem

import (
	"sync/atomic"
	"unsafe" // another process is told an address

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// In an all-to-all every member is busy with blocks of its own, so a second copy cannot
// run beside the first as it does in a broadcast. Members therefore lend long blocks: the
// others read them where they are, with the kernel's help. That takes two steps, one to
// say where the blocks are, and one to say that they have been read.

// minLoan is the length of a block from which the copy saved repays a system call and a step.
const minLoan = 48 << 10

// A loan is the payload of the first step.
type loan struct {
	lender  process
	address uintptr // 0 from a member that has to overwrite its blocks
}

// borrowBlocks is allToAll by loans. It reports, alike on all members, whether that could be done.
func (a *exchangeArea) borrowBlocks(dst, src []byte) (done bool, err error) {
	offer := [1]loan{{lender: thisProcess()}}
	if !overlap(dst, src) {
		a.lent = src
		defer func() { a.lent = nil }()
		offer[0].address = uintptr(unsafe.Pointer(&src[0]))
	}
	if err := a.stage(bytesOf(offer[:])); err != nil {
		return false, err
	}
	if err := a.finish(); err != nil {
		return false, err
	}
	loanOf := func(member int) loan { return elementsOf[loan](a.part(member, sizeOf[loan]()))[0] }
	n, block := len(a.ranks), len(src)/len(a.ranks)
	for i := range n {
		if loanOf(i).address == 0 {
			return false, nil
		}
	}
	cpu.CopyShared(dst[a.me*block:][:block], src[a.me*block:])
	read := true
	for k := 1; k < n && read; k++ {
		from := (a.me + k) % n
		l := loanOf(from)
		read = l.lender.read(dst[from*block:][:block], l.address+uintptr(a.me*block))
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
