package weft

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/engine"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// An Endpoint is a connection to one other [Worker], which may be in the same process.
type Endpoint struct {
	e     *engine.Endpoint
	value atomic.Pointer[any] // the type is the application's
	conn  conn
}

func newEndpoint(inner *engine.Endpoint) *Endpoint {
	e := &Endpoint{e: inner}
	e.conn = newConn(e)
	return e
}

func public(e *engine.Endpoint) *Endpoint {
	if e == nil {
		return nil
	}
	return e.Public().(*Endpoint)
}

func publicPeer(p *progress.Peer) *Endpoint {
	if p == nil {
		return nil
	}
	return p.Public.(*Endpoint)
}

// Transport returns "shm", "tcp", "rc" or "mlx5".
func (e *Endpoint) Transport() string { return e.e.Peer().Transport }

// RemoteAddr returns the peer's address on the TCP connection that made the endpoint.
func (e *Endpoint) RemoteAddr() net.Addr { return e.e.Peer().Remote }

// TLS returns the state of the TLS handshake, or nil without TLS.
func (e *Endpoint) TLS() *tls.ConnectionState { return e.e.Peer().TLS }

// Value returns what [Config.Admit] returned, or nil.
func (e *Endpoint) Value() any {
	if v := e.value.Load(); v != nil {
		return *v
	}
	return nil
}

// Done is closed when the endpoint has ended.
func (e *Endpoint) Done() <-chan struct{} { return e.e.Done() }

// Err says why the endpoint has ended: [io.EOF] itself if the peer closed it,
// [ErrPeerLost] or [ErrClosed]. Until then it returns nil.
func (e *Endpoint) Err() error { return e.e.Err() }

// Fence makes earlier puts and atomics take effect before later puts, atomics
// and messages. It does not block, and does not promise that they succeed.
func (e *Endpoint) Fence() { e.e.OneSided.Fence() }

// Flush waits until earlier puts and atomics have taken effect and completed
// sends have arrived. It never waits for a match. Once the owner has refused
// a put or an [Update], it fails with [ErrAccess] until that [Remote] is closed.
func (e *Endpoint) Flush(ctx context.Context) error { return e.e.OneSided.Flush(ctx) }

// Close cancels what is unfinished, drops what was not received, and delivers
// the sends that returned nil. It never waits for the peer's application, and
// returns an error if the peer's library has not confirmed within five seconds.
// It also returns the refusal of a put that no Flush has reported.
// A second Close waits for the first, and gives [ErrClosed].
func (e *Endpoint) Close() error { return e.e.Close() }

// Abort ends the endpoint at once. The peer sees [ErrPeerLost].
func (e *Endpoint) Abort() { e.e.Abort() }
