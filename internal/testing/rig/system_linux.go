package rig

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
	"unsafe" // seccomp(2) takes a pointer, and x/sys has no wrapper.

	"golang.org/x/sys/unix"
)

// The variables through which a child learns its share of the options.
const (
	denyVariable      = "WEFTTEST_DENY"
	containerVariable = "WEFTTEST_CONTAINER"
)

// ownBinary names the test binary even for a user who may not enter its folder.
const ownBinary = "/proc/self/exe"

// isolate applies the parent's share of the options.
func isolate(t testing.TB, cmd *exec.Cmd, o Options) {
	t.Helper()
	// A frozen child would not notice that its input has ended.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if len(o.Deny) > 0 {
		cmd.Env = append(cmd.Env, denyVariable+"="+strings.Join(o.Deny, ","))
	}
	if o.User != 0 {
		NeedRoot(t)
		cmd.Path, cmd.Dir = ownBinary, "/"
		cmd.Env = append(cmd.Env, "HOME=/nonexistent")
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(o.User), Gid: uint32(o.User)}
	}
	if o.Container {
		NeedRoot(t)
		cmd.Env = append(cmd.Env, containerVariable+"=1")
		cmd.SysProcAttr.Pdeathsig = 0 // Go takes a parent outside the namespace for a dead one.
		cmd.SysProcAttr.Cloneflags = unix.CLONE_NEWPID | unix.CLONE_NEWIPC
		cmd.SysProcAttr.Unshareflags = unix.CLONE_NEWNS // Go also makes every mount private.
	}
}

// confine applies the child's share of the options.
func confine() error {
	if takeVariable(containerVariable) != "" && os.Getpid() == 1 {
		err := errors.Join(
			unix.Mount("proc", "/proc", "proc", 0, ""),
			unix.Mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k"))
		if err != nil {
			return fmt.Errorf("mount: %w", err)
		}
	}
	calls := takeVariable(denyVariable)
	if calls == "" {
		return nil
	}
	if err := Deny(strings.Split(calls, ",")...); err != nil {
		return err
	}
	// Start afresh, so that package initialisers meet the filter too.
	return syscall.Exec(ownBinary, os.Args, os.Environ())
}

func takeVariable(name string) string {
	defer os.Unsetenv(name)
	return os.Getenv(name)
}

var deniable = map[string]uint32{
	"fallocate":         unix.SYS_FALLOCATE,
	"membarrier":        unix.SYS_MEMBARRIER,
	"memfd_create":      unix.SYS_MEMFD_CREATE,
	"pidfd_open":        unix.SYS_PIDFD_OPEN,
	"process_vm_readv":  unix.SYS_PROCESS_VM_READV,
	"process_vm_writev": unix.SYS_PROCESS_VM_WRITEV,
}

// Deny makes the named system calls fail with EPERM in every thread of this
// process, for good, as a container's seccomp profile does. Call it in a role.
func Deny(calls ...string) error {
	const callNumber = 0 // offset in struct seccomp_data
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: callNumber}}
	for _, name := range calls {
		number, ok := deniable[name]
		if !ok {
			return fmt.Errorf("deny %s: not in the table of system calls", name)
		}
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}

	runtime.LockOSThread() // Both calls must come from one thread.
	defer runtime.UnlockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("prctl: %w", err)
	}
	thread, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER,
		unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return fmt.Errorf("seccomp: %w", errno)
	}
	if thread != 0 {
		return fmt.Errorf("seccomp: thread %d cannot take the filter", thread)
	}
	return nil
}

// Freeze stops the process with SIGSTOP, and returns once all its threads stand still.
func (c *Child) Freeze() {
	c.t.Helper()
	check(c.t, c.process.Signal(unix.SIGSTOP))
	if !Eventually(c.patience, c.frozen) {
		c.t.Fatalf("%s does not stop", c.name)
	}
}

func (c *Child) frozen() bool {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", c.PID()))
	for _, path := range threads {
		if stat, err := os.ReadFile(path); err == nil && !strings.Contains(string(stat), ") T ") {
			return false
		}
	}
	return true
}

// Resume undoes Freeze.
func (c *Child) Resume() {
	c.t.Helper()
	check(c.t, c.process.Signal(unix.SIGCONT))
}

// dumpStacks makes a Go process print its goroutines and exit.
func dumpStacks(p *os.Process) bool { return p.Signal(unix.SIGQUIT) == nil }

// CPUTime is the processor time that this process has used; zero outside Linux.
func CPUTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now) // This clock always exists.
	return time.Duration(now.Nano())
}

const threadNetns = "/proc/thread-self/ns/net"

func createNetns() (ns *os.File, err error) {
	err = visitNetns(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		ns, err = os.Open(threadNetns)
		return err
	})
	return ns, err
}

func enterNetns(ns *os.File, f func() error) error {
	return visitNetns(func() error {
		if err := unix.Setns(int(ns.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("setns: %w", err)
		}
		return f()
	})
}

// visitNetns lets f change its thread's network namespace, and changes it back.
// The thread must live on: its end would send Pdeathsig to the children it started.
func visitNetns(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := os.Open(threadNetns)
	if err != nil {
		return err
	}
	defer home.Close()
	defer func() {
		// A thread that may not come back was not allowed to leave either.
		_ = unix.Setns(int(home.Fd()), unix.CLONE_NEWNET)
	}()
	return f()
}
