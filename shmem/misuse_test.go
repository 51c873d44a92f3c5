package shmem_test

import (
	"fmt"
	"math"
	"testing"
	"unsafe" // as an element type to refuse

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func always[T any](T) bool { return true }

// accesses returns every kind of access to one element. Those without a reply come first.
func accesses(a shmem.Array[uint64], rank, i int) (unanswered, answered []func() error) {
	one := []uint64{0}
	return []func() error{
			func() error { return a.Put(rank, i, one) },
			func() error { return a.StartPut(rank, i, one) },
			func() error { return a.StartGet(rank, i, one) },
			func() error { return a.PutStrided(rank, i, 1, one, 1, 1) },
			func() error { return a.PutSignal(rank, i, one, a, 0, weft.Add, 1) },
			func() error { return a.PutSignal(rank, 0, []uint64{1}, a, i, weft.Add, 1) },
			func() error { return shmem.Update(a, rank, i, weft.Add, 1) },
		}, []func() error{
			func() error { return a.Get(rank, i, one) },
			func() error { return a.GetStrided(rank, i, 1, one, 1, 1) },
			func() error { return errorOf(shmem.Load(a, rank, i)) },
			func() error { return errorOf(shmem.Fetch(a, rank, i, weft.Add, 1)) },
			func() error { return errorOf(shmem.CompareAndSwap(a, rank, i, 0, 1)) },
		}
}

// allFail also checks that Quiet and Barrier repeat the errors of operations without a reply, once.
func allFail(pe *shmem.PE, a shmem.Array[uint64], rank, i int, kind error, text string) {
	unanswered, answered := accesses(a, rank, i)
	for k, access := range unanswered {
		fails(access(), kind, text)
		fails([]func() error{pe.Quiet, pe.Barrier}[k%2](), kind, text)
	}
	for _, access := range answered {
		fails(access(), kind, text)
	}
	must(pe.Quiet())
}

func TestBadRanksAndIndices(t *testing.T) {
	inProcess(t, 2, func(pe *shmem.PE) {
		a, other := get(shmem.Alloc[uint64](pe, 10)), 1-pe.Rank()
		for _, rank := range []int{-1, 2, math.MaxInt} {
			allFail(pe, a, rank, 0, weft.ErrAccess, fmt.Sprintf("no rank %d in a job of 2", rank))
			_, ok := a.Direct(rank)
			assert(!ok, "Direct(%d) succeeded", rank)
		}
		for _, i := range []int{-1, 10, math.MaxInt, math.MinInt} {
			allFail(pe, a, other, i, weft.ErrAccess, "out of range for an array of 10")
			fails(errorOf(shmem.WaitUntil(a, i, always)), weft.ErrAccess, fmt.Sprint("index ", i))
		}
		buf := make([]uint64, 4)
		fails(a.Get(other, 7, buf), weft.ErrAccess, "4 elements from index 7")
		must(a.Get(other, 10, nil))
		fails(a.GetStrided(other, 1, 3, buf, 1, 4), weft.ErrAccess, "array of 10")
		fails(a.GetStrided(other, 0, math.MaxInt, buf, 1, 3), weft.ErrAccess, "array of 10")
		fails(a.GetStrided(other, 0, 1, buf, 2, 3), weft.ErrAccess, "slice of 4")
		fails(a.GetStrided(other, 0, 0, buf, 1, 2), nil, "at least 1")
		fails(a.GetStrided(other, 0, 1, buf, 1, -1), nil, "-1 elements")
		must(a.GetStrided(other, 9, math.MaxInt, buf, math.MaxInt, 1))
		fails(errorOf(shmem.Fetch(a, other, 0, 9, 1)), nil, "9 is not an atomic operation")
		fails(errorOf(shmem.WaitUntil(a, 0, nil)), nil, "nil")
		for _, n := range []int{-1, 0, 11} {
			i, _, err := shmem.WaitAny(a, 0, n, func(int, uint64) bool { return true })
			assert(i == -1 && err != nil, "WaitAny of %d gave %d, %v", n, i, err)
		}
		must(pe.Barrier())
		same("after refused writes", a.Local(), make([]uint64, 10))
	})
}

func TestFreedAndClosedThings(t *testing.T) {
	inProcess(t, 3, func(pe *shmem.PE) {
		a, kept := get(shmem.Alloc[uint64](pe, 10)), get(shmem.Alloc[uint64](pe, 10))
		waiting := make(chan error)
		go func() { waiting <- errorOf(shmem.WaitUntil(a, 0, func(uint64) bool { return false })) }()
		must(a.Free())
		fails(<-waiting, weft.ErrClosed, "freed")
		allFail(pe, a, 0, 0, weft.ErrClosed, "array has been freed")
		fails(a.Free(), weft.ErrClosed, "freed")
		assert(a.Local() == nil, "a freed array has elements")

		var never shmem.Array[uint64]
		unanswered, answered := accesses(never, 0, 0)
		for _, access := range append(append(unanswered, answered...), never.Free) {
			fails(access(), weft.ErrClosed, "never allocated")
		}

		lock := get(shmem.NewLock(pe))
		fails(lock.Unlock(), nil, "does not hold")
		must(lock.Free())
		for _, err := range []error{lock.Lock(), errorOf(lock.TryLock()), lock.Unlock(), lock.Free()} {
			fails(err, weft.ErrClosed, "lock has been freed")
		}

		team := get(pe.World().Split(0, 0))
		must(team.Close())
		fails(team.Barrier(), weft.ErrClosed, "team has been closed")
		fails(team.Close(), weft.ErrClosed, "team has been closed")
		fails(pe.World().Close(), nil, "only with the PE")
		fails(shmem.Reduce(get(pe.World().Split(-1, 0)), []int{1}, shmem.Sum), weft.ErrClosed, "not a member")

		must(pe.Close())
		unanswered, answered = accesses(kept, 0, 0)
		for _, call := range append(append(unanswered, answered...), kept.Free, pe.Quiet, pe.Barrier, pe.Close) {
			fails(call(), weft.ErrClosed, "PE has been closed")
		}
	})
}

func refuses[T any](pe *shmem.PE) {
	const text = "holds a pointer"
	world, data := pe.World(), make([]T, pe.Size())
	fails(errorOf(shmem.Alloc[T](pe, 1)), nil, text)
	fails(shmem.Broadcast(world, 0, data), nil, text)
	fails(shmem.Reduce(world, data, func(_, _ []T) {}), nil, text)
	fails(shmem.Scan(world, data, func(_, _ []T) {}), nil, text)
	fails(errorOf(shmem.Collect(world, data)), nil, text)
	fails(shmem.AllToAll(world, data, data), nil, text)
}

func TestTypesWithPointers(t *testing.T) {
	type nested struct {
		_ int
		_ [2]struct{ _ *int }
	}
	inProcess(t, 2, func(pe *shmem.PE) {
		for _, p := range []program{
			refuses[*int], refuses[string], refuses[[]byte], refuses[map[int]int], refuses[any],
			refuses[func()], refuses[chan int], refuses[unsafe.Pointer], refuses[nested],
		} {
			p(pe)
		}
	})
}

func TestEmptyArraysAndElements(t *testing.T) {
	inProcess(t, 2, func(pe *shmem.PE) {
		assert(len(get(shmem.Alloc[int](pe, 0)).Local()) == 0, "an empty array has elements")
		a, data := get(shmem.Alloc[struct{}](pe, 6)), make([]struct{}, 2)
		must(a.Put(0, 4, data))
		must(a.GetStrided(1, 0, 5, data, 1, 2))
		must(shmem.Reduce(pe.World(), data, func(_, _ []struct{}) {}))
		must(shmem.Scan(pe.World(), data, func(_, _ []struct{}) {}))
		must(shmem.AllToAll(pe.World(), data, data))
		assert(len(get(shmem.Collect(pe.World(), data))) == 4, "Collect lost count")
	})
}

// mismatch has the last PE differ from the rest. All must hear why, and carry on.
var mismatch = declare("mismatch", func(pe *shmem.PE) {
	world, size, odd := pe.World(), pe.Size(), pe.Size()-1
	pick := func(usual, other int) int {
		if pe.Rank() == odd {
			return other
		}
		return usual
	}
	either := func(usual, other func() error) error { return []func() error{usual, other}[pick(0, 1)]() }
	a, b := get(shmem.Alloc[int64](pe, 1)), get(shmem.Alloc[int64](pe, 1))

	fails(errorOf(shmem.Alloc[int64](pe, pick(10, 1<<20))), nil, fmt.Sprintf(
		"rank 0 called Alloc with 10 elements of 8 bytes, but rank %d called Alloc with 1048576 elements", odd))
	fails(errorOf(shmem.Alloc[int64](pe, pick(10, -1))), nil, "cannot allocate -1 elements")
	fails(errorOf(shmem.Alloc[int64](pe, pick(10, math.MaxInt))), nil, "cannot allocate")
	fails(either(a.Free, b.Free), nil, "Free on allocation number")
	fails(either(pe.Barrier, func() error { return errorOf(shmem.Alloc[string](pe, 1)) }), nil, "holds a pointer")
	fails(either(pe.Barrier, func() error { return errorOf(world.Split(0, 0)) }), nil, "called Split")
	fails(shmem.Broadcast(world, pick(0, 1), []int{1}), nil, "from root 1")
	fails(shmem.Broadcast(world, pick(0, size), []int{1}), nil, fmt.Sprint("no rank ", size))
	fails(shmem.AllToAll(world, make([]int, pick(size, 1)), make([]int, size)), nil, "multiple of the team's size")
	fails(shmem.Scan(world, make([]int, pick(1, 0)), shmem.Sum), nil, "called Scan with 0 elements")
	fails(shmem.Reduce(world, []int{1}, []func(_, _ []int){shmem.Sum[int], nil}[pick(0, 1)]), nil, "nil")
	data := cells(pick(3, 50_000), 1)
	fails(shmem.Reduce(world, data, addCells), nil, "called Reduce with 50000 elements")
	same("after a refused Reduce", data, cells(len(data), 1))

	// The heaps must still be alike.
	c := get(shmem.Alloc[int](pe, size))
	must(c.Put(odd, pe.Rank(), []int{1}))
	must(pe.Barrier())
	assert(pe.Rank() != odd || c.Local()[0] == 1 && a.Local()[0] == 0 && b.Local()[0] == 0, "a put went astray")
})

func TestPEsThatDisagreeAllFail(t *testing.T) {
	for _, s := range settings {
		t.Run(s.name, func(t *testing.T) { inProcesses(t, s, 6, mismatch) })
	}
}
