package rc_test

import (
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// stream is more frames than sequence numbers have values.
const stream = 70_400

func TestOneWayTraffic(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	sender, receiver := l.connect(a, b)
	sender.payload = make([]byte, 8)
	sender.send(stream)
	l.run(a, b)
	sa, sb := stats(a), stats(b)
	t.Logf("sender %v\nreceiver %v", sa, sb)
	if receiver.received != stream || sa["posts"] != stream || sa["signaled_posts"] != stream/64 {
		t.Errorf("%d frames arrived, after %d posts of which %d were signalled", receiver.received, sa["posts"], sa["signaled_posts"])
	}
	// Each pure grant gives back three quarters of the window.
	if pure := sb["pure_grants_sent"]; pure != stream/384 || sa["pure_grants_received"] != pure ||
		sa["hard_requests_sent"] != pure || sb["hard_requests_received"] != pure || sb["grants_sent"] != 0 {
		t.Errorf("want %d hard requests and pure grants, and no other grant", stream/384)
	}
}

func TestGrantsRideOnReplies(t *testing.T) {
	const rounds = 10_000
	l := newLab(t, simnic.Options{})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	client, server := l.connect(a, b)
	server.onFrame = func() { server.send(1) }
	client.onFrame = func() {
		if client.received < rounds {
			client.send(1)
		}
	}
	client.send(1)
	l.run(a, b)
	for _, s := range []map[string]int{stats(a), stats(b)} {
		for _, name := range []string{"soft_requests_sent", "soft_requests_received", "grants_sent", "grants_received"} {
			if s[name] != rounds/256 {
				t.Errorf("%s is %d, want one for each half of the window", name, s[name])
			}
		}
		if s["posts"] != rounds || s["hard_requests_sent"]+s["pure_grants_sent"]+s["no_window"] != 0 {
			t.Errorf("flow control cost posts or waiting: %v", s)
		}
	}
}

func TestWindowSwitchedOff(t *testing.T) {
	cfg := rc.Defaults()
	cfg.Window = 0
	l := newLab(t, simnic.Options{})
	a, b := l.host(cfg), l.host(cfg)
	sender, receiver := l.connect(a, b)
	sender.send(2000)
	l.run(a, b)
	if s := stats(b); receiver.received != 2000 || s["posts"]+s["soft_requests_received"]+s["hard_requests_received"] != 0 {
		t.Errorf("%d frames arrived; the receiver has %v", receiver.received, s)
	}
}

func TestBusyLinkStarvesNoOther(t *testing.T) {
	for name, c := range map[string]struct{ completions, fragments, size int }{
		"no_completion_credit": {16, 128, 8},
		"no_fragment":          {4096, 2, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := rc.Defaults()
			cfg.Completions, cfg.Fragments = c.completions, c.fragments
			l := newLab(t, simnic.Options{})
			a, b := l.host(cfg), l.host(rc.Defaults())
			busy, busyPeer := l.connect(a, b)
			late, latePeer := l.connect(a, b)
			busy.payload, late.payload = make([]byte, c.size), make([]byte, c.size)
			const frames = 500
			ahead := 0 // of the busy link's frames, when the last of the other's arrives
			latePeer.onFrame = func() { ahead = busyPeer.received }
			busy.send(20 * frames)
			late.send(frames)
			l.run(a, b)
			t.Logf("the busy link moved %d frames while the other moved %d", ahead, latePeer.received)
			if latePeer.received != frames || ahead > 2*frames || stats(a)[name] == 0 {
				t.Errorf("want them to take turns at what is scarce; counters %v", stats(a))
			}
		})
	}
}

func TestStalledPeerStopsNoOther(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, stalled, b := l.host(rc.Defaults()), l.host(rc.Defaults()), l.host(rc.Defaults())
	stuck, stuckPeer := l.connect(a, stalled)
	free, freePeer := l.connect(a, b)
	stuck.payload, free.payload = make([]byte, 1000), make([]byte, 1000)
	stuck.send(2000)
	l.run(a)
	free.send(2000)
	l.run(a, b)
	if stuck.left == 0 || freePeer.received != 2000 {
		t.Fatalf("%d frames wait for the stalled peer, and %d reached the other", stuck.left, freePeer.received)
	}
	if l.run(a, stalled); stuckPeer.received != 2000 {
		t.Errorf("%d frames arrived after the stall", stuckPeer.received)
	}
}

func TestDrainPostsOnlyAfterAnUnsignaledPost(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	sender, _ := l.connect(a, b)
	var done result
	for i, step := range []struct{ frames, emptyWrites int }{{0, 0}, {64, 0}, {1, 1}, {0, 1}} {
		sender.send(step.frames)
		sender.RDMA().Drain(&done)
		l.run(a, b)
		if n := stats(a)["empty_writes"]; n != step.emptyWrites || done != (result{calls: i + 1}) {
			t.Fatalf("drain %d: %d empty writes, completion %+v", i, n, done)
		}
	}
}

func TestSteadyStateAllocatesNothing(t *testing.T) {
	l := newLab(t, simnic.Options{Mode: simnic.Instant})
	hosts := []rctest.Host{l.host(rc.Defaults()), l.host(rc.Defaults())}
	sender, receiver := l.connect(hosts[0], hosts[1])
	there, here := make([]byte, 512), make([]byte, 512)
	exposed, err := hosts[1].Register(there, transport.RemoteRead|transport.RemoteWrite|transport.RemoteAtomic)
	must(t, err)
	defer exposed.Close()
	var done result
	rdma, at := sender.RDMA(), exposed.Target(there)
	rounds := func() {
		for range 500 {
			sender.Send(transport.Header{}, here[:8])
			sender.Send(transport.Header{}, here)
			rdma.Put(here, nil, at, nil)
			rdma.Get(here, nil, at, &done)
			rdma.Atomic(transport.FetchAdd, at, 1, 0, &done)
			l.run(hosts...)
		}
	}
	rounds()
	if n := testing.AllocsPerRun(2, rounds); n != 0 || receiver.received != 4000 || done != (result{calls: 4000}) {
		t.Errorf("%v allocations, for %d frames and %+v", n, receiver.received, done)
	}
}
