package poll

import (
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/cpu"
)

// A Mutex can be held while spinning, because its holder sees when it is wanted.
type Mutex struct {
	mu     sync.Mutex
	wanted atomic.Int32
}

// lockSpins covers the time that a spinning holder takes to notice and let go.
const lockSpins = 48

// Lock takes the lock.
func (m *Mutex) Lock() {
	if !m.mu.TryLock() {
		m.contend()
	}
}

func (m *Mutex) contend() {
	m.wanted.Add(1)
	defer m.wanted.Add(-1)
	for range lockSpins {
		cpu.Pause()
		if m.mu.TryLock() {
			return
		}
	}
	m.mu.Lock()
}

// Unlock releases the lock.
func (m *Mutex) Unlock() { m.mu.Unlock() }

// Wanted reports whether another goroutine waits for the lock.
func (m *Mutex) Wanted() bool { return m.wanted.Load() != 0 }
