package lanes

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// pingPong sends a message each way.
func (d *duo) pingPong(size int) {
	for i, pair := range [][2]testbed.Side{{d.a, d.b}, {d.b, d.a}} {
		sent := pair[0].E.StartSend(1, weft.Bytes(testbed.Pattern(size, i)))
		pair[1].Expect(1, size, i)
		pair[0].Wait(sent)
	}
}

// echoed sends a message to an echo and waits for its return.
func echoed(s testbed.Side, size int) {
	sent := s.E.StartSend(1, weft.Bytes(testbed.Pattern(size, 1)))
	s.Expect(1, size, 1)
	s.Wait(sent)
}

// dialEcho starts an echo that listens, and dials it through via.
func dialEcho(t *testing.T, cfg weft.Config, via func(addr string) string) (testbed.Side, *rig.Child, string) {
	rig.NeedLinux(t)
	side, child := testbed.NewSide(t, cfg), echo.Launch(t, testbed.TCP, "", echoOptions("127.0.0.1:0"))
	_, addr, _ := strings.Cut(child.Hear(), " ")
	var err error
	side.E, err = side.W.Dial(side.Ctx, via(addr))
	testbed.Check(t, err)
	t.Cleanup(child.Kill) // It would fail when a relay ends before it.
	echoed(side, 8)
	return side, child, addr
}

func open(lanes int, reconnect bool) weft.Config {
	cfg := testbed.TCP.Config()
	cfg.Lanes, cfg.Reconnect = lanes, reconnect
	return cfg
}

// The slow lane alone would need twenty seconds or more for each of these loads.
func TestTricklingLane(t *testing.T) {
	t.Parallel()
	for slow := range 2 {
		for size, rounds := range map[int]int{1 << 20: 4, 32 << 10: 20, 4 << 10: 100} {
			t.Run(fmt.Sprintf("lane %d, %d bytes", slow, size), func(t *testing.T) {
				r := &relay{t: t}
				d := connect(t, settings(testbed.TCP, 2, false), r.via)
				r.conn(slow).rate.Store(20_000)
				start := time.Now()
				for range rounds {
					if d.pingPong(size); time.Since(start) > promptly {
						t.Fatalf("it has taken %v, with lanes %+v", time.Since(start), d.a.E.Lanes())
					}
				}
			})
		}
	}
}

func TestResetBesideAStoppedPeer(t *testing.T) {
	t.Parallel()
	for _, reconnect := range []bool{false, true} {
		t.Run(fmt.Sprint("reconnect ", reconnect), func(t *testing.T) {
			t.Parallel()
			r := &relay{t: t}
			side, child, _ := dialEcho(t, open(2, reconnect), r.via)
			child.Freeze()
			r.conn(1).reset()
			time.Sleep(3 * time.Second)
			child.Resume()
			echoed(side, 1<<20)
			eventually(t, "the lane came back", func() bool { return up(side.E) == 2 })
		})
	}
}

func TestResetBesideAStoppedDialler(t *testing.T) {
	t.Parallel()
	rig.NeedLinux(t)
	r, server := &relay{t: t}, testbed.ListenWith(t, testbed.TCP, open(2, false))
	child := echo.Launch(t, testbed.TCP, r.via(server.L.Addr().String()), rig.Options{})
	side := server.Accept()
	echoed(side, 8)
	child.Freeze()
	r.conn(0).reset()
	time.Sleep(3 * time.Second)
	child.Resume()
	echoed(side, 1<<20)
}

// A Service refuses while it has no backend, and may lead to any of them.
func TestProxyProvesNothing(t *testing.T) {
	t.Parallel()
	t.Run("down", func(t *testing.T) {
		t.Parallel()
		r := &relay{t: t}
		d := connect(t, settings(testbed.TCP, 0, true), r.via)
		r.stop()
		time.Sleep(2500 * time.Millisecond)
		r.start()
		d.pingPong(1 << 20)
	})
	t.Run("leads to another worker", func(t *testing.T) {
		t.Parallel()
		r, cfg := &relay{t: t}, settings(testbed.TCP, 0, true)
		d := connect(t, cfg, r.via)
		r.retarget(testbed.ListenWith(t, testbed.TCP, cfg).L.Addr().String())
		r.conn(0).reset()
		d.pingPong(1 << 20)
	})
}

func TestDeathBehindAProxy(t *testing.T) {
	t.Parallel()
	side, child, _ := dialEcho(t, open(0, true), (&relay{t: t}).via)
	child.Kill()
	lostWithin(t, promptly, side)
}

func TestRestartedPeerIsAnother(t *testing.T) {
	t.Parallel()
	side, child, addr := dialEcho(t, open(0, true), directly)
	child.Kill()
	echo.Launch(t, testbed.TCP, "", echoOptions(addr)).Hear()
	lostWithin(t, promptly, side)
}

func TestResetDuringWorkerClose(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"dialler", "listener"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &relay{t: t}
			d := connect(t, settings(testbed.TCP, 0, true), r.via)
			from, to := d.a, d.b
			if name == "listener" {
				from, to = to, from
			}
			r.conn(0).stalled.Store(true)
			from.Send(1, testbed.Pattern(100, 1))
			closed := make(chan error)
			go func() { closed <- from.W.Close() }()
			from.Await(from.E.Done())
			r.conn(0).reset()
			testbed.Check(t, <-closed)
			to.Expect(1, 100, 1)
			to.Await(to.E.Done())
			testbed.Want(t, to.E.Err(), io.EOF)
		})
	}
}

func TestResetAfterListenerClose(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]weft.Config{
		"Reconnect": settings(testbed.TCP, 0, true), "TLS": settings(testbed.TLS, 0, true), "two lanes": settings(testbed.TCP, 2, false),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &relay{t: t}
			d := connect(t, cfg, r.via)
			testbed.Check(t, d.listener.Close())
			r.conn(0).reset()
			d.pingPong(1 << 20)
			eventually(t, "the lane came back", func() bool { return d.a.W.Stats().Counters["lanes_restored"] > 0 })
			if _, err := d.a.W.Dial(d.a.Ctx, r.addr); err == nil {
				t.Error("a closed listener took a new endpoint")
			}
		})
	}
}

// An idle endpoint sends its keepalives, one each way in two seconds, and nothing else.
func TestIdleEndpointIsQuiet(t *testing.T) {
	t.Parallel()
	r := &relay{t: t}
	d := connect(t, settings(testbed.TCP, 0, true), r.via)
	d.pingPong(1 << 20)
	c, start := r.conn(0), time.Now()
	eventually(t, "a second passed with at most two packets", func() bool {
		before := c.reads.Load()
		time.Sleep(time.Second)
		return c.reads.Load()-before <= 2 || time.Since(start) > promptly
	})
	if time.Since(start) > promptly {
		t.Errorf("%d packets have crossed", c.reads.Load())
	}
	c.stalled.Store(true)
	start = time.Now()
	if d.pingPong(8); time.Since(start) > promptly {
		t.Errorf("a message took %v to pass a connection that fell silent while idle", time.Since(start))
	}
}

func TestLossNamesWhyReconnectingFailed(t *testing.T) {
	t.Parallel()
	var expired atomic.Bool
	r, cfg := &relay{t: t}, settings(testbed.TLS, 0, true)
	cfg.PeerTimeout, cfg.TLS = 2*time.Second, cfg.TLS.Clone()
	cfg.TLS.Time = func() time.Time {
		if expired.Load() {
			return cfg.TLS.Certificates[0].Leaf.NotAfter.Add(time.Hour)
		}
		return time.Now()
	}
	d := connect(t, cfg, r.via)
	expired.Store(true)
	r.conn(0).reset()
	lostWithin(t, cfg.PeerTimeout+promptly, d.a)
	for _, text := range []string{d.a.E.Err().Error(), d.log.String()} {
		if !strings.Contains(text, "certificate has expired") {
			t.Errorf("the cause is not in %q", text)
		}
	}
}
