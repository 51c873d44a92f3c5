//go:build linux

package network

import (
	"fmt"
	"time"
	"unsafe" // the peer's memory is this process's, and is named by its address

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/sim/world"
	"github.com/weft-hpc/weft/internal/transport"
)

var errGone = fmt.Errorf("%w: its process has gone", transport.ErrPeerLost)

// peerMemory implements [transport.PeerMemory].
type peerMemory struct {
	link     *link
	standing map[transport.Ticket]bool
	issued   transport.Ticket
	most     int              // tickets
	copies   int              // until the system denies them
	writing  transport.Ticket // the peer's write that is under way
	passed   map[uint64]int   // descriptors that the peer has shared
}

func newPeerMemory(l *link) *peerMemory {
	return &peerMemory{
		link: l, standing: map[transport.Ticket]bool{}, passed: map[uint64]int{},
		most: world.Pick(2, 1000, 1000), copies: world.Pick(world.N(4), 1<<30, 1<<30, 1<<30),
	}
}

func (m *peerMemory) other() *peerMemory { return m.link.peer.memory }

func (m *peerMemory) Issue() transport.Ticket {
	if m.link.closed || len(m.standing) >= m.most {
		return 0
	}
	m.issued++
	m.standing[m.issued] = true
	return m.issued
}

func (m *peerMemory) Revoke(t transport.Ticket) bool {
	delete(m.standing, t)
	return t == 0 || m.writing != t
}

func (m *peerMemory) Valid(t transport.Ticket) bool { return !m.link.closed && m.other().standing[t] }

func (m *peerMemory) admit(t transport.Ticket, allowed bool) error {
	world.Preempt()
	m.copies--
	switch {
	case m.link.closed:
		return transport.ErrClosed
	case !m.Valid(t):
		return transport.ErrRevoked
	case !allowed || m.copies < 0:
		return transport.ErrDenied
	case m.link.err != nil:
		return errGone
	}
	return nil
}

func bytesAt(addr uint64, n int) []byte {
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), n)
}

func (m *peerMemory) Read(t transport.Ticket, addr uint64, dst []byte) (touched bool, err error) {
	if err := m.admit(t, m.link.caps.PeerRead); err != nil {
		return false, err
	}
	m.link.event("reads the peer's memory")
	world.Gosched()
	if !m.Valid(t) {
		clear(dst) // The peer is using that memory for something else.
		return true, transport.ErrRevoked
	}
	copy(dst, bytesAt(addr, len(dst)))
	return true, nil
}

func (m *peerMemory) Write(t transport.Ticket, addr uint64, src []byte) error {
	return m.CopyList(t, []transport.Piece{{Local: src, Remote: transport.Target{Addr: addr}}}, true)
}

func (m *peerMemory) CopyList(t transport.Ticket, list []transport.Piece, write bool) error {
	if err := m.admit(t, m.link.caps.PeerRead && (!write || m.link.caps.PeerWrite)); err != nil {
		return err
	}
	m.link.event("copies to or from the peer's memory")
	// The system finishes a copy that it has begun, also for a process that is being stopped.
	owner := m.other()
	owner.writing = t
	world.At(world.Within(50*time.Microsecond), func() {
		for _, p := range list {
			switch there := bytesAt(p.Remote.Addr, len(p.Local)); {
			case owner.writing != t:
			case write:
				copy(there, p.Local)
			default:
				copy(p.Local, there)
			}
		}
		owner.writing = 0
	})
	if world.Block(func() bool { return owner.writing == 0 }); !m.Valid(t) {
		return transport.ErrRevoked
	}
	return nil
}

func (m *peerMemory) Share(name uint64, fd int) bool {
	if m.link.err != nil || m.other().link.closed {
		return false
	}
	passed, err := unix.Dup(fd)
	if err != nil {
		return false
	}
	if old, ok := m.other().Take(name); ok {
		_ = unix.Close(old)
	}
	m.other().passed[name] = passed
	return true
}

func (m *peerMemory) Take(name uint64) (fd int, ok bool) {
	fd, ok = m.passed[name]
	delete(m.passed, name)
	return fd, ok
}

func (m *peerMemory) close() {
	clear(m.standing)
	world.Block(func() bool { return m.writing == 0 })
	for _, fd := range m.passed {
		_ = unix.Close(fd)
	}
	clear(m.passed)
}
