//go:build rdma && cgo && linux

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

// LockedMemoryLimit returns how many bytes this process may pin.
func LockedMemoryLimit() uint64 {
	if locksFreely(os.DirFS("/proc/self")) {
		return unix.RLIM_INFINITY
	}
	var limit unix.Rlimit
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) // fails only for a bad argument
	return limit.Cur
}

type memory struct {
	mr *C.struct_ibv_mr
	b  []byte // keeps the memory alive and on the heap, where it does not move
}

// findOrdering asks for relaxed ordering if the firmware registers nothing else.
func (d *Device) findOrdering() {
	line := make([]byte, 64)
	for _, d.relaxed = range []bool{false, true} {
		if m, err := d.Register(line, transport.RemoteAtomic|transport.RemoteWrite|transport.LocalWrite); err == nil {
			m.Close()
			return
		}
	}
	d.relaxed = false // the fault lies elsewhere, and the next registration reports it
}

// findPaging asks for one key for all memory. It has no remote right, since a peer
// that guessed it would have the whole process.
func (d *Device) findPaging() {
	if C.weft_register_paged(d.c, d.memoryAccess(transport.LocalWrite)); d.c.paged != nil {
		d.limits.Paging, d.limits.PagingKey = true, uint32(d.c.paged.lkey)
	}
}

// Register implements [rc.Device].
func (d *Device) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	mr, err := C.weft_register(d.c, C.uintptr_t(rc.Address(b)), C.size_t(len(b)), d.memoryAccess(rights))
	switch {
	case mr != nil:
		return &memory{mr, b}, nil
	case errors.Is(err, syscall.EFAULT):
		return nil, fmt.Errorf("%s cannot register memory that is read-only or cannot be pinned: %w", d.port.Device, err)
	}
	return nil, d.refused(fmt.Sprintf("register %d KiB", (len(b)+1023)>>10), err)
}

// RegisterDMABuf implements [rc.Device].
func (d *Device) RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights) (rc.Memory, error) {
	if fd < 0 {
		mr, err := C.weft_register(d.c, C.uintptr_t(rc.Address(b)), C.size_t(len(b)), d.memoryAccess(rights))
		if mr == nil {
			return nil, fmt.Errorf("%s cannot register it by its address, which needs the nvidia-peermem module: %w", d.port.Device, cause(err))
		}
		return &memory{mr: mr}, nil
	}
	mr, err := C.weft_register_dmabuf(d.c, C.int(fd), C.uint64_t(offset), C.uint64_t(rc.Address(b)), C.size_t(len(b)), d.memoryAccess(rights))
	if mr != nil {
		return &memory{mr: mr}, nil
	}
	if errors.Is(err, syscall.EPROTONOSUPPORT) {
		err = syscall.EOPNOTSUPP // the kernel's way to say that it lacks the command
	}
	return nil, fmt.Errorf("%s cannot register a dma-buf of %d KiB: %w", d.port.Device, (len(b)+1023)>>10, cause(err))
}

func (d *Device) memoryAccess(rights transport.Rights) C.int {
	if d.relaxed || relaxes(rights, d.limits.Ordered) {
		return d.access(rights) | C.IBV_ACCESS_RELAXED_ORDERING
	}
	return d.access(rights)
}

func (d *Device) access(rights transport.Rights) (flags C.int) {
	if rights&transport.LocalWrite != 0 {
		flags |= C.IBV_ACCESS_LOCAL_WRITE
	}
	if rights&transport.RemoteRead != 0 {
		flags |= C.IBV_ACCESS_REMOTE_READ
	}
	if rights&transport.RemoteWrite != 0 {
		flags |= C.IBV_ACCESS_REMOTE_WRITE
	}
	if rights&transport.RemoteAtomic != 0 && d.limits.Atomics {
		flags |= C.IBV_ACCESS_REMOTE_ATOMIC
	}
	return flags
}

func (m *memory) Keys() (local, remote uint32) { return uint32(m.mr.lkey), uint32(m.mr.rkey) }

func (m *memory) Close() {
	if m.mr != nil {
		// Only memory windows, which nothing here binds, or a vanished adapter make this fail.
		C.weft_deregister(m.mr)
		m.mr, m.b = nil, nil
	}
}
