package shm

import (
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// trustPID is how long the peer's PID is taken to be its own after its socket
	// was seen open. A process closes its sockets before its PID is free again.
	trustPID = time.Millisecond
	// maxRetries bounds the writes spoilt by late revocations of other tickets.
	maxRetries = 64
)

// cleared is what the end of a write copies over the writing word.
var cleared [8]byte

// peerMemory implements [transport.PeerMemory].
type peerMemory struct {
	link *link
	peer process
	tickets

	canRead, canWrite bool    // as probed
	peerWrites        bool    // the peer can write here, and can be watched
	writingAddr       uintptr // where the peer has mapped link.in.writing
	aliveAt           time.Time
}

func (m *peerMemory) Share(name uint64, fd int) bool {
	return m.link.err == nil && m.link.socket.share(name, fd)
}

func (m *peerMemory) Take(name uint64) (fd int, ok bool) {
	m.link.heat() // in case a doorbell goes with it
	return m.link.socket.take(name)
}

// admit says why a copy must not start.
func (m *peerMemory) admit(t transport.Ticket, allowed bool) error {
	switch {
	case m.link.closed:
		return transport.ErrClosed
	case !m.Valid(t):
		return transport.ErrRevoked
	case !allowed:
		return transport.ErrDenied
	case time.Since(m.aliveAt) > trustPID:
		now := time.Now()
		if m.link.socket.hungUp() {
			return errGone
		}
		m.aliveAt = now
	}
	return nil
}

func (m *peerMemory) Read(t transport.Ticket, addr uint64, dst []byte) (touched bool, err error) {
	if err := m.admit(t, m.canRead); err != nil || len(dst) == 0 {
		return false, err
	}
	n, errno := m.peer.read(uintptr(addr), dst)
	switch {
	case !m.Valid(t):
		return n > 0, transport.ErrRevoked
	case n == len(dst):
		return true, nil
	}
	return n > 0, copyError("process_vm_readv", addr, errno)
}

func (m *peerMemory) Write(t transport.Ticket, addr uint64, src []byte) error {
	if err := m.admit(t, m.canWrite); err != nil || len(src) == 0 {
		return err
	}
	in := m.link.in
	for range maxRetries {
		m.announce(t, addr, len(src))
		n, errno := 0, unix.Errno(0)
		if m.Valid(t) { // pairs with Revoke
			n, errno = m.peer.copy(unix.SYS_PROCESS_VM_WRITEV, src, cleared[:], in.vectors[:])
		}
		complete := n == len(src)+len(cleared)
		if !complete {
			atomic.StoreUint64(&in.writing, 0)
		}
		switch {
		case !m.Valid(t):
			return transport.ErrRevoked
		case complete:
			return nil
		case atomic.LoadUintptr(&in.vectors[0].length) != 0 && atomic.LoadUintptr(&in.vectors[1].length) != 0:
			return copyError("process_vm_writev", addr, errno)
		}
	}
	return fmt.Errorf("%w: shm: it keeps cancelling a write whose ticket stands", transport.ErrProtocol)
}

// announce puts a write where the peer can see and cancel it. Its second iovec
// has the kernel clear the writing word, in case this process stops on return.
func (m *peerMemory) announce(t transport.Ticket, addr uint64, length int) {
	in := m.link.in
	in.vectors[0] = remoteVector{uintptr(addr), uintptr(length)}
	in.vectors[1] = remoteVector{m.writingAddr, uintptr(len(cleared))}
	cpu.StoreRelease64(&in.writing, uint64(t))
	cpu.Fence()
}

// copyError explains a copy that fell short.
func copyError(call string, addr uint64, errno unix.Errno) error {
	switch errno {
	case unix.ESRCH:
		return errGone
	case 0, unix.EFAULT:
		return fmt.Errorf("%w: shm: %s: it offered memory at %#x that it does not have", transport.ErrProtocol, call, addr)
	}
	return fmt.Errorf("%w: %s: %w", transport.ErrDenied, call, errno)
}
