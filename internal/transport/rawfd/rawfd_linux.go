package rawfd

import (
	"io"
	"os"
	"syscall"
	"unsafe" // for the arguments of a raw system call

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/sockets"
)

// A Conn is a connection of package net.
type Conn interface {
	syscall.Conn
	io.Closer
}

// Dup returns a non-blocking descriptor of conn's socket, which the caller
// owns, or -1. The socket leaves the netpoller when conn is closed.
func Dup(conn syscall.Conn) (fd int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	if closed := raw.Control(func(original uintptr) {
		sockets.MarkFD(int(original))
		fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0)
	}); closed != nil {
		return -1, closed
	}
	return fd, os.NewSyscallError("dup", err)
}

// Detach is Dup that closes conn, even if it fails.
func Detach(conn Conn) (fd int, err error) {
	if s, ok := conn.(*Socket); ok {
		if fd, ok := s.release(); ok {
			return fd, nil
		}
	}
	defer conn.Close()
	return Dup(conn)
}

// Ready reports whether fd has any of the poll events now, or has hung up or failed.
func Ready(fd int, events int16) bool {
	for {
		var now unix.Timespec
		query := unix.PollFd{Fd: int32(fd), Events: events}
		_, _, errno := unix.RawSyscall6(unix.SYS_PPOLL,
			uintptr(unsafe.Pointer(&query)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0)
		if errno != unix.EINTR {
			return query.Revents != 0
		}
	}
}
