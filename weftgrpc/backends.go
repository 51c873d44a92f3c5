package weftgrpc

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
)

// backends keeps an endpoint to each of a client's addresses, and hands them out in turn.
type backends struct {
	all  []*backend
	turn atomic.Uint32

	mu      sync.Mutex
	changed chan struct{} // This is closed and replaced whenever a backend has looked.
}

type backend struct {
	addr    string
	ep      atomic.Pointer[weft.Endpoint] // This is nil while it is down. Its watch stores it, and pick loads it.
	refused chan struct{}                 // This asks its watch to look again.

	// These are under the mutex of backends.
	looks int   // This counts the calls of Peer that have returned.
	err   error // This is what the last one gave.
}

// startBackends dials every address, and goes on doing so until ctx ends or w is closed.
func startBackends(ctx context.Context, w *weft.Worker, addrs []string, o observers) *backends {
	s := &backends{changed: make(chan struct{})}
	for _, addr := range addrs {
		s.all = append(s.all, &backend{addr: addr, refused: make(chan struct{}, 1)})
	}
	for _, b := range s.all {
		go s.watch(ctx, w, b, o)
	}
	return s
}

// watch asks Peer again after each loss, refusal or failure. Peer paces the dials, and gives the
// same endpoint if the server is busy, but dials anew if that is shutting down.
func (s *backends) watch(ctx context.Context, w *weft.Worker, b *backend, o observers) {
	var last *weft.Endpoint
	var pause time.Duration
	ended := func() {}
	defer func() { ended() }()
	for {
		ep, err := w.Peer(ctx, b.addr)
		if ctx.Err() != nil {
			ep, err = nil, ctx.Err()
		}
		if ep != last {
			ended()
			last, ended = ep, func() {}
			if ep != nil {
				_, ended = o.connected(ep, true)
			}
		}
		s.mu.Lock()
		b.ep.Store(ep)
		b.looks, b.err = b.looks+1, err
		close(s.changed)
		s.changed = make(chan struct{})
		s.mu.Unlock()
		if isFinal(err) {
			return
		}
		var lost <-chan struct{}
		var retry <-chan time.Time
		if err == nil {
			lost, pause = ep.Done(), 0
		} else {
			pause = min(pause+pause/2+5*time.Millisecond, 250*time.Millisecond)
			retry = time.After(pause)
		}
		select {
		case <-lost:
			b.ep.Store(nil)
		case <-retry:
		case <-b.refused:
		case <-ctx.Done():
		}
	}
}

// isFinal reports whether an error of Peer means that the client or its worker is closed.
func isFinal(err error) bool {
	return errors.Is(err, weft.ErrClosed) || errors.Is(err, context.Canceled)
}

// An attempt is an endpoint, and the backend that had it.
type attempt struct {
	backend *backend
	ep      *weft.Endpoint
}

// refusals are the endpoints that have not run an RPC, and the last one's reason.
type refusals struct {
	eps []*weft.Endpoint
	err error
}

// add reports whether err allows the RPC to go elsewhere.
func (r *refusals) add(a attempt, err error) bool {
	if !errors.Is(err, weft.ErrNotRun) {
		return false
	}
	r.eps, r.err = append(r.eps, a.ep), err
	a.backend.lookAgain()
	return true
}

func (b *backend) lookAgain() {
	select {
	case b.refused <- struct{}{}:
	default:
	}
}

func (s *backends) next(r *refusals) (attempt, bool) {
	for range s.all {
		var turn uint32
		if len(s.all) > 1 {
			turn = s.turn.Add(1) % uint32(len(s.all))
		}
		if a, ok := s.all[turn].usable(r); ok {
			return a, true
		}
	}
	for _, b := range s.all { // Other goroutines may have taken the turns of those that are up.
		if a, ok := b.usable(r); ok {
			return a, true
		}
	}
	return attempt{}, false
}

func (b *backend) usable(r *refusals) (attempt, bool) {
	ep := b.ep.Load()
	return attempt{b, ep}, ep != nil && !slices.Contains(r.eps, ep)
}

// pick returns an endpoint that has not refused the RPC. If there is none it waits until
// Peer has been asked anew for every address, or until a
// server that refused turns out to be merely busy. With waitForReady no failed dial ends it.
func (s *backends) pick(ctx context.Context, r *refusals, waitForReady bool) (attempt, error) {
	if a, ok := s.next(r); ok {
		return a, nil
	}
	if len(s.all) == 0 {
		return attempt{}, status.Error(codes.Unavailable, "weftgrpc: the client was given no address")
	}
	looks := make([]int, len(s.all))
	s.mu.Lock()
	for i, b := range s.all {
		looks[i] = b.looks
		b.lookAgain()
	}
	for {
		changed, verdict := s.changed, s.verdict(looks, r, waitForReady)
		s.mu.Unlock()
		if a, ok := s.next(r); ok {
			return a, nil
		}
		if verdict != nil {
			return attempt{}, verdict
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return attempt{}, s.gaveUp(ctx.Err())
		}
		s.mu.Lock()
	}
}

// verdict returns why an RPC that has no endpoint should fail, or nil if it should wait.
func (s *backends) verdict(looks []int, r *refusals, waitForReady bool) error {
	var failures []error
	for i, b := range s.all {
		switch {
		case isFinal(b.err):
			return errClientClosed
		case b.looks == looks[i]:
		case b.err != nil:
			failures = append(failures, b.err)
		case slices.Contains(r.eps, b.ep.Load()):
			return transportError(r.err)
		}
	}
	if len(failures) < len(s.all) || waitForReady {
		return nil
	}
	return &causedError{status.Newf(codes.Unavailable, "weftgrpc: no server is up: %v", failures[0]), weft.ErrNotRun}
}

// gaveUp adds to a context's error why no server could be reached meanwhile.
func (s *backends) gaveUp(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.all {
		if b.err != nil {
			return status.Errorf(status.FromContextError(err).Code(), "%v while no server was up: %v", err, b.err)
		}
	}
	return transportError(err)
}
