package api_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestEndedContextFailsACallWithoutEffect(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8, weft.RemoteAll)
		remote := a.Open(region.Key())
		b.W.Handle(1, func(*weft.Message) { t.Error("the active message was sent") })
		b.Send(1, testbed.Pattern(8, 1))
		b.Flush()
		buf := testbed.Poisoned(8)
		for name, err := range map[string]error{
			"Send":           a.E.Send(ended, 1, buf),
			"SendActive":     a.E.SendActive(ended, 1, nil, buf),
			"Endpoint.Recv":  errOf(a.E.Recv(ended, 1, buf)),
			"Worker.Recv":    errOf(a.W.Recv(ended, anyMessage, buf)),
			"Claim":          errOf(a.W.Claim(ended, anyMessage)),
			"Open":           errOf(a.E.Open(ended, region.Key())),
			"Put":            remote.Put(ended, 0, buf),
			"Get":            remote.Get(ended, 0, buf),
			"Fetch":          errOf(weft.Fetch(ended, remote, 0, weft.Add, int64(1))),
			"Update":         weft.Update(ended, remote, 0, weft.Add, int64(1)),
			"CompareAndSwap": errOf(weft.CompareAndSwap(ended, remote, 0, 0, int64(1))),
		} {
			if !errors.Is(err, context.Canceled) {
				t.Errorf("%s gave %v", name, err)
			}
		}
		a.Flush()
		testbed.CheckPoison(t, buf)
		equal(t, "the region's word", wordAt(region.Bytes()), 0)
		if _, ok := b.W.TryClaim(anyMessage); ok {
			t.Fatal("the message was sent")
		}
		a.Expect(1, 8, 1)
	})
}

func TestCancelledSendIsWithdrawn(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range sizeClasses {
			first := startPattern(a, 1, size, 1)
			withdrawn := startPattern(a, 1, size, 2, weft.Sync)
			last := startPattern(a, 1, size, 3)
			settle(a, b)
			want(t, errOf(withdrawn.Wait(ended)), context.Canceled)
			settle(a, b)
			b.Expect(1, size, 1)
			b.Expect(1, size, 3)
			check(t, weft.WaitAll(a.Ctx, first, last))
		}
		want(t, within(glance, func(ctx context.Context) error { return a.E.Send(ctx, 1, make([]byte, large)) }), context.DeadlineExceeded)
		settle(a, b)
		if _, ok := b.W.TryClaim(anyMessage); ok {
			t.Fatal("a withdrawn message is still queued")
		}
	})
}

func TestClaimOfAWithdrawnSendFails(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, data := range [][]byte{make([]byte, large), a.Alloc(large, 0).Bytes()} {
			for _, heard := range []bool{false, true} {
				send := a.E.StartSend(1, weft.Bytes(testbed.Fill(data, 1)))
				m := b.Claim(anyMessage)
				want(t, errOf(send.Wait(ended)), context.Canceled)
				testbed.Poison(data)
				if heard {
					settle(a, b)
				}
				want(t, errOf(m.Recv(b.Ctx, make([]byte, large))), weft.ErrCanceled)
			}
		}
		exercise(a, b)
	})
}

func TestCancelledReceiveKeepsItsHandsOff(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		buf := testbed.Poisoned(large)
		want(t, within(glance, func(ctx context.Context) error { return errOf(b.E.Recv(ctx, 1, buf)) }), context.DeadlineExceeded)

		ctx, cancel := context.WithCancel(b.Ctx)
		time.AfterFunc(glance, cancel)
		want(t, errOf(b.W.Recv(ctx, anyMessage, buf)), context.Canceled)

		for i, size := range sizeClasses {
			send := startPattern(a, 1, size, i)
			b.Expect(1, size, i)
			a.Wait(send)
		}
		testbed.CheckPoison(t, buf)
	})
}

// impatient gives up on one operation in three, at a random moment. It either
// blocks under a deadline or waits with an ended context, which is more precise.
func impatient(s side, rng *rand.Rand, start func() weft.Request) (weft.Status, error) {
	delay := testbed.Spread(rng, 2*time.Millisecond)
	switch rng.IntN(6) {
	case 0:
		r := start()
		testbed.Pause(delay)
		return r.Wait(ended)
	case 1:
		ctx, cancel := context.WithTimeout(s.Ctx, delay)
		defer cancel()
		return start().Wait(ctx)
	}
	return start().Wait(s.Ctx)
}

func gaveUp(s side, err error) bool {
	check(s.T, s.Ctx.Err())
	return errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// How a send ended.
const (
	sendDone byte = iota
	sendWithdrawn
	sendRefused
)

// cancelSizes favours the lengths whose transfer takes long enough to be interrupted.
func cancelSizes(n int) []int {
	sizes := mixedSizes(6, n)
	for i := 0; i < n; i += 2 {
		sizes[i] = large >> (i / 2 % 7)
	}
	return sizes
}

// fickleSender sends cancelSizes, each under its index, and then how each send ended.
var fickleSender = testbed.NewRole("fickle-sender", func(p *testbed.Peer) {
	rng := testbed.Rand(7)
	bufs := [][]byte{make([]byte, large), p.Alloc(large, 0).Bytes(), p.Register(make([]byte, large), 0).Bytes()}
	var results []byte
	for i, size := range cancelSizes(p.Int(0)) {
		data := testbed.Fill(bufs[rng.IntN(len(bufs))][:size], i)
		_, err := impatient(p.Side, rng, func() weft.Request { return p.E.StartSend(weft.Tag(i), weft.Bytes(data), anyFlags(rng)) })
		testbed.Poison(data)
		switch {
		case err == nil:
			results = append(results, sendDone)
		case gaveUp(p.Side, err):
			results = append(results, sendWithdrawn)
		default:
			want(p.T, err, weft.ErrCanceled)
			results = append(results, sendRefused)
		}
	}
	// Its receive may be cancelled like any other.
	for err := weft.ErrCanceled; err != nil; err = p.E.Send(p.Ctx, tagControl, results) {
		want(p.T, err, weft.ErrCanceled)
	}
})

func TestCancelAtRandomMoments(t *testing.T) {
	forEachPath(t, func(t *testing.T, tr transport, start starter) {
		sizes := cancelSizes(60 + tr.Scale(340))
		s, child := start(fickleSender, len(sizes))
		rng := testbed.Rand(8)
		received, last := make([]bool, len(sizes)), -1
		var results []byte

		// While one buffer is in use the other stays poisoned, to catch a late write.
		buf, resting := testbed.Poisoned(large), testbed.Poisoned(large)
		for results == nil {
			status, err := impatient(s, rng, func() weft.Request {
				return s.W.StartRecv(weft.Match{Ignore: weft.AnyTag, From: s.E}, weft.Bytes(buf))
			})
			switch i := int(status.Tag); {
			case err != nil:
				if !gaveUp(s, err) {
					want(t, err, weft.ErrCanceled)
				}
				testbed.CheckPoison(t, resting)
				buf, resting = resting, testbed.Poison(buf)
			case status.Tag == tagControl:
				results = buf[:status.Len]
			case i <= last:
				t.Fatalf("message %d came after message %d", i, last)
			default:
				equal(t, "length", status.Len, sizes[i])
				testbed.CheckPattern(t, buf[:status.Len], i)
				received[i], last = true, i
			}
		}
		child.Wait()
		testbed.CheckPoison(t, resting)

		var counts [3]int
		for i, result := range results {
			counts[result]++
			if result == sendDone && !received[i] {
				t.Errorf("message %d, of %d bytes, was lost although its send returned nil", i, sizes[i])
			}
			if result == sendRefused && received[i] {
				t.Errorf("message %d, of %d bytes, arrived although its send failed with ErrCanceled", i, sizes[i])
			}
		}
		t.Logf("sends done, withdrawn and refused: %v", counts)
		if counts[sendDone] == len(sizes) {
			t.Error("no cancellation took effect")
		}
	})
}

// exposer offers a region and a large message, and then echoes.
var exposer = testbed.NewRole("exposer", func(p *testbed.Peer) {
	region := p.Register(testbed.Pattern(8*large, 1), weft.RemoteAll)
	send := startPattern(p.Side, 2, 8*large, 2)
	p.Send(tagControl, region.Key())
	want(p.T, errOf(send.Wait(p.Ctx)), nil, weft.ErrCanceled)
	p.Send(1, p.Recv(1))
})

func TestCancelDoesNotWaitForAFrozenPeer(t *testing.T) {
	rig.NeedLinux(t)
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP, testbed.TLS}, func(t *testing.T, tr transport) {
		s, child := exposer.Start(t, tr)
		key := s.Recv(tagControl)
		remote := s.Open(key)
		child.Freeze()

		buf := make([]byte, 8*large)
		for _, call := range []func(context.Context) error{
			func(ctx context.Context) error { return errOf(s.E.Recv(ctx, 2, buf)) },
			func(ctx context.Context) error { return remote.Get(ctx, 0, buf) },
			func(ctx context.Context) error { return errOf(weft.Load[int64](ctx, remote, 0)) },
			func(ctx context.Context) error { return errOf(s.E.Open(ctx, key)) },
			func(ctx context.Context) error { return remote.Put(ctx, 0, buf) },
			func(ctx context.Context) error { return s.E.Send(ctx, 3, buf) },
			s.E.Flush,
		} {
			// Shared memory can finish some of these without the peer.
			want(t, background(s, func() error { return within(glance, call) })(), context.DeadlineExceeded, nil)
		}
		testbed.Poison(buf)
		child.Resume()
		if m, ok := s.W.TryClaim(from(s, 2)); ok {
			m.Discard() // Its receive had not begun.
		}
		got := make([]byte, len(buf))
		check(t, remote.Get(s.Ctx, 0, got))
		for i, b := range got {
			if b == buf[0] {
				t.Fatalf("byte %d of a cancelled put was read after Put returned", i)
			}
		}
		roundTrip(s, 1, 100)
		testbed.CheckPoison(t, buf)
		child.Wait()
	})
}

func TestCancelGetsAtRandomMoments(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		s, remote, _ := startOwner(t, tr, memory, large)
		check(t, remote.Put(s.Ctx, 0, testbed.Pattern(large, 1)))
		s.Flush()
		rng := testbed.Rand(9)
		buf, resting := testbed.Poisoned(large), testbed.Poisoned(large)
		for _, size := range cancelSizes(tr.Scale(120)) {
			_, err := impatient(s, rng, func() weft.Request { return remote.StartGet(0, weft.Bytes(buf[:size])) })
			if gaveUp(s, err) {
				testbed.CheckPoison(t, resting)
				buf, resting = resting, testbed.Poison(buf)
				continue
			}
			check(t, err)
			testbed.CheckPattern(t, buf[:size], 1)
			testbed.Poison(buf[:size])
		}
		s.Flush()
		testbed.CheckPoison(t, resting)
	})
}

// The receiver's library fetches these without a receive, so a cancellation
// races with its acknowledgement.
func TestSendThatBeatsItsCancellationIsDelivered(t *testing.T) {
	t.Setenv("WEFT_PROTOCOL", "eager-get")
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		rng := testbed.Rand(24)
		for i := range tr.Scale(400) {
			send := startPattern(a, 1, 20*kib, i, weft.FreeSoon)
			testbed.Pause(testbed.Spread(rng, 200*time.Microsecond))
			_, err := send.Wait(ended)
			settle(a, b)
			if m, ok := b.W.TryClaim(anyMessage); ok {
				testbed.CheckPattern(t, b.Read(m), i)
			} else if err == nil {
				t.Fatalf("message %d was lost although its send returned nil", i)
			}
		}
	})
}
