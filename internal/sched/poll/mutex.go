package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A Mutex can be held while spinning, because its holder sees when it is wanted.
// Unlocking it is a plain store, which halves its cost beside a [sync.Mutex].
type Mutex struct {
	locked   uint32
	sleeping uint32 // the state of the goroutine at the front; not an atomic.Uint32, so that Unlock inlines further
	wanted   atomic.Int32

	front sync.Mutex // admits one contender at a time to sleep, and guards these
	bell  chan struct{}
	timer *time.Timer
}

// The states of the goroutine at the front.
const (
	awake    = iota
	asleep   // it waits for bell
	starving // likewise, and for the lock to be handed to it
	handed
)

// Lock takes the lock.
func (m *Mutex) Lock() {
	if !m.TryLock() {
		m.contend()
	}
}

// TryLock takes the lock if it is free. A short path that leaves contention to
// its slow path need not save its arguments around a call.
func (m *Mutex) TryLock() bool { return atomic.CompareAndSwapUint32(&m.locked, 0, 1) }

// Unlock releases the lock.
func (m *Mutex) Unlock() {
	cpu.StoreRelease32(&m.locked, 0) // pairs with the next holder's compare-and-swap
	if atomic.LoadUint32(&m.sleeping) != awake {
		m.ring()
	}
}

//go:noinline
func (m *Mutex) ring() {
	if !atomic.CompareAndSwapUint32(&m.sleeping, asleep, awake) {
		// If the lock has a new holder already, that one hands it over.
		if atomic.LoadUint32(&m.sleeping) != starving || !atomic.CompareAndSwapUint32(&m.locked, 0, 1) {
			return
		}
		if !atomic.CompareAndSwapUint32(&m.sleeping, starving, handed) {
			m.Unlock()
			return
		}
	}
	select {
	case m.bell <- struct{}{}:
	default:
	}
}

// crossing is how many pauses are allowed for a store to reach another core.
const crossing = 8

func (m *Mutex) spin() bool {
	for range crossing {
		cpu.Pause()
		if atomic.LoadUint32(&m.locked) == 0 && atomic.CompareAndSwapUint32(&m.locked, 0, 1) {
			return true
		}
	}
	return false
}

// Unlock has no fence between its store and its look at sleeping, so it can miss a sleeper. The
// sleeper's last spins find such a store in practice, and it wakes after a tick in any case. A holder
// that locks again at once wins every race with a sleeper, so after a tick the lock is handed over.
func (m *Mutex) contend() {
	m.wanted.Add(1)
	defer m.wanted.Add(-1)
	m.front.Lock()
	defer m.front.Unlock()
	if m.bell == nil {
		m.bell, m.timer = make(chan struct{}, 1), time.NewTimer(tuning.Tick)
	}
	for since := time.Now(); atomic.LoadUint32(&m.sleeping) != handed && !m.spin(); {
		if state := atomic.LoadUint32(&m.sleeping); state < starving {
			state = asleep
			if time.Since(since) > tuning.Tick {
				state = starving
			}
			atomic.StoreUint32(&m.sleeping, state)
		}
		if m.spin() {
			break
		}
		m.timer.Reset(tuning.Tick)
		select {
		case <-m.bell:
		case <-m.timer.C:
		}
	}
	atomic.StoreUint32(&m.sleeping, awake)
	m.timer.Stop()
}

// Share gives the lock to a goroutine that wants it, and takes it back.
func (m *Mutex) Share() {
	m.Unlock()
	for i := 0; i < crossing && m.Wanted(); i++ {
		cpu.Pause()
	}
	if m.Wanted() {
		runtime.Gosched()
	}
	m.Lock()
}

// Wanted reports whether another goroutine waits for the lock.
func (m *Mutex) Wanted() bool { return m.wanted.Load() != 0 }

// Contenders returns how many do.
func (m *Mutex) Contenders() int32 { return m.wanted.Load() }
