package shmem

import (
	"sync/atomic"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/base/cpu"
)

// A bell is a word in shared memory by which a waiter asks to be woken, since a
// store through a mapping wakes nobody. The waiter sets a bit and then checks its
// condition again; the writer stores and then looks at the bell.
//
// To keep stores cheap, the writer has no fence between the two. It can miss a bit
// that is set in the same instant, so a waiter's first sleep is always a short one.
//
// Memory that its owner has released reads as zeros, so a bell also tells
// whether what was read before it was real.
type bell struct{ atomic.Uint32 }

const (
	bellGone  = 0
	bellQuiet = 1

	// These are added to bellQuiet.
	wantsMessage = 2 // a waiter serves the transports, and may be parked in them
	wantsFutex   = 4 // a waiter sleeps in the kernel
)

// ask requests a way of waking, and returns the bell's new state.
func (b *bell) ask(way uint32) uint32 {
	for {
		old := b.Load()
		if old == bellGone {
			return old
		}
		if b.CompareAndSwap(old, old|way) {
			return old | way
		}
	}
}

// gone reports whether the memory was released before the earlier loads were done.
func (b *bell) gone() bool {
	cpu.LoadFence()
	return b.Load() == bellGone
}

// ringSleepers wakes only those who sleep on the bell.
func (b *bell) ringSleepers() {
	if b.And(^uint32(wantsFutex))&wantsFutex != 0 {
		b.wake()
	}
}

// ring wakes those who have asked at b, which is a bell of the given rank.
func (pe *PE) ring(b *bell, rank int) {
	if b.Load() <= bellQuiet {
		return
	}
	asked := b.And(bellQuiet)
	if asked&wantsFutex != 0 {
		b.wake()
	}
	if asked&wantsMessage != 0 && rank != pe.rank {
		pe.sendWake(rank)
	}
}

// sendWake only saves time: a waiter that serves the transports looks each millisecond anyway.
func (pe *PE) sendWake(rank int) {
	if ep, err := pe.dial(rank); err == nil {
		ep.StartActive(activeWake, nil, weft.Bytes(nil))
	} else {
		_ = pe.blame(rank, err) // The job ends, which the caller's next call reports.
	}
}
