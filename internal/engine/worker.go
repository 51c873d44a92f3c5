// Package engine puts the rooms together into workers, shards and endpoints: it
// hands out frames, and connects and closes. Package weft is its public face,
// and documents the contract.
//
// Worker.mu comes before a shard's lock, and no code holds the locks of two shards.
package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// defaultShards bounds the shards of a worker that leaves their number to weft.
const defaultShards = 8

// maxShards bounds those of any worker, since each has descriptors and a goroutine.
const maxShards = 255

// Hooks connect a worker to its public wrapper.
type Hooks struct {
	// Wrap makes an endpoint's public face, whose type this package cannot name.
	// It runs without a lock.
	Wrap func(*Endpoint) any
	// Admit vets an incoming endpoint, without a lock. It may be nil.
	Admit func(*Endpoint) error
	msg.Hooks
}

// A Worker owns endpoints, one tag space, handlers and regions.
type Worker struct {
	Messages msg.Domain
	Regions  *region.Table

	group    *progress.Group
	node     *wireup.Node
	settings config.Settings
	log      *slog.Logger
	lines    throttle.Log
	hooks    Hooks
	chooser  choose.Chooser

	mu        sync.Mutex
	closed    bool
	leaving   bool          // Shutdown has begun.
	finished  chan struct{} // It is closed when the first Close returns.
	shards    []*Shard
	maxShards int
	listeners map[*Listener]struct{}
	routes    map[string]*route // They are what Peer knows, by address.
}

// NewWorker resolves the settings and starts a worker.
func NewWorker(s config.Settings, hooks Hooks) (*Worker, error) {
	w, err := newWorker(s, hooks)
	if err != nil {
		return nil, progress.Describe("new worker", nil, err)
	}
	for _, shard := range w.shards {
		shard.Loop.Watch()
	}
	return w, nil
}

func newWorker(s config.Settings, hooks Hooks) (w *Worker, err error) {
	if s, err = config.Resolve(s); err != nil {
		return nil, err
	}
	s.Logger = throttle.Unblocking(s.Logger)
	w = &Worker{
		group: progress.NewGroup(s.Spin), settings: s, log: s.Logger, hooks: hooks,
		chooser:   choose.Chooser{Prefer: choose.ProtocolNamed(s.Protocol), Profile: choose.LoadProfile(s.Profile, s.Logger)},
		maxShards: min(runtime.GOMAXPROCS(0), defaultShards),
		finished:  make(chan struct{}),
		routes:    make(map[string]*route),
		listeners: make(map[*Listener]struct{}),
	}
	if s.Protocol != "" && w.chooser.Prefer == choose.NoProtocol {
		return nil, fmt.Errorf("%s: %q is not a protocol; use one of %s", config.EnvProtocol, s.Protocol, strings.Join(choose.ProtocolNames(), ", "))
	}
	if s.Shards > 0 {
		w.maxShards = min(s.Shards, maxShards)
	}
	w.Messages.Init(w.group, s.MaxBuffered, hooks.Hooks)
	w.Regions = region.NewTable(w.group, func() (transport.Fabric, error) { return withAtomics(w.node.Fabric()) })
	// Shards that were asked for are there from the start, and others come as they are needed.
	for err == nil && len(w.shards) < min(max(s.Shards, 1), w.maxShards) {
		_, err = w.addShard()
	}
	if err == nil {
		w.node, err = wireup.New(s, &w.shards[0].Loop.Set)
	}
	if err != nil {
		for _, shard := range w.shards {
			shard.Loop.Set.Close()
		}
		return nil, err
	}
	return w, nil
}

func withAtomics(fabric transport.Fabric, err error) (transport.Fabric, error) {
	if err == nil && !fabric.Atomics() {
		err = errors.New("the device has no atomics")
	}
	if err != nil {
		return nil, fmt.Errorf("DeviceAtomics needs an RDMA device: %w", err)
	}
	return fabric, nil
}

// Settings returns the settings in force.
func (w *Worker) Settings() map[string]string { return w.settings.Describe() }

// Transports describes every transport.
func (w *Worker) Transports() []wireup.Status { return w.node.Transports() }

// LocalLanes describes this host's ends of the lanes of a transport.
func (w *Worker) LocalLanes(transport string) []bond.LaneInfo { return w.node.LocalLanes(transport) }

// Ranges returns the tables that a link with these limits and costs would have.
func (w *Worker) Ranges(caps transport.Caps) []choose.Range { return w.chooser.Ranges(caps) }

// Push sends the output that is held back in the hope of more.
func (w *Worker) Push() {
	for _, l := range w.group.Loops() {
		l.Lock()
		l.Uncork()
		l.Unlock()
	}
}

// Close closes every endpoint and frees everything. It does not wait for handlers.
func (w *Worker) Close() error { return w.close(context.Background()) }

// close is Close that stops waiting for peers when ctx ends.
func (w *Worker) close(ctx context.Context) error {
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		<-w.finished
		return progress.Describe("close worker", nil, transport.ErrClosed)
	}
	w.closed = true
	defer close(w.finished)
	listeners := slices.Collect(maps.Keys(w.listeners))
	w.mu.Unlock()
	for _, l := range listeners {
		_ = l.Close() // It fails only if another call has closed it meanwhile.
	}
	w.node.Close()

	err := w.closeEndpoints(ctx)
	w.Regions.Close()
	for _, s := range w.shards {
		s.stop()
	}
	w.group.AwaitOffloaded()
	w.node.CloseFabrics()
	for _, s := range w.shards {
		s.Loop.Lock()
		s.Loop.Set.Close()
		s.Loop.Unlock()
	}
	return err
}

// closeEndpoints closes all endpoints at once, and returns the first error.
func (w *Worker) closeEndpoints(ctx context.Context) (first error) {
	var all, closing []*Endpoint
	for _, s := range w.shards {
		s.Loop.Lock()
		s.closed = true
		s.messages.Close()
		for e := range s.endpoints.All {
			if all = append(all, e); e.conn.Err() == nil {
				closing = append(closing, e)
				e.sayBye()
			} else {
				e.endHere()
			}
		}
		s.Loop.Unlock()
	}
	ctx, cancel := context.WithTimeout(ctx, closeTimeout)
	defer cancel()
	for _, e := range closing {
		e.conn.Loop.Lock()
		if err := e.awaitBye(ctx); first == nil {
			first = err
		}
		e.conn.Loop.Unlock()
	}
	// The others owe their peers only an acknowledgement, which is on its way.
	ctx, cancel = context.WithTimeout(ctx, conn.AckTimeout)
	defer cancel()
	for _, e := range all {
		e.conn.Loop.Lock()
		e.AwaitLinkClosed(ctx, "finish closing", conn.AckTimeout)
		e.conn.Loop.Unlock()
	}
	return first
}
