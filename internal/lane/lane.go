// Package lane is one link as an endpoint uses it: the control queue, the queues
// of work that take turns on it, batching and keepalives. Everything here runs
// under the lock of the lane's loop.
package lane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/count"
	"github.com/weft-hpc/weft/internal/list"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// AckTimeout is how long a peer's device or library may keep a caller waiting
// after its context has ended.
const AckTimeout = time.Second

// ErrPeerClosed is why nothing can start once the peer has closed.
var ErrPeerClosed = fmt.Errorf("the peer closed the endpoint: %w", io.EOF)

var (
	errAdmitting  = errors.New("the endpoint cannot be used until Admit has returned")
	errPeerGaveUp = fmt.Errorf("%w: %w", transport.ErrCanceled, ErrPeerClosed)
)

// An Env is what the lanes of one shard share.
type Env struct {
	Loop        progress.Loop
	Buffers     memory.Buffers
	Scratch     []byte // for encoding one payload
	Log         *slog.Logger
	PeerTimeout time.Duration
}

// An Owner is the endpoint that a lane belongs to.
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

// A Lane carries an endpoint's frames.
type Lane struct {
	Link transport.Link // nil before Start and after Close
	Loop *progress.Loop

	ShortSendLimit  int  // the longest message that may go straight to the link, or -1
	CanBypassQueues bool // a one-sided operation or a stream's write may too
	Batches         bool
	Heard           bool // a frame has arrived since liveness was last checked
	Ledger

	Route   *choose.Route
	Counts  count.Set
	Peer    progress.Peer
	Instant progress.Instant

	Err        error // why the endpoint has ended
	ClosedHere bool  // by Close or Abort
	PeerClosed bool  // Bye has arrived
	LinkFailed bool  // the link is to be closed
	Features   uint64

	Env   *Env
	Owner Owner

	control controlQueue
	queues
	batching
	liveness
	task list.Node[progress.Task]
}

// Init readies a lane that has no link yet. It needs no lock.
func (l *Lane) Init(env *Env, owner Owner) {
	l.Env, l.Loop, l.Owner, l.ShortSendLimit = env, &env.Loop, owner, -1
	l.Instant.Init(&l.Peer)
}

// Start begins to use a link that has been started.
func (l *Lane) Start(link transport.Link, route *choose.Route, peerTimeout time.Duration) {
	l.Link, l.Route, l.Batches = link, route, route.Caps.Batches
	l.watchLiveness(peerTimeout)
	l.refresh()
}

// End stops the queues. Control frames may still be sent.
func (l *Lane) End(cause error) {
	l.Err = cause
	l.refresh()
}

// Close frees the link. It must not be called during a poll.
func (l *Lane) Close() {
	link := l.Link
	l.Link, l.LinkFailed, l.control = nil, true, controlQueue{}
	l.corked.Remove()
	l.Loop.StopTimer(&l.timer)
	link.Close()
}

// Usable says why no operation can start.
func (l *Lane) Usable() error {
	switch {
	case l.ClosedHere:
		return transport.ErrClosed
	case l.PeerClosed:
		return ErrPeerClosed
	case l.Err == nil && l.Link == nil:
		return errAdmitting
	}
	return l.Err
}

// Cause is why the operations of an endpoint that has ended fail.
func (l *Lane) Cause() error {
	if progress.IsEOF(l.Err) {
		return errPeerGaveUp
	}
	return l.Err
}

// Describe names an operation and the peer. It needs no lock.
func (l *Lane) Describe(operation string, err error) error {
	return progress.Describe(operation, &l.Peer, err)
}

// Broke ends an endpoint whose peer sent what no correct peer sends.
func (l *Lane) Broke(what string) {
	err := fmt.Errorf("%w: %w: %s", transport.ErrPeerLost, transport.ErrProtocol, what)
	l.Env.Log.Warn("dropping a peer", "peer", l.Peer.Addr, "reason", err)
	l.Owner.Fail(err)
}

// Debug logs a choice that concerns the peer.
func (l *Lane) Debug(what string, reason error) {
	l.Env.Log.Debug(what, "peer", l.Peer.Addr, "reason", reason)
}

// Schedule has the queues looked at.
func (l *Lane) Schedule() { l.Loop.Schedule(&l.task, l) }

// Step implements [progress.Task].
func (l *Lane) Step(budget int) bool {
	if !l.LinkFailed && l.Link != nil {
		l.pump(budget)
		l.FlushNow()
	}
	return false
}
