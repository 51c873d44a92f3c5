package rc

import (
	"fmt"
	"sync"

	"github.com/weft-hpc/weft/internal/transport"
)

// setup is the part of a fabric that slow calls use without the set's lock.
type setup struct {
	// Each call into the device shares it, and Close takes it. Nobody asks for the
	// set's lock while sharing it.
	calls  sync.RWMutex
	closed bool

	mu          sync.Mutex // guards the rest
	unconnected map[*link]struct{}
	memory      []Memory // the fabric's own
	pairs       int      // queue pairs, connected or not
	receives    int      // shared buffers
	down        bool     // the port
	failure     error
}

// enter keeps the device open until leave, and reports false if it is closed.
func (s *setup) enter() bool {
	s.calls.RLock()
	if s.closed {
		s.calls.RUnlock()
		return false
	}
	return true
}

func (s *setup) leave() { s.calls.RUnlock() }

// close waits for the calls under way, and frees the links that were never connected.
func (s *setup) close() {
	s.calls.Lock()
	defer s.calls.Unlock()
	s.closed = true
	for l := range s.unconnected {
		l.discard()
	}
}

func (s *setup) keep(m Memory) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.memory = append(s.memory, m)
}

func (s *setup) unpin() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.memory {
		m.Close()
	}
	s.memory = nil
}

// Err implements [transport.Fabric].
func (f *Fabric) Err() error {
	f.setup.mu.Lock()
	defer f.setup.mu.Unlock()
	return f.setup.failure
}

// Down reports whether the port is, as far as a poll has learnt. It needs no lock.
func (f *Fabric) Down() bool {
	f.setup.mu.Lock()
	defer f.setup.mu.Unlock()
	return f.setup.down
}

// claimPair counts one more queue pair, or says why there can be none.
func (f *Fabric) claimPair() error {
	s := &f.setup
	s.mu.Lock()
	defer s.mu.Unlock()
	switch each := f.limits.PairReceives; {
	case s.failure != nil:
		return s.failure
	case s.down:
		return &Unusable{Reason: "port " + f.cfg.Port.Name + " is down", Fix: "check its cable and the switch"}
	case (s.pairs+1)*each > f.limits.Receives:
		return &Unusable{
			Reason: fmt.Sprintf("%d endpoints use all %d receives of a device that cannot share them", s.pairs, f.limits.Receives),
			Fix:    "raise receives in WEFT_RDMA",
		}
	}
	s.pairs++
	return nil
}

func (f *Fabric) returnPair() {
	f.setup.mu.Lock()
	defer f.setup.mu.Unlock()
	f.setup.pairs--
}

// newLink makes a queue pair with the memory that is its link's alone.
func (f *Fabric) newLink() (_ *link, err error) {
	if !f.setup.enter() {
		return nil, transport.ErrClosed
	}
	defer f.setup.leave()
	if err := f.claimPair(); err != nil {
		return nil, err
	}
	l := &link{f: f, caps: f.limits.Caps(), receives: &f.receives}
	own := f.limits.PairReceives
	if l.memory, err = newSlab(f.dev, lineSize+reserveSize+own*bufferStride); err == nil {
		if l.qp, err = f.dev.NewQueuePair(); err != nil {
			l.memory.Close()
		}
	}
	if err != nil {
		f.returnPair()
		return nil, err
	}
	l.scratch, l.reserve.ring = l.memory.take(lineSize)[:8], l.memory.take(reserveSize)
	if own > 0 {
		l.receives = new(receivePool)
		l.receives.add(l.memory, own)
	}
	f.setup.mu.Lock()
	defer f.setup.mu.Unlock()
	f.setup.unconnected[l] = struct{}{}
	return l, nil
}

// discard frees a link that never joined the fabric.
func (l *link) discard() {
	l.qp.Close()
	l.memory.Close()
	l.f.returnPair()
	l.f.setup.forget(l)
}

func (s *setup) forget(l *link) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unconnected, l)
}
