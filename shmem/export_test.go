package shmem

import (
	"io/fs"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
)

// WorkerOf returns a PE's worker, for its figures.
func WorkerOf(pe *PE) *weft.Worker { return pe.worker }

// OnDevice reports whether RDMA devices do an array's atomics.
func OnDevice[T any](a Array[T]) bool { return a.a.onDevice }

// Lends reports whether a team on one host would still try to lend long blocks.
func Lends(t *Team) bool { return !t.area.loansFail }

// Asleep reports whether a goroutine of the PE sleeps on a bell.
func Asleep(pe *PE) bool {
	pe.waiter.mu.Lock()
	defer pe.waiter.mu.Unlock()
	return len(pe.waiter.sleeping) > 0
}

// SleepFor sets, for one test, how long a PE sleeps if nobody wakes it.
func SleepFor(t *testing.T, d time.Duration) {
	usual := longSleep
	longSleep = d
	t.Cleanup(func() { longSleep = usual })
}

// LastInQueue returns the rank that last asked for the lock, or -1.
func LastInQueue(l *Lock) int {
	tail, _ := Load(l.words, l.home, wordTail)
	return int(tail) - 1
}

// UseSystem sets, for one test, where PEs read of their control groups.
func UseSystem(t *testing.T, root fs.FS) {
	usual := system
	system = root
	t.Cleanup(func() { system = usual })
}

// Spins reports whether the PE spins before it sleeps.
func Spins(pe *PE) bool { return pe.waiter.spin > 0 }
