package lanes

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func settings(tr testbed.Transport, lanes int, reconnect bool) weft.Config {
	tr.Secret = "known to both sides"
	cfg := tr.Config()
	cfg.Lanes, cfg.Reconnect = lanes, reconnect
	return cfg
}

func TestOneLane(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		cfg := tr.Config()
		if cfg.Lanes = 1; tr == testbed.Shm {
			cfg.Lanes, cfg.Reconnect = 4, true // Memory has no paths to lose.
		}
		d := connect(t, cfg, directly)
		d.a.Send(1, testbed.Pattern(100, 1))
		d.b.Expect(1, 100, 1)
		a, b := d.a.E.Lanes(), d.b.E.Lanes()
		if len(a) != 1 || len(b) != 1 || !a[0].Up || a[0].Transport != tr.Link || a[0].Sent != 100 || b[0].Received != 100 {
			t.Errorf("the lanes are %+v and %+v", a, b)
		}
		if n := d.a.W.Stats().Gauges["lanes_up"]; n != 0 {
			t.Errorf("%d lanes are bonded", n)
		}
	})
}

// The lanes are there when Accept returns, so a listener may then be closed.
func TestStriping(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.TCP, testbed.TLS}, func(t *testing.T, tr testbed.Transport) {
		d := connect(t, settings(tr, 3, false), directly)
		testbed.Check(t, d.listener.Close())
		if up(d.a.E) != 3 || up(d.b.E) != 3 {
			t.Fatalf("the lanes are %+v and %+v", d.a.E.Lanes(), d.b.E.Lanes())
		}
		startTraffic(t, d).finish()
		theirs := d.b.E.Lanes()
		for i, l := range d.a.E.Lanes() {
			if l.Sent < 64<<10 || l.Received < 64<<10 || l.Local != theirs[i].Remote {
				t.Errorf("lane %d is %+v, and %+v at the peer", i, l, theirs[i])
			}
		}
		testbed.Check(t, d.a.E.Close())
		d.b.Await(d.b.E.Done())
		testbed.Want(t, d.b.E.Err(), io.EOF)
		if s := d.a.W.Stats(); s.Gauges["lanes_up"]+s.Gauges["lanes_down"] != 0 || s.Counters["lane_failures"] != 0 {
			t.Errorf("after a close, the figures are %v and %v", s.Gauges, s.Counters)
		}
	})
}

// The first connection made the handshake, and carries the small messages.
func TestFailover(t *testing.T) {
	for name, tr := range map[string]testbed.Transport{"tcp": testbed.TCP, "tls": testbed.TLS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &relay{t: t}
			d := connect(t, settings(tr, 2, false), r.via)
			traffic := startTraffic(t, d)
			restored := func(n uint64) {
				traffic.advances()
				eventually(t, "the lane came back", func() bool {
					return d.a.W.Stats().Counters["lanes_restored"] >= n && up(d.a.E) == 2 && up(d.b.E) == 2
				})
			}
			r.conn(0).reset()
			restored(1)
			r.conn(2).stalled.Store(true)
			restored(2)
			r.conn(2).stalled.Store(false) // what it held must not land now
			r.conn(1).reset()
			restored(3)
			before := d.a.E.Lanes()[1].Sent
			eventually(t, "the lane was used again", func() bool { return d.a.E.Lanes()[1].Sent > before })

			if n := d.a.W.Stats().Counters["lane_failures"]; n < 3 {
				t.Errorf("%d failures were counted", n)
			}
			if log := d.log.String(); !strings.Contains(log, `level=WARN msg="lane failed"`) || !strings.Contains(log, "lane restored") {
				t.Errorf("the log is\n%s", log)
			}
		})
	}
}

func lostWithin(t *testing.T, limit time.Duration, sides ...testbed.Side) {
	t.Helper()
	start := time.Now()
	for _, s := range sides {
		s.Await(s.E.Done())
		testbed.Want(t, s.E.Err(), weft.ErrPeerLost)
	}
	if took := time.Since(start); took > limit {
		t.Errorf("the loss was reported after %v", took)
	}
}

func TestLastLaneEndsTheEndpoint(t *testing.T) {
	r := &relay{t: t}
	d := connect(t, settings(testbed.TCP, 2, false), r.via)
	r.outage(true)
	lostWithin(t, promptly, d.a, d.b)
}

func TestReconnect(t *testing.T) {
	t.Parallel()
	r := &relay{t: t}
	d := connect(t, settings(testbed.TCP, 0, true), r.via)
	traffic := startTraffic(t, d)
	r.conn(0).reset()
	traffic.advances()
	r.outage(true)
	eventually(t, "the lane was seen to be down", func() bool { return d.a.W.Stats().Gauges["lanes_down"] == 1 })
	time.Sleep(2500 * time.Millisecond) // longer than a dead peer takes to be reported
	r.outage(false)
	traffic.advances()
}

func TestReconnectEndsAtPeerTimeout(t *testing.T) {
	t.Parallel()
	r, cfg := &relay{t: t}, settings(testbed.TCP, 0, true)
	cfg.PeerTimeout = 2 * time.Second
	d := connect(t, cfg, r.via)
	r.outage(true)
	lostWithin(t, cfg.PeerTimeout+promptly, d.a, d.b)
}

// echo dials or listens, and returns each message until it is told to stop.
var echo = testbed.NewBareRole("echo", func(p *testbed.Peer) {
	if p.Addr != "" {
		p.Dial()
	} else {
		l, err := p.W.Listen(p.Args[0])
		testbed.Check(p.T, err)
		p.Say(l.DialString(), l.Addr())
		p.E, err = l.Accept(p.Ctx)
		testbed.Check(p.T, err)
	}
	for data := p.Recv(1); len(data) > 0; data = p.Recv(1) {
		p.Send(1, data)
	}
})

// echoOptions make an echo that is willing to reconnect.
func echoOptions(listenAt string) rig.Options {
	return rig.Options{Args: []string{listenAt}, Env: []string{"WEFT_RECONNECT=1"}}
}

func TestStoppedAndDeadProcess(t *testing.T) {
	rig.NeedLinux(t)
	for name, c := range map[string]struct{ dials, reconnect bool }{
		"dialler": {true, false}, "listener": {false, false},
		"dialler with Reconnect": {true, true}, "listener with Reconnect": {false, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var (
				tr    = testbed.TCP
				cfg   = tr.Config()
				o     = echoOptions("127.0.0.1:0")
				side  testbed.Side
				child *rig.Child
			)
			if cfg.Lanes, cfg.Reconnect = 2, c.reconnect; c.dials {
				side, child = testbed.ListenWith(t, tr, cfg).Spawn(echo, o)
			} else {
				side, child = testbed.NewSide(t, cfg), echo.Launch(t, tr, "", o)
				var err error
				side.E, err = side.W.Dial(side.Ctx, strings.Fields(child.Hear())[0])
				testbed.Check(t, err)
			}
			child.Freeze()
			sent := side.E.StartSend(1, weft.Bytes(testbed.Pattern(1<<20, 1)))
			time.Sleep(2 * time.Second) // longer than a lane may be silent beside another
			child.Resume()
			side.Expect(1, 1<<20, 1)
			side.Wait(sent)
			if n := side.E.Stats().Counters["lane_failures"]; n != 0 {
				t.Errorf("the stop cost %d lanes", n)
			}
			child.Kill()
			lostWithin(t, promptly, side)
		})
	}
}
