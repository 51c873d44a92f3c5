//go:build unix

package pmi

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// handedDown reports whether a descriptor is what a launcher passes: one of a pair of
// sockets, which this process did not open. A wrapper may have closed the launcher's.
func handedDown(fd int) bool {
	peer, _ := unix.Getpeername(fd)
	pair, ok := peer.(*unix.SockaddrUnix)
	flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0)
	return ok && len(pair.Name) <= len("@") && flags&unix.FD_CLOEXEC == 0
}

// inherit connects through a socket that an MPI library in this process may use too. So the
// descriptor stays open and goes on blocking, but this process's children do not get it.
func inherit(fd int) (Conn, error) {
	if _, err := unix.Getpeername(fd); err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil {
		return nil, err
	}
	ours, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	// A file uses Go's poller only if it does not block at first. The copies share that flag.
	err = unix.SetNonblock(ours, true)
	s := sharedSocket{os.NewFile(uintptr(ours), "pmi")}
	if err = errors.Join(err, unix.SetNonblock(ours, flags&unix.O_NONBLOCK != 0)); err != nil {
		s.File.Close()
		return nil, err
	}
	return s, nil
}

// A sharedSocket blocks for its other users, but waits in Go's poller. Its
// writes never wait, since requests are short and hardly ever more than one is unanswered.
type sharedSocket struct{ *os.File }

func (s sharedSocket) Read(b []byte) (n int, err error) {
	raw, err := s.SyscallConn()
	if err != nil {
		return 0, err
	}
	waitErr := raw.Read(func(fd uintptr) bool {
		n, _, err = unix.Recvfrom(int(fd), b, unix.MSG_DONTWAIT)
		return !errors.Is(err, unix.EAGAIN)
	})
	switch {
	case waitErr != nil:
		return 0, waitErr
	case err != nil:
		return 0, err
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// Close hangs up although the inherited descriptor stays open.
func (s sharedSocket) Close() error {
	if raw, err := s.SyscallConn(); err == nil {
		// Either call fails only if the connection has ended already.
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RDWR) })
	}
	return s.File.Close()
}
