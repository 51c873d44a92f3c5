package shmem_test

import (
	"testing"

	"github.com/weft-hpc/weft/shmem"
)

// longBlocks makes an all-to-all of long blocks, and checks the result.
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

var longAllToAll = declare("long all-to-all", func(pe *shmem.PE) {
	const n = 5001
	last := pe.Rank() == pe.Size()-1
	for round := range rounds(20) {
		must(longBlocks(pe, n, round, last && round%4 == 1))
	}
	must(longBlocks(pe, 100_001, 0, false)) // more than one step moves

	// One member has long blocks, and the others have not.
	length := 1
	if last {
		length = n
	}
	fails(longBlocks(pe, length, 0, false), nil, "called AllToAll with")
	must(longBlocks(pe, n, 1, false))
})

func TestAllToAllOfLongBlocks(t *testing.T) {
	for _, n := range []int{2, 5} {
		inProcesses(t, over("shm"), n, longAllToAll)
	}
}
