package weft

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
	"time"
)

// Conn returns the endpoint's byte stream, which travels beside its messages and
// has a window of its own. Closing it closes e. It also has a CloseWrite method.
func (e *Endpoint) Conn() net.Conn { return &e.conn }

// ListenConn is [Worker.Listen] for code that wants a [net.Listener].
func (w *Worker) ListenConn(addr string) (net.Listener, error) {
	l, err := w.Listen(addr)
	if err != nil {
		return nil, &net.OpError{Op: "listen", Net: network, Err: err}
	}
	return connListener{l}, nil
}

// DialConn is [Worker.Dial] for code that wants a [net.Conn].
func (w *Worker) DialConn(ctx context.Context, addr string) (net.Conn, error) {
	e, err := w.Dial(ctx, addr)
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Err: err}
	}
	return e.Conn(), nil
}

// EndpointOf returns the endpoint behind the LocalAddr or RemoteAddr of an
// [Endpoint.Conn], which is all that an HTTP or gRPC handler sees. For any other
// address it returns nil. These addresses print as host:port.
func EndpointOf(a net.Addr) *Endpoint {
	if a, ok := a.(*connAddr); ok && a != nil {
		return a.e
	}
	return nil
}

const network = "weft"

type connAddr struct {
	net.Addr
	e *Endpoint
}

func (*connAddr) Network() string { return network }

type connListener struct{ *Listener }

func (l connListener) Accept() (net.Conn, error) {
	e, err := l.Listener.Accept(context.Background())
	if err != nil {
		return nil, &net.OpError{Op: "accept", Net: network, Addr: l.Addr(), Err: err}
	}
	return e.Conn(), nil
}

type conn struct {
	e             *Endpoint
	local, remote connAddr
}

func newConn(e *Endpoint) conn {
	peer := e.e.Peer()
	return conn{e, connAddr{peer.Local, e}, connAddr{peer.Remote, e}}
}

func (c *conn) wrap(op string, err error) error {
	if err == nil || err == io.EOF { //nolint:errorlint // only the end of the stream stays bare
		return err
	}
	return &net.OpError{Op: op, Net: network, Source: &c.local, Addr: &c.remote, Err: err}
}

func (c *conn) Read(b []byte) (int, error) {
	n, err := c.e.e.Read(b)
	return n, c.wrap("read", err)
}

func (c *conn) Write(b []byte) (int, error) {
	n, err := c.e.e.Write(b)
	if err != nil && errors.Is(err, io.EOF) {
		err = syscall.EPIPE // Callers take io.EOF for success.
	}
	return n, c.wrap("write", err)
}

func (c *conn) Close() error         { return c.wrap("close", c.e.Close()) }
func (c *conn) CloseWrite() error    { return c.wrap("close", c.e.e.CloseWrite()) }
func (c *conn) LocalAddr() net.Addr  { return &c.local }
func (c *conn) RemoteAddr() net.Addr { return &c.remote }

func (c *conn) SetDeadline(t time.Time) error {
	return c.wrap("set", c.e.e.SetDeadline(t, true, true))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.wrap("set", c.e.e.SetDeadline(t, true, false))
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.wrap("set", c.e.e.SetDeadline(t, false, true))
}
