package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// closeTimeout is how long the peer's library has to confirm a Close.
	closeTimeout = 5 * time.Second
	// ackTimeout is how long a peer's device or library may keep a caller waiting
	// after its context has ended.
	ackTimeout = time.Second
)

// An endpoint ends first, which fails its operations, and loses its link later:
// at once if the link failed, and otherwise after Bye has been acknowledged.
type closing struct {
	closedHere bool // by Close or Abort
	peerClosed bool // Bye has arrived
	confirmed  bool // so has ByeAck
	doomed     bool // the link is to be torn down
	linkErr    error
	lingerEnd  time.Duration // when to stop waiting for the peer
	teardowns  list[op]      // wait for the link to go
}

// isEOF is true only of the bare io.EOF, and not of an error that wraps one.
func isEOF(err error) bool { return err == io.EOF } //nolint:errorlint // as said

// Close ends the endpoint and waits for the peer's library to confirm.
func (e *Endpoint) Close() error {
	e.w.lock()
	defer e.w.unlock()
	switch {
	case e.closedHere:
		return describe("close", e, transport.ErrClosed)
	case e.err != nil || e.link == nil:
		lost := e.err != nil && !e.peerClosed && e.arrived < e.issued
		e.endHere()
		if lost {
			return describe("close", e, e.err)
		}
		return nil
	}
	e.sayBye()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	return e.awaitBye(ctx)
}

// Abort ends the endpoint without a word to the peer.
func (e *Endpoint) Abort() {
	e.w.lock()
	defer e.w.unlock()
	// A peer that has closed is still owed the acknowledgement that its Close waits for.
	if e.endHere(); !e.peerClosed {
		e.Fail(transport.ErrClosed)
	}
}

func (e *Endpoint) endHere() {
	e.closedHere = true
	e.end(transport.ErrClosed)
	e.dropMessages()
	e.stream.drop()
}

func (e *Endpoint) sayBye() {
	e.endHere()
	e.linger()
	e.postAlways(transport.Header{Op: wire.Bye, A: e.arrivals}, nil)
}

func (e *Endpoint) linger() { e.lingerEnd = e.w.now() + closeTimeout + ackTimeout }

func (e *Endpoint) awaitBye(ctx context.Context) error {
	e.awaitTeardown(ctx, "confirm", closeTimeout)
	if e.confirmed || e.peerClosed {
		return nil
	}
	return describe("close", e, e.linkErr)
}

// awaitTeardown waits until the link has gone, by force if ctx ends first.
func (e *Endpoint) awaitTeardown(ctx context.Context, task string, limit time.Duration) {
	if e.link == nil {
		return
	}
	w := e.w
	o := w.newOp(opClose, e)
	e.teardowns.push(&o.queue, o)
	if w.wait(ctx, o) != nil {
		e.Fail(fmt.Errorf("%w: it did not %s within %v", transport.ErrPeerLost, task, limit))
		e.teardown()
	}
	w.freeOp(o)
}

func (e *Endpoint) onBye(arrivals uint64) {
	if e.peerClosed {
		return
	}
	e.peerClosed = true
	if arrivals == e.issued {
		e.arrived = e.issued
	}
	if e.err == nil {
		e.end(io.EOF)
		e.linger()
	}
	e.postAlways(transport.Header{Op: wire.ByeAck}, nil)
}

func (e *Endpoint) onByeAck() {
	if e.err == nil {
		e.broke("it acknowledged a close that was not sent")
		return
	}
	e.confirmed = true
	e.Fail(transport.ErrClosed)
}

// Fail implements [transport.Receiver], and is how the engine gives up a link too.
func (e *Endpoint) Fail(err error) {
	if e.doomed {
		return
	}
	if errors.Is(err, io.EOF) { // which to callers would mean an orderly close
		err = fmt.Errorf("%w: its connection ended without a close", transport.ErrPeerLost)
	}
	if !errors.Is(err, transport.ErrPeerLost) && !e.closedHere {
		err = fmt.Errorf("%w: %w", transport.ErrPeerLost, err)
	}
	e.doomed, e.linkErr = true, err
	if e.err == nil {
		e.route.counts.lost++
		e.w.log.Debug("peer lost", "peer", e.peer.Remote, "reason", err)
	}
	e.end(err)
	if e.link != nil {
		e.stir()
	}
}

// end fails everything that is unfinished. What has arrived stays receivable.
func (e *Endpoint) end(cause error) {
	if e.err != nil {
		return
	}
	w := e.w
	e.err = cause
	close(e.done)
	if e.peerClosed {
		cause = errPeerGaveUp
	}
	e.flushedBeforeBye = e.peerClosed && e.nothingUnflushed()
	e.losePartial(cause)
	for _, m := range e.incoming {
		e.loseOffer(m, cause)
	}
	for _, o := range w.posted.Naming(&e.asPosted) {
		w.cancel(o, e.err)
	}
	e.stream.end(e)
	for _, o := range e.live.values() {
		switch {
		case o.ep != e || !o.member.listed() || o.ending: // an earlier one took it along
		case o.kind == opFlush && e.flushedBeforeBye:
			w.finish(o, e.takeFault())
		default:
			w.cancel(o, cause)
		}
	}
	e.releaseRemotes()
	e.closeCredit()
	e.refresh()
}

// teardown frees the link of an endpoint that has ended. It must not be called
// during a poll.
func (e *Endpoint) teardown() {
	if e.link == nil {
		return
	}
	w, link := e.w, e.link
	e.link = nil
	if e.confirmed {
		link.Flush() // an acknowledgement of the peer's own Bye may be waiting
	}
	link.Close()
	e.closeSideLinks()
	e.dropGrants()
	e.dropControl()
	e.member.remove()
	e.route.counts.closed++
	for _, o := range e.live.values() {
		o.lent = false // no device reaches its buffer any more
	}
	w.settleDeferred()
	e.outgoing, e.incoming, e.asked = nil, nil, nil
	for o := e.teardowns.first(); o != nil; o = e.teardowns.first() {
		o.queue.remove()
		w.complete(o)
	}
}
