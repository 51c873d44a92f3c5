package faults

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestEveryFlushReportsARefusedPut(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		healthy := a.Open(b.Register(make([]byte, 8), weft.RemoteAll).Key())
		key := b.Register(readOnly(t, size), weft.RemoteAll).Key()
		remote, idle := a.Open(key), a.Open(key)
		testbed.Check(t, remote.Put(a.Ctx, 0, make([]byte, size)))
		wantRegionFault(t, <-begin(func() error { return a.E.Flush(a.Ctx) }))
		wantRegionFault(t, a.E.Flush(a.Ctx))
		wantRegionFault(t, remote.Put(a.Ctx, 0, []byte{1}))
		testbed.Check(t, remote.Get(a.Ctx, 0, make([]byte, size)))
		testbed.Check(t, healthy.Put(a.Ctx, 0, []byte{1}))
		testbed.Check(t, remote.Close())
		a.Flush()
		testbed.Check(t, idle.Close())
	})
}

var regionOwner = testbed.NewRole("region owner", func(p *testbed.Peer) {
	p.Send(1, p.Alloc(8, weft.RemoteAll).Key())
	p.Hear()
})

func TestCloseReportsARefusalThatNoFlushHas(t *testing.T) {
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		remote := a.Open(b.Register(readOnly(t, size), weft.RemoteAll).Key())
		testbed.Check(t, remote.Put(a.Ctx, 0, make([]byte, size)))
		wantRegionFault(t, remote.Close())
		wantRegionFault(t, a.E.Flush(a.Ctx))
	})
}

func TestEndpointCloseReportsARefusalThatNoFlushHas(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		a, b := testbed.Pair(t, tr)
		testbed.Check(t, a.Open(b.Register(readOnly(t, 8), weft.RemoteAll).Key()).Put(a.Ctx, 0, []byte{1}))
		wantRegionFault(t, a.E.Close())
	})
}

func TestRemotesCloseThoughTheirOwnerIsFrozen(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.TCP}, func(t *testing.T, tr testbed.Transport) {
		s, child := regionOwner.Start(t, tr)
		key := s.Recv(1)
		first, second := s.Open(key), s.Open(key)
		child.Freeze()
		testbed.Check(t, first.Put(s.Ctx, 0, []byte{1}))
		testbed.Check(t, second.Put(s.Ctx, 1, []byte{1}))
		testbed.Check(t, first.Close())
		testbed.Check(t, outcome(t, begin(second.Close))) // Only the first has waited.
		child.Resume()
		s.Flush()
	})
}

func TestNoFlagFollowsARefusedPut(t *testing.T) {
	page := os.Getpagesize()
	withFaults(t, func(t *testing.T, a, b testbed.Side, size int) {
		data := testbed.Pattern(size, 1)
		halves := []weft.Span{{Off: page + size/2, Len: size - size/2}, {Off: page, Len: size / 2}}
		puts := []func(*weft.Remote) weft.Request{
			func(r *weft.Remote) weft.Request { return r.StartPut(page, weft.Bytes(data)) },
			func(r *weft.Remote) weft.Request { return r.StartPut(page, weft.Bytes(data), weft.Sync) },
			func(r *weft.Remote) weft.Request { return r.StartPutSpans(halves, weft.Bytes(data), nil) },
		}
		flags := []func(*weft.Remote) error{
			func(r *weft.Remote) error { return r.Put(a.Ctx, 0, []byte{1}) },
			func(r *weft.Remote) error { return weft.Update(a.Ctx, r, 0, weft.Swap, uint8(1)) },
		}
		memory := mapFile(t, page+size, page, unix.PROT_READ|unix.PROT_WRITE) // Only the flag's page is left.
		key := b.Register(memory, weft.RemoteAll).Key()
		for _, put := range puts {
			for _, flag := range flags {
				remote := a.Open(key)
				request := put(remote)
				a.E.Fence()
				wantRegionFault(t, flag(remote))
				testbed.Want(t, result(a, request), nil, weft.ErrAccess)
				testbed.Want(t, remote.Close(), nil, weft.ErrAccess)
				testbed.Want(t, a.E.Flush(a.Ctx), nil, weft.ErrAccess)
				if memory[0] != 0 {
					t.Fatal("the flag has arrived")
				}
			}
		}
	})
}

func TestNoFlagFollowsAPutWhoseSourceFaults(t *testing.T) {
	const size = 8 << 20
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		testbed.ForEachMemory(t, func(t *testing.T, m testbed.Memory) {
			a, b := testbed.Pair(t, tr)
			region := b.Region(m, 8+size, weft.RemoteAll)
			remote := a.Open(region.Key())
			put := remote.StartPut(8, weft.Bytes(truncated(t, size)))
			a.E.Fence()
			flag := weft.StartFetch[uint8](remote, 0, weft.Swap, 1, nil)
			testbed.Want(t, result(a, put), unix.EFAULT)
			testbed.Want(t, result(a, flag), weft.ErrAccess)
			if a.Flush(); region.Bytes()[0] != 0 {
				t.Error("the flag has arrived")
			}
		})
	})
}
