package tcp

import (
	"fmt"
	"io"
	"net"
	"os"
	"unsafe" // for the arguments of raw system calls

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// maxUnsent bounds what the kernel holds and has not yet sent. More would leave the
// cache before its turn came, and every later frame would have to wait behind it.
const maxUnsent = 256 << 10

// A socket is a stream outside Go's netpoller, so that its traffic wakes no
// thread. Its calls never block and copy a bounded amount, so they are raw.
type socket struct {
	fd      int
	drained bool // the last read found less than it had room for, and no event has come since
	handle  *poll.Handle
	message unix.Msghdr
	vectors [maxParts + 2]unix.Iovec
}

func newStream(conn net.Conn) (stream, error) {
	tcp, ok := rawfd.Bare(conn)
	if !ok {
		return newPump(conn), nil
	}
	local := onThisHost(tcp)
	fd, err := rawfd.Detach(tcp)
	if err != nil {
		return nil, fmt.Errorf("tcp: %w", err)
	}
	// A socket that rejects an option is slower or broken, and a read will say which.
	_ = rawfd.SetOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	_ = rawfd.SetOption(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, maxUnsent)
	if local {
		tuneLoopback(fd)
	}
	s := &socket{fd: fd}
	s.message.Iov = &s.vectors[0]
	return s, nil
}

func onThisHost(conn net.Conn) bool {
	local, _ := conn.LocalAddr().(*net.TCPAddr)
	remote, _ := conn.RemoteAddr().(*net.TCPAddr)
	return local != nil && remote != nil && (remote.IP.IsLoopback() || remote.IP.Equal(local.IP))
}

// tuneLoopback drops what only a real network needs. Any user may choose reno.
func tuneLoopback(fd int) {
	_ = rawfd.SetOptionBytes(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, []byte("reno"))
}

type plainStream = socket

func (s *socket) costs() transport.Costs {
	return transport.Costs{Latency: 5000, Frame: 15, Byte: 0.38, GatherByte: 0.3}
}

func (s *socket) start(set *poll.Set, src poll.Source) (_ *poll.Handle, err error) {
	s.handle, err = set.Add(src, s.fd, poll.Syscall)
	return s.handle, err
}

func (s *socket) read(first, second []byte) (int, error) {
	if s.drained && s.handle.Watched() {
		return 0, nil
	}
	// A read holds the socket's lock even if it finds nothing, and packets that arrive
	// meanwhile are acknowledged late. In a long transfer, that misleads the sender's pacing.
	if s.drained && len(second) > 0 && !rawfd.Ready(s.fd, unix.POLLIN) {
		return 0, nil
	}
	var n uintptr
	errno := unix.EINTR
	for errno == unix.EINTR {
		if len(second) == 0 {
			n, _, errno = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd),
				uintptr(unsafe.Pointer(&first[0])), uintptr(len(first)), unix.MSG_DONTWAIT, 0, 0)
		} else {
			n, errno = s.vectored(unix.SYS_RECVMSG, [][]byte{first, second}, unix.MSG_DONTWAIT)
		}
	}
	s.drained = errno != 0 || int(n) < len(first)+len(second)
	if n == 0 {
		return 0, io.EOF
	}
	return result("read", n, errno)
}

func (s *socket) write(parts [][]byte) (_ int, held bool, _ error) {
	const flags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL
	var n uintptr
	errno := unix.EINTR
	for errno == unix.EINTR {
		if len(parts) == 1 {
			n, _, errno = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd),
				uintptr(unsafe.Pointer(&parts[0][0])), uintptr(len(parts[0])), flags, 0, 0)
		} else {
			n, errno = s.vectored(unix.SYS_SENDMSG, parts, flags)
		}
	}
	taken, err := result("write", n, errno)
	return taken, false, err
}

func (s *socket) vectored(call uintptr, parts [][]byte, flags uintptr) (uintptr, unix.Errno) {
	used := 0
	for _, p := range parts {
		if len(p) > 0 {
			s.vectors[used].Base = &p[0]
			s.vectors[used].SetLen(len(p))
			used++
		}
	}
	s.message.SetIovlen(used)
	n, _, errno := unix.RawSyscall(call, uintptr(s.fd), uintptr(unsafe.Pointer(&s.message)), flags)
	clear(s.vectors[:used])
	return n, errno
}

func result(call string, n uintptr, errno unix.Errno) (int, error) {
	switch errno {
	case 0:
		return int(n), nil
	case unix.EAGAIN:
		return 0, nil
	}
	return 0, os.NewSyscallError(call, errno)
}

func (s *socket) cork(on bool) {
	value := 0
	if on {
		value = 1
	}
	_ = rawfd.SetOption(s.fd, unix.IPPROTO_TCP, unix.TCP_CORK, value)
}

// writable asks instead of trying a write, which would succeed for a few bytes
// at a time and would contend for the socket's lock.
func (s *socket) writable() bool {
	if !rawfd.Ready(s.fd, unix.POLLOUT) {
		return false
	}
	s.handle.WantWrite(false)
	return true
}

func (s *socket) arm(write bool) { s.handle.WantWrite(write) }
func (s *socket) notify()        { s.drained = false }
func (s *socket) trim()          {}

func (s *socket) close() {
	if s.fd >= 0 {
		_ = rawfd.Close(s.fd)
		s.fd = -1
	}
}
