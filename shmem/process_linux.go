package shmem

import (
	"unsafe" // the kernel takes addresses

	"golang.org/x/sys/unix"
)

// usableCores returns a bit for each core that this process may run on, or none if that is unknown.
func usableCores() []uint64 {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // On failure it stays empty.
	return elementsOf[uint64](bytesOf(set[:]))
}

// currentCore returns the core that this thread runs on, or 0 if that is unknown.
func currentCore() (core uint32) {
	_, _, _ = unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&core)), 0, 0)
	return core
}

// pidNamespace returns the namespace of this process's id, or zero if that is unknown.
func pidNamespace() uint64 {
	var st unix.Stat_t
	if unix.Stat("/proc/self/ns/pid", &st) != nil {
		return 0
	}
	return st.Ino
}
