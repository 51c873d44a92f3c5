package sockets

import (
	"io"
	"syscall"

	"golang.org/x/sys/unix"
)

// Signal is the mark. It is the signal that a socket would raise if it were
// asynchronous, which none of weft's is. Duplicates of a descriptor share it.
const Signal = 61

// Mark marks the socket of a connection or listener, if it has one.
func Mark(c io.Closer) {
	if socket, ok := c.(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { MarkFD(int(fd)) }) // A closed socket needs no mark.
		}
	}
}

// MarkFD is Mark for a descriptor.
func MarkFD(fd int) { _, _, _ = unix.RawSyscall(unix.SYS_FCNTL, uintptr(fd), unix.F_SETSIG, Signal) }
