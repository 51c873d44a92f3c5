//go:build !linux

package rawfd

import (
	"context"
	"net"
)

// Dial connects to host:port, without keepalives.
func Dial(ctx context.Context, addr string) (net.Conn, error) {
	return (&net.Dialer{KeepAlive: -1}).DialContext(ctx, "tcp", addr)
}

// Listener returns ln.
func Listener(ln *net.TCPListener) (net.Listener, error) { return ln, nil }

// Bare returns conn if it is a TCP connection with nothing on top of it.
func Bare(conn net.Conn) (TCPConn, bool) {
	tcp, ok := conn.(*net.TCPConn)
	return tcp, ok
}

// AllowSpin does nothing.
func AllowSpin(net.Conn) {}
