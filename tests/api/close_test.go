package api_test

import (
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// leaver sends small messages, closes its endpoint or its worker, and exits.
var leaver = testbed.NewRole("leaver", func(p *testbed.Peer) {
	for i := range p.Int(0) {
		p.Wait(startPattern(p.Side, 1, i*37%(4*kib), i, weft.More))
	}
	if p.Args[1] == "worker" {
		check(p.T, p.W.Close())
	} else {
		check(p.T, p.E.Close())
	}
})

func TestCloseDeliversCompletedSends(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		for _, closes := range []string{"endpoint", "worker"} {
			n := tr.Scale(2000)
			s, child := leaver.Start(t, tr, n, closes)
			for range 50 {
				s.E.StartSend(9, weft.Bytes(make([]byte, 4*kib))) // Unread data makes a closing socket reset.
			}
			child.Wait() // Close has not waited for this application.
			s.Await(s.E.Done())
			equal(t, "Err", s.E.Err(), io.EOF)
			for i := range n {
				s.Expect(1, i*37%(4*kib), i)
			}
			equal(t, "error of a further receive", errOf(s.E.Recv(s.Ctx, 1, nil)), io.EOF)
			equal(t, "error of a further claim", errOf(s.W.Claim(s.Ctx, from(s, 1))), io.EOF)
			wantError(s, "Send to a peer that closed", s.E.Send(s.Ctx, 1, nil))
			check(t, s.E.Close())
		}
	})
}

// unfinished starts every kind of operation that waits for the peer's
// application, and returns functions that wait for their errors.
func unfinished(s side) map[string]func() error {
	wait := func(r weft.Request) func() error { return func() error { return errOf(r.Wait(s.Ctx)) } }
	ops := map[string]func() error{
		"StartSend":   wait(startPattern(s, 1, large, 0)),
		"Sync":        wait(startPattern(s, 1, 8, 0, weft.Sync)),
		"StartActive": wait(s.E.StartActive(1, nil, weft.Bytes(make([]byte, large)))),
		"StartRecv":   wait(s.W.StartRecv(from(s, 2), weft.Bytes(nil))),
		"Send":        background(s, func() error { return s.E.Send(s.Ctx, 1, make([]byte, large)) }),
		"Recv":        background(s, func() error { return errOf(s.E.Recv(s.Ctx, 2, nil)) }),
		"Claim":       background(s, func() error { return errOf(s.W.Claim(s.Ctx, from(s, 2))) }),
	}
	time.Sleep(glance) // The calls fail alike whether or not they have begun.
	return ops
}

func TestEndOfAnEndpoint(t *testing.T) {
	for name, c := range map[string]struct {
		end   func(side) error
		there error
	}{
		"Close":        {func(s side) error { return s.E.Close() }, io.EOF},
		"Worker.Close": {func(s side) error { return s.W.Close() }, io.EOF},
		"Abort":        {func(s side) error { s.E.Abort(); return nil }, weft.ErrPeerLost},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.ForEachLink(t, func(t *testing.T, tr transport) {
				server := testbed.Listen(t, tr)
				a, b := server.Connect()
				equal(t, "Err of a live endpoint", a.E.Err(), nil)
				here, there := unfinished(a), unfinished(b)
				undirected := b.W.StartRecv(weft.Match{Tag: 2}, weft.Bytes(nil))
				check(t, c.end(a))

				a.Await(a.E.Done())
				want(t, a.E.Err(), weft.ErrClosed)
				for op, wait := range here {
					if err := wait(); !errors.Is(err, weft.ErrClosed) || !errors.Is(err, net.ErrClosed) {
						t.Errorf("%s at the end that closed: %v", op, err)
					}
				}
				b.Await(b.E.Done())
				want(t, b.E.Err(), c.there)
				for op, wait := range there {
					if err := wait(); !errors.Is(err, c.there) && !errors.Is(err, weft.ErrCanceled) && !errors.Is(err, weft.ErrClosed) {
						t.Errorf("%s at the other end: %v", op, err)
					}
				}
				want(t, errOf(b.E.Recv(b.Ctx, 2, nil)), c.there)
				// A receive from any endpoint is still there for the next peer.
				next, _ := server.Connect()
				next.Send(2, nil)
				equal(t, "whether the ended endpoint satisfied it", b.Wait(undirected).From == b.E, false)
				want(t, a.E.Close(), weft.ErrClosed)
			})
		})
	}
}

func TestCloseDropsWhatWasNotReceived(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		a, closing := server.Connect()
		c, staying := server.Connect()
		a.Send(1, make([]byte, 3000))
		a.Flush()
		c.Send(1, nil)
		c.Flush()
		check(t, closing.E.Close())
		want(t, errOf(closing.E.Recv(a.Ctx, 1, nil)), weft.ErrClosed)
		m := staying.Claim(anyMessage)
		equal(t, "sender", m.From, staying.E)
		m.Discard()
		if _, ok := server.W.TryClaim(anyMessage); ok {
			t.Fatal("a closed endpoint's message is still queued")
		}
		equal(t, "buffered bytes", server.W.Stats().Gauges["buffered_bytes"], 0)
		exercise(c, staying)
	})
}

func TestArrivedMessagesOutliveALostPeer(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for i := range 3 {
			a.Send(1, testbed.Pattern(3000, i))
		}
		startPattern(a, 2, large, 0)
		offered := b.Claim(from(b, 2))
		claimed := b.Claim(from(b, 1))
		a.E.Abort()
		b.Await(b.E.Done())

		want(t, errOf(offered.Recv(b.Ctx, make([]byte, large))), weft.ErrPeerLost)
		testbed.CheckPattern(t, b.Read(claimed), 0)
		want(t, errOf(b.E.Recv(b.Ctx, 5, nil)), weft.ErrPeerLost)
		b.Expect(1, 3000, 1)
		testbed.CheckPattern(t, b.Read(b.Claim(anyMessage)), 2)
		want(t, errOf(b.E.Recv(b.Ctx, 1, nil)), weft.ErrPeerLost)
		want(t, b.E.Send(b.Ctx, 1, nil), weft.ErrPeerLost)
		want(t, b.E.Flush(b.Ctx), weft.ErrPeerLost)
	})
}

func TestWorkerCloseEndsEveryWait(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		_, s := server.Connect()
		region := s.Alloc(8, weft.RemoteAll)
		pending, forgotten := s.W.StartRecv(anyMessage, weft.Bytes(nil)), s.W.StartRecv(anyMessage, weft.Bytes(nil))
		done := forgotten.Done()
		waits := []func() error{
			background(s, func() error { return errOf(s.W.Recv(s.Ctx, anyMessage, nil)) }),
			background(s, func() error { return errOf(s.W.Claim(s.Ctx, anyMessage)) }),
			background(s, func() error { return errOf(server.L.Accept(s.Ctx)) }),
			background(s, func() error { return region.Wait(s.Ctx, func() bool { return false }) }),
			background(s, func() error {
				_, _, err := weft.WaitAny(s.Ctx, pending)
				return err
			}),
		}
		time.Sleep(glance)
		check(t, s.W.Close())
		for _, wait := range waits {
			want(t, wait(), weft.ErrClosed)
		}
		s.Await(done)
		want(t, errOf(forgotten.Wait(s.Ctx)), weft.ErrClosed)
	})
}

func TestBothEndsCloseAtOnce(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		rng := testbed.Rand(10)
		for range tr.Scale(20) {
			a, b := server.Connect()
			delay := testbed.Spread(rng, 200*time.Microsecond)
			closed := background(b, func() error {
				startPattern(b, 1, 100*kib, 0)
				return b.E.Close()
			})
			testbed.Pause(delay)
			startPattern(a, 1, 100*kib, 0)
			check(t, a.E.Close())
			check(t, closed())
		}
	})
}

// Each lane sends numbered messages until the endpoint ends, and the other end
// must get exactly those whose send returned nil, and at most the one in flight.
func TestCloseWithMessagesInFlight(t *testing.T) {
	const lanes = 3
	sizeOf := func(lane, i int) int { return [lanes]int{100, 20 * kib, 600 * kib}[lane] + i%64 }
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		rng := testbed.Rand(11)
		for range tr.Scale(16) {
			a, b := server.Connect()
			var sent, received [lanes]int
			var wg sync.WaitGroup
			for lane := range lanes {
				wg.Go(func() {
					buf := make([]byte, sizeOf(lane, 63))
					defer testbed.Poison(buf)
					for i := 0; ; i++ {
						if err := a.E.Send(a.Ctx, weft.Tag(lane), testbed.Fill(buf[:sizeOf(lane, i)], i)); err != nil {
							want(t, err, weft.ErrClosed)
							return
						}
						sent[lane]++
					}
				})
				wg.Go(func() {
					buf := make([]byte, sizeOf(lane, 63))
					for i := 0; ; i++ {
						n, err := b.E.Recv(b.Ctx, weft.Tag(lane), buf)
						if err != nil {
							want(t, err, io.EOF, weft.ErrCanceled)
							return
						}
						equal(t, "length", n, sizeOf(lane, i))
						testbed.CheckPattern(t, buf[:n], i)
						received[lane]++
					}
				})
			}
			testbed.Pause(testbed.Spread(rng, glance))
			check(t, a.E.Close())
			wg.Wait()
			for lane := range lanes {
				if extra := received[lane] - sent[lane]; extra != 0 && extra != 1 {
					t.Fatalf("lane %d: %d sends returned nil, and %d messages arrived", lane, sent[lane], received[lane])
				}
			}
		}
	})
}

// firehose sends large messages under tag 1 and takes them under tag 2, until it is killed.
var firehose = testbed.NewRole("firehose", func(p *testbed.Peer) {
	go func() {
		for buf := make([]byte, large); ; {
			if _, err := p.E.Recv(p.Ctx, 2, buf); err != nil {
				return
			}
		}
	}()
	for i, buf := 0, make([]byte, large); ; i++ {
		p.Send(1, testbed.Fill(buf, i))
	}
})

func TestPeerKilledMidTransfer(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		rng := testbed.Rand(12)
		for range tr.Scale(5) {
			s, child := server.Spawn(firehose, testbed.Args())
			s.Expect(1, large, 0)
			sender := background(s, func() error {
				for data := make([]byte, large); ; {
					if err := s.E.Send(s.Ctx, 2, data); err != nil {
						return err
					}
				}
			})
			receiver := background(s, func() error {
				for i, buf := 1, make([]byte, large); ; i++ {
					if _, err := s.E.Recv(s.Ctx, 1, buf); err != nil {
						return err
					}
					testbed.CheckPattern(t, buf, i)
				}
			})
			testbed.Pause(testbed.Spread(rng, glance))
			child.Kill()
			want(t, sender(), weft.ErrPeerLost)
			want(t, receiver(), weft.ErrPeerLost)
			s.Await(s.E.Done())
			want(t, s.E.Err(), weft.ErrPeerLost)
		}
		exercise(server.Connect())
	})
}

func TestCloseReportsAPeerThatDoesNotConfirm(t *testing.T) {
	rig.NeedLinux(t)
	t.Parallel()
	var wg sync.WaitGroup
	for _, tr := range testbed.Selected(testbed.Shm, testbed.TCP, testbed.TLS) {
		s, child := echo.Start(t, tr)
		roundTrip(s, 1, 8)
		child.Freeze()
		s.Send(1, nil)
		wg.Go(func() {
			began := time.Now()
			err := background(s, s.E.Close)()
			if waited := time.Since(began); err == nil || waited < 4*time.Second {
				t.Errorf("%s: Close gave %v after %v", tr.Name, err, waited)
			}
		})
	}
	wg.Wait()
}

func TestAcceptedEndpointsOutliveTheListener(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		a, b := server.Connect()
		check(t, server.L.Close())
		exercise(a, b)
	})
}

func TestReceiveFromAnyOutlivesASenderThatEndsMidTransfer(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		next, _ := server.Connect()
		rng := testbed.Rand(25)
		buf, heap := make([]byte, 4*large), make([]byte, 4*large)
		for round := range tr.Scale(16) {
			a, b := server.Connect()
			data := heap
			if round%2 == 0 {
				data = a.Alloc(len(heap), 0).Bytes()
			}
			var status weft.Status
			received := background(b, func() (err error) {
				status, err = b.W.Recv(b.Ctx, anyMessage, buf)
				return err
			})
			a.E.StartSend(1, weft.Bytes(data))
			testbed.Pause(time.Duration(rng.Int64N(int64(glance / 5))))
			if round%4 < 2 {
				a.E.Abort()
			}
			check(t, a.W.Close())
			b.Await(b.E.Done())
			next.Send(2, nil)
			check(t, received())
			if status.Tag == 1 {
				b.Claim(anyMessage).Discard()
			}
		}
	})
}
