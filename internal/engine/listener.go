package engine

import (
	"context"
	"net"
	"slices"

	"github.com/weft-hpc/weft/internal/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wireup"
)

// keepEnded is how many endpoints that have ended may wait for an Accept. A
// server that only has handlers never calls it.
const keepEnded = 1024

// A Listener queues incoming endpoints, which are served from the start. Its
// worker's mu guards it.
type Listener struct {
	w       *Worker
	inner   *wireup.Listener
	queue   []*Endpoint
	pruneAt int
	arrived chan struct{} // holds a token while the queue may not be empty
	closed  chan struct{}
}

// Listen accepts endpoints at host:port.
func (w *Worker) Listen(addr string) (*Listener, error) {
	l := &Listener{w: w, pruneAt: 2 * keepEnded, arrived: make(chan struct{}, 1), closed: make(chan struct{})}
	inner, err := w.node.Listen(addr, l.admit)
	if err != nil {
		return nil, progress.Describe("listen on "+addr, nil, err)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	l.inner = inner
	w.listeners[l] = struct{}{}
	if w.closed {
		l.stop()
		return nil, progress.Describe("listen on "+addr, nil, transport.ErrClosed)
	}
	return l, nil
}

// admit runs without a lock.
func (l *Listener) admit(peer wireup.Peer) (func(transport.Link), error) {
	e := l.w.newEndpoint(peer)
	if err := l.w.hooks.Admit(e); err != nil {
		_ = e.start(nil)
		return nil, err
	}
	return func(link transport.Link) { l.enqueue(e, link) }, nil
}

func (l *Listener) enqueue(e *Endpoint, link transport.Link) {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	if isClosed(l.closed) {
		e.Abort()
	}
	if e.start(link) != nil {
		return
	}
	if l.queue = append(l.queue, e); len(l.queue) >= l.pruneAt {
		l.prune()
	}
	signal(l.arrived)
}

func (l *Listener) prune() {
	old := len(l.queue) - keepEnded
	kept := slices.DeleteFunc(slices.Clone(l.queue[:old]), (*Endpoint).hasEnded)
	l.queue = append(kept, l.queue[old:]...)
	l.pruneAt = 2 * len(l.queue)
}

// signal leaves a token in a channel that holds one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// Accept returns the next endpoint.
func (l *Listener) Accept(ctx context.Context) (*Endpoint, error) {
	for {
		err := ctx.Err()
		if isClosed(l.closed) {
			err = transport.ErrClosed
		}
		if err != nil {
			signal(l.arrived) // in case this call took a token
			return nil, progress.Describe("accept on "+l.Addr().String(), nil, err)
		}
		if e := l.next(); e != nil {
			return e, nil
		}
		select {
		case <-l.arrived:
		case <-l.closed:
		case <-ctx.Done():
		}
	}
}

func (l *Listener) next() *Endpoint {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	if len(l.queue) == 0 {
		return nil
	}
	e := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	if len(l.queue) > 0 {
		signal(l.arrived)
	}
	return e
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() net.Addr { return l.inner.Addr() }

// DialString returns the worker's identity and addresses.
func (l *Listener) DialString() string { return l.inner.DialString() }

// Close stops listening. An endpoint that was never accepted is closed too,
// unless it has been used, in which case the application may know of it.
func (l *Listener) Close() error {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	if isClosed(l.closed) {
		return progress.Describe("close listener", nil, transport.ErrClosed)
	}
	for _, e := range l.queue {
		e.closeIfUnused()
	}
	l.stop()
	return nil
}

func (e *Endpoint) closeIfUnused() {
	e.lane.Loop.Lock()
	defer e.lane.Loop.Unlock()
	if e.lane.Err == nil && e.lane.Arrivals == 0 && !e.Offered && !e.Arriving() && !e.OneSided.Opened {
		e.sayBye()
	}
}

func (l *Listener) stop() {
	close(l.closed)
	l.queue = nil
	delete(l.w.listeners, l)
	_ = l.inner.Close() // fails only if it is closed
}
