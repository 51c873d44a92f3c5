package pages_test

import (
	"bytes"
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const maxSpans = 1 << 20

func badSpans(size int) []weft.Span {
	return []weft.Span{
		{Off: -1, Len: 8}, {Off: 8, Len: -1}, {Off: -1}, {Off: size + 1}, {Off: size - 7, Len: 8}, {Off: 0, Len: size + 1},
		{Off: math.MaxInt, Len: 8}, {Off: 8, Len: math.MaxInt}, {Off: math.MaxInt, Len: math.MaxInt}, {Off: math.MinInt, Len: math.MinInt},
	}
}

// The bad span comes last, behind enough for several steps of any protocol.
func TestBadListsMoveNothing(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		arrived, good := collectNotices(b), spaced(64, page, 0, 2*page)
		pool, mine := b.Region(memory, 4*mib, readWrite), a.Region(memory, 2*mib, 0)
		testbed.Poison(pool.Bytes())
		testbed.Fill(mine.Bytes(), 1)
		whole := weft.Bytes(mine.Bytes()[:mib])
		for _, region := range []*weft.Region{pool, lease(b, pool, spaced(2, mib, 0, 2*mib), readWrite)} {
			remote := a.Open(region.Key())
			for _, start := range []starter{put, get} {
				for _, bad := range badSpans(remote.Len()) {
					err := result(a, start(remote, append(good[:64:64], bad), weft.Bytes(mine.Bytes()[:mib+8]), notice("bad span")))
					want(t, err, weft.ErrAccess)
					wantMention(t, err, "span 64")
					_, err = region.Lease([]weft.Span{bad}, readWrite)
					want(t, err, weft.ErrAccess)
				}
				for _, bad := range badSpans(2 * mib) {
					want(t, result(a, start(remote, good, mine.Spans(append(good[:64:64], bad)...), notice("bad buffer"))), weft.ErrAccess)
				}
				wantMention(t, result(a, start(remote, good[1:], whole, notice("too few"))), "the buffer has 1048576")
				wantMention(t, result(a, start(remote, good, weft.Buffer{}, notice("too many"))), "the buffer has 0")
				wantMention(t, result(a, start(remote, good, whole, notice(strings.Repeat("x", 4*kib+1)))), "header")
			}
		}
		want(t, result(a, put(a.Open(lease(b, pool, spaced(1, 2*mib, 0, 0), weft.RemoteRead).Key()), good, whole, notice("no right"))), weft.ErrAccess)
		want(t, result(a, get(a.Open(b.Register(pool.Bytes(), weft.RemoteWrite).Key()), good, whole, notice("no right"))), weft.ErrAccess)
		a.Flush()
		arrived.expectNone(a)
		testbed.CheckPoison(t, pool.Bytes())
		testbed.CheckPattern(t, mine.Bytes(), 1)
	})
}

func TestEmptyListsNotify(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		arrived, pool := collectNotices(b), b.Region(memory, 8, readWrite)
		for _, region := range []*weft.Region{pool, lease(b, pool, nil, readWrite)} {
			remote := a.Open(region.Key())
			for _, start := range []starter{put, get} {
				for _, header := range []string{"", strings.Repeat("x", 4*kib)} {
					a.Wait(start(remote, nil, weft.Buffer{}, notice(header)))
					arrived.expect(header)
					a.Wait(start(remote, []weft.Span{{}, {Off: remote.Len()}}, a.Region(memory, 0, 0).Spans(), notice(header)))
					arrived.expect(header)
				}
			}
		}
	})
}

func TestLongestList(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		pool, spans := b.Register(make([]byte, 2*maxSpans+2), readWrite), spaced(maxSpans+1, 1, 0, 2)
		remote, data := a.Open(pool.Key()), testbed.Pattern(len(spans), 1)
		_, err := pool.Lease(spans, readWrite)
		for _, err := range []error{err, result(a, put(remote, spans, weft.Bytes(data), nil)), result(b, b.E.StartSend(1, pool.Spans(spans...)))} {
			wantMention(t, err, "at most 1048576 spans")
		}
		n := tr.Scale(maxSpans)
		a.Wait(put(remote, spans[:n], weft.Bytes(data[:n]), nil))
		testbed.CheckPattern(t, gather(pool.Bytes(), spans[:n]), 1)
		clear(data)
		a.Wait(get(remote, spans[:n], weft.Bytes(data[:n]), nil))
		testbed.CheckPattern(t, data[:n], 1)
	})
}

func TestOverlappingDestinations(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		pool, mine := b.Region(memory, mib, readWrite), a.Region(memory, mib, 0)
		remote, spans := a.Open(pool.Key()), spaced(100, page, 0, 100)
		const covered = 99*100 + page
		for _, c := range []struct {
			start    starter
			from, to []byte
		}{{put, mine.Bytes(), pool.Bytes()}, {get, pool.Bytes(), mine.Bytes()}} {
			clear(c.from)
			testbed.Poison(c.to)
			a.Wait(c.start(remote, spans, mine.Spans(spans...), nil))
			if !bytes.Equal(c.to[:covered], c.from[:covered]) {
				t.Fatal("a byte of the spans was not written")
			}
			testbed.CheckPoison(t, c.to[covered:])
		}
	})
}

func TestSpansInMessagesAndPlainAccesses(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		from, to := a.Region(memory, 4*mib, 0), b.Region(memory, 4*mib, readWrite)
		remote := a.Open(to.Key())
		for _, size := range []int{2, 100, 2 * kib, 32 * kib} {
			src, dst := spaced(64, size, 0, 2*size), spaced(128, size/2, 1, size)
			scatter(from.Bytes(), src, testbed.Pattern(64*size, size))
			received := b.W.StartRecv(weft.Match{Tag: 2}, to.Spans(dst...))
			a.Wait(a.E.StartSend(2, from.Spans(src...)))
			b.Wait(received)
			testbed.CheckPattern(t, gather(to.Bytes(), dst), size)

			a.Wait(remote.StartPut(5, from.Spans(src...), weft.Sync))
			testbed.CheckPattern(t, to.Bytes()[5:][:64*size], size)
			a.Wait(remote.StartGet(5, from.Spans(dst...)))
			testbed.CheckPattern(t, gather(from.Bytes(), dst), size)
		}
	})
}

// A notice needs credit like any message, and these have no handler at first.
func TestNoticesBeyondCredit(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		tr.MaxBuffered = 256 * kib
		a, b := testbed.Pair(t, tr)
		remote, data := a.Open(b.Alloc(64, readWrite).Key()), weft.Bytes(make([]byte, 16))
		requests, unseen := make([]weft.Request, 300), make(map[string]bool)
		then := notice("")
		for i := range requests {
			then.Header = strconv.AppendInt(append(then.Header[:0], make([]byte, 3*kib)...), int64(i), 10)
			requests[i], unseen[string(then.Header)] = put(remote, spaced(2, 8, 0, 16), data, then), true
		}
		a.Flush()
		arrived := collectNotices(b)
		check(t, weft.WaitAll(a.Ctx, requests...))
		for range requests {
			delete(unseen, arrived.next())
		}
		if arrived.expectNone(a); len(unseen) > 0 {
			t.Fatalf("%d notices did not come", len(unseen))
		}
	})
}

// A list that is cancelled has either succeeded and notified, or failed and not.
func TestCancelledLists(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		arrived, rng := collectNotices(b), testbed.Rand(1)
		pool, mine := b.Region(memory, 8*mib, readWrite), a.Region(memory, 4*mib, 0)
		remote, spans := a.Open(pool.Key()), spaced(256, page, 0, 2*page)
		for round := range max(tr.Scale(40), 4) {
			request := []starter{put, get}[round%2](remote, spans, weft.Bytes(mine.Bytes()), notice("done"))
			testbed.Pause(testbed.Spread(rng, 2*time.Millisecond))
			_, err := request.Wait(ended)
			testbed.Poison(mine.Bytes())
			if want(t, err, nil, context.Canceled); err == nil {
				arrived.expect("done")
			}
			a.Flush()
			arrived.expectNone(a)
			testbed.CheckPoison(t, mine.Bytes())
			if clear(mine.Bytes()); bytes.Contains(pool.Bytes(), testbed.Poisoned(1)) {
				t.Fatal("a put read its buffer after it had ended")
			}
		}
	})
}

func TestFenceAndFlushCoverLists(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		pool, spans := b.Region(memory, 8*mib, readWrite), spaced(256, page, 0, 2*page)
		remote := a.Open(pool.Key())
		for seed := 0; seed < 6; seed += 2 {
			first := put(remote, spans, weft.Bytes(testbed.Pattern(4*mib, seed)), nil)
			a.E.Fence()
			a.Send(tagControl, nil)
			b.Recv(tagControl)
			testbed.CheckPattern(t, gather(pool.Bytes(), spans), seed)
			second := put(remote, spans, weft.Bytes(testbed.Pattern(4*mib, seed+1)), nil)
			a.Flush()
			testbed.CheckPattern(t, gather(pool.Bytes(), spans), seed+1)
			check(t, errors.Join(result(a, first), result(a, second)))
		}
	})
}

// The owner's library takes no part, whatever the layout of the buffer.
func TestDeviceMovesLists(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.SimNIC, testbed.RC}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		pool, mine := b.Register(make([]byte, 4*mib), readWrite), a.Register(make([]byte, 4*mib), 0)
		remote, spans := a.Open(pool.Key()), spaced(128, page, 0, 2*page)
		parts := make([][]byte, len(spans))
		for i, s := range spans {
			parts[i] = mine.Bytes()[s.Off:][:s.Len]
		}
		before := b.W.Stats().Counters["accesses_served"]
		for _, buffer := range []weft.Buffer{mine.Spans(spans...), weft.Vector(parts...), weft.Strided(mine.Bytes(), page, 2*page, len(spans))} {
			a.Wait(put(remote, spans, buffer, nil))
			a.Wait(get(remote, spans, buffer, nil))
			a.Wait(remote.StartPut(0, buffer, weft.Sync))
			a.Wait(remote.StartGet(0, buffer))
		}
		if served, direct := b.W.Stats().Counters["accesses_served"]-before, uses(a, "rdma-direct"); served != 0 || direct != 12 {
			t.Fatalf("the owner served %d accesses, and the device made %d of 12 in place", served, direct)
		}
	})
}
