package conn

import (
	"errors"
	"fmt"
	"io"

	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// ErrPeerClosed is why nothing can start once the peer has closed.
var ErrPeerClosed = fmt.Errorf("the peer closed the endpoint: %w", io.EOF)

var (
	errAdmitting  = errors.New("the endpoint cannot be used until Admit has returned")
	errPeerGaveUp = fmt.Errorf("%w: %w", transport.ErrCanceled, ErrPeerClosed)
)

// ending is how far a conn has come towards its end. Either side may close, and the
// link may fail, in any order. The first of these sets err.
type ending struct {
	err                                error
	closedHere, peerClosed, linkFailed bool
}

// Err says why the endpoint has ended, or returns nil.
func (e *ending) Err() error { return e.err }

// ClosedHere reports whether this side has called Close or Abort.
func (e *ending) ClosedHere() bool { return e.closedHere }

// PeerClosed reports whether Bye has arrived.
func (e *ending) PeerClosed() bool { return e.peerClosed }

// LinkFailed reports whether the link is closed, or is about to be.
func (e *ending) LinkFailed() bool { return e.linkFailed }

// NoteClosedHere precedes the End that this side asks for.
func (e *ending) NoteClosedHere() { e.closedHere = true }

// NoteLinkFailed gives the link up.
func (e *ending) NoteLinkFailed() { e.linkFailed = true }

// NotePeerClosed follows a Bye, which says how many arrivals the peer has had.
func (c *Conn) NotePeerClosed(arrivals uint64) {
	c.peerClosed = true
	if arrivals == c.issued {
		c.arrived = c.issued
	}
}

// End stops the queues. Control frames may still be sent.
func (c *Conn) End(cause error) {
	c.err = cause
	c.refresh()
}

// Close frees the link. It must not be called during a poll.
func (c *Conn) Close() {
	link := c.Link
	c.Link, c.linkFailed, c.control = nil, true, controlQueue{}
	c.corked.Remove()
	c.Loop.StopTimer(&c.timer)
	link.Close()
}

// Usable says why no operation can start.
func (c *Conn) Usable() error {
	switch {
	case c.closedHere:
		return transport.ErrClosed
	case c.peerClosed:
		return ErrPeerClosed
	case c.err == nil && c.Link == nil:
		return errAdmitting
	}
	return c.err
}

// Cause is why the operations of an endpoint that has ended fail.
func (c *Conn) Cause() error {
	if progress.IsEOF(c.err) {
		return errPeerGaveUp
	}
	return c.err
}
