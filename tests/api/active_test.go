package api_test

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func headerSize(i int) int { return []int{0, 1, 24, 100, 4 * kib}[i%5] }

// activeSender starts mixedSizes as active messages for two ids in turn, with
// one header buffer that it spoils at once.
var activeSender = testbed.NewRole("active-sender", func(p *testbed.Peer) {
	rng := testbed.Rand(22)
	header := make([]byte, 4*kib)
	var reqs []weft.Request
	for i, size := range mixedSizes(23, p.Int(0)) {
		id := uint16(i%2) * 65535
		reqs = append(reqs, p.E.StartActive(id, testbed.Fill(header[:headerSize(i)], -i), weft.Bytes(testbed.Pattern(size, i)), anyFlags(rng)))
		testbed.Poison(header)
	}
	check(p.T, weft.WaitAll(p.Ctx, reqs...))
	p.Hear()
})

func TestHandlersRunInOrder(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		// A small limit turns small messages into offers too.
		for _, tr.MaxBuffered = range []int64{0, 64 * kib} {
			sizes := mixedSizes(23, 20+tr.Scale(130))
			server := testbed.Listen(t, tr)
			var running atomic.Int32
			next, done := 0, make(chan struct{})
			handler := func(parity int) func(*weft.Message) {
				return func(m *weft.Message) {
					equal(t, "number of handlers running", running.Add(1), 1)
					defer running.Add(-1)
					i := next
					equal(t, "handler", parity, i%2)
					equal(t, "length", m.Len, sizes[i])
					equal(t, "length of the header", len(m.Header), headerSize(i))
					testbed.CheckPattern(t, server.Read(m), i)
					testbed.CheckPattern(t, m.Header, -i)
					if next++; next == len(sizes) {
						close(done)
					}
				}
			}
			server.W.Handle(0, handler(0))
			server.W.Handle(65535, handler(1))
			s, child := server.Spawn(activeSender, testbed.Args(len(sizes)))
			s.Await(done)
			child.Say("done")
			child.Wait()
		}
	})
}

// rpcServer answers each active message with one that carries its data back.
var rpcServer = testbed.NewRole("rpc-server", func(p *testbed.Peer) {
	p.W.Handle(1, func(m *weft.Message) {
		equal(p.T, "sender", m.From, p.E)
		m.From.StartActive(2, m.Header, weft.Bytes(p.Read(m)))
	})
	p.W.Handle(3, func(m *weft.Message) { p.Send(weft.Tag(wordAt(m.Header)), p.Read(m)) })
	p.Await(p.E.Done())
})

func TestHandlersReply(t *testing.T) {
	const callers = 8
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		s, child := rpcServer.Start(t, tr)
		var replies [callers]chan []byte
		for i := range replies {
			replies[i] = make(chan []byte)
		}
		s.W.Handle(2, func(m *weft.Message) { replies[wordAt(m.Header)] <- s.Read(m) })
		var wg sync.WaitGroup
		for caller := range callers {
			wg.Go(func() {
				for i, size := range mixedSizes(400+caller, tr.Scale(20)) {
					data := testbed.Pattern(size, i)
					if i%2 == 0 {
						check(t, s.E.SendActive(s.Ctx, 3, word(caller), data))
						s.Expect(weft.Tag(caller), size, i)
						continue
					}
					sent := background(s, func() error { return s.E.SendActive(s.Ctx, 1, word(caller), data) })
					select {
					case reply := <-replies[caller]:
						equal(t, "length", len(reply), size)
						testbed.CheckPattern(t, reply, i)
					case <-s.Ctx.Done():
						t.Errorf("no reply of %d bytes", size)
						return
					}
					check(t, sent())
				}
			})
		}
		wg.Wait()
		check(t, s.E.Close())
		child.Wait()
	})
}

func TestHandlerMayMakeAnyCall(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		a, b := server.Connect()
		other := testbed.Listen(t, tr)
		region := a.Register(testbed.Pattern(large, 1), weft.RemoteAll)
		done := make(chan struct{})
		b.W.Handle(1, func(m *weft.Message) {
			defer close(done)
			buf := make([]byte, large)
			check(t, b.Open(m.Header).Get(b.Ctx, 0, buf))
			b.Send(1, buf)
			b.Expect(2, large, 2) // It was sent after this handler's message.
			b.Flush()
			b.W.Handle(1, func(*weft.Message) {})
			check(t, b.Alloc(8, 0).Close())
			want(t, within(glance, func(ctx context.Context) error { return errOf(b.E.Recv(ctx, 3, nil)) }), context.DeadlineExceeded)
			e, err := b.W.Dial(b.Ctx, other.L.Addr().String())
			check(t, err)
			check(t, e.Close())
			check(t, m.From.Close())
			check(t, b.W.Close())
		})
		check(t, a.E.SendActive(a.Ctx, 1, region.Key(), nil))
		a.Expect(1, large, 1)
		a.Send(2, testbed.Pattern(large, 2))
		a.Await(done)
		a.Await(a.E.Done())
		equal(t, "Err", a.E.Err(), io.EOF)
	})
}

// Each handler sends a large active message to a peer whose own handler is doing the same.
func TestHandlersSendToEachOther(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		var entered, finished sync.WaitGroup
		entered.Add(2)
		finished.Add(2)
		for _, s := range []side{a, b} {
			s.W.Handle(1, func(*weft.Message) {
				entered.Done()
				entered.Wait()
				check(t, s.E.SendActive(s.Ctx, 2, nil, testbed.Pattern(large, 1)))
			})
			s.W.Handle(2, func(m *weft.Message) {
				defer finished.Done()
				testbed.CheckPattern(t, s.Read(m), 1)
			})
		}
		a.E.StartActive(1, nil, weft.Bytes(nil))
		b.E.StartActive(1, nil, weft.Bytes(nil))
		check(t, background(a, func() error { finished.Wait(); return nil })())
	})
}

func TestBlockedHandlerHoldsUpOnlyItsEndpointsHandlers(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		a, blocked := server.Connect()
		c, free := server.Connect()
		release, unblock := context.WithCancel(server.Ctx)
		defer unblock()
		calls := make(chan *weft.Endpoint, 3)
		server.W.Handle(1, func(m *weft.Message) {
			calls <- m.From
			if m.From == blocked.E {
				<-release.Done()
			}
		})
		wantCall := func(e *weft.Endpoint) {
			t.Helper()
			eventually(t, "a handler runs", func() bool { return len(calls) > 0 })
			equal(t, "the handler's endpoint", <-calls, e)
		}
		check(t, a.E.SendActive(a.Ctx, 1, nil, nil))
		check(t, a.E.SendActive(a.Ctx, 1, nil, nil))
		wantCall(blocked.E)
		a.Flush() // Nobody calls the server, so its library must have found another goroutine.
		check(t, c.E.SendActive(c.Ctx, 1, nil, nil))
		wantCall(free.E)
		exercise(a, blocked)
		equal(t, "handlers that overtook", len(calls), 0)
		unblock()
		wantCall(blocked.E)
	})
}

func TestMessagesWaitForHandle(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		var sends []weft.Request
		for i, size := range sizeClasses {
			sends = append(sends, a.E.StartActive(1, word(i), weft.Bytes(testbed.Pattern(size, i))))
		}
		exercise(a, b)
		next, done := 0, make(chan struct{})
		b.W.Handle(1, func(m *weft.Message) {
			equal(t, "header", wordAt(m.Header), next)
			testbed.CheckPattern(t, b.Read(m), next)
			if next++; next == len(sizeClasses) {
				close(done)
			}
		})
		b.Await(done)
		check(t, weft.WaitAll(a.Ctx, sends...))
	})
}

func TestHandlerThatReturnsDiscards(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		escaped := make(chan weft.Message, 1)
		b.W.Handle(1, func(m *weft.Message) { escaped <- *m })
		b.W.Handle(2, func(*weft.Message) { b.Send(1, nil) })
		for _, size := range sizeClasses {
			check(t, a.E.SendActive(a.Ctx, 1, nil, make([]byte, size)))
			check(t, a.E.SendActive(a.Ctx, 2, nil, nil))
			a.Recv(1)
			m := <-escaped
			wantError(b, "Recv after the handler returned", errOf(m.Recv(b.Ctx, make([]byte, size))))
		}
		eventually(t, "nothing is buffered", func() bool { return buffered(b) == 0 })
	})
}

func TestKeptMessageOutlivesItsHandler(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		n := 4 * len(sizeClasses)
		kept := make(chan *weft.Message, n)
		b.W.Handle(1, func(m *weft.Message) { kept <- m.Keep() })
		var sends []weft.Request
		for i := range n {
			data := testbed.Pattern(sizeClasses[i/4], i)
			sends = append(sends, a.E.StartActive(1, testbed.Pattern(headerSize(i), -i), weft.Bytes(data)))
		}
		eventually(t, "every handler runs", func() bool { return len(kept) == n })
		exercise(a, b)
		for i := range n {
			m := <-kept
			equal(t, "sender", m.From, b.E)
			equal(t, "length", m.Len, sizeClasses[i/4])
			testbed.CheckPattern(t, b.Read(m), i)
			exercise(a, b)
			equal(t, "length of the header", len(m.Header), headerSize(i))
			testbed.CheckPattern(t, m.Header, -i)
		}
		check(t, weft.WaitAll(a.Ctx, sends...))
	})
}

func TestReceiveStartedInAHandlerOutlivesIt(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for i, size := range sizeClasses {
			buf, started := make([]byte, size), make(chan weft.Request, 1)
			b.W.Handle(1, func(m *weft.Message) { started <- m.StartRecv(weft.Bytes(buf)) })
			check(t, a.E.SendActive(a.Ctx, 1, nil, testbed.Pattern(size, i)))
			eventually(t, "the handler runs", func() bool { return len(started) == 1 })
			equal(t, "length", b.Wait(<-started).Len, size)
			testbed.CheckPattern(t, buf, i)
		}
	})
}

func TestActiveMessagesOutliveTheirSender(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		for _, handleFirst := range []bool{true, false} {
			const n = 50
			a, b := testbed.Pair(t, tr)
			var handled atomic.Int32
			handler := func(m *weft.Message) {
				time.Sleep(glance / n)
				testbed.CheckPattern(t, b.Read(m), int(handled.Add(1)))
			}
			if handleFirst {
				b.W.Handle(1, handler)
			}
			for i := range n {
				check(t, a.E.SendActive(a.Ctx, 1, nil, testbed.Pattern(3000, i+1)))
			}
			check(t, a.E.Close())
			b.W.Handle(1, handler)
			eventually(t, "every handler runs", func() bool { return handled.Load() == n })
		}
	})
}

func TestCancelledActiveMessageIsWithdrawn(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		want(t, errOf(a.E.StartActive(1, word(1), weft.Bytes(make([]byte, large))).Wait(ended)), context.Canceled)
		check(t, a.E.SendActive(a.Ctx, 1, word(2), nil))
		a.Flush()
		b.W.Handle(1, func(m *weft.Message) { b.Send(1, m.Header) })
		equal(t, "first header", wordAt(a.Recv(1)), 2)
	})
}
