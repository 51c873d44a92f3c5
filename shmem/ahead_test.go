package shmem_test

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/shmem"
)

// notWaiting has each PE join the broadcasts only once the one before has finished all of them.
var notWaiting = declare("notWaiting", func(pe *shmem.PE) {
	turn, world := get(shmem.Alloc[int32](pe, 1)), pe.World()
	for round, c := range []struct{ n, times int }{{0, 10}, {1, 100}, {200, 50}, {10_000, 1}} {
		must(shmem.Broadcast(world, 0, cells(c.n, 0)))
		must(pe.Barrier())
		if pe.Rank() > 0 {
			get(shmem.WaitUntil(turn, 0, func(v int32) bool { return int(v) > round }))
		}
		for i := range c.times {
			data := cells(c.n, i+1000*pe.Rank())
			must(shmem.Broadcast(world, 0, data))
			same("a repeated Broadcast", data, cells(c.n, i))
		}
		must(shmem.Update(turn, (pe.Rank()+1)%pe.Size(), 0, weft.Add, 1))
	}
})

func TestRepeatedBroadcastWaitsOnlyForItsRoot(t *testing.T) {
	inProcesses(t, over("shm"), 3, notWaiting)
}

// bursts runs the cells and the rings full, with payloads of every kind between each other.
var bursts = declare("bursts", func(pe *shmem.PE) {
	rng, world, me := testbed.Rand(5), pe.World(), pe.Rank()
	for range rounds(120) {
		n := []int{1, 8, 9, 341, 342, 3000, 10_922, 10_923, 40_000}[rng.IntN(9)]
		root, rotate := rng.IntN(pe.Size()), rng.IntN(2)
		for i := range 1 + rng.IntN(min(600, 60_000/n)) {
			root = (root + rotate) % pe.Size()
			data := cells(n, i+me)
			must(shmem.Broadcast(world, root, data))
			same("Broadcast", data, cells(n, i+root))
		}
		if rng.IntN(2) == 0 {
			sums, want := cells(n, me), make([]cell, n)
			for rank := range pe.Size() {
				addCells(want, cells(n, rank))
			}
			must(shmem.Reduce(world, sums, addCells))
			same("Reduce", sums, want)
		}
	}
	// Blocks of several pieces each, in place and shifted.
	const block = 70_001
	for shift := range 2 {
		var src, want []cell
		for rank := range pe.Size() {
			src, want = append(src, cells(block, me*100+rank)...), append(want, cells(block, rank*100+me)...)
		}
		src = append(src, cell{})
		must(shmem.AllToAll(world, src[shift:][:len(want)], src[:len(want)]))
		same("AllToAll", src[shift:][:len(want)], want)
	}
	var want []cell
	for rank := range pe.Size() {
		want = append(want, cells(block*rank, rank)...)
	}
	same("Collect", get(shmem.Collect(world, cells(block*me, me))), want)
})

func TestCollectivesOfAllSizesBackToBack(t *testing.T) {
	for _, n := range []int{2, 5} {
		inProcesses(t, over("shm"), n, bursts)
	}
}

var mismatchAhead = declare("mismatchAhead", func(pe *shmem.PE) {
	const earlier = "disagreed about an earlier Broadcast"
	world, me := pe.World(), pe.Rank()
	from := func(root int) error { return shmem.Broadcast(world, root, []int{me}) }
	onTwo := func(odd func() error) error {
		if me == 2 {
			return odd()
		}
		return from(0)
	}
	goOn := func() {
		data := []int{me}
		must(shmem.Broadcast(world, 1, data))
		same("after a mismatch", data, []int{1})
		programs[brief](pe)
	}
	for root := range 3 {
		must(from(root))
	}

	// Rank 2 alone waits long enough to see this.
	if err := onTwo(pe.Barrier); me == 2 {
		fails(err, nil, "rank 2 called Barrier")
	} else {
		must(err)
	}
	must(from(0))
	fails(pe.Barrier(), nil, earlier)
	goOn()

	// Nobody sees two roots at once.
	must(onTwo(func() error { return from(2) }))
	fails(pe.Barrier(), nil, earlier)
	goOn()

	// Without their root, all see it.
	if me == 0 {
		fails(pe.Barrier(), nil, "rank 0 called Barrier, but rank 2 called Broadcast")
	} else {
		fails(from(0), nil, "rank 0 called Barrier, but rank 2 called Broadcast")
	}
	goOn()
})

func TestMismatchInARepeatedBroadcastReachesEveryPE(t *testing.T) {
	inProcesses(t, over("shm"), 3, mismatchAhead)
}
