package engine

// Peer's memory of addresses. Worker.mu guards it.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// The pause after a failed dial doubles from the one to the other. A dial that
	// has had no answer for the longer is joined by another, since the name may have moved.
	minRedial = 10 * time.Millisecond
	maxRedial = time.Second
	// dialLimit bounds a dial, and so how many are under way for one address.
	dialLimit = 30 * time.Second
)

// A route is what Peer knows of one address. It lasts while it has a live endpoint,
// a dial under way or a recent failure.
type route struct {
	w    *Worker
	addr string

	endpoint *Endpoint
	round    *dialRound
	err      error // It is the error of the last round.
	pause    time.Duration
	nextDial time.Time
}

// A dialRound is the dials that are under way to one address. The first to end decides it.
type dialRound struct {
	ctx      context.Context
	cancel   context.CancelFunc
	done     chan struct{} // It is closed once the results are set.
	endpoint *Endpoint
	err      error
}

// Peer returns the live endpoint to addr, and dials only if there is none.
func (w *Worker) Peer(ctx context.Context, addr string) (*Endpoint, error) {
	var previous error
	for ctx.Err() == nil {
		e, round, err := w.findPeer(addr)
		if round == nil {
			return e, err
		}
		previous = err
		select {
		case <-round.done:
			return round.endpoint, round.err
		case <-time.After(maxRedial):
		case <-ctx.Done():
		}
	}
	err := ctx.Err()
	if previous != nil {
		err = fmt.Errorf("%w; the last attempt: %w", err, previous)
	}
	return nil, progress.Describe("dial "+addr, nil, err)
}

// findPeer returns the live endpoint, or else the last error and any round to wait for.
func (w *Worker) findPeer(addr string) (*Endpoint, *dialRound, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return nil, nil, progress.Describe("dial "+addr, nil, transport.ErrClosed)
	}
	r := w.routes[addr]
	if r == nil {
		r = &route{w: w, addr: addr}
		w.routes[addr] = r
	}
	if r.live() {
		return r.endpoint, nil, nil
	}
	if !time.Now().Before(r.nextDial) {
		r.dial()
	}
	return nil, r.round, r.err
}

func (r *route) live() bool {
	return r.endpoint != nil && !r.endpoint.hasEnded() && !r.endpoint.PeerLeaving()
}

// dial adds a dial to the round. It belongs to no one caller, so no caller's context ends it.
func (r *route) dial() {
	if r.round == nil {
		r.round = &dialRound{done: make(chan struct{})}
		r.round.ctx, r.round.cancel = context.WithTimeout(context.Background(), dialLimit)
	}
	round := r.round
	r.endpoint, r.nextDial = nil, time.Now().Add(maxRedial)
	go func() {
		e, err := r.w.Dial(round.ctx, r.addr)
		if !r.decide(round, e, err) && e != nil {
			_ = e.Close() // Nobody has seen it.
		}
	}()
}

// decide ends a round, and reports whether it was the first to.
func (r *route) decide(round *dialRound, e *Endpoint, err error) bool {
	r.w.mu.Lock()
	defer r.w.mu.Unlock()
	if r.round != round {
		return false
	}
	round.cancel()
	round.endpoint, round.err = e, err
	close(round.done)
	r.round, r.endpoint, r.err = nil, e, err
	if err != nil {
		// Clients that have lost one server should not all come back at once.
		r.pause = min(max(2*r.pause, minRedial), maxRedial)
		r.nextDial = time.Now().Add(r.pause/2 + rand.N(r.pause/2))
		time.AfterFunc(r.pause+maxRedial, r.forget)
		return true
	}
	r.pause, r.nextDial = 0, time.Time{}
	e.conn.Loop.Lock()
	e.dialled = r
	e.conn.Loop.Unlock()
	r.forgetIfUnused()
	return true
}

// forget takes the lock, and drops a route that is of no more use.
func (r *route) forget() {
	r.w.mu.Lock()
	defer r.w.mu.Unlock()
	r.forgetIfUnused()
}

func (r *route) forgetIfUnused() {
	if r.w.routes[r.addr] == r && !r.live() && r.round == nil && time.Since(r.nextDial) >= maxRedial {
		delete(r.w.routes, r.addr)
	}
}
