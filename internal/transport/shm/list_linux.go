package shm

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe" // for the arguments of a raw system call

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

// spoilt is a length that is negative to the kernel, which then refuses the whole
// call. So one store cancels a list, and no call ever sees half of a cancellation.
const spoilt = ^uintptr(0)

var errSpoilt = fmt.Errorf("%w: shm: it keeps cancelling a copy whose ticket stands", transport.ErrProtocol)

// CopyList announces a read as it does a write, so that Revoke waits for either.
func (m *peerMemory) CopyList(t transport.Ticket, list []transport.Piece, write bool) error {
	allowed := m.canRead
	if write {
		allowed = m.canWrite
	}
	if err := m.admit(t, allowed); err != nil {
		return err
	}
	err := errSpoilt
	for try := 0; try < maxRetries && errors.Is(err, errSpoilt); try++ {
		err = m.tryList(t, list, write)
	}
	return err
}

// A listCall is a system call that the peer can see and cancel.
type listCall struct {
	local  [transport.MaxPeerPieces + 1]unix.Iovec
	number uintptr
	name   string
	pieces int
	bytes  int
}

func (m *peerMemory) announceList(c *listCall, t transport.Ticket, list []transport.Piece, write bool) {
	in, last := m.link.in, len(list)
	c.pieces, c.bytes = last+1, len(cleared)
	for i, p := range list {
		c.local[i].Base = &p.Local[0]
		c.local[i].SetLen(len(p.Local))
		in.list[i] = remoteVector{uintptr(p.Remote.Addr), uintptr(len(p.Local))}
		c.bytes += len(p.Local)
	}
	// The last piece has the kernel clear the writing word, in case this process
	// stops on return. A read takes the zeros from the padding before that word.
	c.local[last].SetLen(len(cleared))
	if in.list[last] = (remoteVector{m.writingAddr, uintptr(len(cleared))}); write {
		c.number, c.name, c.local[last].Base = unix.SYS_PROCESS_VM_WRITEV, "process_vm_writev", &cleared[0]
	} else {
		c.number, c.name, c.local[last].Base = unix.SYS_PROCESS_VM_READV, "process_vm_readv", (*byte)(unsafe.Pointer(&in.writing))
		in.list[last].base -= uintptr(len(cleared))
	}
	cpu.StoreRelease64(&in.writing, uint64(t))
	cpu.Fence()
}

func (m *peerMemory) callList(c *listCall) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall6(c.number, uintptr(m.peer), uintptr(unsafe.Pointer(&c.local)), uintptr(c.pieces),
		uintptr(unsafe.Pointer(&m.link.in.list)), uintptr(c.pieces), 0)
	return int(n), errno
}

func (m *peerMemory) tryList(t transport.Ticket, list []transport.Piece, write bool) error {
	var c listCall
	m.announceList(&c, t, list, write)
	n, errno := 0, unix.EINTR
	for errno == unix.EINTR && m.Valid(t) { // pairs with Revoke
		n, errno = m.callList(&c)
	}
	in, complete := m.link.in, errno == 0 && n == c.bytes
	if !complete {
		atomic.StoreUint64(&in.writing, 0)
	}
	switch {
	case !m.Valid(t):
		return transport.ErrRevoked
	case complete:
		return nil
	case atomic.LoadUintptr(&in.list[0].length) == spoilt: // by a late revocation of another ticket
		return errSpoilt
	}
	return copyError(c.name, list[0].Remote.Addr, errno)
}
