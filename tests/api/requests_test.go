package api_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestRequestsAdvanceWithoutWait(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for i, size := range sizeClasses {
			for _, flags := range []weft.Flag{0, weft.More, weft.FreeSoon, weft.Sync} {
				buf := make([]byte, size)
				recv := b.W.StartRecv(anyMessage, weft.Bytes(buf))
				equal(t, "Ready before the send", recv.Ready(), false)
				done := recv.Done()
				equal(t, "second Done", recv.Done(), done)
				send := startPattern(a, 1, size, i, flags)
				b.Await(done)
				a.Await(send.Done())
				equal(t, "Ready after Done", recv.Ready() && send.Ready(), true)
				testbed.CheckPattern(t, buf, i)

				// An operation that finished first reports success.
				status, err := recv.Wait(ended)
				check(t, err)
				equal(t, "status", status, weft.Status{Tag: 1, Len: size, From: b.E})
				check(t, errOf(send.Wait(ended)))
			}
		}
	})
}

func TestReadyInALoopCompletes(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		s, _ := echo.Start(t, tr)
		for i, size := range sizeClasses {
			buf := make([]byte, size)
			for _, r := range []weft.Request{startPattern(s, 1, size, i), s.W.StartRecv(anyMessage, weft.Bytes(buf))} {
				for !r.Ready() {
					check(t, s.Ctx.Err())
				}
				check(t, errOf(r.Wait(ended)))
			}
			testbed.CheckPattern(t, buf, i)
		}
	})
}

func TestSyncWaitsForTheMatch(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		var sends []weft.Request
		for i, size := range sizeClasses {
			sends = append(sends, startPattern(a, 1, size, i, weft.FreeSoon, weft.Sync))
		}
		a.Flush() // It never waits for a match.
		settle(a, b)
		for i, size := range sizeClasses {
			wantPending(a, b, sends[i:]...)
			b.Expect(1, size, i)
			a.Wait(sends[i])
		}
	})
}

func TestFlushMeansArrived(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		a.Flush()
		rng := testbed.Rand(4)
		for range tr.Scale(100) {
			n := 1 + rng.IntN(40)
			for i := range n {
				a.Wait(startPattern(a, 1, testbed.Spread(rng, 4*kib), i, weft.More))
			}
			a.Flush()
			for i := range n {
				m, ok := b.W.TryClaim(anyMessage)
				if !ok {
					t.Fatalf("message %d of %d had not arrived", i, n)
				}
				testbed.CheckPattern(t, b.Read(m), i)
			}
		}
	})
}

func TestDroppedRequestsRunAndLeakNothing(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		buf := make([]byte, large)
		b.W.StartRecv(from(b, 2), weft.Bytes(buf))
		startPattern(a, 2, large, 1)
		startPattern(a, 3, large, 2)
		runtime.GC() // Only weft still refers to what is being sent.
		b.Expect(3, large, 2)

		for _, flags := range []weft.Flag{weft.Sync, 0} {
			wantNoGrowth(t, 2, 30, func() {
				var last weft.Request
				for range 50 {
					last = b.W.StartRecv(from(b, 1), weft.Bytes(make([]byte, 2*kib)))
				}
				for range 50 {
					a.E.StartSend(1, weft.Bytes(make([]byte, 2*kib)[:200]), flags)
				}
				b.Await(last.Done())
			})
		}
		check(t, b.W.Close())
		testbed.CheckPattern(t, buf, 1)
	})
}

func TestWaitAll(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		wantZeroed := func(reqs []weft.Request) {
			t.Helper()
			for _, r := range reqs {
				equal(t, "request after WaitAll", r, weft.Request{})
			}
		}
		check(t, weft.WaitAll(a.Ctx))
		check(t, weft.WaitAll(a.Ctx, weft.Request{}))

		buf := make([]byte, large)
		reqs := []weft.Request{
			startPattern(a, 1, large, 1),
			{},
			b.W.StartRecv(from(b, 2), weft.Bytes(nil)),
			startPattern(a, 2, 8, 0),
			b.W.StartRecv(from(b, 1), weft.Bytes(buf)),
			a.E.StartActive(0, make([]byte, 5*kib), weft.Bytes(nil)), // a second, different error
		}
		want(t, weft.WaitAll(a.Ctx, reqs...), weft.ErrTruncated)
		wantZeroed(reqs)
		testbed.CheckPattern(t, buf, 1)

		reqs = []weft.Request{b.W.StartRecv(from(b, 3), weft.Bytes(nil)), startPattern(a, 4, large, 0), a.W.StartRecv(anyMessage, weft.Bytes(nil))}
		want(t, within(glance, func(ctx context.Context) error { return weft.WaitAll(ctx, reqs...) }), context.DeadlineExceeded)
		wantZeroed(reqs)
		a.Send(3, testbed.Pattern(8, 3))
		b.Expect(3, 8, 3) // The cancelled receive no longer takes it.
		exercise(a, b)
	})
}

func TestWaitAny(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		wantNone := func(ctx context.Context, reqs ...weft.Request) error {
			i, _, err := weft.WaitAny(ctx, reqs...)
			equal(t, "index", i, -1)
			return err
		}
		wantError(a, "WaitAny of nothing", wantNone(a.Ctx))

		// Even tags go to a's worker and odd ones to b's.
		sides := [2]side{a, b}
		reqs := make([]weft.Request, 8)
		for i := range reqs {
			reqs[i] = sides[i%2].W.StartRecv(weft.Match{Tag: weft.Tag(i)}, weft.Bytes(make([]byte, large)))
		}
		want(t, within(glance, func(ctx context.Context) error { return wantNone(ctx, reqs...) }), context.DeadlineExceeded)

		rng := testbed.Rand(5)
		for _, i := range rng.Perm(len(reqs)) {
			size, delay := sizeClasses[i%len(sizeClasses)], testbed.Spread(rng, glance)
			sent := background(a, func() error {
				testbed.Pause(delay)
				return sides[1-i%2].E.Send(a.Ctx, weft.Tag(i), make([]byte, size))
			})
			got, status, err := weft.WaitAny(a.Ctx, reqs...)
			check(t, err)
			equal(t, "index", got, i)
			equal(t, "status", status, weft.Status{Tag: weft.Tag(i), Len: size, From: sides[i%2].E})
			equal(t, "request after WaitAny", reqs[i], weft.Request{})
			check(t, sent())
		}
		wantError(a, "WaitAny of ended requests", wantNone(a.Ctx, reqs...))

		a.Send(1, make([]byte, 8))
		i, _, err := weft.WaitAny(a.Ctx, weft.Request{}, b.W.StartRecv(anyMessage, weft.Bytes(nil)))
		equal(t, "index of a failed request", i, 1)
		want(t, err, weft.ErrTruncated)
	})
}
