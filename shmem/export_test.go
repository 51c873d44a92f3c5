package shmem

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/job/pmi"
)

// WorkerOf returns a PE's worker, for its figures.
func WorkerOf(pe *PE) *weft.Worker { return pe.worker }

// OnDevice reports whether RDMA devices do an array's atomics.
func OnDevice[T any](a Array[T]) bool { return a.a.onDevice }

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
func Spins(pe *PE) bool { return pe.waiter.spins }

// RunOnHosts is Run for PEs that believe themselves to be on the given hosts.
func RunOnHosts(ctx context.Context, hosts []int, f func(*PE) error) error {
	server, errs := pmi.NewServer(len(hosts), func(int, int) {}), make([]error, len(hosts))
	var pes sync.WaitGroup
	for rank, host := range hosts {
		pes.Go(func() {
			launcher, _ := server.Connect(ctx, rank)
			pe, err := join(ctx, weft.Config{}, launcher, strconv.Itoa(host), nil, nil)
			if err != nil {
				errs[rank] = err
				return
			}
			if err = f(pe); err != nil {
				pe.fail(rank, err.Error())
			}
			errs[rank] = cmp.Or(err, pe.Close())
		})
	}
	pes.Wait()
	return errors.Join(errs...)
}

// SentToOtherHosts adds up one of the counters of a PE's endpoints to PEs with which it shares no memory.
func SentToOtherHosts(pe *PE, counter string) (total int) {
	for rank := range pe.peers {
		ep := pe.peers[rank].ep.Load()
		if ep == nil || pe.hosts[rank] == pe.hosts[pe.rank] {
			continue
		}
		for key, n := range ep.Stats().Counters {
			if name, _, _ := strings.Cut(key, "{"); name == counter {
				total += int(n)
			}
		}
	}
	return total
}
