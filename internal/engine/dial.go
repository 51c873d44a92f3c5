package engine

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"time"

	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// Dial connects to a listener.
func (w *Worker) Dial(ctx context.Context, addr string) (*Endpoint, error) {
	peer, link, err := w.node.Dial(ctx, addr)
	if err != nil {
		return nil, progress.Describe("dial "+addr, nil, err)
	}
	e := w.newEndpoint(peer)
	if err := e.start(link); err != nil {
		return nil, e.conn.Describe("dial", err)
	}
	return e, nil
}

// The pause after a failed dial doubles from the one to the other.
const (
	minRedial = 10 * time.Millisecond
	maxRedial = time.Second
)

// peers are the endpoints that Peer has made, by address. Worker.mu guards them.
type peers struct {
	byAddr  map[string]*sharedDial
	pruneAt int
}

// A sharedDial is one attempt to reach an address. Its results are set before done is closed.
type sharedDial struct {
	done     chan struct{}
	previous error         // of the attempt before
	pause    time.Duration // before the next attempt, if this one fails
	endpoint *Endpoint
	err      error
	retryAt  time.Time
}

// Peer returns the live endpoint to addr, and dials only if there is none.
func (w *Worker) Peer(ctx context.Context, addr string) (*Endpoint, error) {
	if err := ctx.Err(); err != nil {
		return nil, progress.Describe("dial "+addr, nil, err)
	}
	d := w.dialFor(addr)
	if d == nil {
		return nil, progress.Describe("dial "+addr, nil, transport.ErrClosed)
	}
	select {
	case <-d.done:
		return d.endpoint, d.err
	case <-ctx.Done():
	}
	if d.previous != nil {
		return nil, progress.Describe("dial "+addr, nil, fmt.Errorf("%w; the last attempt: %w", ctx.Err(), d.previous))
	}
	return nil, progress.Describe("dial "+addr, nil, ctx.Err())
}

// dialFor returns the attempt that is under way or has given a live endpoint, or
// starts one. That belongs to no one caller, so no context cancels it.
func (w *Worker) dialFor(addr string) *sharedDial {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := w.peers.byAddr[addr]
	switch {
	case w.closed:
		return nil
	case last == nil:
		last = new(sharedDial)
		w.peers.makeRoom()
	case !isClosed(last.done), last.err == nil && !last.endpoint.hasEnded():
		return last
	}
	d := &sharedDial{done: make(chan struct{}), previous: last.err, pause: minRedial}
	if last.err != nil {
		d.pause = min(2*last.pause, maxRedial)
	}
	w.peers.byAddr[addr] = d
	go func() {
		defer close(d.done)
		if last.endpoint != nil {
			last.endpoint.closeWhenHandled()
		}
		select {
		case <-time.After(time.Until(last.retryAt)):
		case <-w.closing:
		}
		d.endpoint, d.err = w.Dial(context.Background(), addr)
		if d.err != nil {
			// Clients that have lost one server should not all come back at once.
			d.retryAt = time.Now().Add(d.pause/2 + rand.N(d.pause/2))
		}
	}()
	return d
}

// makeRoom now and then forgets the addresses whose dials failed a while ago.
func (p *peers) makeRoom() {
	const least = 64
	if p.byAddr == nil {
		p.byAddr = make(map[string]*sharedDial)
	}
	if len(p.byAddr) >= max(p.pruneAt, least) {
		maps.DeleteFunc(p.byAddr, func(_ string, d *sharedDial) bool {
			return isClosed(d.done) && d.err != nil && time.Since(d.retryAt) > maxRedial
		})
		p.pruneAt = 2 * len(p.byAddr)
	}
}
