package api_test

// Memory that has been closed, and what still refers to it.

import (
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Whichever Close returns first, the caller may reuse the pages.
func TestSecondCloseOfALeaseWaitsForTheFirst(t *testing.T) {
	const size = 2 * mib
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		pool, data := b.Region(memory, size, weft.RemoteAll), testbed.Pattern(size, 1)
		for round := range tr.Scale(40) {
			lease, err := pool.Lease([]weft.Span{{Len: size}}, weft.RemoteWrite)
			check(t, err)
			remote := a.Open(lease.Key())
			writer := background(a, func() (err error) {
				for err == nil {
					_, err = remote.StartPut(0, weft.Bytes(data), weft.Sync).Wait(a.Ctx)
				}
				return err
			})
			testbed.Pause(time.Duration(round%8) * 100 * time.Microsecond)
			var closers sync.WaitGroup
			var reuse sync.Once
			for range 2 {
				closers.Go(func() {
					_ = lease.Close() // One of the two is told that it was closed already.
					reuse.Do(func() { testbed.Poison(pool.Bytes()) })
				})
			}
			closers.Wait()
			want(t, writer(), weft.ErrAccess)
			testbed.CheckPoison(t, pool.Bytes())
			check(t, remote.Close())
		}
	})
}

// churn lets many regions of one size come and go, and then returns the bytes of as many new ones.
func churn(s side, size int) (open [][]byte) {
	regions := make([]*weft.Region, 70)
	for i := range regions {
		regions[i] = s.Alloc(size, weft.RemoteAll)
	}
	for _, r := range regions {
		check(s.T, r.Close())
	}
	for range regions {
		open = append(open, s.Alloc(size, weft.RemoteAll).Bytes())
	}
	return open
}

func wantZeros(t *testing.T, regions [][]byte) {
	t.Helper()
	for i, b := range regions {
		if slices.Max(b) != 0 {
			t.Fatalf("new region %d has been written to", i)
		}
	}
}

func TestReceiveIntoAClosedRegion(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, size := range []int{16, 100 * kib} {
			region := b.Alloc(size, weft.RemoteAll)
			failing := []weft.Request{
				b.W.StartRecv(from(b, 1), region.Spans(weft.Span{Len: size})),
				b.W.StartRecv(from(b, 1), region.Spans(weft.Span{Off: size / 2, Len: size / 2}, weft.Span{Len: size / 2})),
			}
			plain := b.W.StartRecv(from(b, 1), weft.Bytes(region.Bytes()))
			check(t, region.Close())
			fresh := churn(b, size)
			for range 3 {
				want(t, errOf(startPattern(a, 1, size, 1).Wait(a.Ctx)), nil, weft.ErrCanceled)
			}
			for _, r := range failing {
				want(t, errOf(r.Wait(b.Ctx)), weft.ErrClosed)
			}
			want(t, errOf(plain.Wait(b.Ctx)), nil, weft.ErrClosed)
			wantZeros(t, fresh)
		}
		exercise(a, b)
	})
}

func TestSpansOfAClosedRegionFailEveryOperation(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		remote := a.Open(b.Alloc(64, weft.RemoteAll).Key())
		region := a.Alloc(64, weft.RemoteAll)
		part := a.Register(region.Bytes()[:32], 0)
		buffers := []weft.Buffer{region.Spans(weft.Span{Len: 64}), part.Spans(weft.Span{Off: 8, Len: 8}, weft.Span{Len: 4})}
		check(t, region.Close())
		for _, buf := range buffers {
			for _, r := range []weft.Request{
				a.E.StartSend(1, buf), a.E.StartActive(1, nil, buf), a.W.StartRecv(anyMessage, buf),
				a.E.StartCall(1, nil, buf, weft.Buffer{}), remote.StartPut(0, buf), remote.StartGet(0, buf),
			} {
				want(t, errOf(r.Wait(a.Ctx)), weft.ErrClosed)
			}
		}
	})
}

func TestBytesOfALostPeersRegionReachNothing(t *testing.T) {
	const size = 64 * kib
	testbed.ForEach(t, []transport{testbed.Shm}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		stale, ok := a.Open(b.Alloc(size, weft.RemoteAll).Key()).Bytes()
		equal(t, "mapped", ok, true)
		b.E.Abort()
		a.Await(a.E.Done())
		for range 5 {
			time.Sleep(glance)
			runtime.GC()
		}
		fresh := churn(a, size)
		testbed.Fill(stale, 1)
		wantZeros(t, fresh)
	})
}

// Beside 100,000 others, a region is still found by its address, and closes with what it lies in.
func TestManyRegions(t *testing.T) {
	rig.NeedLinux(t)
	s := testbed.NewSide(t, testbed.TCP.Config())
	heap := make([]byte, testbed.TCP.Scale(100_000))
	regions := make([]*weft.Region, len(heap))
	for i := range regions {
		regions[i] = s.Register(heap[i%2*i:][:1], weft.RemoteRead) // Half of them start together.
	}
	outer := s.Alloc(8, weft.RemoteRead)
	inner := s.Register(outer.Bytes()[1:], weft.RemoteRead)
	check(t, outer.Close())
	want(t, errOf(inner.Lease(nil, 0)), weft.ErrClosed)
	for _, r := range regions {
		check(t, r.Close())
	}
}
