package launch

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"unsafe" // x/sys leaves the child's fields of a siginfo opaque.

	"golang.org/x/sys/unix"
)

// awaitExit waits for the process to end, and leaves it unreaped, which keeps
// its group's number taken.
func (p *process) awaitExit() (syscall.WaitStatus, error) {
	var info unix.Siginfo
	err := error(unix.EINTR)
	for errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, p.pid, &info, unix.WEXITED|unix.WNOWAIT, nil)
	}
	child := (*struct {
		_      [3]int32
		_      [0]uintptr // the union is aligned as a pointer is
		_, _   int32      // its process and user
		status int32
	})(unsafe.Pointer(&info))
	const exited = 1 // CLD_EXITED; otherwise the status is a signal
	if info.Code == exited {
		child.status <<= 8
	}
	return syscall.WaitStatus(child.status), os.NewSyscallError("waitid", err)
}

// release gives up the number of a process that has ended.
func (p *process) release() { _ = p.cmd.Wait() } // awaitExit has told how it ended

// living maps each process that has not ended to its group.
func living() map[int]int {
	groups := make(map[int]int)
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // It may have just ended.
		var state string
		var parent, group int
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		if _, err := fmt.Sscan(string(afterName), &state, &parent, &group); err == nil && state != "Z" {
			groups[pid] = group
		}
	}
	return groups
}
