package api_test

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestBadKeys(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		key := b.Region(memory, 8, weft.RemoteAll).Key()
		closed := b.Region(memory, 8, weft.RemoteAll)
		stale := closed.Key()
		check(t, closed.Close())
		b.Region(memory, 8, weft.RemoteAll) // It may take the place of the closed one.

		bad := [][]byte{
			nil, stale, append(slices.Clone(key), 0), make([]byte, len(key)), make([]byte, mib),
			a.Region(memory, 8, weft.RemoteAll).Key(),
			b.Region(memory, 8, 0).Key(), // local only
		}
		for i := range key {
			flipped := slices.Clone(key)
			flipped[i] ^= 1 << (i % 8)
			bad = append(bad, key[:i], flipped)
		}
		for i, k := range bad {
			if _, err := a.E.Open(a.Ctx, k); !errors.Is(err, weft.ErrAccess) {
				t.Errorf("bad key %d gave %v", i, err)
			}
		}
		a.Open(key)
		exercise(a, b)
	})
}

func TestKeysAreUnrelated(t *testing.T) {
	s := testbed.NewSide(t, testbed.TCP.Config())
	first := s.Alloc(8, weft.RemoteAll)
	key, next := first.Key(), s.Alloc(8, weft.RemoteAll).Key()
	differing := 0
	for i := range key {
		if key[i] != next[i] {
			differing++
		}
	}
	if differing < 10 {
		t.Fatalf("consecutive keys are alike: %x and %x", key, next)
	}
	kept := slices.Clone(key)
	clear(key)
	if !bytes.Equal(first.Key(), kept) {
		t.Fatal("changing a returned key changed the region's")
	}
}

func TestEachRightAllowsOnlyItsOwn(t *testing.T) {
	needs := map[string]weft.Access{
		"Get": weft.RemoteRead, "StartGet": weft.RemoteRead,
		"Put": weft.RemoteWrite, "StartPut": weft.RemoteWrite, "StartPut, Sync": weft.RemoteWrite,
	}
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		for access := weft.Access(1); access <= weft.RemoteAll; access++ {
			region := b.Region(memory, 8, access)
			remote := a.Open(region.Key())
			for call, err := range remoteCalls(a, remote, 0) {
				need, ok := needs[call]
				if !ok {
					need = weft.RemoteAtomic
				}
				if allowed := access&need != 0; allowed && err != nil || !allowed && !errors.Is(err, weft.ErrAccess) {
					t.Errorf("with rights %03b, %s gave %v", access, call, err)
				}
			}
			if access == weft.RemoteRead {
				equal(t, "the word of a read-only region", wordAt(region.Bytes()), 0)
			}

			// A mapping gives no more than the rights do.
			view, mapped := remote.Bytes()
			if mapped && access&weft.RemoteRead == 0 {
				t.Errorf("with rights %03b, the memory can be read through Bytes", access)
			}
			if mapped && access&weft.RemoteWrite == 0 {
				testbed.Poison(region.Bytes())
				clear(view)
				testbed.CheckPoison(t, region.Bytes())
			}
		}
		exercise(a, b)
	})
}

func TestOutOfBounds(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		const size = 300*kib + 4
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, size, weft.RemoteAll)
		testbed.Poison(region.Bytes())
		remote := a.Open(region.Key())
		for _, off := range []int{-1, -8, math.MinInt, size - 4, size, size + 4, math.MaxInt - 7, math.MaxInt} {
			wantAll(t, weft.ErrAccess, remoteCalls(a, remote, off))
		}
		buf := testbed.Pattern(size, 1)
		want(t, errors.Join(remote.Put(a.Ctx, 1, buf), a.E.Flush(a.Ctx)), weft.ErrAccess)
		want(t, remote.Get(a.Ctx, 1, buf), weft.ErrAccess)
		want(t, remote.Get(a.Ctx, size+1, nil), weft.ErrAccess)
		a.Flush() // Each error is reported once.
		testbed.CheckPattern(t, buf, 1)
		testbed.CheckPoison(t, region.Bytes())
		exercise(a, b)
	})
}

func TestMisalignedAtomics(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		whole := b.Region(memory, 32, weft.RemoteAll)
		// What counts is the address, not the offset.
		for skew := range 8 {
			remote := a.Open(b.Register(whole.Bytes()[skew:], weft.RemoteAll).Key())
			for off := range 8 {
				for width, err := range map[int]error{
					2: errOf(weft.Fetch(a.Ctx, remote, off, weft.Add, uint16(0))),
					4: errOf(weft.CompareAndSwap(a.Ctx, remote, off, 1, int32(2))),
					8: errors.Join(weft.Update(a.Ctx, remote, off, weft.And, int64(0)), a.E.Flush(a.Ctx)),
				} {
					if aligned := (skew+off)%width == 0; aligned && err != nil || !aligned && !errors.Is(err, weft.ErrAccess) {
						t.Fatalf("%d bytes at %d+%d gave %v", width, skew, off, err)
					}
				}
			}
		}
		testbed.Poison(whole.Bytes())
		want(t, errOf(weft.Fetch(a.Ctx, a.Open(whole.Key()), 4, weft.Swap, int64(0))), weft.ErrAccess)
		testbed.CheckPoison(t, whole.Bytes())
	})
}

func TestPartOfARegion(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		const start, size = 4*kib + 8, 10 * kib
		a, b := testbed.Pair(t, tr)
		whole := b.Region(memory, 64*kib, weft.RemoteRead)
		all := testbed.Poison(whole.Bytes())
		part := b.Register(all[start:][:size], weft.RemoteAll)
		remote := a.Open(part.Key())
		equal(t, "Len", remote.Len(), size)
		if view, ok := remote.Bytes(); ok {
			equal(t, "capacity of the mapping", cap(view), size)
		}
		check(t, remote.Put(a.Ctx, 0, testbed.Pattern(size, 1)))
		a.Flush()
		wantAll(t, weft.ErrAccess, remoteCalls(a, remote, -8))
		wantAll(t, weft.ErrAccess, remoteCalls(a, remote, size))

		// The part can be revoked alone, and the whole keeps its data.
		check(t, part.Close())
		wantAll(t, weft.ErrAccess, remoteCalls(a, remote, 0))
		got := make([]byte, len(all))
		check(t, a.Open(whole.Key()).Get(a.Ctx, 0, got))
		testbed.CheckPoison(t, got[:start])
		testbed.CheckPattern(t, got[start:][:size], 1)
		testbed.CheckPoison(t, got[start+size:])
	})
}

// The addresses of a closed Alloc region come back in later ones, which the key
// of a part must not reach.
func TestPartEndsWithItsAllocatedRegion(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		whole := b.Alloc(8*kib, 0)
		remote := a.Open(b.Register(whole.Bytes()[8:16], weft.RemoteAll).Key())
		check(t, whole.Close())
		wantAll(t, weft.ErrAccess, remoteCalls(a, remote, 0))
		exercise(a, b)
	})
}
