//go:build !weftsim

package poll

import (
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe" // for the event array of a raw epoll_pwait

	"golang.org/x/sys/unix"
)

// system nests two epoll descriptors. The inner one watches the sources. The
// outer one sits in Go's netpoller and watches the inner one only between arm
// and the next event, so that traffic wakes no thread while a goroutine spins.
type system struct {
	inner, outerFD int
	outer          *os.File
	raw            syscall.RawConn
	fired          func(uintptr) bool
	interrupted    atomic.Bool
	events         [64]event
	outerEvent     [1]event
}

type event = unix.EpollEvent

func eventID(ev event) int32 { return ev.Fd }

func (s *system) open() (err error) {
	if s.inner, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return fmt.Errorf("epoll_create1: %w", err)
	}
	if s.outerFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		_ = unix.Close(s.inner)
		return fmt.Errorf("epoll_create1: %w", err)
	}
	err = unix.SetNonblock(s.outerFD, true)
	s.outer = os.NewFile(uintptr(s.outerFD), "epoll")
	if err == nil {
		err = unix.EpollCtl(s.outerFD, unix.EPOLL_CTL_ADD, s.inner, &event{Events: unix.EPOLLONESHOT})
	}
	if err == nil {
		err = s.outer.SetReadDeadline(time.Time{}) // fails if the netpoller refused it
	}
	if err == nil {
		s.raw, err = s.outer.SyscallConn()
	}
	if err != nil {
		s.close()
		return fmt.Errorf("setting up epoll: %w", err)
	}
	s.fired = func(fd uintptr) bool { return len(epollNow(int(fd), s.outerEvent[:])) > 0 }
	return nil
}

func (s *system) close() {
	_ = s.outer.Close()
	_ = unix.Close(s.inner)
	s.inner, s.outerFD = -1, -1
}

func (s *system) control(op int, h *Handle) error {
	ev := event{Events: unix.EPOLLIN, Fd: h.id}
	if h.write {
		ev.Events |= unix.EPOLLOUT
	}
	return unix.EpollCtl(s.inner, op, h.fd, &ev)
}

func (s *system) add(h *Handle) error {
	if err := s.control(unix.EPOLL_CTL_ADD, h); err != nil {
		return fmt.Errorf("epoll_ctl: %w", err)
	}
	return nil
}

// Changing or removing a watched descriptor allocates nothing and cannot fail.
func (s *system) modify(h *Handle) { _ = s.control(unix.EPOLL_CTL_MOD, h) }
func (s *system) remove(h *Handle) { _ = s.control(unix.EPOLL_CTL_DEL, h) }

func (s *system) arm(on bool) {
	ev := event{Events: unix.EPOLLONESHOT}
	if on {
		ev.Events |= unix.EPOLLIN
	}
	_ = unix.EpollCtl(s.outerFD, unix.EPOLL_CTL_MOD, s.inner, &ev)
}

func (s *system) ready() []event { return epollNow(s.inner, s.events[:]) }

func epollNow(fd int, events []event) []event {
	n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(fd),
		uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	if errno != 0 {
		return nil
	}
	return events[:n]
}

func (s *system) wait(d time.Duration) bool {
	deadline := time.Now().Add(d)
	_ = s.outer.SetReadDeadline(deadline)
	// An interrupt either is seen here or moves the deadline after this did.
	if s.interrupted.Swap(false) {
		return true
	}
	err := s.raw.Read(s.fired)
	// An interrupt that an earlier wait has seen may move the deadline only now.
	return s.interrupted.Swap(false) || err == nil || time.Now().Before(deadline)
}

func (s *system) interrupt() {
	if !s.interrupted.Swap(true) {
		_ = s.outer.SetReadDeadline(time.Unix(1, 0))
	}
}

// YieldThread lets the system run another thread on this processor.
func YieldThread() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
