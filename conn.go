package weft

import (
	"context"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"
)

// Conn returns the endpoint's byte stream, which travels beside its messages and
// has a window of its own. Its addresses and errors are those of a [net.TCPConn],
// and so are its methods CloseWrite, SetLinger, SetNoDelay and the like.
//
// Closing it closes e. That waits only while the end of this process could still
// lose what was written, for at most five seconds or until the write deadline, and
// returns an error if it gives up.
func (e *Endpoint) Conn() net.Conn {
	e.e.Stream.Announce()
	return &e.conn
}

// ListenConn is [Worker.Listen] for code that wants a [net.Listener]. As with TCP,
// every connection that waits for Accept counts towards the backlog, and closing
// the listener resets them. Accept returns a dialler once that has called
// [Worker.DialConn] or [Endpoint.Conn]. Others are served as by Listen.
func (w *Worker) ListenConn(addr string) (net.Listener, error) {
	l, err := w.w.ListenStreams(addr)
	if err != nil {
		return nil, setupError("listen", err)
	}
	return connListener{&Listener{l}}, nil
}

// DialConn is [Worker.Dial] for code that wants a [net.Conn].
func (w *Worker) DialConn(ctx context.Context, addr string) (net.Conn, error) {
	e, err := w.w.DialStream(ctx, addr)
	if err != nil {
		return nil, setupError("dial", err)
	}
	return public(e).Conn(), nil
}

// EndpointOf returns the endpoint behind the LocalAddr or RemoteAddr of an
// [Endpoint.Conn], which is all that an HTTP or gRPC handler sees. These are
// [*net.TCPAddr]s. For any other address, also a copy of one, it returns nil.
func EndpointOf(a net.Addr) *Endpoint {
	addr, _ := a.(*net.TCPAddr)
	published.RLock()
	defer published.RUnlock()
	return published.owners[weak.Make(addr)].Value()
}

// published leads from the addresses that streams have given out to their
// endpoints. An address lies within its endpoint, and so keeps it alive; this
// table keeps neither.
var published = struct {
	sync.RWMutex
	owners map[weak.Pointer[net.TCPAddr]]weak.Pointer[Endpoint]
}{owners: make(map[weak.Pointer[net.TCPAddr]]weak.Pointer[Endpoint])}

func (c *conn) publish() {
	keys := [...]weak.Pointer[net.TCPAddr]{weak.Make(&c.local), weak.Make(&c.remote)}
	published.Lock()
	defer published.Unlock()
	for _, key := range keys {
		published.owners[key] = weak.Make(c.e)
	}
	runtime.AddCleanup(c.e, unpublish, keys)
}

func unpublish(keys [2]weak.Pointer[net.TCPAddr]) {
	published.Lock()
	defer published.Unlock()
	for _, key := range keys {
		delete(published.owners, key)
	}
}

type connListener struct{ *Listener }

func (l connListener) Accept() (net.Conn, error) {
	e, err := l.Listener.Accept(context.Background())
	if err != nil {
		return nil, listenerError("accept", l, err)
	}
	return e.Conn(), nil
}

func (l connListener) Close() error {
	if err := l.Listener.Close(); err != nil {
		return listenerError("close", l, err)
	}
	return nil
}

type conn struct {
	e             *Endpoint
	local, remote net.TCPAddr // of the connection that carried the handshake
	publishing    sync.Once
	closing       atomic.Pointer[chan struct{}] // is closed when the first Close returns
	abortOnClose  atomic.Bool
}

func newConn(e *Endpoint) conn {
	peer := e.e.Peer()
	return conn{e: e, local: tcpAddr(peer.Local), remote: tcpAddr(peer.Remote)}
}

// tcpAddr is empty for a connection that reached [Worker.Upgrade] by other means than TCP.
func tcpAddr(a net.Addr) net.TCPAddr {
	if a, ok := a.(*net.TCPAddr); ok && a != nil {
		return *a
	}
	return net.TCPAddr{}
}

func (c *conn) wrap(op string, err error) error {
	if err == nil || err == io.EOF && op == "read" { //nolint:errorlint // only the end of the stream stays bare
		return err
	}
	return &net.OpError{Op: op, Net: network, Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: netCause(op, err)}
}

func (c *conn) Read(b []byte) (int, error) {
	n, err := c.e.e.Stream.Read(b)
	return n, c.wrap("read", err)
}

func (c *conn) Write(b []byte) (int, error) {
	n, err := c.e.e.Stream.Write(b)
	return n, c.wrap("write", err)
}

// Close returns, also to a caller that comes second, only once the first has done its waiting.
func (c *conn) Close() error {
	done := make(chan struct{})
	if c.closing.CompareAndSwap(nil, &done) {
		defer close(done)
		return c.wrap("close", c.close())
	}
	// The first ends sooner than this, unless the second is an inline handler that it is running.
	const patience = 6 * time.Second
	select {
	case <-*c.closing.Load():
	case <-time.After(patience):
	}
	return c.wrap("close", ErrClosed)
}

func (c *conn) close() error {
	if c.abortOnClose.Load() && c.e.Err() == nil {
		c.e.Abort()
		return nil
	}
	return c.e.e.CloseStream()
}

func (c *conn) CloseRead() error  { return c.wrap("close", c.e.e.Stream.CloseRead()) }
func (c *conn) CloseWrite() error { return c.wrap("close", c.e.e.Stream.CloseWrite()) }

func (c *conn) LocalAddr() net.Addr {
	c.publishing.Do(c.publish)
	return &c.local
}

func (c *conn) RemoteAddr() net.Addr {
	c.publishing.Do(c.publish)
	return &c.remote
}

func (c *conn) SetDeadline(t time.Time) error {
	return c.wrap("set", c.e.e.Stream.SetDeadline(t, true, true))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	return c.wrap("set", c.e.e.Stream.SetDeadline(t, true, false))
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	return c.wrap("set", c.e.e.Stream.SetDeadline(t, false, true))
}

// Servers and clients look for these methods of a TCP connection. A stream needs
// none of them: it never delays a write, its endpoint has keepalives, and its
// window sizes itself.

func (c *conn) SetNoDelay(bool) error                        { return nil }
func (c *conn) SetKeepAlive(bool) error                      { return nil }
func (c *conn) SetKeepAlivePeriod(time.Duration) error       { return nil }
func (c *conn) SetKeepAliveConfig(net.KeepAliveConfig) error { return nil }
func (c *conn) SetReadBuffer(int) error                      { return nil }
func (c *conn) SetWriteBuffer(int) error                     { return nil }

// SetLinger with zero makes Close abort the endpoint. Other values restore the default.
func (c *conn) SetLinger(seconds int) error {
	c.abortOnClose.Store(seconds == 0)
	return nil
}
