package shmem

import (
	"math"
	"time"
	"unsafe" // the kernel takes addresses

	"golang.org/x/sys/unix"
)

const (
	futexWait = 0
	futexWake = 1
)

// sleep blocks this thread while the bell holds state, until a wake or the timeout.
// It may also return for no reason, so its errors say nothing of use.
func (b *bell) sleep(state uint32, timeout time.Duration) {
	limit := unix.NsecToTimespec(int64(timeout))
	_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(b)), futexWait, uintptr(state), uintptr(unsafe.Pointer(&limit)), 0, 0)
}

// wake ends the sleep of all who sleep on the bell, in any process.
func (b *bell) wake() {
	_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(b)), futexWake, math.MaxInt32)
}
