package api_test

import (
	"bytes"
	"context"
	"sync/atomic"
	"testing"
	"time"
	"unsafe" // A flag in a region is read atomically.

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// loadWord reads the aligned word that b starts with, while peers may write it.
func loadWord(b []byte) int { return int(atomic.LoadInt64((*int64)(unsafe.Pointer(&b[0])))) }

// owner publishes the key of a region and never calls weft again. It sleeps or,
// given a third argument, computes.
var owner = testbed.NewRole("owner", func(p *testbed.Peer) {
	region := p.Region(testbed.Memory(p.Args[0]), p.Int(1), weft.RemoteAll)
	p.Send(tagControl, region.Key())
	if len(p.Args) > 2 {
		for loadWord(region.Bytes()) != -1 { //nolint:revive // The condition is the work.
		}
	}
	p.Hear()
})

func startOwner(t *testing.T, tr transport, memory testbed.Memory, size int) (side, *weft.Remote, *rig.Child) {
	t.Helper()
	s, child := owner.Start(t, tr, memory, size)
	return s, s.Open(s.Recv(tagControl)), child
}

func TestOwnerTakesNoPart(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		for _, c := range []struct{ args, env []string }{
			{},
			{args: []string{"computes"}},
			{args: []string{"computes"}, env: []string{"GOMAXPROCS=1"}},
		} {
			const size = 200 * kib
			o := testbed.Args(memory, 8+size)
			o.Args, o.Env = append(o.Args, c.args...), c.env
			s, child := testbed.Listen(t, tr).Spawn(owner, o)
			remote := s.Open(s.Recv(tagControl))
			buf := testbed.Pattern(size, 1)
			check(t, remote.Put(s.Ctx, 8, buf))
			s.Flush()
			check(t, remote.Get(s.Ctx, 8, testbed.Poison(buf)))
			testbed.CheckPattern(t, buf, 1)
			old, err := weft.Fetch(s.Ctx, remote, 0, weft.Add, int64(-1))
			check(t, err)
			equal(t, "old value", old, 0)
			child.Say("done")
			child.Wait()
		}
	})
}

// Random puts and gets must leave a region as they leave a local copy of it.
func TestPutAndGetAgreeWithALocalCopy(t *testing.T) {
	forEachPath(t, func(t *testing.T, tr transport, start starter) {
		for _, memory := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
			s, _ := start(owner, memory, large)
			remote := s.Open(s.Recv(tagControl))
			equal(t, "Len", remote.Len(), large)
			model := make([]byte, large)
			locals := [][]byte{make([]byte, large+8), s.Alloc(large+8, 0).Bytes(), s.Register(make([]byte, large+8), 0).Bytes()}
			rng := testbed.Rand(17)
			get := func(off, size int) {
				buf := testbed.Poison(locals[rng.IntN(len(locals))][rng.IntN(8):][:size+1])
				if rng.IntN(2) == 0 {
					check(t, remote.Get(s.Ctx, off, buf[:size]))
				} else {
					s.Wait(remote.StartGet(off, weft.Bytes(buf[:size]), anyFlags(rng)))
				}
				if !bytes.Equal(buf[:size], model[off:][:size]) {
					t.Fatalf("%s: wrong data in %d bytes at %d", memory, size, off)
				}
				testbed.CheckPoison(t, buf[size:])
			}
			for i, size := range append(mixedSizes(18, tr.Scale(120)), large, 0) {
				off := []int{0, large - size, rng.IntN(large - size + 1)}[rng.IntN(3)]
				src := testbed.Fill(locals[rng.IntN(len(locals))][rng.IntN(8):][:size], i)
				copy(model[off:], src)
				flags := anyFlags(rng)
				if flags == 0 {
					check(t, remote.Put(s.Ctx, off, src))
				} else {
					s.Wait(remote.StartPut(off, weft.Bytes(src), flags))
				}
				testbed.Poison(src)
				if flags != weft.Sync {
					s.Flush()
				}
				around := max(0, off-9)
				get(around, min(size+18, large-around))
			}
			get(0, large)
			get(large, 0)
		}
	})
}

func TestFlushAndSyncMakePutsVisible(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, large, weft.RemoteAll)
		remote := a.Open(region.Key())
		for i, size := range sizeClasses {
			put := remote.StartPut(0, weft.Bytes(testbed.Pattern(size, i)), weft.More)
			a.Flush()
			testbed.CheckPattern(t, region.Bytes()[:size], i)
			a.Wait(put)

			a.Wait(remote.StartPut(0, weft.Bytes(testbed.Pattern(size, -i)), weft.Sync))
			testbed.CheckPattern(t, region.Bytes()[:size], -i)
		}
	})
}

// More are started than a link or the peer has room for.
func TestManyOutstandingOperations(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		n := 5000 + tr.Scale(5000)
		s, remote, _ := startOwner(t, tr, memory, 8+8*n)
		data, got, olds := testbed.Pattern(8*n, 1), make([]byte, 8*n), make([]int64, n)
		reqs := make([]weft.Request, 0, 3*n)
		for i := range n {
			reqs = append(reqs, remote.StartPut(8+8*i, weft.Bytes(data[8*i:][:8]), weft.More))
		}
		s.Flush()
		for i := range n {
			reqs = append(reqs,
				remote.StartGet(8+8*i, weft.Bytes(got[8*i:][:8]), weft.More),
				weft.StartFetch(remote, 0, weft.Add, 1, &olds[i]))
		}
		check(t, weft.WaitAll(s.Ctx, reqs...))
		testbed.CheckPattern(t, got, 1)
		seen := make([]bool, n)
		for _, old := range olds {
			equal(t, "a count was fetched twice, which", seen[old], false)
			seen[old] = true
		}
	})
}

func TestAllocIsZeroedEveryTime(t *testing.T) {
	s := testbed.NewSide(t, testbed.TCP.Config())
	zeros := make([]byte, 10_000)
	for range 200 {
		region := s.Alloc(len(zeros), weft.RemoteAll)
		b := region.Bytes()
		if !bytes.Equal(b, zeros) {
			t.Fatal("a new region is not zero")
		}
		testbed.Poison(b)
		check(t, region.Close())
		testbed.Poison(b) // It must neither fault nor show in a later region.
	}
}

func TestEmptyRegion(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 0, weft.RemoteAll)
		remote := a.Open(region.Key())
		equal(t, "Len", remote.Len(), 0)
		check(t, remote.Put(a.Ctx, 0, nil))
		check(t, remote.Get(a.Ctx, 0, nil))
		a.Flush()
		wantAll(t, weft.ErrAccess, remoteCalls(a, remote, 0))
		check(t, region.Close())
	})
}

func TestRemoteBytes(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 5000, weft.RemoteAll)
		remote := a.Open(region.Key())
		view, ok := remote.Bytes()
		equal(t, "whether it is mapped", ok, tr.Link == "shm" && memory == testbed.Allocated)
		if !ok {
			equal(t, "length", len(view), 0)
			return
		}
		equal(t, "length", len(view), 5000)
		equal(t, "capacity", cap(view), 5000)
		testbed.Fill(region.Bytes(), 1)
		testbed.CheckPattern(t, view, 1)
		testbed.Fill(view, 2)
		testbed.CheckPattern(t, region.Bytes(), 2)

		check(t, remote.Close())
		testbed.Poison(view)
		testbed.CheckPattern(t, region.Bytes(), 2)
		if _, ok := remote.Bytes(); ok {
			t.Fatal("a closed Remote is still mapped")
		}
	})
}

func TestRegionWait(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8, weft.RemoteAll)
		remote := a.Open(region.Key())
		holds := func(v int) func() bool { return func() bool { return loadWord(region.Bytes()) == v } }
		check(t, region.Wait(b.Ctx, holds(0)))
		want(t, within(glance, func(ctx context.Context) error { return region.Wait(ctx, holds(1)) }), context.DeadlineExceeded)

		for i, delay := range []time.Duration{0, 50 * time.Microsecond, glance} {
			waiters := []func() error{
				background(b, func() error { return region.Wait(b.Ctx, holds(i+1)) }),
				background(b, func() error { return region.Wait(b.Ctx, holds(i+1)) }),
			}
			testbed.Pause(delay)
			check(t, weft.Update(a.Ctx, remote, 0, weft.Add, int64(1)))
			for _, wait := range waiters {
				check(t, wait())
			}
		}

		// A condition that holds only once ends the wait, also when that is asleep.
		once, due := false, time.Now().Add(glance)
		check(t, region.Wait(b.Ctx, func() bool {
			first := !once && time.Now().After(due)
			once = once || first
			return first
		}))

		// The condition is the user's code, and may call weft.
		a.Send(1, nil)
		check(t, region.Wait(b.Ctx, func() bool {
			_, ok := b.W.TryClaim(anyMessage)
			return ok
		}))

		wait := background(b, func() error { return region.Wait(b.Ctx, func() bool { return false }) })
		time.Sleep(glance)
		check(t, region.Close())
		want(t, wait(), weft.ErrClosed)
	})
}
