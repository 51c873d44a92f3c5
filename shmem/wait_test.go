package shmem_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/shmem"
)

func awaitSleep(pe *shmem.PE) {
	assert(rig.Eventually(time.Minute, func() bool { return shmem.Asleep(pe) }), "rank %d never slept", pe.Rank())
	time.Sleep(5 * time.Millisecond) // past the first, short sleep
}

// A sleep that nobody ends lasts so long here that the job's context would end first.
func TestEveryKindOfWriteWakesASleeper(t *testing.T) {
	rig.NeedLinux(t)
	rig.CheckLeaks(t)
	shmem.SleepFor(t, time.Hour)
	var pes [2]atomic.Pointer[shmem.PE]
	var theirs atomic.Pointer[shmem.Array[uint64]]
	one := []uint64{1}
	writes := []func(a shmem.Array[uint64]){
		func(a shmem.Array[uint64]) { must(a.Put(1, 0, one)) },
		func(a shmem.Array[uint64]) { must(a.StartPut(1, 0, one)) },
		func(a shmem.Array[uint64]) { must(a.PutStrided(1, 0, 2, []uint64{1, 1}, 1, 2)) },
		func(a shmem.Array[uint64]) { must(a.PutSignal(1, 1, one, a, 0, weft.Add, 1)) },
		func(a shmem.Array[uint64]) { must(shmem.Update(a, 1, 0, weft.Or, 1)) },
		func(a shmem.Array[uint64]) { get(shmem.Fetch(a, 1, 0, weft.Swap, 1)) },
		func(a shmem.Array[uint64]) { get(shmem.CompareAndSwap(a, 1, 0, 0, 1)) },
		func(shmem.Array[uint64]) {
			local := theirs.Load().Local()
			time.Sleep(5 * time.Millisecond)
			atomic.StoreUint64(&local[0], 1)
		},
		func(a shmem.Array[uint64]) { // Last, since nobody sleeps on this segment afterwards.
			direct, _ := a.Direct(1)
			time.Sleep(5 * time.Millisecond)
			atomic.StoreUint64(&direct[0], 1)
		},
	}
	must(shmem.Run(patient(t), 2, weft.Config{}, func(pe *shmem.PE) error {
		pes[pe.Rank()].Store(pe)
		for _, write := range writes {
			a := get(shmem.Alloc[uint64](pe, 3))
			if pe.Rank() == 1 {
				theirs.Store(&a)
			}
			must(pe.Barrier())
			if pe.Rank() == 0 {
				time.Sleep(time.Millisecond)
				awaitSleep(pes[1].Load())
				write(a)
				awaitSleep(pes[1].Load())
			} else {
				get(shmem.WaitUntil(a, 0, func(v uint64) bool { return v == 1 }))
			}
			must(pe.Barrier())
		}
		return nil
	}))
}

func TestEndOfTheJobOrOfTheArrayWakesASleeper(t *testing.T) {
	rig.NeedLinux(t)
	rig.CheckLeaks(t)
	shmem.SleepFor(t, time.Hour)
	ctx, cancel := context.WithCancel(t.Context())
	err := shmem.Run(ctx, 2, weft.Config{}, func(pe *shmem.PE) error {
		a, failed := get(shmem.Alloc[int8](pe, 1)), make(chan error)
		go func() { failed <- errorOf(shmem.WaitUntil(a, 0, func(int8) bool { return false })) }()
		awaitSleep(pe)
		must(a.Free())
		fails(<-failed, weft.ErrClosed, "freed")
		must(pe.Barrier())
		if pe.Rank() == 0 {
			time.Sleep(20 * time.Millisecond)
			cancel()
			return nil
		}
		return errorOf(shmem.Alloc[int8](pe, 1))
	})
	fails(err, context.Canceled, "canceled")
}
