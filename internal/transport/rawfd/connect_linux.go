package rawfd

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/base/sockets"
)

const socketFlags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC

func open(family, kind int) (*Socket, error) {
	fd, err := unix.Socket(family, kind|socketFlags, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	sockets.MarkFD(fd)
	return &Socket{fd: fd}, nil
}

// Dial connects to host:port, without keepalives. For a plain IP address it returns a [Socket].
func Dial(ctx context.Context, addr string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(addr)
	if ip := to.Addr().Unmap(); err != nil || ip.Zone() != "" || ip.IsUnspecified() || ctx.Err() != nil {
		return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", addr)
	}
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	s, err := dialTCP(ctx, to)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: net.TCPAddrFromAddrPort(to), Err: err}
	}
	return s, nil
}

func dialTCP(ctx context.Context, to netip.AddrPort) (*Socket, error) {
	family := unix.AF_INET6
	if to.Addr().Is4() {
		family = unix.AF_INET
	}
	s, err := open(family, unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	s.remote = net.TCPAddrFromAddrPort(to)
	if err = s.connect(ctx, to); err == nil {
		err = s.prepareTCP()
	}
	// The system may pick the very port that was dialled, if nobody listens there.
	if local, ok := s.local.(*net.TCPAddr); ok && local.AddrPort() == to {
		err = os.NewSyscallError("connect", unix.ECONNREFUSED)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Socket) connect(ctx context.Context, to netip.AddrPort) error {
	// Each call after the first tells how that one has fared.
	try := func(fd int) error {
		switch err := connect(fd, to); {
		case errors.Is(err, unix.EINPROGRESS), errors.Is(err, unix.EALREADY), errors.Is(err, unix.EINTR):
			return unix.EAGAIN
		case errors.Is(err, unix.EISCONN):
			return nil
		case errors.Is(err, unix.EAGAIN): // Old kernels say so when they are out of ports.
			return os.NewSyscallError("connect", unix.EADDRNOTAVAIL)
		default:
			return os.NewSyscallError("connect", err)
		}
	}
	// On one host, the first call has made the connection by the time that it returns.
	for range 2 {
		if err := try(s.fd); !errors.Is(err, unix.EAGAIN) {
			return err
		}
	}
	stop := context.AfterFunc(ctx, func() { _ = s.SetDeadline(time.Unix(1, 0)) })
	err := Retry(rawConn{s}.Write, try)
	if !stop() {
		return ctx.Err()
	}
	return err
}

// Bare returns conn if it is a TCP connection with nothing on top of it.
func Bare(conn net.Conn) (TCPConn, bool) {
	if s, ok := conn.(*Socket); ok {
		return s, true
	}
	tcp, ok := conn.(*net.TCPConn)
	return tcp, ok
}

// AllowSpin lets the waits of conn poll before they sleep, if it is a [Socket].
func AllowSpin(conn net.Conn) {
	if s, ok := conn.(*Socket); ok {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.spins = true
	}
}

// prepareTCP does for a new connection what package net would.
func (s *Socket) prepareTCP() error {
	_ = SetOption(s.fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // A read finds a broken socket.
	local, err := localAddr(s.fd)
	if err == nil {
		s.local = local
	}
	return os.NewSyscallError("getsockname", err)
}

func zoneName(index int) string {
	if index == 0 {
		return ""
	}
	if device, err := net.InterfaceByIndex(index); err == nil {
		return device.Name
	}
	return strconv.Itoa(index)
}

// Accept returns the next connection of a Socket that listens.
func (s *Socket) Accept() (*Socket, error) {
	conn := &Socket{local: s.local}
	err := Retry(rawConn{s}.Read, func(listener int) error {
		fd, from, err := accept(listener)
		if errors.Is(err, unix.ECONNABORTED) {
			return unix.EINTR // Another may be waiting behind it.
		}
		conn.fd = fd
		if from != nil {
			conn.remote = from
		}
		return err
	})
	if err != nil {
		return nil, s.describe("accept", err)
	}
	sockets.MarkFD(conn.fd)
	return conn, nil
}

type listener struct{ s *Socket }

// Listener takes over a TCP listener, even if it fails, and makes it accept [Socket]s.
func Listener(ln *net.TCPListener) (net.Listener, error) {
	fd, err := Detach(ln)
	if err != nil {
		return nil, err
	}
	return listener{&Socket{fd: fd, local: ln.Addr()}}, nil
}

func (l listener) Addr() net.Addr { return l.s.local }
func (l listener) Close() error   { return l.s.Close() }

func (l listener) Accept() (net.Conn, error) {
	conn, err := l.s.Accept()
	if err != nil {
		return nil, err
	}
	if err := conn.prepareTCP(); err != nil {
		_ = conn.Close()
		return nil, l.s.describe("accept", err)
	}
	return conn, nil
}

func packetAddr(name string) net.Addr { return &net.UnixAddr{Net: "unixpacket", Name: name} }

// ListenPackets listens on a Unix socket of type SOCK_SEQPACKET. A name that starts with @ is abstract.
func ListenPackets(name string) (*Socket, error) {
	return openPackets("listen", name, func(fd int, at unix.Sockaddr) error {
		if err := unix.Bind(fd, at); err != nil {
			return os.NewSyscallError("bind", err)
		}
		return os.NewSyscallError("listen", unix.Listen(fd, unix.SOMAXCONN))
	})
}

// DialPackets connects to such a socket, and never waits.
func DialPackets(name string) (*Socket, error) {
	return openPackets("dial", name, func(fd int, at unix.Sockaddr) error {
		return os.NewSyscallError("connect", unix.Connect(fd, at))
	})
}

func openPackets(op, name string, use func(fd int, at unix.Sockaddr) error) (*Socket, error) {
	s, err := open(unix.AF_UNIX, unix.SOCK_SEQPACKET)
	if err == nil {
		s.local = packetAddr(name)
		if err = use(s.fd, &unix.SockaddrUnix{Name: name}); err == nil {
			return s, nil
		}
		_ = s.Close()
	}
	return nil, &net.OpError{Op: op, Net: "unixpacket", Addr: packetAddr(name), Err: err}
}
