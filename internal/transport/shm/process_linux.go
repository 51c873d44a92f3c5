package shm

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"
	"unsafe" // for the arguments of raw system calls

	"golang.org/x/sys/unix"
)

// A process is the peer's PID in this process's namespace, or zero if it has none there.
type process int

// copy makes one process_vm_readv or process_vm_writev call, whose local side is
// first, which is not empty, and then second. The call is raw, and so must be short.
func (p process) copy(call uintptr, first, second []byte, remote []remoteVector) (int, unix.Errno) {
	local := [2]unix.Iovec{{Base: &first[0]}, {Base: unsafe.SliceData(second)}}
	local[0].SetLen(len(first))
	local[1].SetLen(len(second))
	for {
		n, _, errno := unix.RawSyscall6(call, uintptr(p), uintptr(unsafe.Pointer(&local)), uintptr(len(local)),
			uintptr(unsafe.Pointer(&remote[0])), uintptr(len(remote)), 0)
		if errno == 0 {
			return int(n), 0
		} else if errno != unix.EINTR {
			return 0, errno
		}
	}
}

func (p process) read(addr uintptr, dst []byte) (int, unix.Errno) {
	return p.copy(unix.SYS_PROCESS_VM_READV, dst, nil, []remoteVector{{addr, uintptr(len(dst))}})
}

// halted reports whether it saw each thread stopped or dead.
func (p process) halted() (bool, error) {
	dir := "/proc/" + strconv.Itoa(int(p)) + "/task/"
	threads, err := os.ReadDir(dir)
	if err != nil {
		return false, err
	}
	for _, thread := range threads {
		stat, err := os.ReadFile(dir + thread.Name() + "/stat")
		if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
			continue
		} else if err != nil {
			return false, err
		}
		// The state follows the name, which is in parentheses and may hold anything.
		state := bytes.TrimSpace(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(state) == 0 || !bytes.ContainsAny(state[:1], "TtZX") {
			return false, nil
		}
	}
	return true, nil
}

// ownProc is set once /proc has been seen to belong to this PID namespace.
var ownProc atomic.Bool

// watchable says why halted cannot be relied on. It runs for each new link, and so reads little.
func (p process) watchable() error {
	if !ownProc.Load() {
		status, err := os.ReadFile("/proc/self/status")
		if err != nil {
			return err
		}
		// NSpid has one number for each namespace from that of /proc down to ours.
		if !bytes.Contains(status, fmt.Appendf(nil, "\nNSpid:\t%d\n", os.Getpid())) {
			return errors.New("/proc belongs to another PID namespace")
		}
		ownProc.Store(true)
	}
	path := fmt.Sprintf("/proc/%d/task/%[1]d/stat", p)
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &os.PathError{Op: "open", Path: path, Err: err}
	}
	return unix.Close(fd)
}
