package rawfd

import (
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Conn is a connection of package net.
type Conn interface {
	syscall.Conn
	io.Closer
}

// Detach returns a non-blocking descriptor of conn's socket, which the caller
// owns. It closes conn even if it fails.
func Detach(conn Conn) (fd int, err error) {
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return -1, err
	}
	if closed := raw.Control(func(original uintptr) {
		fd, err = unix.FcntlInt(original, unix.F_DUPFD_CLOEXEC, 0)
	}); closed != nil {
		return -1, closed
	}
	return fd, os.NewSyscallError("dup", err)
}
