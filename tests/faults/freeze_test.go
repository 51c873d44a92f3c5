package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A series is numbered messages, each sent until its send succeeds. The tag is
// twice the number, plus one if an earlier attempt may have arrived after all.
type series struct {
	testbed.Side
	next   int
	unsure weft.Tag
}

// shapes are the kinds of message that a series can consist of.
var shapes = []string{"heap", "alloc", "vector", "medium"}

func (s *series) buffer(shape string) ([]byte, weft.Buffer) {
	b := make([]byte, 4*large)
	switch shape {
	case "alloc":
		b = s.Alloc(len(b), 0).Bytes()
	case "vector":
		return b, weft.Vector(slices.Collect(slices.Chunk(b, 50_000))...)
	case "medium":
		b = b[:medium]
	}
	return b, weft.Bytes(b)
}

// send goes on until ctx ends or a send fails for good.
func (s *series) send(ctx context.Context, b []byte, data weft.Buffer) error {
	for ctx.Err() == nil {
		testbed.Fill(b, s.next)
		switch err := weft.WaitAll(ctx, s.E.StartSend(weft.Tag(2*s.next)|s.unsure, data)); {
		case err == nil:
			s.next, s.unsure = s.next+1, 0
		case !errors.Is(err, weft.ErrCanceled):
			s.unsure = 1
			return err
		}
	}
	return ctx.Err()
}

// receive goes on until ctx ends, a receive fails for good, or it has n more messages.
func (s *series) receive(ctx context.Context, n int, b []byte, into weft.Buffer) error {
	for goal := s.next + n; s.next < goal; {
		status, err := s.W.StartRecv(weft.Match{Ignore: weft.AnyTag, From: s.E}, into).Wait(ctx)
		if errors.Is(err, weft.ErrCanceled) {
			continue
		}
		number := int(status.Tag / 2)
		if err := intact(err, b, number); err != nil {
			return err
		}
		if repeat := number == s.next-1 && status.Tag&1 != 0; number != s.next && !repeat {
			return fmt.Errorf("message %d arrived, want %d", number, s.next)
		}
		if s.next = number + 1; ctx.Err() != nil {
			return ctx.Err()
		}
	}
	return nil
}

const forever = 1 << 30

var seriesSender = testbed.NewRole("series-sender", func(p *testbed.Peer) {
	s := series{Side: p.Side}
	b, data := s.buffer(p.Args[0])
	testbed.Want(p.T, s.send(p.Ctx, b, data), io.EOF)
})

var seriesReceiver = testbed.NewRole("series-receiver", func(p *testbed.Peer) {
	s := series{Side: p.Side}
	b, into := s.buffer(p.Args[0])
	testbed.Want(p.T, s.receive(p.Ctx, forever, b, into), io.EOF)
	p.Say(s.next)
})

// freezeAndExpire freezes the peer at random moments of a call that goes on
// until its context ends. The call must return while the peer is frozen. Its
// buffer is then poisoned, and must be so still after the peer has run again.
func freezeAndExpire(t *testing.T, s testbed.Side, peer *rig.Child, buf []byte, call func(context.Context) error, after func()) {
	rng := testbed.Rand(2)
	for range form(3, 200) {
		ctx, cancel := context.WithCancel(s.Ctx)
		result := begin(func() error { return call(ctx) })
		testbed.Pause(time.Duration(rng.Int64N(int64(5 * time.Millisecond))))
		peer.Freeze()
		testbed.Pause(testbed.Spread(rng, 2*time.Millisecond))
		cancel()
		testbed.Want(t, outcome(t, result), context.Canceled)
		testbed.Poison(buf)

		// A deadline holds as well, in a call that begins now.
		ctx, cancel = context.WithTimeout(s.Ctx, time.Millisecond)
		testbed.Want(t, outcome(t, begin(func() error {
			return weft.WaitAll(ctx, s.W.StartRecv(weft.Match{Tag: 1 << 63, From: s.E}, weft.Bytes(nil)))
		})), context.DeadlineExceeded)
		cancel()

		peer.Resume()
		after()
		testbed.CheckPoison(t, buf)
	}
}

func forEachShape(t *testing.T, f func(*testing.T, testbed.Transport, string)) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		for _, shape := range shapes {
			t.Run(shape, func(t *testing.T) { f(t, tr, shape) })
		}
		if tr.Name != testbed.Shm.Name {
			return
		}
		// A sender changes to these when it finds them faster.
		for protocol, shape := range map[string]string{"rndv-pipeline": "heap", "rndv-split": "heap", "eager-buffered": "medium", "eager-get": "medium"} {
			t.Run(protocol, func(t *testing.T) {
				t.Setenv("WEFT_PROTOCOL", protocol)
				f(t, tr, shape)
			})
		}
	})
}

func TestFrozenSender(t *testing.T) {
	forEachShape(t, func(t *testing.T, tr testbed.Transport, shape string) {
		side, sender := seriesSender.Start(t, tr, shape)
		s := series{Side: side}
		b, into := s.buffer(shape)
		spare, intoSpare := s.buffer(shape)
		testbed.Check(t, s.receive(s.Ctx, 1, b, into))
		freezeAndExpire(t, side, sender, b,
			func(ctx context.Context) error { return s.receive(ctx, forever, b, into) },
			func() { testbed.Check(t, s.receive(s.Ctx, 1, spare, intoSpare)) })
		testbed.Check(t, s.E.Close())
		sender.Wait()
	})
}

func TestFrozenReceiver(t *testing.T) {
	forEachShape(t, func(t *testing.T, tr testbed.Transport, shape string) {
		side, receiver := seriesReceiver.Start(t, tr, shape)
		s := series{Side: side}
		b, data := s.buffer(shape)
		freezeAndExpire(t, side, receiver, b, func(ctx context.Context) error { return s.send(ctx, b, data) }, s.Flush)

		// Once this has been matched, so have all before it.
		testbed.Fill(b, s.next)
		s.Wait(s.E.StartSend(weft.Tag(2*s.next)|s.unsure, data, weft.Sync))
		testbed.Check(t, s.E.Close())
		receiver.Expect(fmt.Sprint(s.next + 1))
		receiver.Wait()
	})
}

// An owner offers a region that holds pattern 1.
var owner = testbed.NewRole("owner", func(p *testbed.Peer) {
	r := p.Region(testbed.Memory(p.Args[0]), 4*large, weft.RemoteAll)
	testbed.Fill(r.Bytes(), 1)
	p.Send(tagKey, r.Key())
	p.Hear()
})

func TestFrozenOwner(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		testbed.ForEachMemory(t, func(t *testing.T, memory testbed.Memory) {
			s, peer := owner.Start(t, tr, memory)
			r := s.Open(s.Recv(tagKey))
			buf, spare := make([]byte, r.Len()), make([]byte, r.Len())
			for _, call := range []func(context.Context) error{
				func(ctx context.Context) error { return intact(r.Get(ctx, 0, buf), buf, 1) },
				func(ctx context.Context) error { return cmp.Or(r.Put(ctx, 0, testbed.Fill(buf, 1)), s.E.Flush(ctx)) },
			} {
				repeat := func(ctx context.Context) (err error) {
					for err == nil {
						err = cmp.Or(call(ctx), ctx.Err())
					}
					return err
				}
				// A put that read its buffer late would have poisoned the region.
				freezeAndExpire(t, s, peer, buf, repeat, func() {
					s.Flush()
					testbed.Check(t, intact(r.Get(s.Ctx, 0, spare), spare, 1))
				})
			}
		})
	})
}

func TestFrozenPeerHoldsNoOtherCall(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		server := testbed.Listen(t, tr)
		side, peer := server.Spawn(player, testbed.Args(follow, "short"))
		s := newSession(side, lead)
		listener := greeter.Launch(t, tr, anyPort, rig.Options{})
		addr := listener.Hear()
		peer.Freeze()
		listener.Freeze()

		for name, call := range map[string]func(context.Context) error{
			"Dial":  func(ctx context.Context) error { _, err := s.W.Dial(ctx, addr); return err },
			"Open":  func(ctx context.Context) error { _, err := s.E.Open(ctx, s.keys[0]); return err },
			"Load":  func(ctx context.Context) error { _, err := weft.Load[uint64](ctx, s.remotes[1], 0); return err },
			"Claim": func(ctx context.Context) error { _, err := s.W.Claim(ctx, weft.Match{From: s.E}); return err },
			"Flush": func(ctx context.Context) error { return cmp.Or(s.E.Send(s.Ctx, 1000, nil), s.E.Flush(ctx)) },
			"Wait":  func(ctx context.Context) error { return s.regions[0].Wait(ctx, func() bool { return false }) },
		} {
			ctx, cancel := context.WithTimeout(s.Ctx, 5*time.Millisecond)
			if err := outcome(t, begin(func() error { return call(ctx) })); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("%s returned %v", name, err)
			}
			cancel()
		}
		conn := s.E.Conn()
		for _, call := range []func([]byte) (int, error){conn.Read, conn.Write} {
			testbed.Check(t, conn.SetDeadline(time.Now().Add(5*time.Millisecond)))
			testbed.Want(t, outcome(t, begin(func() error { _, err := call(s.buf); return err })), os.ErrDeadlineExceeded)
		}
		if tr.Name != testbed.RC.Name { // where the peer has a second to confirm
			for _, r := range s.regions {
				testbed.Check(t, outcome(t, begin(r.Close)))
			}
		}
		testbed.Check(t, outcome(t, begin(func() error { s.E.Abort(); return nil })))
	})
}

// timeout is the PeerTimeout of tests that wait for it.
const timeout = time.Second

func TestFreezesAndPeerTimeout(t *testing.T) {
	rig.NeedLinux(t)
	cases := batch{t: t}
	defer cases.Wait()
	for _, tr := range across() {
		tr.PeerTimeout = timeout
		at := seat{tr: tr}

		cases.run(tr.Name+"/resumed in time", func(t *testing.T) {
			at := at
			at.tr.PeerTimeout = 3 * timeout
			d, rng := startPlayers(t, anyPort, everything, at, at), testbed.Rand(3)
			for i := range form(10, 1000) {
				victim := d[rng.IntN(2)]
				testbed.Pause(testbed.Spread(rng, 5*time.Millisecond))
				if victim.Freeze(); i == 0 {
					time.Sleep(timeout)
				}
				testbed.Pause(testbed.Spread(rng, 20*time.Millisecond))
				victim.Resume()
			}
			d.finish()
		})

		cases.run(tr.Name+"/resumed too late", func(t *testing.T) {
			d := startPlayers(t, anyPort, "short", at, at)
			start := time.Now()
			d[1].Freeze()
			expectLoss(t, d[0], start, timeout)
			d[1].Resume()
			d[1].Expect("lost")
		})

		cases.run(tr.Name+"/both suspended", func(t *testing.T) {
			busy, idle := startPlayers(t, anyPort, everything, at, at), startDuo(t, idler, anyPort, at, at)
			all := append(busy[:], idle[:]...)
			for _, c := range all {
				c.Freeze()
			}
			time.Sleep(2 * timeout)
			for _, c := range all {
				c.Resume()
				time.Sleep(timeout / 20) // as a batch system resumes a job, one process at a time
			}
			busy.finish()
			idle.finishIdling()
		})
	}
}

// expectLoss checks when a role whose peer fell silent at start gives it up.
func expectLoss(t *testing.T, c *rig.Child, start time.Time, timeout time.Duration) {
	t.Helper()
	c.Expect("lost")
	// The last keepalive may have come a quarter of the timeout before start, and
	// a busy machine delays both keepalives and the ticks that count silence.
	if took := time.Since(start); took < timeout/2 || took > timeout*3/2+promptly {
		t.Errorf("lost the peer after %v, with a PeerTimeout of %v", took, timeout)
	}
}
