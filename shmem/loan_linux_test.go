package shmem_test

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/shmem"
)

// longBlocks makes an all-to-all of blocks that are worth lending, and checks the result.
func longBlocks(pe *shmem.PE, n, round int, inPlace bool) error {
	var src, want []cell
	for rank := range pe.Size() {
		src = append(src, cells(n, round+pe.Rank()*100+rank)...)
		want = append(want, cells(n, round+rank*100+pe.Rank())...)
	}
	dst := src
	if !inPlace {
		dst = make([]cell, len(src))
	}
	err := shmem.AllToAll(pe.World(), dst, src)
	if !inPlace {
		clear(src) // Whoever still read it would get a wrong block.
	}
	if err == nil {
		same("AllToAll", dst, want)
	}
	return err
}

// mayReadEachOther reads at address 0, which is a fault only for a process that has permission.
func mayReadEachOther(pe *shmem.PE) bool {
	pid, here := get(shmem.Collect(pe.World(), []int{os.Getpid()}))[(pe.Rank()+1)%pe.Size()], unix.Iovec{Base: new(byte)}
	here.SetLen(1)
	_, err := unix.ProcessVMReadv(pid, []unix.Iovec{here}, []unix.RemoteIovec{{Len: 1}}, 0)
	return errors.Is(err, unix.EFAULT)
}

var loans = declare("loans", func(pe *shmem.PE) {
	const n = 5001
	world, last := pe.World(), pe.Rank() == pe.Size()-1
	for round := range rounds(20) {
		must(longBlocks(pe, n, round, last && round%4 == 1))
	}
	must(longBlocks(pe, 100_001, 0, false)) // more than one system call reads

	// One member would lend its blocks, and the others would not.
	length := 1
	if last {
		length = n
	}
	fails(longBlocks(pe, length, 0, false), nil, "called AllToAll with")
	must(longBlocks(pe, n, 1, false))
	assert(shmem.Lends(world) == mayReadEachOther(pe), "loans are not used just where the system allows them")

	if last {
		must(rig.Deny("process_vm_readv"))
	}
	for round := range 2 {
		must(longBlocks(pe, n, round, false))
		assert(!shmem.Lends(world), "the team still lends blocks that a member may not read")
	}
})

func TestAllToAllOfLongBlocksWithAndWithoutLoans(t *testing.T) {
	for _, n := range []int{2, 5} {
		inProcesses(t, over("shm"), n, loans)
	}
}
