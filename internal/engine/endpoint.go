package engine

import (
	"fmt"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/engine/rma"
	"github.com/weft-hpc/weft/internal/engine/stream"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An Endpoint is a connection to one other worker. It is its link's
// [transport.Receiver], and has the Receive of its messages, which passes on to
// Dispatch whatever is not one of the short ones.
type Endpoint struct {
	msg.Messages
	OneSided rma.OneSided
	Stream   stream.Stream

	conn conn.Conn
	path move.Path
	closing
	unaccepted backlogPlace

	worker  *Worker
	shard   *Shard
	member  list.Node[*Endpoint]
	peer    wireup.Peer
	dialled *route    // It is set if Peer has made the endpoint.
	counted count.Set // what the shard's totals have of the conn's counts
}

// newEndpoint runs without a lock. Start must follow.
func (w *Worker) newEndpoint(peer wireup.Peer) *Endpoint {
	s := w.place(&peer)
	e := &Endpoint{worker: w, shard: s, peer: peer}
	e.conn.Init(&s.Env, e, peer.Remote)
	e.path.Init(&e.conn, &s.transfers, &e.OneSided)
	e.Init(&s.messages, &e.path)
	e.OneSided.Init(&s.oneSided, &e.path, &e.Messages)
	e.Stream.Init(&s.streams, &e.conn)
	e.done = make(chan struct{})
	e.conn.Publish(w.hooks.Wrap(e))
	return e
}

// start takes the lock, and begins to serve the link, which it owns even if it
// fails. With a nil link it only ends the endpoint.
func (e *Endpoint) start(link transport.Link) error {
	s, l := e.shard, &e.conn
	s.Loop.Lock()
	defer s.Loop.Unlock()
	s.starting.Add(-1)
	switch {
	case s.closed:
		e.end(transport.ErrClosed)
	case link == nil:
		e.end(fmt.Errorf("%w: the handshake did not finish", transport.ErrPeerLost))
	case l.Err() == nil:
		if err := link.Start(&s.Loop.Set, e); err != nil {
			e.end(fmt.Errorf("%w: %w", transport.ErrPeerLost, err))
		}
	}
	if l.Err() != nil {
		if s.load.Add(-1); link != nil {
			l.Discard(link)
		}
		return l.Err()
	}
	l.Start(link, e.worker.routeFor(s, link, &e.peer), e.peer.Timeout)
	e.path.Start()
	e.Start(e.peer.RoundTrip)
	s.endpoints.Push(&e.member, e)
	l.Count(count.EndpointsOpened, 1)
	s.Loop.Attend()
	return nil
}

// Dispatch implements [conn.Owner].
func (e *Endpoint) Dispatch(h transport.Header, payload []byte) {
	l := &e.conn
	switch l.Loop.Moved(len(payload)); {
	case l.LinkFailed():
	case h.Op == wire.Bye && l.Err() == nil && e.path.Writing():
		e.byeAfterWrites(h)
	case h.Op == wire.Bye:
		e.onBye(h)
	case h.Op == wire.ByeAck:
		e.onByeAck()
	case l.Err() != nil && h.Op != wire.Fault, h.Op == wire.Keepalive: // A Close still has to hear of refused puts.
	case e.Messages.Dispatch(h, payload), e.OneSided.Dispatch(h, payload):
	case e.Stream.Dispatch(h, payload):
		e.weigh()
	case e.path.DispatchGPU(h, payload, e):
	default:
		l.Broke(fmt.Sprintf("unknown frame %#x", h.Op))
	}
}

// ToGPU implements [move.GPUReceiver].
func (e *Endpoint) ToGPU(h transport.Header, data []byte) bool {
	if h.Op == wire.Data {
		return e.DataToGPU(h, data)
	}
	return e.OneSided.ToGPU(h, data)
}

// Place implements [transport.Receiver].
func (e *Endpoint) Place(h transport.Header, n int) []byte {
	if e.conn.Err() != nil {
		return nil
	}
	cpu.RaceAcquire()
	if n = min(n, 2*e.conn.Loop.Budget()); h.Op == wire.Put || h.Op == wire.GetData || h.Op == wire.SpanData {
		return e.OneSided.Place(h, n)
	}
	if h.Op == wire.StreamData {
		return e.Stream.Place(h, n)
	}
	if h.Op == wire.Staged {
		return e.path.PlaceStaged(n)
	}
	return e.PlaceData(h, n)
}

// Writable implements [transport.Receiver].
func (e *Endpoint) Writable() { e.conn.Schedule() }

// Trim implements [conn.Owner].
func (e *Endpoint) Trim() {
	e.Messages.Trim()
	e.OneSided.Trim()
	e.Stream.Trim()
	e.path.Trim()
}

// Public returns what Hooks.Wrap returned.
func (e *Endpoint) Public() any { return e.conn.Peer.Public }

// Peer describes the other end.
func (e *Endpoint) Peer() *wireup.Peer { return &e.peer }

// WithLink calls f under the lock. The link is nil before the start and after the teardown.
func (e *Endpoint) WithLink(f func(transport.Link)) {
	e.conn.Loop.Lock()
	defer e.conn.Loop.Unlock()
	f(e.conn.Link)
}

// Done is closed when the endpoint has ended.
func (e *Endpoint) Done() <-chan struct{} { return e.done }

func (e *Endpoint) hasEnded() bool { return isClosed(e.done) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Err says why the endpoint has ended, or returns nil.
func (e *Endpoint) Err() error {
	l := &e.conn
	l.Loop.Lock()
	defer l.Loop.Unlock()
	if l.Err() == nil || progress.IsEOF(l.Err()) {
		return l.Err()
	}
	return l.Describe("endpoint", l.Err())
}
