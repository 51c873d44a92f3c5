package poll

import (
	"runtime"
	"unsafe" // for the argument of getcpu

	"golang.org/x/sys/unix"
)

// unfiltered reports that no seccomp filter is in force. One might answer
// sched_setaffinity by killing the process.
func unfiltered() bool {
	mode, err := unix.PrctlRetInt(unix.PR_GET_SECCOMP, 0, 0, 0, 0)
	return err == nil && mode == 0
}

// MoveThread moves the calling thread to another of the processors that it may
// use, if it can, and leaves its affinity as it was.
func MoveThread() {
	runtime.LockOSThread() // so that no new thread inherits the narrow mask
	defer runtime.UnlockOSThread()
	var allowed unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() < 2 || !unfiltered() {
		return
	}
	var current uint32
	if _, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&current)), 0, 0); errno != 0 {
		return
	}
	others := allowed
	others.Clear(int(current))
	if unix.SchedSetaffinity(0, &others) == nil {
		restoreAffinity(allowed, unix.SchedGetaffinity, unix.SchedSetaffinity)
	}
}

// restoreAffinity gives the calling thread its processors back. Linux 6.2 and later
// remember a mask, and hold the thread to it when its cpuset grows. So a thread
// that had the whole cpuset is left with the mask that allows everything.
func restoreAffinity(allowed unix.CPUSet, get, set func(thread int, mask *unix.CPUSet) error) {
	var whole unix.CPUSet
	whole.Fill()
	if set(0, &whole) != nil || get(0, &whole) != nil || whole != allowed {
		_ = set(0, &allowed) // fails only if all of those processors have gone
	}
}
