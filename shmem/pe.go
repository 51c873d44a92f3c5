package shmem

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/job/pmi"
)

// A PE is this program's place in a job. Get one from [Init] or [Run].
type PE struct {
	rank, size int

	// ctx ends with the job, and its cause is the error of every later call.
	ctx    context.Context
	cancel context.CancelCauseFunc
	given  context.Context // It is the parent of ctx.

	launcher    pmi.Launcher
	exit        func(code int) // does not return
	worker      *weft.Worker
	peers       []peer
	hosts       []int // for each rank, the lowest rank that it shares memory with
	tree        tree
	waiter      waiter
	outstanding outstanding

	deviceAtomics bool // see device.go

	world, host *Team
	spreading   sync.Map // the teams in which this PE leads one of several hosts, by teamID
	lastTeam    atomic.Uint32
	heap        heap // guarded by world.mu

	stopLimit time.Duration // see watchForStops; zero if that is left to the worker

	closing    sync.Mutex // held for the length of Close
	closed     atomic.Bool
	background sync.WaitGroup
}

// Rank returns this PE's number, from 0 to Size-1.
func (pe *PE) Rank() int { return pe.rank }

// Size returns the number of PEs in the job.
func (pe *PE) Size() int { return pe.size }

// World returns the team of all PEs, in which each has the rank of [PE.Rank].
func (pe *PE) World() *Team { return pe.world }

// Host returns the team of the PEs that share memory with this one, in the order
// of their world ranks. Without the shm transport, that is this PE alone.
func (pe *PE) Host() *Team { return pe.host }

// Barrier does what [PE.Quiet] does, and then waits until every PE has called
// Barrier. Afterwards each PE sees all that any PE wrote before.
func (pe *PE) Barrier() error { return pe.world.Barrier() }

// Abort ends the whole job, and does not return. The launcher exits with the
// given status where it can; Slurm reports its tasks as killed. Under [Run] it
// ends only the calling goroutine, and makes the calls of all PEs fail.
func (pe *PE) Abort(code int) {
	pe.launcher.Abort(code)
	pe.exit(code)
}

// Close completes this PE's operations, waits until every PE has called Close,
// and frees its arrays, teams and connections. Once the job has failed it waits
// for nobody, frees the same and returns the failure.
//
// A PE that has to give up while others may be waiting for it should exit or call
// [PE.Abort] instead. One that exits without Close counts as lost.
//
// A second call waits for the first, and then returns [weft.ErrClosed].
func (pe *PE) Close() error {
	pe.closing.Lock()
	defer pe.closing.Unlock()
	if pe.closed.Swap(true) {
		return named("Close", errClosed)
	}
	err := pe.world.collective(func() error { return pe.world.synchronize(call{op: opClose}, nil) })
	if err == nil {
		err = pe.leaveTree()
	}
	if err == nil {
		err = pe.launcher.Finalize(pe.ctx)
	} else {
		pe.fail(pe.rank, fmt.Sprint("it closed: ", err))
	}
	pe.release()
	return cmp.Or(named("Close", err), pe.outstanding.takeError())
}

// release frees all that the PE holds, however far Init had come.
func (pe *PE) release() {
	pe.closed.Store(true)
	pe.cancel(errClosed)
	pe.waiter.wakeAll() // while their bells are still mapped
	pe.launcher.Close()
	if pe.worker != nil {
		// Either every PE has had all it was sent, or the job has failed anyway.
		_ = pe.worker.Close()
	}
	pe.closeHeap()
	pe.background.Wait()
}

// err returns why the job is over, or nil.
func (pe *PE) err() error {
	if pe.ctx.Err() == nil {
		return nil
	}
	return context.Cause(pe.ctx)
}
