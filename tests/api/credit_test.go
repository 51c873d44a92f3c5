package api_test

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The stated costs of an endpoint beyond MaxBuffered.
const (
	ownCredit = 32 * kib
	maxOffers = 131_072
)

func buffered(s side) int64 { return s.W.Stats().Gauges["buffered_bytes"] }

func TestSmallSendsDoNotWaitWhileThereIsRoom(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		tr.MaxBuffered = int64(tr.Scale(16 * mib))
		a, b := testbed.Pair(t, tr)
		n := int(tr.MaxBuffered) * 3 / 4 / (4 * kib)
		for i := range n {
			a.Send(1, testbed.Pattern(4*kib, i))
		}
		a.Flush()
		if got := buffered(b); got < int64(n*4*kib) {
			t.Fatalf("%d bytes are counted as buffered, of %d", got, n*4*kib)
		}
		for i := range n {
			b.Expect(1, 4*kib, i)
		}
		equal(t, "buffered bytes", buffered(b), 0)
	})
}

// flooder starts many sends of one buffer, each under its index, and then an
// empty one under tagControl.
var flooder = testbed.NewRole("flooder", func(p *testbed.Peer) {
	data := weft.Bytes(testbed.Pattern(p.Int(1), 1))
	reqs := make([]weft.Request, p.Int(0))
	for i := range reqs {
		reqs[i] = p.E.StartSend(weft.Tag(i), data, weft.More)
	}
	p.Send(tagControl, nil)
	check(p.T, weft.WaitAll(p.Ctx, reqs...))
})

// expectAll receives the flooder's first n messages, from the last to the first.
func expectAll(s side, n, size int) {
	bufs, reqs := make([]byte, n*size), make([]weft.Request, n)
	for i := n - 1; i >= 0; i-- {
		reqs[i] = s.W.StartRecv(from(s, weft.Tag(i)), weft.Bytes(bufs[i*size:][:size]))
	}
	check(s.T, weft.WaitAll(s.Ctx, reqs...))
	for i := range n {
		testbed.CheckPattern(s.T, bufs[i*size:][:size], 1)
	}
}

func TestMaxBufferedHolds(t *testing.T) {
	const senders = 3
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		n := max(tr.Scale(500), 150)
		tr.MaxBuffered = mib
		server := testbed.Listen(t, tr)
		sizes := [senders]int{4 * kib, 10 * kib, 40 * kib} // 8 MiB or more in all
		before := rig.Measure().Heap
		var sides [senders]side
		var children [senders]*rig.Child
		for i, size := range sizes {
			sides[i], children[i] = server.Spawn(flooder, testbed.Args(n, size))
			sides[i].Recv(tagControl)
		}
		if got, limit := buffered(server.Side), tr.MaxBuffered+senders*ownCredit; got > limit {
			t.Errorf("%d bytes are buffered, over the limit of %d", got, limit)
		}
		// Links and the descriptions of what waits at the senders take memory too.
		grown := rig.Measure().Heap - before
		if tr.Name == testbed.RC.Name {
			grown -= (senders - 1) * 4 * mib // the device's receive buffers for each further endpoint
		}
		if grown > 6*mib {
			t.Errorf("the heap grew by %d bytes", grown)
		}

		// A full receiver still serves a newcomer.
		a, b := server.Connect()
		a.Send(1, make([]byte, 4*kib))
		b.Recv(1)
		exercise(a, b)

		for i, s := range sides {
			expectAll(s, n, sizes[i])
			children[i].Wait()
		}
		equal(t, "buffered bytes", buffered(server.Side), 0)
	})
}

func TestLastOfManyMessagesCanBeTakenFirst(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		tr.MaxBuffered = 256 * kib
		n := many(tr, 100_000)
		s, child := flooder.Start(t, tr, n, 100)
		s.Recv(tagControl)
		s.Expect(weft.Tag(n-1), 100, 1)
		expectAll(s, n-1, 100)
		child.Wait()
	})
}

func TestNothingElseQueuesBehindUnmatchedMessages(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		tr.MaxBuffered = 64 * kib
		a, b := testbed.Pair(t, tr)
		region := b.Region(testbed.Registered, 8, weft.RemoteAll)
		reqs := make([]weft.Request, many(tr, maxOffers+3000))
		for i := range reqs {
			reqs[i] = a.E.StartSend(weft.Tag(i), weft.Bytes(nil), weft.More)
		}
		remote := a.Open(region.Key())
		check(t, remote.Put(a.Ctx, 0, word(7)))
		a.Flush()
		got, err := weft.Load[int64](a.Ctx, remote, 0)
		check(t, err)
		equal(t, "word", got, 7)
		settle(b, a)

		last := weft.Match{Tag: weft.Tag(len(reqs) - 1)}
		if len(reqs) > maxOffers {
			_, ok := b.W.TryClaim(last)
			equal(t, "whether the receiver holds more offers than the stated limit", ok, false)
		}
		recvs := make([]weft.Request, len(reqs))
		for i := range recvs {
			recvs[i] = b.W.StartRecv(anyMessage, weft.Bytes(nil))
		}
		for i, r := range recvs {
			equal(t, "tag", b.Wait(r).Tag, weft.Tag(i))
		}
		check(t, weft.WaitAll(a.Ctx, reqs...))
	})
}

func TestBlockedSenderGoesOnOnceThereIsRoom(t *testing.T) {
	const size = 3000
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		tr.MaxBuffered = 128 * kib
		a, b := testbed.Pair(t, tr)
		reqs := make([]weft.Request, 200)
		for i := range reqs {
			reqs[i] = startPattern(a, 1, size, i)
		}
		settle(a, b)
		wantPending(a, b, reqs[len(reqs)-1])
		// What is left fits, so its sends complete without their receives.
		taken := len(reqs) - 10
		for i := range taken {
			b.Expect(1, size, i)
		}
		check(t, weft.WaitAll(a.Ctx, reqs...))
		for i := taken; i < len(reqs); i++ {
			b.Expect(1, size, i)
		}
	})
}

// Credit that leaked with each message would soon make small sends wait.
func TestEveryWayOfConsumingReturnsCredit(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		tr.MaxBuffered = 128 * kib
		a, b := testbed.Pair(t, tr)
		b.W.Handle(1, func(*weft.Message) {})
		b.W.Handle(2, func(m *weft.Message) { m.Keep().Discard() })
		data := make([]byte, 4*kib)
		for range 60 {
			for range 3 {
				a.Send(1, data)
			}
			check(t, a.E.SendActive(a.Ctx, 1, data, data))
			check(t, a.E.SendActive(a.Ctx, 2, data, data))
			want(t, errOf(a.E.StartSend(2, weft.Bytes(data), weft.Sync).Wait(ended)), ended.Err())
			a.Flush()
			b.Recv(1)
			b.Claim(from(b, 1)).Discard()
			want(t, errOf(b.E.Recv(b.Ctx, 1, nil)), weft.ErrTruncated)
		}
		eventually(t, "nothing is buffered", func() bool { return buffered(b) == 0 })
	})
}

func TestSmallSendsPassALargeOneThatWaitsForRoom(t *testing.T) {
	t.Setenv("WEFT_PROTOCOL", "eager-get")
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		tr.MaxBuffered = 256 * kib
		a, b := testbed.Pair(t, tr)
		startPattern(a, 2, 256*kib, 0, weft.FreeSoon)
		reqs := make([]weft.Request, 100)
		for i := range reqs {
			reqs[i] = startPattern(a, 1, 4*kib, i)
		}
		settle(a, b)
		for i := range len(reqs) - 5 {
			b.Expect(1, 4*kib, i)
		}
		check(t, weft.WaitAll(a.Ctx, reqs...))
	})
}
