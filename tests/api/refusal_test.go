package api_test

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The request has the error, and the flag is started before anybody has looked at it.
func TestNoFlagFollowsAPutThatFailedAtItsStart(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 64, weft.RemoteAll)
		remote := a.Open(region.Key())
		for _, start := range []func() weft.Request{
			func() weft.Request { return remote.StartPut(60, weft.Bytes(word(1))) },
			func() weft.Request { return remote.StartPut(8, weft.Strided(word(1), 4, 4, 3)) },
			func() weft.Request {
				return remote.StartPutSpans([]weft.Span{{Off: 64, Len: 8}}, weft.Bytes(word(1)), nil)
			},
		} {
			put := start()
			check(t, remote.Put(a.Ctx, 16, word(2))) // No fence orders this one.
			a.E.Fence()
			want(t, weft.Update(a.Ctx, remote, 0, weft.Swap, uint64(1)), weft.ErrAccess)
			want(t, remote.Put(a.Ctx, 0, word(1)), weft.ErrAccess)
			a.Flush()
			equal(t, "the flag", wordAt(region.Bytes()), 0)
			wantError(a, "the put", errOf(put.Wait(a.Ctx)))
			check(t, remote.Put(a.Ctx, 16, word(3))) // Now the writer knows.
			a.Flush()
		}
	})
}

func TestStartCompareAndSwap(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8, weft.RemoteAll)
		remote := a.Open(region.Key())
		var old int64
		a.Wait(weft.StartCompareAndSwap[int64](remote, 0, 0, 5, nil))
		a.Wait(weft.StartCompareAndSwap(remote, 0, 4, 6, &old))
		equal(t, "the old value", old, 5)
		a.Wait(weft.StartCompareAndSwap(remote, 0, 5, 7, &old))
		equal(t, "the word", wordAt(region.Bytes()), 7)
	})
}
