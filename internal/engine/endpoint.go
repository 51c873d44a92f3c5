package engine

import (
	"fmt"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/match"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wireup"
)

// An Endpoint is a connection to one other worker. Each group of its fields is
// declared in the file that works on it.
type Endpoint struct {
	// Public is what Hooks.Wrap returned.
	Public any

	w     *Worker
	link  transport.Link // nil before start and after teardown
	route *route
	err   error // why the endpoint has ended

	output
	flow
	asPosted     match.Source[*op]
	asUnexpected match.Source[*message]
	partial      partialMessage
	liveness
	inbox
	offers
	ordering
	questions
	grants
	remotes
	sideLinks
	stream stream
	closing

	used    bool     // an offer or an Open has arrived
	live    list[op] // every op that end must cancel, but for posted receives
	member  node[Endpoint]
	choices choose.Cache
	shared  transport.PeerMemory
	rdma    transport.RDMA
	peer    wireup.Peer
	done    chan struct{}
	instant op // stands for the requests that were complete when they started
}

// newEndpoint runs without the lock.
func (w *Worker) newEndpoint(peer wireup.Peer) *Endpoint {
	e := &Endpoint{
		w:            w,
		asPosted:     match.NewSource[*op](),
		asUnexpected: match.NewSource[*message](),
		peer:         peer,
		done:         make(chan struct{}),
	}
	e.quick = -1
	e.instant.w, e.instant.ep, e.instant.instant = w, e, true
	e.Public = w.hooks.Wrap(e)
	return e
}

// start begins to serve the link, which it owns even if it fails.
func (e *Endpoint) start(link transport.Link) error {
	w := e.w
	if w.closed {
		e.end(transport.ErrClosed)
	}
	if e.err == nil {
		if err := link.Start(&w.set, e); err != nil {
			e.end(fmt.Errorf("%w: %w", transport.ErrPeerLost, err))
		}
	}
	if e.err != nil {
		link.Close()
		return e.err
	}
	e.link, e.shared, e.rdma = link, link.PeerMemory(), link.RDMA()
	if e.rdma != nil {
		w.fabric = e.rdma.Fabric()
	}
	e.route = w.routeFor(link.Caps())
	e.batches = e.route.caps.Batches
	e.openCredit()
	e.watchLiveness()
	e.refresh()
	w.endpoints.push(&e.member, e)
	e.route.counts.opened++
	w.alert()
	return nil
}

// usable says why no operation can start.
func (e *Endpoint) usable() error {
	switch {
	case e.closedHere:
		return transport.ErrClosed
	case e.peerClosed:
		return errPeerClosed
	case e.err == nil && e.link == nil:
		return errAdmitting
	}
	return e.err
}

// Worker returns the endpoint's worker.
func (e *Endpoint) Worker() *Worker { return e.w }

// Peer describes the other end.
func (e *Endpoint) Peer() *wireup.Peer { return &e.peer }

// Done is closed when the endpoint has ended.
func (e *Endpoint) Done() <-chan struct{} { return e.done }

// Err says why the endpoint has ended, or returns nil.
func (e *Endpoint) Err() error {
	e.w.lock()
	defer e.w.unlock()
	if e.err == nil || isEOF(e.err) {
		return e.err
	}
	return describe("endpoint", e, e.err)
}
