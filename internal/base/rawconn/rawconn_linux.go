package rawconn

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Stream is what a RawConn stands for.
type Stream interface {
	io.ReadWriter

	// Peek is Read that consumes nothing. Unless it may wait, it can return 0 and nil.
	Peek(b []byte, wait bool) (int, error)
}

// New returns a RawConn whose functions read from and write to s, and whose Control fails.
func New(s Stream) syscall.RawConn { return rawConn{s} }

type rawConn struct{ s Stream }

// chunk is the most that one call of a function can read. It fits any socket's buffer.
const chunk = 2048

var errNoDescriptor = fmt.Errorf("a stream has no descriptor of its own: %w", errors.ErrUnsupported)

// Control fails, since a socket that was kept or polled would never become ready.
func (rawConn) Control(func(fd uintptr)) error { return errNoDescriptor }

func (c rawConn) Read(f func(fd uintptr) (done bool)) error {
	for wait := false; ; wait = true {
		var first [1]byte
		n, err := c.s.Peek(first[:], wait)
		done := false
		switch {
		case n > 0, errors.Is(err, io.EOF):
			done, err = c.offer(f)
		case err == nil:
			var fd int
			if fd, err = silentSocket(); err == nil {
				done = f(uintptr(fd))
			}
		}
		if done || err != nil {
			return err
		}
	}
}

// offer shows f the stream's next bytes or its end, and consumes what f has read.
func (c rawConn) offer(f func(fd uintptr) bool) (done bool, err error) {
	buf := make([]byte, chunk)
	n, err := c.s.Peek(buf, false)
	ended := errors.Is(err, io.EOF)
	if err != nil && !ended {
		return false, err
	}
	theirs, ours, err := socketPair()
	if err != nil {
		return false, err
	}
	defer unix.Close(theirs)
	defer unix.Close(ours)
	if ended {
		err = unix.Shutdown(ours, unix.SHUT_WR)
	} else {
		_, err = unix.Write(ours, buf[:n])
	}
	if err != nil {
		return false, os.NewSyscallError("write", err)
	}
	done = f(uintptr(theirs))
	left, err := unix.IoctlGetUint32(theirs, unix.SIOCINQ)
	if err != nil {
		return false, os.NewSyscallError("ioctl", err)
	}
	taken := n - int(left)
	if !done && taken == 0 {
		// It waits for more than it was shown, and would be shown the same again.
		return false, errNoDescriptor
	}
	_, err = io.ReadFull(c.s, buf[:taken])
	return done, err
}

func (c rawConn) Write(f func(fd uintptr) (done bool)) error {
	theirs, ours, err := socketPair()
	if err != nil {
		return err
	}
	defer unix.Close(theirs)
	defer unix.Close(ours)
	buf := make([]byte, 32<<10)
	for done := false; !done; {
		done = f(uintptr(theirs))
		for {
			n, err := unix.Read(ours, buf)
			if errors.Is(err, unix.EAGAIN) || n == 0 {
				break
			} else if err != nil {
				return os.NewSyscallError("read", err)
			}
			if _, err := c.s.Write(buf[:n]); err != nil {
				return err
			}
		}
	}
	return nil
}

func socketPair() (a, b int, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	return fds[0], fds[1], os.NewSyscallError("socketpair", err)
}

// silent is the one socket, for the whole process, that stands for a healthy
// stream with nothing to read. So a pool's check costs what it does over TCP.
var silent struct {
	sync.Mutex
	fd   int
	open bool
}

func silentSocket() (fd int, err error) {
	silent.Lock()
	defer silent.Unlock()
	if !silent.open {
		silent.fd, err = unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		silent.open = err == nil
	}
	return silent.fd, os.NewSyscallError("socket", err)
}
