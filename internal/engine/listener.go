package engine

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// A Listener queues incoming endpoints, which are served from the start. Its
// worker's mu guards it.
type Listener struct {
	w     *Worker
	inner *wireup.Listener
	backlog
	closed  chan struct{}
	closing sync.Once
}

// Listen accepts endpoints at host:port.
func (w *Worker) Listen(addr string) (*Listener, error) { return w.listen(addr, false) }

// ListenStreams is Listen for a program that accepts each endpoint for its stream.
func (w *Worker) ListenStreams(addr string) (*Listener, error) { return w.listen(addr, true) }

func (w *Worker) listen(addr string, streams bool) (*Listener, error) {
	l := w.newListener(streams)
	inner, err := w.node.Listen(addr, l.admit, l.prompt)
	if err == nil {
		err = l.begin(inner)
	}
	if err != nil {
		return nil, progress.Describe("listen on "+addr, nil, err)
	}
	return l, nil
}

// Upgrade is ListenStreams for the weft diallers that connect to ln. Other
// clients come from plain. It fails only if the worker is closed.
func (w *Worker) Upgrade(ln net.Listener) (l *Listener, plain net.Listener, err error) {
	l = w.newListener(true)
	inner, plain, err := w.node.Upgrade(ln, l.admit, l.prompt)
	if err == nil {
		err = l.begin(inner)
	}
	return l, plain, err
}

func (w *Worker) newListener(streams bool) *Listener {
	limit := max(w.settings.MaxBuffered, minBacklog)
	return &Listener{w: w, backlog: backlog{limit: limit, streams: streams, arrived: make(chan struct{}, 1)}, closed: make(chan struct{})}
}

func (l *Listener) begin(inner *wireup.Listener) error {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	l.inner = inner
	l.w.listeners[l] = struct{}{}
	if l.w.closed || l.w.leaving {
		l.stop()
		delete(l.w.listeners, l)
		return transport.ErrClosed
	}
	return nil
}

// admit runs without a lock.
func (l *Listener) admit(peer wireup.Peer) (func(transport.Link), error) {
	if err := l.awaitRoom(); err != nil {
		return nil, err
	}
	e := l.w.newEndpoint(peer)
	e.unaccepted.backlog = &l.backlog
	e.Stream.WaitIn(&e.unaccepted, peer.Stream)
	if vet := l.w.hooks.Admit; vet != nil {
		if err := vet(e); err != nil {
			_ = e.start(nil)
			return nil, err
		}
	}
	return func(link transport.Link) { l.enqueue(e, link) }, nil
}

// prompt reports that admit would wait neither for the application nor for room.
func (l *Listener) prompt() bool { return l.w.hooks.Admit == nil && l.hasRoom() }

func (l *Listener) awaitRoom() error {
	for came := time.Now(); !isClosed(l.closed); {
		l.w.mu.Lock()
		room, err := l.admits(came)
		l.w.mu.Unlock()
		if room || err != nil {
			return err
		}
		select {
		case <-time.After(backlogCheck):
		case <-l.closed:
		}
	}
	return transport.ErrClosed
}

func (l *Listener) enqueue(e *Endpoint, link transport.Link) {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	// A dialler that is already calling must hear of a Shutdown, so that it knows what has run.
	// One may also come before begin has listed the listener.
	if _, listed := l.w.listeners[l]; !listed && isClosed(l.closed) {
		e.Abort()
	}
	if e.start(link) == nil {
		l.push(e)
	}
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
	if isClosed(l.closed) {
		return nil
	}
	return l.pop()
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() net.Addr { return l.inner.Addr() }

// DialString returns the worker's identity and addresses.
func (l *Listener) DialString() string { return l.inner.DialString() }

// Close stops listening, and ends the endpoints that only Accept could have led to.
// A second call waits for the first.
func (l *Listener) Close() error {
	err := progress.Describe("close listener", nil, transport.ErrClosed)
	l.closing.Do(func() {
		l.w.mu.Lock()
		l.stop()
		// A server that closes its listener because of a Shutdown must not cut short the calls of others.
		spareCallers := l.w.leaving && !l.w.closed
		if !spareCallers {
			delete(l.w.listeners, l)
		}
		l.w.mu.Unlock()
		for _, e := range l.all() {
			e.orphan(l.streams, spareCallers)
		}
		err = nil
	})
	return err
}

// stop refuses further diallers, and leaves those that have come as they are.
func (l *Listener) stop() {
	if !isClosed(l.closed) {
		close(l.closed)
		_ = l.inner.Close() // It fails only if it is closed.
	}
}
