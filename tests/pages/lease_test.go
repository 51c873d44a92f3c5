package pages_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// preferProcessCopies keeps shm from using frames, which on some processors are faster. The other transports test those.
func preferProcessCopies(t *testing.T) { t.Setenv(config.EnvProtocol, "process-copy") }

func TestLeaseIsARegion(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		pool := b.Region(memory, 256, 0)
		spans := []weft.Span{{Off: 128, Len: 12}, {Off: 7}, {Off: 20, Len: 20}, {Off: 65, Len: 16}}
		leased := lease(b, pool, spans, weft.RemoteAll)
		remote := a.Open(leased.Key())
		if _, mapped := remote.Bytes(); mapped || leased.Bytes() != nil || remote.Len() != 48 {
			t.Fatalf("the lease has %d bytes, of which the owner sees %d; mapped: %v", remote.Len(), len(leased.Bytes()), mapped)
		}
		check(t, remote.Put(a.Ctx, 0, testbed.Pattern(48, 1)))
		a.Flush()
		testbed.CheckPattern(t, gather(pool.Bytes(), spans), 1)
		back := make([]byte, 48)
		check(t, remote.Get(a.Ctx, 0, back))
		testbed.CheckPattern(t, back, 1)
		want(t, remote.Get(a.Ctx, 1, back), weft.ErrAccess)

		clear(pool.Bytes())
		_, err := weft.Fetch(a.Ctx, remote, 16, weft.Add, uint64(5))
		if check(t, err); binary.NativeEndian.Uint64(pool.Bytes()[24:]) != 5 {
			t.Fatal("the atomic missed its word")
		}
		for _, off := range []int{8, 32} { // across two spans, and not aligned in memory
			_, err = weft.Fetch(a.Ctx, remote, off, weft.Add, uint64(1))
			want(t, err, weft.ErrAccess)
		}
		_, err = pool.Lease(spans, weft.RemoteAtomic|weft.DeviceAtomics)
		wantMention(t, err, "DeviceAtomics")
	})
}

func TestLeaseClosesWithItsParent(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		arrived, pool := collectNotices(b), b.Region(memory, 2*mib, readWrite)
		outer := lease(b, pool, spaced(64, page, 0, 2*page), readWrite)
		inner := lease(b, outer, spaced(32, page, 0, 2*page), readWrite)
		remotes := []*weft.Remote{a.Open(outer.Key()), a.Open(inner.Key())}
		check(t, pool.Close())
		testbed.Poison(pool.Bytes())
		for _, remote := range remotes {
			for _, start := range []starter{put, get} {
				want(t, result(a, start(remote, spaced(16, page, 0, 2*page), weft.Bytes(make([]byte, 16*page)), notice("closed"))), weft.ErrAccess)
			}
		}
		arrived.expectNone(a)
		testbed.CheckPoison(t, pool.Bytes())
		_, err := a.E.Open(a.Ctx, inner.Key())
		want(t, err, weft.ErrAccess)
		_, err = outer.Lease(nil, readWrite)
		want(t, err, weft.ErrClosed)
		want(t, result(b, b.E.StartSend(1, pool.Spans())), weft.ErrClosed)
		check(t, errors.Join(inner.Close(), outer.Close()))
	})
}

// The pool's pages go in turn to the lease that is closed, to one that stays, and to neither.
const leasePages = 96

func pagesOf(turn int) []weft.Span { return spaced(leasePages, page, turn*page, 3*page) }

// write fills a lease over and over until it is refused. Some of its puts are given up.
func write(s side, remote *weft.Remote, spans []weft.Span, round int) {
	data := weft.Bytes(testbed.Pattern(total(spans), 1))
	for {
		_, _ = put(remote, spans, data, nil).Wait(ended)
		if err := result(s, put(remote, spans, data, notice(strconv.Itoa(round)))); err != nil {
			want(s.T, err, weft.ErrAccess)
			return
		}
	}
}

// writer gets the keys of a pool and of a lease that stays, and then of leases to write to until they close.
var writer = testbed.NewRole("writer", func(p *testbed.Peer) {
	pool, staying := p.Open(p.Recv(tagControl)), p.Open(p.Recv(tagControl))
	for round := range p.Int(0) {
		remote := p.Open(p.Recv(tagControl))
		var wg sync.WaitGroup
		wg.Go(func() { write(p.Side, remote, spaced(leasePages/2, page, 0, 2*page), round) })
		wg.Go(func() { write(p.Side, remote, spaced(leasePages/2, 100, page, 2*page), round) })
		data := weft.Bytes(testbed.Pattern(leasePages*page, round))
		check(p.T, weft.WaitAll(p.Ctx, staying.StartPut(0, data, weft.Sync), put(pool, pagesOf(2), data, nil)))
		wg.Wait()
		check(p.T, remote.Close())
		p.Send(tagControl, nil)
	}
	p.Recv(tagControl)
})

type underFire struct {
	side
	child *rig.Child
	pool  *weft.Region
}

func startWriter(t *testing.T, tr transport, memory testbed.Memory, rounds int) underFire {
	s, child := writer.Start(t, tr, rounds)
	u := underFire{s, child, s.Region(memory, 3*leasePages*page, readWrite)}
	s.Send(tagControl, u.pool.Key())
	s.Send(tagControl, lease(s, u.pool, pagesOf(1), weft.RemoteWrite).Key())
	return u
}

// closeLease calls disturb and closes a lease while it is being written, and then poisons its pages.
func (u underFire) closeLease(round int, pause time.Duration, disturb func()) {
	leased := lease(u.side, u.pool, pagesOf(0), weft.RemoteWrite)
	written := make(chan struct{})
	signal := sync.OnceFunc(func() { close(written) })
	u.W.Handle(noticeID, func(m *weft.Message) {
		if string(m.Header) == strconv.Itoa(round) { // Those of the last round may still be coming.
			signal()
		}
	})
	u.Send(tagControl, leased.Key())
	u.Await(written)
	testbed.Pause(pause)
	disturb()
	check(u.T, leased.Close())
	// The last pages first, since a put that went on would come to those last.
	for i := leasePages - 1; i >= 0; i-- {
		testbed.Poison(u.pool.Bytes()[3*i*page:][:page])
	}
}

func (u underFire) checkRound(round int) {
	u.Recv(tagControl)
	testbed.CheckPoison(u.T, gather(u.pool.Bytes(), pagesOf(0)))
	testbed.CheckPattern(u.T, gather(u.pool.Bytes(), pagesOf(1)), round)
	testbed.CheckPattern(u.T, gather(u.pool.Bytes(), pagesOf(2)), round)
}

func TestLeaseClosesUnderARunningWriter(t *testing.T) {
	preferProcessCopies(t)
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		rounds, rng := max(tr.Scale(30), 3), testbed.Rand(2)
		u := startWriter(t, tr, memory, rounds)
		for round := range rounds {
			u.closeLease(round, testbed.Spread(rng, time.Millisecond), func() {})
			u.checkRound(round)
		}
		u.Send(tagControl, nil)
		u.child.Wait()
	})
}

func TestLeaseClosesUnderAStoppedWriter(t *testing.T) {
	preferProcessCopies(t)
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		testbed.ForEachMemory(t, func(t *testing.T, memory testbed.Memory) {
			rounds, rng := max(tr.Scale(20), 3), testbed.Rand(3)
			u := startWriter(t, tr, memory, rounds)
			for round := range rounds {
				u.closeLease(round, testbed.Spread(rng, time.Millisecond), u.child.Freeze)
				u.child.Resume()
				u.checkRound(round)
			}
			u.Send(tagControl, nil)
			u.child.Wait()
		})
	})
}

func TestLeaseClosesUnderAKilledWriter(t *testing.T) {
	preferProcessCopies(t)
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		testbed.ForEachMemory(t, func(t *testing.T, memory testbed.Memory) {
			rng := testbed.Rand(4)
			for range max(tr.Scale(3), 1) {
				u := startWriter(t, tr, memory, 1)
				u.closeLease(0, testbed.Spread(rng, time.Millisecond), u.child.Kill)
				u.Await(u.E.Done())
				testbed.CheckPoison(t, gather(u.pool.Bytes(), pagesOf(0)))
			}
		})
	})
}

// A get that succeeds has read nothing that the owner wrote after closing the lease.
func TestLeaseClosesUnderAGet(t *testing.T) {
	preferProcessCopies(t)
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		arrived, rng := collectNotices(b), testbed.Rand(5)
		pool, spans, data := b.Region(memory, 3*leasePages*page, 0), spaced(leasePages/2, page, 0, 2*page), make([]byte, leasePages/2*page)
		for range max(tr.Scale(40), 4) {
			clear(pool.Bytes())
			leased := lease(b, pool, pagesOf(0), weft.RemoteRead)
			remote := a.Open(leased.Key())
			request := get(remote, spans, weft.Bytes(testbed.Poison(data)), notice("read"))
			testbed.Pause(testbed.Spread(rng, time.Millisecond))
			check(t, leased.Close())
			testbed.Poison(pool.Bytes())
			err := result(a, request)
			if want(t, err, nil, weft.ErrAccess); err == nil {
				if arrived.expect("read"); !bytes.Equal(data, make([]byte, len(data))) {
					t.Fatal("the get succeeded with other bytes than the lease had")
				}
			}
			arrived.expectNone(a)
			check(t, remote.Close())
		}
	})
}

// More leases are open at once than a link has tickets.
func TestManyLeases(t *testing.T) {
	preferProcessCopies(t)
	testbed.ForEach(t, []transport{testbed.Shm}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		pool, spans, data := b.Alloc(mib, 0), spaced(4, page, 0, 2*page), make([]byte, 4*page)
		for range 2 {
			copies, leases := uses(a, "process-copy"), make([]*weft.Region, 1100)
			for i := range leases {
				leases[i] = lease(b, pool, spans, weft.RemoteWrite)
				a.Wait(a.Open(leases[i].Key()).StartPut(0, weft.Bytes(testbed.Fill(data, i)), weft.Sync))
				testbed.CheckPattern(t, gather(pool.Bytes(), spans), i)
			}
			if uses(a, "process-copy") == copies {
				t.Fatal("the owner's library had to copy every byte")
			}
			for _, l := range leases {
				check(t, l.Close())
			}
		}
	})
}
