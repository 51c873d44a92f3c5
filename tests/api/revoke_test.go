package api_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The initiator has opened the region and believes it open, so only the owner can refuse.
func TestClosedRegionRefusesEverything(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8, weft.RemoteAll)
		mem, remote := region.Bytes(), a.Open(region.Key())
		check(t, region.Close())
		testbed.Poison(mem)
		wantAll(t, weft.ErrAccess, remoteCalls(a, remote, 0))
		testbed.CheckPoison(t, mem)
		want(t, region.Close(), weft.ErrClosed)
		check(t, remote.Close())
		want(t, a.E.Flush(a.Ctx), nil, weft.ErrAccess)
		a.Flush()
		exercise(a, b)
	})
}

func TestClosedRemoteLeavesOthersOpen(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8, weft.RemoteAll)
		closed, open := a.Open(region.Key()), a.Open(region.Key())
		check(t, closed.Put(a.Ctx, 0, word(5))) // It returned nil, so it takes effect.
		check(t, closed.Close())
		wantAll(t, weft.ErrClosed, remoteCalls(a, closed, 0))
		want(t, closed.Close(), weft.ErrClosed)
		check(t, weft.Update(a.Ctx, open, 0, weft.Add, int64(1)))
		a.Flush()
		equal(t, "word", wordAt(region.Bytes()), 6)

		check(t, region.Close())
		wantAll(t, weft.ErrAccess, remoteCalls(a, open, 0))
	})
}

const hammerSize = 512 * kib

// hammer changes a region in every way until it is refused, and returns why.
func hammer(s side, r *weft.Remote, lane int) error {
	data := testbed.Pattern(hammerSize/2-8, 1)
	for i := 0; ; i++ {
		off := lane * hammerSize / 2
		err := errors.Join(
			r.Put(s.Ctx, off+8, data[:len(data)>>(i%16)]),
			weft.Update(s.Ctx, r, off, weft.Add, int64(1)))
		if err == nil && i%16 == 15 {
			err = errors.Join(r.Get(s.Ctx, off+8, data), s.E.Flush(s.Ctx))
		}
		if err != nil {
			return err
		}
	}
}

// hammerer hammers each region whose key it receives, and answers once it is refused.
var hammerer = testbed.NewRole("hammerer", func(p *testbed.Peer) {
	for range p.Int(0) {
		remote := p.Open(p.Recv(tagControl))
		var wg sync.WaitGroup
		for lane := range 2 {
			wg.Go(func() {
				want(p.T, hammer(p.Side, remote, lane), weft.ErrAccess, weft.ErrClosed, io.EOF)
			})
		}
		wg.Wait()
		if p.E.Err() != nil {
			return
		}
		want(p.T, p.E.Flush(p.Ctx), nil, weft.ErrAccess, weft.ErrClosed, io.EOF)
		remote.Close()
		if p.E.Send(p.Ctx, tagControl, nil) != nil {
			return
		}
	}
})

// underFire returns a region once the peer has begun to hammer it.
func underFire(s side, memory testbed.Memory) *weft.Region {
	region := s.Region(memory, hammerSize, weft.RemoteAll)
	s.Send(tagControl, region.Key())
	check(s.T, region.Wait(s.Ctx, func() bool { return loadWord(region.Bytes()) > 0 }))
	return region
}

func TestRegionClosesUnderFire(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		rounds := tr.Scale(24)
		s, child := hammerer.Start(t, tr, rounds)
		rng := testbed.Rand(19)
		for range rounds {
			region := underFire(s, memory)
			mem := region.Bytes()
			testbed.Pause(testbed.Spread(rng, time.Millisecond))
			check(t, region.Close())
			testbed.Poison(mem)
			s.Recv(tagControl)
			testbed.CheckPoison(t, mem)
		}
		child.Wait()
	})
}

func TestWorkerClosesUnderFire(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		for range tr.Scale(4) {
			s, child := hammerer.Start(t, tr, 1)
			mem := underFire(s, memory).Bytes()
			check(t, s.W.Close())
			testbed.Poison(mem)
			child.Wait()
			testbed.CheckPoison(t, mem)
		}
	})
}

func TestInitiatorClosesUnderItsOwnPuts(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		s, _ := owner.Start(t, tr, memory, hammerSize)
		key := s.Recv(tagControl)
		rng := testbed.Rand(20)
		for left := tr.Scale(24); left >= 0; left-- {
			remote := s.Open(key)
			var wg sync.WaitGroup
			for lane := range 2 {
				wg.Go(func() { want(t, hammer(s, remote, lane), weft.ErrClosed) })
			}
			testbed.Pause(testbed.Spread(rng, time.Millisecond))
			if left > 0 {
				check(t, remote.Close())
			} else {
				check(t, s.W.Close())
			}
			wg.Wait()
		}
	})
}

// A send from a region that closes must not deliver the garbage that takes its place.
func TestRegionClosesUnderASend(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for _, memory := range []testbed.Memory{testbed.Allocated, testbed.Registered} {
			region := a.Region(memory, large, 0)
			send := a.E.StartSend(1, weft.Bytes(testbed.Fill(region.Bytes(), 1)))
			m := b.Claim(anyMessage)
			check(t, region.Close())
			buf := make([]byte, large)
			if _, err := m.Recv(b.Ctx, buf); err == nil {
				testbed.CheckPattern(t, buf, 1)
				a.Wait(send)
			} else {
				wantError(a, "the send of a message that did not arrive", errOf(send.Wait(a.Ctx)))
			}
			exercise(a, b)
		}
	})
}

func wantNoGrowth(t testbed.T, warmUp, rounds int, round func()) {
	t.Helper()
	for range warmUp {
		round()
	}
	before := rig.Measure()
	for range rounds {
		round()
	}
	// The Go runtime may grow a little.
	var after rig.Usage
	if !rig.Eventually(2*time.Second, func() bool {
		after = rig.Measure()
		return after.Descriptors <= before.Descriptors && after.Shared <= before.Shared && after.Mappings <= before.Mappings+100 &&
			after.Heap <= before.Heap+mib && (rig.Race || after.Resident <= before.Resident+16*mib)
	}) {
		t.Fatalf("growth over %d rounds:\nbefore %+v\nafter  %+v", rounds, before, after)
	}
}

// allocator has a process to itself, so that all that it holds is its own.
var allocator = testbed.NewBareRole("allocator", func(p *testbed.Peer) {
	tables, rounds := pageTables(), p.Int(0)
	wantNoGrowth(p.T, 200, rounds, func() {
		region := p.Alloc(256*kib, weft.RemoteAll)
		region.Bytes()[0] = 1
		check(p.T, region.Close())
	})
	if grown := pageTables() - tables; grown > 2*mib {
		p.T.Fatalf("the page tables grew by %d bytes", grown)
	}
})

// pageTables returns the size of this process's, or zero if the system does not say.
func pageTables() (size int) {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := strings.Cut(string(status), "VmPTE:")
	_, _ = fmt.Sscan(rest, &size)
	return size * kib
}

func TestAllocAndCloseLeakNothing(t *testing.T) {
	t.Parallel()
	for _, tr := range testbed.Selected(testbed.TCP) {
		allocator.Launch(t, tr, "", testbed.Args(tr.Scale(100_000))).Wait()
	}
}

func TestOpenAndCloseLeakNothing(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		rounds, i := tr.Scale(300), 0
		if *long {
			rounds *= 100
		}
		wantNoGrowth(t, 100, rounds, func() {
			region := b.Region(memory, 64*kib, weft.RemoteAll)
			remote := a.Open(region.Key())
			check(t, errOf(weft.Fetch(a.Ctx, remote, 0, weft.Add, int64(1))))
			closers := []io.Closer{region, remote}
			i++
			check(t, closers[i%2].Close())
			check(t, closers[1-i%2].Close())
		})
	})
}
