package rc_test

import (
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// roomy has a receive buffer for each frame of the window.
func roomy() rc.Config {
	cfg := rc.Defaults()
	cfg.Receives = cfg.Window
	return cfg
}

// stream is more frames than sequence numbers have values.
const stream = 70_400

func TestOneWayTraffic(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, b := l.host(roomy()), l.host(roomy())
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
	a, b := l.host(roomy()), l.host(roomy())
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
		"no_fragment":          {4096, 2, 8000},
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

// rounds sends frames from a to a new host, and returns how many turns of the
// network and of both hosts that took. In a turn the network moves one request.
func (l lab) rounds(a rctest.Host, size int) (n int) {
	const frames = 2000
	b := l.host(rc.Defaults())
	sender, receiver := l.connect(a, b)
	sender.payload = make([]byte, size)
	for sender.send(frames); receiver.received < frames; n++ {
		stepped, polledA, polledB := l.Step(), a.Set.Poll(), b.Set.Poll()
		if !stepped && !polledA && !polledB {
			l.Fatalf("only %d frames of %d bytes reached the healthy peer: %v", receiver.received, size, stats(a))
		}
	}
	return n
}

func TestStalledPeersStopNoOther(t *testing.T) {
	for _, size := range []int{8, 1000, transport.MinFrame} {
		l := newLab(t, simnic.Options{})
		a := l.host(rc.Defaults())
		alone := l.rounds(a, size)
		// One host with few buffers stalls every link to it. It claims to have
		// many, so that the senders' windows stay wide.
		small := rc.Defaults()
		small.Receives = 4
		stalled := l.host(small)
		var stuck, peers []*app
		for range 64 {
			sender, peer := l.connectBoasting(a, stalled)
			sender.payload = make([]byte, size)
			sender.send(400)
			l.run(a)
			stuck, peers = append(stuck, sender), append(peers, peer)
		}
		crowded := l.rounds(a, size)
		t.Logf("%d bytes: %d turns alone, %d beside 64 stalled peers", size, alone, crowded)
		if crowded > 2*alone || stuck[0].left == 0 {
			t.Errorf("want at least half the rate, and the others stalled")
		}
		l.run(a, stalled)
		for i, peer := range peers {
			if peer.received != 400 {
				t.Fatalf("%d frames reached peer %d after the stall", peer.received, i)
			}
		}
	}
}

func TestReceivesGrowWithPeers(t *testing.T) {
	cfg := rc.Defaults()
	cfg.Receives, cfg.ReceiveStep = 250, 100
	l := newLab(t, simnic.Options{})
	server := l.host(cfg)
	for _, want := range []int{100, 200, 250, 250} {
		client := l.host(rc.Defaults())
		sender, receiver := l.connect(client, server)
		l.run(server)
		sender.send(1000)
		if l.run(client); stats(client)["posts"] != cfg.ReceiveStep {
			t.Errorf("%d frames went ahead of the peer, which has %d buffers for each link", stats(client)["posts"], cfg.ReceiveStep)
		}
		if l.run(client, server); stats(server)["shared_receives"] != want || receiver.received != 1000 {
			t.Errorf("%d frames arrived in %d buffers, want %d buffers", receiver.received, stats(server)["shared_receives"], want)
		}
	}
}

func TestListTakesOneDoorbell(t *testing.T) {
	l := newLab(t, simnic.Options{})
	a, b := l.host(rc.Defaults()), l.host(rc.Defaults())
	sender, _ := l.connect(a, b)
	here, local := l.register(a, 6400)
	there, remote := l.register(b, 6400)
	var list []transport.Piece
	for off := 0; off < len(here); off += 100 {
		list = append(list, transport.Piece{Local: here[off:][:50], Remote: remote.Target(there[off:])})
	}
	var done result
	for i, start := range []func([]transport.Piece, transport.Registration, transport.Completion) int{sender.RDMA().PutList, sender.RDMA().GetList} {
		taken := start(list, local, &done)
		l.run(a, b)
		if s := stats(a); taken != len(list) || s["doorbells"] != i+1 || s["signaled_posts"] != i+1 || done != (result{calls: i + 1}) {
			t.Errorf("list %d: %d pieces taken, %+v, %v", i, taken, done, s)
		}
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
