package shmem

import (
	"os"
	"sync"
	"unsafe" // the kernel takes addresses

	"golang.org/x/sys/unix"
)

// A process is a PID, and the namespace in which that means it.
type process struct {
	namespace uint64
	id        int64
}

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

// thisProcess returns the zero process if its namespace is unknown.
var thisProcess = sync.OnceValue(func() process {
	var st unix.Stat_t
	if unix.Stat("/proc/self/ns/pid", &st) != nil {
		return process{}
	}
	return process{namespace: st.Ino, id: int64(os.Getpid())}
})

// read fills dst from an address in p, and reports whether the system let it.
func (p process) read(dst []byte, address uintptr) bool {
	const most = 1 << 20 // The runtime cannot stop this goroutine during a call.
	if p.id == 0 || p.namespace != thisProcess().namespace {
		return false
	}
	for len(dst) > 0 {
		n := min(len(dst), most)
		here, there := unix.Iovec{Base: &dst[0]}, unix.RemoteIovec{Base: address, Len: n}
		here.SetLen(n)
		got, _, _ := unix.RawSyscall6(unix.SYS_PROCESS_VM_READV, uintptr(p.id),
			uintptr(unsafe.Pointer(&here)), 1, uintptr(unsafe.Pointer(&there)), 1, 0)
		if got != uintptr(n) {
			return false
		}
		dst, address = dst[n:], address+got
	}
	return true
}

// pidNamespace returns the namespace of this process's id, or zero if that is unknown.
func pidNamespace() uint64 { return thisProcess().namespace }
