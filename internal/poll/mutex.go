package poll

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/cpu"
)

// A Mutex can be held while spinning, because its holder sees when it is wanted.
// Unlocking it is a plain store, which halves its cost beside a [sync.Mutex].
type Mutex struct {
	locked   uint32
	sleeping atomic.Uint32 // the goroutine at the front waits for bell
	wanted   atomic.Int32

	front sync.Mutex // admits one contender at a time to sleep, and guards these
	bell  chan struct{}
	timer *time.Timer
}

const (
	// lockSpins covers the time that a spinning holder takes to notice and let go.
	lockSpins = 48
	// Unlock has no fence between its store and its look at sleeping, so it can
	// miss a sleeper. The sleeper's last spins find such a store in practice, and
	// it wakes after backstop in any case.
	lastSpins = 8
	backstop  = time.Millisecond
)

// Lock takes the lock.
func (m *Mutex) Lock() {
	if !atomic.CompareAndSwapUint32(&m.locked, 0, 1) {
		m.contend()
	}
}

// Unlock releases the lock.
func (m *Mutex) Unlock() {
	cpu.StoreRelease32(&m.locked, 0) // pairs with the next holder's compare-and-swap
	if m.sleeping.Load() != 0 {
		m.ring()
	}
}

//go:noinline
func (m *Mutex) ring() {
	if m.sleeping.Swap(0) != 0 {
		select {
		case m.bell <- struct{}{}:
		default:
		}
	}
}

func (m *Mutex) spin(times int) bool {
	for range times {
		cpu.Pause()
		if atomic.LoadUint32(&m.locked) == 0 && atomic.CompareAndSwapUint32(&m.locked, 0, 1) {
			return true
		}
	}
	return false
}

func (m *Mutex) contend() {
	// Spinning behind another contender would only slow the holder down.
	first := m.wanted.Add(1) == 1
	defer m.wanted.Add(-1)
	if first && m.spin(lockSpins) {
		return
	}
	m.front.Lock()
	defer m.front.Unlock()
	if m.bell == nil {
		m.bell, m.timer = make(chan struct{}, 1), time.NewTimer(backstop)
	}
	for !m.spin(lastSpins) {
		m.sleeping.Store(1)
		if m.spin(lastSpins) {
			break
		}
		m.timer.Reset(backstop)
		select {
		case <-m.bell:
		case <-m.timer.C:
		}
	}
	m.sleeping.Store(0)
	m.timer.Stop()
}

// Wanted reports whether another goroutine waits for the lock.
func (m *Mutex) Wanted() bool { return m.wanted.Load() != 0 }
