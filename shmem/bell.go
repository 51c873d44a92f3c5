package shmem

import (
	"cmp"
	"math/bits"
	"sync/atomic"
	"time"
	"unsafe" // a bell lies in mapped memory

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/poll"
)

// A bell is a word in shared memory by which a waiter asks for a message, since
// a store through a mapping wakes nobody. Without it two PEs that wait for each
// other in turn could both end up parked for a millisecond at every step. It only
// saves time: a waiter whose bell goes unheard still looks each millisecond.
//
// Memory that its owner has released reads as zeros, so a bell also tells
// whether what was read before it was real.
type bell struct{ atomic.Uint32 }

const (
	bellGone = iota
	bellQuiet
	bellWanted
)

const (
	bellSize = 4

	// wakeID is the active message that wakes its receiver and does nothing else.
	wakeID = 0

	// Region.Wait does not park in a wait shorter than this, as a rule.
	shortWait = 50 * time.Microsecond
)

func bellAt(memory []byte) *bell { return (*bell)(unsafe.Pointer(&memory[0])) }

// ring wakes the waiter at the other end of ep, if it has asked. A nil ep is this PE.
func (b *bell) ring(ep *weft.Endpoint) {
	if b.Load() == bellWanted && b.CompareAndSwap(bellWanted, bellQuiet) && ep != nil {
		ep.StartActive(wakeID, nil, weft.Bytes(nil))
	}
}

// gone reports whether the memory was released before the earlier loads were done.
func (b *bell) gone() bool {
	cpu.LoadFence()
	return b.Load() == bellGone
}

// A waiter is what a PE needs to wait for a change in memory.
type waiter struct {
	region *weft.Region // only for its Wait
	slow   atomic.Bool  // the last wait was long, so the next may park early

	// oversubscribed says that the job is processes on one host that outnumber their
	// cores. Whoever is awaited then needs a core, and no transport needs polling.
	oversubscribed bool
}

func (w *waiter) open(worker *weft.Worker) (err error) {
	worker.Handle(wakeID, func(*weft.Message) {})
	w.region, err = worker.Register(make([]byte, 8), 0)
	return err
}

// detectOversubscription sets oversubscribed from the masks of all PEs' cores, which differ if they are pinned.
func (pe *PE) detectOversubscription(cores []uint64) error {
	if pe.host.Size() < pe.size {
		return nil
	}
	err := Reduce(pe.world, cores, BitOr)
	n := 0
	for _, word := range cores {
		n += bits.OnesCount64(word)
	}
	pe.waiter.oversubscribed = n > 0 && n < pe.size
	return err
}

// await returns when ok is true. Whoever makes it so rings b.
func (pe *PE) await(b *bell, ok func() bool) error {
	const briefly = 32
	for range briefly {
		if ok() {
			return nil
		}
		if !pe.waiter.oversubscribed {
			cpu.Pause()
		} else if poll.YieldThread(); pe.ctx.Err() != nil {
			break
		}
	}
	return pe.serveUntil(b, ok)
}

func (pe *PE) serveUntil(b *bell, ok func() bool) error {
	w := &pe.waiter
	start, slow := time.Now(), w.slow.Load()
	err := w.region.Wait(pe.ctx, func() bool {
		if ok() {
			return true
		}
		// The change may have come just before the bell was set.
		return b.Load() == bellQuiet && (slow || time.Since(start) > shortWait) &&
			b.CompareAndSwap(bellQuiet, bellWanted) && ok()
	})
	if err != nil {
		return cmp.Or(pe.err(), err)
	}
	w.slow.Store(time.Since(start) > 2*shortWait)
	return nil
}
