package main

import (
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// A distance says how the two cores lie to each other. The zero value is unknown.
type distance string

const (
	near   distance = "near" // they share a cache
	far    distance = "far"
	moving distance = "moving"
)

// farFrom lies between the time that a cache line takes to reach a core that shares
// a cache with its writer, and the time to reach one that does not.
const farFrom = 80 * time.Nanosecond

func (d distance) and(other distance) distance {
	if d != other {
		return moving
	}
	return d
}

// probe passes a cache line to and fro between the two cores.
func (l *lab) probe() (distance, error) {
	const batches, trips = 9, 40
	var line struct {
		_    [128]byte
		turn atomic.Int64
		_    [128]byte
	}
	var failed atomic.Bool
	times := make([]time.Duration, batches)
	errs := make(chan error)
	for side, cpu := range l.cpus {
		go func() {
			runtime.LockOSThread() // The thread ends with the goroutine, and its pinning with it.
			err := child.PinThread(cpu)
			if err != nil {
				failed.Store(true)
			}
			for batch, turn := 0, int64(side); batch < batches; batch++ {
				start := time.Now()
				for range trips {
					for line.turn.Load() != turn && !failed.Load() {
						continue
					}
					line.turn.Store(turn + 1)
					turn += 2
				}
				if side == 0 {
					times[batch] = time.Since(start) / (2 * trips)
				}
			}
			errs <- err
		}()
	}
	err := errors.Join(<-errs, <-errs)
	if slices.Sort(times); times[batches/2] >= farFrom {
		return far, err
	}
	return near, err
}
