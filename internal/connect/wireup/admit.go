package wireup

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// Admit decides on a peer that has authenticated and has a transport. It is called
// concurrently, without the set's lock. Unless it fails, start is then called
// once: with the link, or with nil if the handshake failed after all or the
// listener closed. A call of start may come after [Listener.Close]. Links are
// started in the order in which their diallers were welcomed.
//
// RDMA asks before it lets the peer's device in. If that transport then fails, the
// same peer is asked about again under the next.
type Admit func(Peer) (start func(transport.Link), err error)

// ErrBusy is what Admit returns, and the dialler then gets, if there is no room for the peer.
var ErrBusy = fmt.Errorf("%w: the listener's backlog is full", syscall.ECONNREFUSED)

// admission is the state of a listener's decision on one handshake.
type admission struct {
	listener *Listener
	start    func(transport.Link) // owed a call, unless nil
	admitted string               // the transport for which start stands
}

// admit has a listener decide on the peer, unless it has for this transport
// already. It tells a refused dialler so. On a dialler it does nothing.
func (h *handshake) admit() (err error) {
	l := h.listener
	if l == nil || h.start != nil && h.admitted == h.peer.Transport {
		return nil
	}
	h.settle(nil)
	start, err := h.ask()
	_ = h.raw.SetDeadline(time.Now().Add(h.node.limits.negotiate))
	switch {
	case err == nil:
		h.start, h.admitted = start, h.peer.Transport
		return nil
	case l.ctx.Err() != nil:
		return transport.ErrClosed
	case errors.Is(err, ErrBusy):
		_ = h.send(message{kind: kindRefusal}.withReason("the listener's backlog is full").with(tagBusy, nil))
		return because(causeBacklog, err)
	}
	// The application's reason may tell more than a refused peer should learn.
	return because(causeAdmit, fmt.Errorf("%w: %w", h.refuse(nil, "the listener did not admit the dialler"), err))
}

// settle makes the call of start that is owed, if any.
func (h *handshake) settle(link transport.Link) {
	if start := h.start; start != nil {
		h.start = nil
		start(link)
	}
}

// welcomes is the line of a listener's handshakes, from their welcome to their start. Without it,
// a dialler that has had its welcome could finish another dial before the first has started here.
type welcomes struct{ last atomic.Pointer[chan struct{}] }

// join returns a channel that is closed once those ahead have started, and the caller's own.
func (w *welcomes) join() (ahead <-chan struct{}, started chan struct{}) {
	started = make(chan struct{})
	if last := w.last.Swap(&started); last != nil {
		return *last, started
	}
	nobody := make(chan struct{})
	close(nobody)
	return nobody, started
}

// holdLimit is how long held messages wait for a verdict, with which they could share a packet.
const holdLimit = 10 * time.Millisecond

// ask calls admit. One that may take its time has a goroutine of its own, which the listener's end leaves behind.
func (h *handshake) ask() (func(transport.Link), error) {
	ctx, admit, peer := h.listener.ctx, h.listener.admit, h.peer
	if prompt := h.listener.prompt; prompt != nil && prompt() {
		return admit(peer)
	}
	type verdict struct {
		start func(transport.Link)
		err   error
	}
	answer := make(chan verdict)
	go func() {
		start, err := admit(peer)
		select {
		case answer <- verdict{start, err}:
		case <-ctx.Done():
			if err == nil {
				start(nil)
			}
		}
	}()
	for slow := time.After(holdLimit); ; {
		select {
		case v := <-answer:
			return v.start, v.err
		case <-slow:
			_ = h.flush() // The next write fails too.
		case <-ctx.Done():
			return nil, transport.ErrClosed
		}
	}
}
