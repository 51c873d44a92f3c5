package shmem_test

import (
	"context"
	"errors"
	"flag"
	"math"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/shmem"
)

var restarts = flag.Int("restarts", 8, "how many jobs TestStartAndCloseOverAndOver runs")

var brief = declare("brief", func(pe *shmem.PE) {
	sum := []int{pe.Rank()}
	must(shmem.Reduce(pe.World(), sum, shmem.Sum))
	same("sum of ranks", sum, []int{pe.Size() * (pe.Size() - 1) / 2})
})

func TestStartAndCloseOverAndOver(t *testing.T) {
	for round := range rounds(*restarts) {
		inProcesses(t, over([]string{"tcp", "shm"}[round%2]), 14, brief)
	}
}

func TestLargeJob(t *testing.T) {
	size := 128
	if rig.Race {
		size = 20 // Each process takes ten times the memory.
	}
	inProcesses(t, over("shm"), size, brief)
}

func TestInitAloneIsAJobOfOne(t *testing.T) {
	rig.CheckLeaks(t)
	pe := get(shmem.Init(t.Context(), weft.Config{}))
	assert(pe.Rank() == 0 && pe.Size() == 1, "rank %d of %d", pe.Rank(), pe.Size())
	signals(pe)
	must(pe.Close())
}

func TestInitRefusesALauncherWithoutPMI(t *testing.T) {
	t.Setenv("SLURM_PROCID", "1")
	t.Setenv("SLURM_STEP_NUM_TASKS", "4")
	fails(errorOf(shmem.Init(t.Context(), weft.Config{})), nil, "srun --mpi=pmi2")
}

func TestRunReturnsTheFirstFailure(t *testing.T) {
	rig.CheckLeaks(t)
	broken := errors.New("broken")
	for _, c := range []struct {
		fail       func(*shmem.PE) error
		kind       error
		text, seen string
	}{
		{func(*shmem.PE) error { return broken }, broken, "rank 5: broken", "lost rank 5: broken"},
		{func(*shmem.PE) error { runtime.Goexit(); return nil }, nil, "rank 5: its goroutine ended", "lost rank 5"},
		{func(pe *shmem.PE) error { pe.Abort(3); return nil }, nil, "rank 5 aborted the job with status 3", "rank 5 aborted"},
	} {
		seen := make([]error, 5)
		fails(shmem.Run(patient(t), 6, weft.Config{}, func(pe *shmem.PE) error {
			a, err := shmem.Alloc[int8](pe, 1)
			if pe.Rank() == 5 {
				return c.fail(pe)
			}
			if err == nil {
				_, err = shmem.WaitUntil(a, 0, func(v int8) bool { return v != 0 })
			}
			seen[pe.Rank()] = err
			return err
		}), c.kind, c.text)
		for _, err := range seen {
			fails(err, weft.ErrPeerLost, c.seen)
		}
	}
	must(shmem.Run(patient(t), 2, weft.Config{}, func(pe *shmem.PE) error { pe.Abort(0); return broken }))
	fails(shmem.Run(t.Context(), 0, weft.Config{}, programs[brief].run), nil, "not 0")
	fails(shmem.Run(t.Context(), 2, weft.Config{}, nil), nil, "nil")
	fails(shmem.Run(t.Context(), 2, weft.Config{Transports: []string{"udp"}}, programs[brief].run), nil, "udp")
}

func TestPEThatClosesEarlyFailsTheOthers(t *testing.T) {
	err := shmem.Run(patient(t), 3, weft.Config{}, func(pe *shmem.PE) error {
		if pe.Rank() == 1 {
			return nil
		}
		return pe.Barrier()
	})
	fails(err, nil, "rank 1 called Close")
}

func TestContextEndsTheJob(t *testing.T) {
	rig.CheckLeaks(t)
	ctx, cancel := context.WithCancel(t.Context())
	seen := make([]error, 3)
	err := shmem.Run(ctx, len(seen), weft.Config{}, func(pe *shmem.PE) error {
		if pe.Rank() == 0 {
			time.Sleep(20 * time.Millisecond)
			cancel()
		}
		seen[pe.Rank()] = pe.Barrier()
		return nil
	})
	for _, err := range append(seen, err, shmem.Run(ctx, 2, weft.Config{}, programs[brief].run)) {
		fails(err, context.Canceled, "canceled")
	}
}

// Arrays of all sizes come and go. Each must start as zeros and keep what is put in it.
func TestHeap(t *testing.T) {
	inProcess(t, 2, func(pe *shmem.PE) {
		type live struct {
			a    shmem.Array[byte]
			mark byte
		}
		var arrays []live
		rng := testbed.Rand(4)
		free := func(i int) {
			local := arrays[i].a.Local()
			same("an old array", local, slices.Repeat([]byte{arrays[i].mark}, len(local)))
			must(arrays[i].a.Free())
			arrays = slices.Delete(arrays, i, i+1)
		}
		for step := range rounds(200) {
			if len(arrays) > 0 && rng.IntN(5) < 2 {
				free(rng.IntN(len(arrays)))
				continue
			}
			n := rng.IntN(2 << rng.IntN(22))
			l := live{get(shmem.Alloc[byte](pe, n)), byte(step%255 + 1)}
			same("a new array", l.a.Local(), make([]byte, n))
			must(pe.Barrier())
			must(l.a.Put(1-pe.Rank(), 0, slices.Repeat([]byte{l.mark}, n)))
			must(pe.Barrier())
			arrays = append(arrays, l)
		}
		for len(arrays) > 0 {
			free(0)
		}
	})
}

func TestFreedArraysAndTeamsLeaveNothing(t *testing.T) {
	inProcess(t, 2, func(pe *shmem.PE) {
		cycle := func(n int) rig.Usage {
			for range n {
				a := get(shmem.Alloc[byte](pe, 8<<20))
				must(a.Put(1-pe.Rank(), 0, []byte{1}))
				must(a.Free())
				must(get(pe.World().Split(0, 0)).Close())
			}
			must(pe.Barrier())
			defer func() { must(pe.Barrier()) }()
			return rig.Measure()
		}
		before, after := cycle(2), cycle(50)
		// The other PE may have a file open to take its own measure.
		assert(after.Descriptors <= before.Descriptors+2 && after.Shared <= before.Shared, "before %+v\nafter %+v", before, after)
	})
}

func TestLockServesPEsInOrder(t *testing.T) {
	inProcess(t, 4, func(pe *shmem.PE) {
		lock, turn := get(shmem.NewLock(pe)), get(shmem.Alloc[int32](pe, 1))
		order, got := []int{2, 0, 3, 1}, make(chan error, 1)
		for _, rank := range order {
			if rank == pe.Rank() {
				go func() { got <- lock.Lock() }()
				assert(rig.Eventually(time.Minute, func() bool { return shmem.LastInQueue(lock) == rank }), "never queued")
			}
			must(pe.Barrier())
		}
		must(<-got)
		place := get(shmem.Fetch(turn, 0, 0, weft.Add, 1))
		must(lock.Unlock())
		assert(order[place] == pe.Rank(), "rank %d came in place %d", pe.Rank(), place)
	})
}

// Goroutines of one PE use teams, puts and Quiet at once.
func TestGoroutinesShareAPE(t *testing.T) {
	inProcess(t, 3, func(pe *shmem.PE) {
		const goroutines = 4
		a, next := get(shmem.Alloc[int](pe, goroutines)), (pe.Rank()+1)%pe.Size()
		var all sync.WaitGroup
		for g := range goroutines {
			parent := get(pe.World().Split(0, 0))
			all.Go(func() {
				team := get(parent.Split(0, (pe.Rank()+g)%pe.Size()))
				for round := range rounds(100) {
					must(a.StartPut(next, g, []int{round}))
					must(team.Barrier())
					sum := []int{a.Local()[g] + g}
					must(shmem.Reduce(team, sum, shmem.Sum))
					same("sum", sum, []int{pe.Size() * (round + g)})
				}
				must(team.Close())
			})
		}
		all.Wait()
	})
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	if rig.Race {
		t.Skip("the race detector allocates")
	}
	inProcess(t, 2, func(pe *shmem.PE) {
		const runs = 500
		a, other, data := get(shmem.Alloc[uint64](pe, 2)), 1-pe.Rank(), []uint64{1}
		count := uint64(0)
		step := func() {
			count++
			must(a.Put(other, 0, data))
			must(a.StartGet(other, 0, data))
			get(shmem.Load(a, other, 1))
			must(pe.Quiet())
			must(a.PutSignal(other, 0, data, a, 1, weft.Add, 1))
			get(shmem.WaitUntil(a, 1, func(v uint64) bool { return v >= count }))
			must(pe.Barrier())
			must(shmem.Reduce(pe.World(), data, shmem.Max))
			must(shmem.Broadcast(pe.World(), 0, data))
		}
		if pe.Rank() == 0 {
			n := testing.AllocsPerRun(runs, step)
			assert(n == 0, "%v allocations a step", n)
			return
		}
		for range runs + 1 {
			step()
		}
	})
}

func TestCombineFunctions(*testing.T) {
	for name, c := range map[string]struct {
		combine func(dst, src []int)
		want    []int
	}{
		"Sum": {shmem.Sum[int], []int{22, 2}}, "Prod": {shmem.Prod[int], []int{120, -3}},
		"Min": {shmem.Min[int], []int{10, -1}}, "Max": {shmem.Max[int], []int{12, 3}},
		"BitAnd": {shmem.BitAnd[int], []int{8, 3}}, "BitOr": {shmem.BitOr[int], []int{14, -1}},
		"BitXor": {shmem.BitXor[int], []int{6, -4}},
	} {
		dst := []int{12, -1}
		c.combine(dst, []int{10, 3})
		same(name, dst, c.want)
	}
	nans := []float64{1, math.NaN()}
	shmem.Min(nans, []float64{math.NaN(), 1})
	assert(math.IsNaN(nans[0]) && math.IsNaN(nans[1]), "Min depends on the order of a NaN: %v", nans)
}
