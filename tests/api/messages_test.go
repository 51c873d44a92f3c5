package api_test

import (
	"context"
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// echo returns every message under its tag, until the endpoint ends.
var echo = testbed.NewRole("echo", func(p *testbed.Peer) {
	for {
		m, err := p.W.Claim(p.Ctx, weft.Match{Ignore: weft.AnyTag, From: p.E})
		if err != nil {
			return
		}
		buf := make([]byte, m.Len)
		if _, err := m.Recv(p.Ctx, buf); err == nil {
			_ = p.E.Send(p.Ctx, m.Tag, buf) // The test notices a missing answer.
		}
	}
})

// roundTrip passes a message through a role that echoes.
func roundTrip(s side, tag weft.Tag, size int) {
	s.T.Helper()
	s.Send(tag, testbed.Pattern(size, size))
	s.Expect(tag, size, size)
}

func TestEveryLength(t *testing.T) {
	forEachPath(t, func(_ *testing.T, _ transport, start starter) {
		s, _ := start(echo)
		s.Send(math.MaxUint64, nil)
		s.Expect(math.MaxUint64, 0, 0)
		for size := range 260 {
			roundTrip(s, 0, size)
		}
		for size := 512; size <= 2*mib; size *= 2 {
			for _, delta := range []int{-33, -1, 0, 1} {
				roundTrip(s, weft.Tag(size)<<40, size+delta)
			}
		}
	})
}

// hugeSender sends a buffer that is zero but for a pattern at each gibibyte and
// at the end, so that it takes up little memory.
var hugeSender = testbed.NewRole("huge-sender", func(p *testbed.Peer) {
	buf := make([]byte, p.Int(0))
	for off := 0; off < len(buf); off += 1 << 30 {
		testbed.Fill(buf[off:][:mib], off>>30)
	}
	p.Send(1, buf)
})

func TestOverFourGibibytes(t *testing.T) {
	if !*long || strconv.IntSize < 64 {
		t.Skip("needs -long and 64-bit addresses")
	}
	size := int64(4<<30 + mib)
	buf := make([]byte, size)
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP, testbed.SimNIC}, func(t *testing.T, tr transport) {
		s, child := hugeSender.Start(t, tr, size)
		n, err := s.E.Recv(s.Ctx, 1, testbed.Poison(buf))
		check(t, err)
		equal(t, "length", n, len(buf))
		for off := 0; off < len(buf); off += 1 << 30 {
			testbed.CheckPattern(t, buf[off:][:mib], off>>30)
			if off > 0 {
				equal(t, "byte before a pattern", buf[off-1], 0)
			}
		}
		child.Wait()
	})
}

// mixedSizes draws lengths of every order of magnitude.
func mixedSizes(stream, n int) []int {
	rng := testbed.Rand(stream)
	sizes := make([]int, n)
	for i := range sizes {
		sizes[i] = testbed.Spread(rng, large)
	}
	return sizes
}

func anyFlags(rng *rand.Rand) weft.Flag {
	return []weft.Flag{0, 0, 0, weft.More, weft.FreeSoon, weft.Sync, weft.More | weft.FreeSoon}[rng.IntN(7)]
}

// mixedSender starts all of mixedSizes at once, whenever it hears a line, from
// every kind of memory and with any flags.
var mixedSender = testbed.NewRole("mixed-sender", func(p *testbed.Peer) {
	rng := testbed.Rand(0)
	sizes := mixedSizes(1, p.Int(0))
	data := make([][]byte, len(sizes))
	for i, size := range sizes {
		data[i] = make([]byte, size)
		if memory := []testbed.Memory{testbed.Allocated, testbed.Registered, "", ""}[rng.IntN(4)]; memory != "" && size > 0 {
			data[i] = p.Region(memory, size, 0).Bytes()
		}
		testbed.Fill(data[i], i)
	}
	for range p.Lines() {
		var reqs []weft.Request
		for _, b := range data {
			reqs = append(reqs, p.E.StartSend(7, weft.Bytes(b), anyFlags(rng)))
		}
		p.Send(tagControl, nil)
		check(p.T, weft.WaitAll(p.Ctx, reqs...))
		p.Say("sent")
	}
})

func TestOrderAcrossSizes(t *testing.T) {
	forEachPath(t, func(t *testing.T, tr transport, start starter) {
		sizes := mixedSizes(1, 40+tr.Scale(120))
		s, child := start(mixedSender, len(sizes))
		inTurn := func() {
			for i, size := range sizes {
				s.Expect(7, size, i)
			}
		}

		child.Say("receives race with the sends")
		inTurn()
		s.Recv(tagControl)

		child.Say("the sends come first")
		s.Recv(tagControl)
		inTurn()

		bufs, reqs := make([][]byte, len(sizes)), make([]weft.Request, len(sizes))
		for i, size := range sizes {
			bufs[i] = testbed.Poisoned(size + 1)
			reqs[i] = s.W.StartRecv(weft.Match{Tag: 7, Ignore: weft.Mask(i % 3)}, weft.Bytes(bufs[i]))
		}
		child.Say("the receives come first")
		for i, size := range sizes {
			equal(t, "status", s.Wait(reqs[i]), weft.Status{Tag: 7, Len: size, From: s.E})
			testbed.CheckPattern(t, bufs[i][:size], i)
			testbed.CheckPoison(t, bufs[i][size:])
		}
		for range 3 {
			child.Expect("sent")
		}
	})
}

// reuser sends from one buffer, which it spoils the moment each send returns.
var reuser = testbed.NewRole("reuser", func(p *testbed.Peer) {
	for _, buf := range [][]byte{make([]byte, large), p.Alloc(large, 0).Bytes()} {
		for i, size := range mixedSizes(2, p.Int(0)) {
			p.Send(1, testbed.Fill(buf[:size], i))
			testbed.Poison(buf[:size])
		}
	}
})

func TestBufferIsFreeOnceSendReturns(t *testing.T) {
	forEachPath(t, func(_ *testing.T, tr transport, start starter) {
		sizes := mixedSizes(2, tr.Scale(160))
		s, child := start(reuser, len(sizes))
		for range 2 {
			for i, size := range sizes {
				s.Expect(1, size, i)
			}
		}
		child.Wait()
	})
}

func TestTruncation(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range sizeClasses[1:] {
			for _, room := range []int{0, 1, size / 2, size - 1} {
				for _, receiveFirst := range []bool{false, true} {
					buf := testbed.Poisoned(size)
					var send, recv weft.Request
					if receiveFirst {
						recv = b.W.StartRecv(from(b, 3), weft.Bytes(buf[:room]))
						send = startPattern(a, 3, size, room)
					} else {
						send = startPattern(a, 3, size, room)
						settle(a, b)
						recv = b.W.StartRecv(from(b, 3), weft.Bytes(buf[:room]))
					}
					status, err := recv.Wait(b.Ctx)
					want(t, err, weft.ErrTruncated)
					equal(t, "status", status, weft.Status{Tag: 3, Len: size, From: b.E})
					testbed.CheckPattern(t, buf[:room], room)
					testbed.CheckPoison(t, buf[room:])
					a.Wait(send)
				}
			}
		}
		if m, ok := b.W.TryClaim(anyMessage); ok {
			t.Fatalf("the rest of a message is still queued: %+v", m.Status)
		}
		exercise(a, b)
	})
}

// A count beyond the buffer would make buf[:n] panic.
func TestTruncatedCountFitsTheBuffer(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for range 3 {
			a.Send(1, testbed.Pattern(100, 0))
		}
		buf := make([]byte, 10)
		n, err := b.E.Recv(b.Ctx, 1, buf)
		want(t, err, weft.ErrTruncated)
		equal(t, "count of Endpoint.Recv", n, 10)
		n, err = b.Claim(anyMessage).Recv(b.Ctx, buf)
		want(t, err, weft.ErrTruncated)
		equal(t, "count of Message.Recv", n, 10)
		status, err := b.W.Recv(b.Ctx, anyMessage, buf)
		want(t, err, weft.ErrTruncated)
		equal(t, "Status.Len", status.Len, 100)
	})
}

func TestClaim(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		if _, ok := b.W.TryClaim(anyMessage); ok {
			t.Fatal("claimed a message that nobody sent")
		}
		want(t, within(glance, func(ctx context.Context) error { return errOf(b.W.Claim(ctx, anyMessage)) }), context.DeadlineExceeded)

		var sends []weft.Request
		var claimed []*weft.Message
		for i, size := range sizeClasses {
			sends = append(sends, startPattern(a, weft.Tag(i), size, i))
		}
		for i, size := range sizeClasses {
			m := b.Claim(anyMessage)
			equal(t, "status", m.Status, weft.Status{Tag: weft.Tag(i), Len: size, From: b.E})
			equal(t, "length of a tagged message's header", len(m.Header), 0)
			claimed = append(claimed, m)
		}
		if _, ok := b.W.TryClaim(anyMessage); ok {
			t.Fatal("a claimed message can be claimed again")
		}
		exercise(a, b) // Unread claims hold nothing up.
		for i := len(claimed) - 1; i >= 0; i-- {
			buf := make([]byte, claimed[i].Len)
			equal(t, "status", b.Wait(claimed[i].StartRecv(weft.Bytes(buf))), claimed[i].Status)
			testbed.CheckPattern(t, buf, i)
		}
		check(t, weft.WaitAll(a.Ctx, sends...))
	})
}

func TestTryClaimInALoopFindsTheMessage(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		s, _ := echo.Start(t, tr)
		for i, size := range sizeClasses {
			s.Send(1, testbed.Pattern(size, i))
			m, ok := s.W.TryClaim(anyMessage)
			for ; !ok; m, ok = s.W.TryClaim(anyMessage) {
				check(t, s.Ctx.Err())
			}
			testbed.CheckPattern(t, s.Read(m), i)
		}
	})
}

func TestDiscardCompletesTheSend(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range sizeClasses {
			for _, flags := range []weft.Flag{0, weft.Sync} {
				send := startPattern(a, 1, size, 0, flags)
				b.Claim(anyMessage).Discard()
				a.Wait(send)
			}
		}
		exercise(a, b)
	})
}

func TestWorkerDialsItself(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		a := server.Side
		var err error
		a.E, err = a.W.Dial(a.Ctx, server.L.DialString())
		check(t, err)
		b := server.Accept()
		exercise(a, b)
		for _, memory := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
			region := b.Region(memory, 100, weft.RemoteAll)
			check(t, a.Open(region.Key()).Put(a.Ctx, 0, testbed.Pattern(100, 1)))
			a.Flush()
			testbed.CheckPattern(t, region.Bytes(), 1)
			check(t, region.Close())
		}
		check(t, a.W.Close())
	})
}

func TestErrorsNameOperationAndPeer(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		peer := a.E.RemoteAddr().String()
		remote := a.Open(b.Region(testbed.Registered, 8, weft.RemoteAll).Key())
		b.Send(1, make([]byte, 9))
		wantMention(t, errOf(a.E.Recv(a.Ctx, 1, nil)), "rec", peer, "truncated")
		wantMention(t, a.E.Send(ended, 1, nil), "send", peer)
		wantMention(t, errOf(a.E.Open(a.Ctx, nil)), "open", peer)
		wantMention(t, remote.Get(a.Ctx, 8, make([]byte, 1)), "get", peer)
		wantMention(t, remote.Put(a.Ctx, 8, make([]byte, 1)), "put", peer)
		pending := startPattern(a, 1, large, 0)
		b.E.Abort()
		wantMention(t, errOf(pending.Wait(a.Ctx)), "send", peer, "lost")
		wantMention(t, a.E.Flush(a.Ctx), "flush", peer)
	})
}
