package weft

import (
	"context"
	"net"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/engine"
	"github.com/weft-hpc/weft/internal/engine/msg"
)

// A Worker owns endpoints, one tag space, handlers and regions. Its endpoints
// are spread over [Config.Shards], which different cores can serve at once.
type Worker struct{ w *engine.Worker }

// NewWorker starts a worker. It fails if a setting is wrong, or if Transports
// names only what cannot work here.
func NewWorker(cfg Config) (*Worker, error) { return newWorker(cfg, nil) }

func newWorker(cfg Config, typed config.Typed) (*Worker, error) {
	settings := cfg.settings()
	settings.Typed = typed
	w, err := engine.NewWorker(settings, engine.Hooks{
		Wrap: func(e *engine.Endpoint) any { return newEndpoint(e) },
		Hooks: msg.Hooks{
			NewMessage: func() (any, *msg.Claimed) {
				m := new(Message)
				return m, &m.c
			},
			Failure: func(text string) error { return &CallError{text} },
		},
		Admit: admitHook(cfg),
	})
	if err != nil {
		return nil, err
	}
	return &Worker{w}, nil
}

// admitHook returns nil if the application vets nobody.
func admitHook(cfg Config) func(*engine.Endpoint) error {
	if cfg.Admit == nil {
		return nil
	}
	return func(e *engine.Endpoint) error {
		value, err := cfg.Admit(public(e))
		public(e).value.Store(&value)
		return err
	}
}

// Listen accepts endpoints at host:port, as in package net. Beyond loopback it
// needs [Config.Secret], [Config.TLS] or [Config.Insecure].
//
// An endpoint is served from the moment it connects: its messages match the
// worker's receives and reach its handlers whether or not Accept is called. One that
// ends with unreceived data waits for Accept. While such endpoints hold
// [Config.MaxBuffered], new diallers are held back, and after a second refused.
func (w *Worker) Listen(addr string) (*Listener, error) {
	l, err := w.w.Listen(addr)
	if err != nil {
		return nil, err
	}
	return &Listener{l}, nil
}

// Dial connects to host:port or to a [Listener.DialString].
func (w *Worker) Dial(ctx context.Context, addr string) (*Endpoint, error) {
	e, err := w.w.Dial(ctx, addr)
	return public(e), err
}

// Peer returns this worker's live endpoint to addr, and dials only if there is none,
// or if its peer is shutting down. Concurrent callers share one dial, and another
// joins it each second until one ends. After a failure, Peer returns that error at
// once during a pause that grows from 10 ms to a second.
//
// Peer knows only of endpoints that it has made itself, and forgets each when it
// ends. What had arrived there stays receivable until that endpoint is closed.
func (w *Worker) Peer(ctx context.Context, addr string) (*Endpoint, error) {
	e, err := w.w.Peer(ctx, addr)
	return public(e), err
}

// Close closes the worker's endpoints as [Endpoint.Close] does, and then frees
// its listeners, its regions and everything else. It does not wait for handlers;
// [Worker.Shutdown] does. A second Close waits for the first, and gives [ErrClosed].
func (w *Worker) Close() error { return w.w.Close() }

// Shutdown stops listening and tells every peer. Their later calls fail with
// [ErrNotRun], and their [Worker.Peer] dials anew. It waits for the handlers of all
// that has arrived, for kept calls, and until their answers have reached the
// callers, and then closes the worker. Meanwhile the worker can still dial and call.
//
// If ctx ends first, Shutdown closes the worker without waiting for any peer, and
// returns that error. A handler that calls it must do so from another goroutine.
func (w *Worker) Shutdown(ctx context.Context) error { return w.w.Shutdown(ctx) }

// A Listener gives the endpoints that peers dial.
type Listener struct{ l *engine.Listener }

// Accept returns the next endpoint. It never returns one peer's failed handshake.
func (l *Listener) Accept(ctx context.Context) (*Endpoint, error) {
	e, err := l.l.Accept(ctx)
	return public(e), err
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() net.Addr { return l.l.Addr() }

// DialString returns this worker's identity and every address it may be reached
// at. A dialler tries them all and rejects any other worker.
func (l *Listener) DialString() string { return l.l.DialString() }

// Close stops listening. Accepted endpoints live on, and so do those that have
// brought messages or opened regions. The others are closed, or aborted if they
// have written to a stream that nobody will read. A second Close waits for the
// first, and gives [ErrClosed].
func (l *Listener) Close() error { return l.l.Close() }
