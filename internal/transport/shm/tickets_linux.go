package shm

import (
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// lookEvery spaces out the looks at a writer's threads. Most writes end sooner.
	lookEvery = time.Millisecond
	// closeWait is how long Close waits for a write that is under way.
	closeWait = time.Second
)

// A ticket is a serial number times ticketCount, plus the index of the word
// that holds it while it stands. No ticket is issued twice.
type tickets struct {
	standing []transport.Ticket // a copy of the shared words that the peer cannot change
	free     []uint16
	serial   uint64

	awaited  uint64 // the ticket whose write Revoke last waited for
	lookedAt time.Time
}

func (m *peerMemory) Issue() transport.Ticket {
	if m.link.closed || len(m.free) == 0 && len(m.standing) == ticketCount {
		return 0
	}
	index := len(m.standing)
	if last := len(m.free) - 1; last >= 0 {
		index, m.free = int(m.free[last]), m.free[:last]
	} else {
		m.standing = append(m.standing, 0)
	}
	m.serial++
	t := m.serial*ticketCount + uint64(index)
	m.standing[index] = transport.Ticket(t)
	cpu.StoreRelease64(&m.link.out.tickets[index], t)
	return transport.Ticket(t)
}

func (m *peerMemory) Valid(t transport.Ticket) bool {
	cpu.LoadFence()
	return t != 0 && !m.link.closed && atomic.LoadUint64(&m.link.in.tickets[t%ticketCount]) == uint64(t)
}

func (m *peerMemory) Revoke(t transport.Ticket) bool {
	if t == 0 || m.link.closed {
		return true
	}
	m.kill(t)
	// Pairs with Write, which stores writing and then loads the ticket: either
	// it finds the ticket dead, or it is found here.
	return atomic.LoadUint64(&m.link.out.writing) != uint64(t) || m.stopWrite(uint64(t))
}

func (m *peerMemory) kill(t transport.Ticket) {
	if index := int(t % ticketCount); t != 0 && index < len(m.standing) && m.standing[index] == t {
		m.standing[index] = 0
		m.free = append(m.free, uint16(index))
		atomic.StoreUint64(&m.link.out.tickets[index], 0)
		cpu.StoreFence() // a reader that sees the buffer reused must see the ticket dead
	}
}

// stopWrite reports whether the write under the dead ticket t can do no more.
//
// The kernel reads the remote iovecs once, on entering process_vm_writev, and
// stops no thread inside it. So once their lengths are zero, only a call that
// is already running can write, and a stopped thread is in none.
func (m *peerMemory) stopWrite(t uint64) bool {
	out := m.link.out
	atomic.StoreUintptr(&out.vectors[1].length, 0)
	atomic.StoreUintptr(&out.vectors[0].length, 0)
	atomic.StoreUintptr(&out.list[0].length, spoilt)
	if atomic.LoadUint64(&out.writing) != t || !m.peerWrites {
		return true
	}
	now := time.Now()
	if m.awaited != t {
		m.awaited, m.lookedAt = t, now
	}
	if now.Sub(m.lookedAt) < lookEvery {
		return false
	}
	if m.link.socket.hungUp() {
		return true
	}
	if halted, _ := m.peer.halted(); halted {
		return true
	}
	m.lookedAt = time.Now()
	return false
}

// revokeAll ends every ticket, and reports whether the peer's writes stopped in time.
func (m *peerMemory) revokeAll() bool {
	for _, t := range m.standing {
		m.kill(t)
	}
	t := atomic.LoadUint64(&m.link.out.writing)
	for start := time.Now(); t != 0 && !m.stopWrite(t); time.Sleep(lookEvery / 10) {
		if time.Since(start) > closeWait {
			return false
		}
	}
	return true
}
