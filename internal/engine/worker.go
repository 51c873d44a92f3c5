// Package engine implements workers, endpoints and every protocol above the
// transports. Package weft is its public face, and documents the contract.
//
// One lock, that of the worker's poll set, guards everything here. Exported
// methods take it; the others expect it, unless they say otherwise. Only
// operations on mapped memory go without.
//
// A small message goes from [Endpoint.Send] straight to its link, and from
// [Endpoint.Receive] straight into a posted receive. Anything else becomes an
// op, which waits in its endpoint's queues (output.go) and moves in bounded
// steps (proto_*.go), driven by whoever polls (wait.go, watchdog.go).
package engine

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/credit"
	"github.com/weft-hpc/weft/internal/match"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wireup"
)

// Hooks connect a worker to its public wrapper. Both run without the lock.
type Hooks struct {
	// Wrap makes an endpoint's Public, whose type this package cannot name.
	Wrap func(*Endpoint) any
	// Admit vets an incoming endpoint.
	Admit func(*Endpoint) error
}

// A Worker owns endpoints, one tag space, handlers and regions.
type Worker struct {
	set poll.Set
	progress

	posted     match.Posted[*op]
	unexpected match.Unexpected[*message]
	pool       credit.Pool
	starved    list[Endpoint] // waiting for room in pool
	handlers
	regions

	buffers       memory.Buffers
	fragments     fragmentPool
	spareOps      *op
	spareOpCount  int
	spareMsgs     *message
	spareMsgCount int
	spareOffers   []*offer
	scratch       []byte   // for encoding one payload
	scratchList   [][]byte // for gathering one frame

	closed    bool
	endpoints list[Endpoint] // those that have a link
	listeners map[*Listener]struct{}
	routes    map[transport.Caps]*route
	counts    workerCounts

	settings config.Settings
	log      *slog.Logger
	node     *wireup.Node
	hooks    Hooks
	prefer   protocol
	profile  *choose.Profile

	instants     uint64 // requests that were complete when they started
	mappedStarts atomic.Uint64
	ended        [256]uint64 // see Request.endInstant
}

// NewWorker resolves the settings and starts a worker.
func NewWorker(s config.Settings, hooks Hooks) (*Worker, error) {
	w, err := newWorker(s, hooks)
	if err != nil {
		return nil, describe("new worker", nil, err)
	}
	go w.watch()
	return w, nil
}

func newWorker(s config.Settings, hooks Hooks) (w *Worker, err error) {
	if s, err = config.Resolve(s); err != nil {
		return nil, err
	}
	w = &Worker{
		pool:      credit.NewPool(s.MaxBuffered),
		listeners: make(map[*Listener]struct{}),
		routes:    make(map[transport.Caps]*route),
		settings:  s,
		log:       s.Logger,
		hooks:     hooks,
		profile:   choose.LoadProfile(s.Profile, s.Logger),
	}
	if w.prefer, err = protocolNamed(s.Protocol); err != nil {
		return nil, err
	}
	if err = w.set.Open(); err != nil {
		return nil, err
	}
	if w.node, err = wireup.New(s, &w.set); err != nil {
		w.set.Close()
		return nil, err
	}
	w.initProgress()
	w.serveFunc, w.lender.kind = w.serve, opLend
	return w, nil
}

func (w *Worker) lock() { w.set.Mu.Lock() }

// unlock first attends to whatever the caller has left to do.
func (w *Worker) unlock() {
	if w.chores {
		w.attend()
	}
	w.set.Mu.Unlock()
}

// now returns the worker's age.
func (w *Worker) now() time.Duration { return time.Since(w.born) }

// Close closes every endpoint and frees everything. It does not wait for handlers.
func (w *Worker) Close() error {
	w.lock()
	if w.closed {
		w.unlock()
		return describe("close worker", nil, transport.ErrClosed)
	}
	w.closed = true
	for l := range w.listeners {
		l.stop()
	}
	w.unlock()
	w.node.Close()

	w.lock()
	for _, o := range w.posted.Naming(nil) {
		w.cancel(o, transport.ErrClosed)
	}
	err := w.closeEndpoints()
	w.dropMessages()
	for _, r := range w.byID {
		r.free()
	}
	w.fragments.trim()
	w.buffers.Trim()
	w.stopped = true
	w.signalWatchers()
	w.set.Interrupt()
	w.unlock()

	<-w.watchdogDone
	w.node.CloseFabrics()
	w.lock()
	w.set.Close()
	w.unlock()
	return err
}

// closeEndpoints closes all endpoints at once, and returns the first error.
func (w *Worker) closeEndpoints() (first error) {
	all := w.endpoints.values()
	var closing []*Endpoint
	for _, e := range all {
		if e.err == nil {
			closing = append(closing, e)
			e.sayBye()
		}
		e.closedHere = true
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for _, e := range closing {
		if err := e.awaitBye(ctx); first == nil {
			first = err
		}
	}
	// The others owe their peers only an acknowledgement, which is on its way.
	ctx, cancel = context.WithTimeout(ctx, ackTimeout)
	defer cancel()
	for _, e := range all {
		e.awaitTeardown(ctx, "finish closing", ackTimeout)
	}
	return first
}
