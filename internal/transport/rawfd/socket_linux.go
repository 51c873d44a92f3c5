package rawfd

import (
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A Socket is a [net.Conn] for a short exchange. It polls for an answer that comes
// soon, and enters the netpoller, for good, only when a wait outlasts that.
type Socket struct {
	local, remote net.Addr

	mu              sync.Mutex // It is held during each use of fd.
	fd              int
	file            *os.File // It owns fd once the socket is in the netpoller.
	spins, closed   bool
	readBy, writeBy time.Time
}

// LocalAddr implements [net.Conn].
func (s *Socket) LocalAddr() net.Addr { return s.local }

// RemoteAddr implements [net.Conn].
func (s *Socket) RemoteAddr() net.Addr { return s.remote }

// SyscallConn implements [syscall.Conn].
func (s *Socket) SyscallConn() (syscall.RawConn, error) { return rawConn{s}, nil }

type rawConn struct{ s *Socket }

func (c rawConn) Read(f func(uintptr) bool) error {
	return c.s.await(f, &c.s.readBy, syscall.RawConn.Read)
}

func (c rawConn) Write(f func(uintptr) bool) error {
	return c.s.await(f, &c.s.writeBy, syscall.RawConn.Write)
}

func (c rawConn) Control(f func(uintptr)) error {
	c.s.mu.Lock()
	defer c.s.mu.Unlock()
	if c.s.closed {
		return net.ErrClosed
	}
	f(uintptr(c.s.fd))
	return nil
}

// await calls f until that reports true. If it must sleep, it does so with sleep.
func (s *Socket) await(f func(uintptr) bool, deadline *time.Time, sleep func(syscall.RawConn, func(uintptr) bool) error) (err error) {
	var spins bool
	try := func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		spins = s.spins && s.file == nil
		switch {
		case s.closed:
			err = net.ErrClosed
		case !deadline.IsZero() && time.Until(*deadline) <= 0:
			err = os.ErrDeadlineExceeded
		}
		return err != nil || s.file == nil && f(uintptr(s.fd))
	}
	if try() || spins && spin(try) {
		return err
	}
	raw, err := s.enterNetpoller()
	if err == nil {
		err = sleep(raw, f)
	}
	if err != nil && s.isClosed() {
		return net.ErrClosed
	}
	return err
}

func (s *Socket) isClosed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.closed
}

func (s *Socket) enterNetpoller() (syscall.RawConn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, net.ErrClosed
	}
	if s.file == nil {
		s.file = os.NewFile(uintptr(s.fd), "socket")
		if err := s.applyDeadlines(); err != nil {
			return nil, err
		}
	}
	return s.file.SyscallConn()
}

func (s *Socket) applyDeadlines() error {
	if s.file == nil {
		return nil
	}
	return cmp.Or(s.file.SetReadDeadline(s.readBy), s.file.SetWriteDeadline(s.writeBy))
}

func (s *Socket) setDeadlines(t time.Time, which ...*time.Time) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return s.describe("set", net.ErrClosed)
	}
	for _, deadline := range which {
		*deadline = t
	}
	return s.applyDeadlines()
}

// SetDeadline implements [net.Conn].
func (s *Socket) SetDeadline(t time.Time) error { return s.setDeadlines(t, &s.readBy, &s.writeBy) }

// SetReadDeadline implements [net.Conn].
func (s *Socket) SetReadDeadline(t time.Time) error { return s.setDeadlines(t, &s.readBy) }

// SetWriteDeadline implements [net.Conn].
func (s *Socket) SetWriteDeadline(t time.Time) error { return s.setDeadlines(t, &s.writeBy) }

// describe gives an error the form that those of package net have.
func (s *Socket) describe(op string, err error) error {
	if err == nil {
		return nil
	}
	if errno, ok := err.(unix.Errno); ok { //nolint:errorlint // one that is wrapped has its name already
		err = os.NewSyscallError(op, errno)
	}
	if s.remote == nil {
		return &net.OpError{Op: op, Net: s.local.Network(), Addr: s.local, Err: err}
	}
	return &net.OpError{Op: op, Net: s.remote.Network(), Source: s.local, Addr: s.remote, Err: err}
}

// Retry makes a non-blocking system call, through the Read or Write of a
// [syscall.RawConn], until it has a result.
func Retry(through func(func(uintptr) bool) error, call func(fd int) error) (err error) {
	failure := through(func(fd uintptr) bool {
		for err = call(int(fd)); errors.Is(err, unix.EINTR); {
			err = call(int(fd))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return cmp.Or(failure, err)
}

func (s *Socket) Read(b []byte) (n int, err error) {
	if len(b) == 0 {
		return 0, nil
	}
	err = Retry(rawConn{s}.Read, func(fd int) (err error) {
		n, err = transfer(unix.SYS_RECVFROM, fd, b)
		return err
	})
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return n, s.describe("read", err)
}

func (s *Socket) Write(b []byte) (n int, err error) {
	for n < len(b) && err == nil {
		err = Retry(rawConn{s}.Write, func(fd int) error {
			sent, err := transfer(unix.SYS_SENDTO, fd, b[n:])
			n += sent
			return err
		})
	}
	return n, s.describe("write", err)
}

// CloseWrite is that of a [net.TCPConn].
func (s *Socket) CloseWrite() (err error) {
	closed := rawConn{s}.Control(func(fd uintptr) { err = unix.Shutdown(int(fd), unix.SHUT_WR) })
	return s.describe("close", cmp.Or(closed, err))
}

// SetKeepAliveConfig is that of a [net.TCPConn], for a config that has no defaults left to fill in.
func (s *Socket) SetKeepAliveConfig(c net.KeepAliveConfig) (err error) {
	enable := 0
	if c.Enable {
		enable = 1
	}
	closed := rawConn{s}.Control(func(fd uintptr) {
		err = cmp.Or(
			SetOption(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(c.Idle/time.Second)),
			SetOption(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, int(c.Interval/time.Second)),
			SetOption(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPCNT, c.Count),
			SetOption(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, enable))
	})
	return s.describe("set", cmp.Or(closed, err))
}

// Close implements [net.Conn].
func (s *Socket) Close() error {
	s.mu.Lock()
	closed, file := s.closed, s.file
	s.closed = true
	s.mu.Unlock()
	switch {
	case closed:
		return s.describe("close", net.ErrClosed)
	case file != nil:
		return s.describe("close", file.Close())
	}
	return s.describe("close", Close(s.fd))
}

// release closes the Socket and gives away its descriptor, unless the netpoller has that.
func (s *Socket) release() (fd int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.file != nil {
		return -1, false
	}
	s.closed = true
	return s.fd, true
}
