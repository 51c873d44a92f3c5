// Package transporttest is the suite that every transport passes. It checks the
// promises of package transport and probes each limit that a link declares.
package transporttest

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

// An End is a link that has not been started, and an open, unlocked set of its own.
type End struct {
	Link transport.Link
	Set  *poll.Set
}

// NewSet returns an open set that is closed when the test ends.
func NewSet(t testing.TB) *poll.Set {
	t.Helper()
	set := new(poll.Set)
	must(t, set.Open())
	t.Cleanup(set.Close)
	return set
}

// Run tests a fresh connection for each promise, and skips the abilities that
// the link lacks. It closes the links before connect's own clean-up runs.
func Run(t *testing.T, connect func(t *testing.T) (a, b End)) {
	for _, c := range []struct {
		name      string
		test      func(*pair)
		unstarted bool
	}{
		{name: "Caps", test: testCaps},
		{name: "Sizes", test: testSizes},
		{name: "Headers", test: testHeaders},
		{name: "Traffic", test: testTraffic},
		{name: "LateStart", test: testLateStart, unstarted: true},
		{name: "Place", test: testPlace},
		{name: "Pause", test: testPause},
		{name: "RefuseSmall", test: refusal(bySend, 8)},
		{name: "RefuseSend", test: refusal(bySend, largest)},
		{name: "RefuseReserve", test: refusal(byReserve, largest)},
		{name: "RefuseGather", test: refusal(byGather, largest)},
		{name: "PingPong", test: testPingPong},
		{name: "Idle", test: testIdle},
		{name: "Tick", test: testTick},
		{name: "Close", test: testClose},
		{name: "CloseUnstarted", test: testCloseUnstarted, unstarted: true},
		{name: "CloseWhileRefused", test: testCloseWhileRefused},
		{name: "Tickets", test: testTickets},
		{name: "PeerRead", test: testPeerRead},
		{name: "PeerWrite", test: testPeerWrite},
		{name: "PeerLists", test: testPeerLists},
		{name: "PeerClose", test: testPeerClose},
		{name: "Share", test: testShare},
		{name: "Put", test: testPut},
		{name: "Get", test: testGet},
		{name: "Lists", test: testLists},
		{name: "DMABuf", test: testDMABuf},
		{name: "FenceWrites", test: testFenceWrites},
		{name: "Atomics", test: testAtomics},
		{name: "Fence", test: testFence},
		{name: "Drain", test: testDrain},
		{name: "Rights", test: testRights},
		{name: "Deregistered", test: testDeregistered},
		{name: "CloseCompletes", test: testCloseCompletes},
	} {
		t.Run(c.name, func(t *testing.T) {
			a, b := connect(t)
			if a.Set == b.Set {
				t.Fatal("each end needs a set of its own")
			}
			p := &pair{T: t, a: newSide(a), b: newSide(b)}
			defer p.close()
			if !c.unstarted {
				must(t, errors.Join(p.a.start(), p.b.start()))
			}
			c.test(p)
		})
	}
}

// A pair is one test and its connection.
type pair struct {
	*testing.T
	a, b *Side
}

func (p *pair) close() {
	p.a.Close()
	p.b.Close()
	if err := errors.Join(p.a.broken, p.b.broken); err != nil && !p.Failed() {
		p.Error(err)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// both runs a function for each side at once. A side that finishes first, or
// has none, goes on serving its link.
func (p *pair) both(a, b func() error) {
	p.Helper()
	var finished atomic.Int32
	run := func(name string, s, other *Side, f func() error) (err error) {
		if f != nil {
			err = f()
		}
		finished.Add(1)
		other.Set.Interrupt()
		for err == nil && finished.Load() < 2 {
			if !s.Poll() {
				s.Sleep(patience)
			}
			err = s.broken
		}
		if err != nil {
			err = fmt.Errorf("side %s: %w", name, err)
		}
		return err
	}
	second := make(chan error)
	go func() { second <- run("b", p.b, p.a, b) }()
	err := run("a", p.a, p.b, a)
	must(p, errors.Join(err, <-second))
}

// transfer sends n frames from a to b.
func (p *pair) transfer(frames script, n int) {
	p.Helper()
	heard := p.b.expect(frames)
	p.both(func() error { return p.a.play(frames, n) }, func() error { return heard.await(n) })
}

// settle polls the sides until neither has had work for a moment.
func settle(sides ...*Side) {
	for quiet, start := 0, time.Now(); quiet < 3 && time.Since(start) < patience; quiet++ {
		for _, s := range sides {
			if s.Poll() || s.Sleep(time.Millisecond) {
				quiet = 0
			}
		}
	}
}

// awaitFailure ticks as it waits, since some links notice only by a keepalive.
func (p *pair) awaitFailure(s *Side) {
	p.Helper()
	for start := time.Now(); s.Err == nil; {
		if time.Since(start) > patience {
			p.Fatal("the link does not fail")
		}
		if !s.Poll() && !s.Sleep(10*time.Millisecond) {
			s.Link.Tick()
		}
	}
	if !errors.Is(s.Err, transport.ErrPeerLost) {
		p.Errorf("the link failed with %q, which is not ErrPeerLost", s.Err)
	}
	settle(s) // nothing may follow
}
