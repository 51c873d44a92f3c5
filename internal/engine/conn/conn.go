// Package conn is one link as an endpoint uses it: the control queue, the queues
// of work that take turns on it, batching and keepalives. Everything here runs
// under the lock of the conn's loop.
package conn

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// AckTimeout is how long a peer's device or library may keep a caller waiting
// after its context has ended.
const AckTimeout = time.Second

// An Env is what the conns of one shard share.
type Env struct {
	Loop        progress.Loop
	Buffers     memory.Buffers
	Log         *slog.Logger
	PeerTimeout time.Duration

	scratch []byte
}

// Init needs no lock.
func (e *Env) Init(log *slog.Logger, peerTimeout time.Duration) {
	e.Log, e.PeerTimeout, e.scratch = log, peerTimeout, make([]byte, 0, transport.MinFrame)
}

// Scratch returns an empty slice to append one payload to. It lasts until the next call.
func (e *Env) Scratch() []byte { return e.scratch }

// An Owner is the endpoint that a conn belongs to.
type Owner interface {
	// Dispatch handles a frame that no short path has taken.
	Dispatch(h transport.Header, payload []byte)
	// Fail ends the endpoint and gives up the link. Operations are cancelled only
	// later, by a task, so the caller finds its records as they were.
	Fail(err error)
	// AwaitLinkClosed waits until the link has gone. If ctx ends first it gives the
	// link up, since the peer did not do the task within the limit.
	AwaitLinkClosed(ctx context.Context, task string, limit time.Duration)
	// Trim is called about once a second, to give back what is idle.
	Trim()
}

// A Conn carries an endpoint's frames.
type Conn struct {
	Link transport.Link // nil before Start and after Close
	Loop *progress.Loop

	ShortSendLimit  int  // the longest message that may go straight to the link, or -1
	CanBypassQueues bool // a one-sided operation or a stream's write may too
	Batches         bool
	heard           bool // a frame has arrived since liveness was last checked
	ledger

	Route   *choose.Route
	Counts  count.Set
	Peer    progress.Peer
	Instant progress.Instant

	ending

	Env   *Env
	Owner Owner

	control controlQueue
	queues
	batching
	liveness
	task list.Node[progress.Task]
}

// Init readies a conn that has no link yet. It needs no lock.
func (c *Conn) Init(env *Env, owner Owner, addr net.Addr) {
	c.Peer = progress.Peer{Addr: addr}
	c.Env, c.Loop, c.Owner, c.ShortSendLimit = env, &env.Loop, owner, -1
	c.Instant.Init(&c.Peer)
}

// Publish gives the conn the endpoint's public face, whose type this package cannot name.
func (c *Conn) Publish(public any) { c.Peer = progress.Peer{Addr: c.Peer.Addr, Public: public} }

// Count adds n to a counter.
func (c *Conn) Count(counter count.Counter, n int) { c.Counts[counter] += uint64(n) }

// Start begins to use a link that has been started.
func (c *Conn) Start(link transport.Link, route *choose.Route, peerTimeout time.Duration) {
	c.Link, c.Route, c.Batches = link, route, route.Caps.Batches
	if !c.Batches {
		c.deferrer, _ = link.(transport.Deferrer)
	}
	c.watchLiveness(peerTimeout)
	c.refresh()
}

// Describe names an operation and the peer. It needs no lock.
func (c *Conn) Describe(operation string, err error) error {
	return progress.Describe(operation, &c.Peer, err)
}

// Broke ends an endpoint whose peer sent what no correct peer sends.
func (c *Conn) Broke(what string) {
	err := fmt.Errorf("%w: %w: %s", transport.ErrPeerLost, transport.ErrProtocol, what)
	c.Env.Log.Warn("dropping a peer", "peer", c.Peer.Addr, "reason", err)
	c.Owner.Fail(err)
}

// Debug logs a choice that concerns the peer.
func (c *Conn) Debug(what string, reason error) {
	c.Env.Log.Debug(what, "peer", c.Peer.Addr, "reason", reason)
}

// Schedule has the queues looked at.
func (c *Conn) Schedule() { c.Loop.Schedule(&c.task, c) }

// Step implements [progress.Task].
func (c *Conn) Step(budget int) bool {
	if !c.linkFailed && c.Link != nil {
		c.pump(budget)
		c.FlushNow()
	}
	return false
}
