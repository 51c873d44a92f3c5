package rdma

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

const regionSize = 256 << 10

// hammer repeats each kind of one-sided operation until it fails. It returns once
// each has succeeded; errs waits for the failures.
func hammer(s testbed.Side, r *weft.Remote) (errs func() []error) {
	source := make([]byte, regionSize/2)
	get := func(size int) func() error {
		dst := make([]byte, size)
		return func() error { return r.Get(s.Ctx, 8, dst) }
	}
	put := func(size int) func() error {
		return func() error {
			_, err := r.StartPut(8, weft.Bytes(source[:size]), weft.Sync).Wait(s.Ctx)
			return err
		}
	}
	operations := []func() error{put(8), put(len(source)), get(8), get(len(source)), func() error {
		_, err := weft.Fetch(s.Ctx, r, 0, weft.Add, uint64(1))
		return err
	}}
	var (
		running, ended sync.WaitGroup
		failures       = make([]error, len(operations))
	)
	running.Add(len(operations))
	for i, do := range operations {
		ended.Go(func() {
			first := do()
			running.Done()
			for failures[i] = first; failures[i] == nil; {
				failures[i] = do()
			}
			if first != nil {
				failures[i] = errors.New("at once: " + first.Error())
			}
		})
	}
	running.Wait()
	return func() []error {
		ended.Wait()
		return failures
	}
}

func TestKilledPeer(t *testing.T) {
	onRealDevice(t, func(t *testing.T, tr testbed.Transport) {
		server, args := testbed.Listen(t, tr), hostArgs(testbed.Registered, regionSize, weft.RemoteAll)
		other, _ := server.Spawn(host, args)
		otherRegion := other.Open(other.Recv(tagKey))
		for _, busy := range []bool{false, true} {
			victim, child := server.Spawn(host, args)
			region := victim.Open(victim.Recv(tagKey))
			requests := []weft.Request{
				victim.W.StartRecv(weft.Match{Tag: tagDone, From: victim.E}, weft.Bytes(nil)),
				victim.E.StartSend(tagDone, weft.Bytes(make([]byte, 1<<20)), weft.Sync),
			}
			errs := func() []error { return nil }
			if busy {
				errs = hammer(victim, region)
			}
			child.Kill()
			echo(other, 1<<20)
			victim.Await(victim.E.Done())
			for _, r := range requests {
				_, err := r.Wait(victim.Ctx)
				testbed.Want(t, err, weft.ErrPeerLost)
			}
			for _, err := range append(errs(), victim.E.Err()) {
				testbed.Want(t, err, weft.ErrPeerLost)
			}
			roundTrip(other, otherRegion, regionSize, 1)
		}
	})
}

// A device that meets a dead key breaks the connection, so none may reach it.
func TestRegionClosedUnderFire(t *testing.T) {
	onAnyDevice(t, func(t *testing.T, tr testbed.Transport) {
		testbed.ForEachMemory(t, func(t *testing.T, m testbed.Memory) {
			for _, access := range []weft.Access{weft.RemoteAll, weft.RemoteAll | weft.DeviceAtomics} {
				s, _ := testbed.Listen(t, tr).Spawn(host, hostArgs(m, regionSize, access))
				key := s.Recv(tagKey)
				for range tr.Scale(32) {
					errs := hammer(s, s.Open(key))
					s.Send(tagData, nil)
					for _, err := range errs() {
						testbed.Want(t, err, weft.ErrAccess)
					}
					_, err := s.E.Open(s.Ctx, key)
					testbed.Want(t, err, weft.ErrAccess)
					testbed.Want(t, s.E.Flush(s.Ctx), nil, weft.ErrAccess)
					key = s.Recv(tagKey)
				}
				roundTrip(s, s.Open(key), regionSize, 2)
				if echo(s, 100); counter(s.W, "rc_links_failed") != 0 {
					t.Error("a link broke")
				}
			}
		})
	})
}

// Only the owner's device can serve these: its process is stopped.
func TestFrozenOwner(t *testing.T) {
	onRealDevice(t, func(t *testing.T, tr testbed.Transport) {
		s, child := testbed.Listen(t, tr).Spawn(host, hostArgs(testbed.Allocated, regionSize, weft.RemoteAll|weft.DeviceAtomics))
		r := s.Open(s.Recv(tagKey))
		s.Flush()
		child.Freeze()
		defer child.Resume()
		for want := range uint64(3) {
			if old, err := weft.Fetch(s.Ctx, r, 0, weft.Add, uint64(1)); old != want || err != nil {
				t.Fatalf("addition %d gave %d, %v", want, old, err)
			}
		}
		for _, size := range []int{8, 5000, regionSize} {
			roundTrip(s, r, size, size)
		}
	})
}

// Cancelling must wait for what the device has been given, so that has to be little.
func TestLargeTransferIsPostedInPieces(t *testing.T) {
	const size = 16 << 20
	network := testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Instant})
	a, b := testbed.Pair(t, testbed.SimNIC)
	region := b.Alloc(size, weft.RemoteAll)
	r, dst := a.Open(region.Key()), testbed.Poisoned(size)
	copy(region.Bytes(), testbed.Pattern(size, 1))
	network.Hold(true)
	before := counter(a.W, "rc_posts")
	get := r.StartGet(0, weft.Bytes(dst))
	posted := func() uint64 { return counter(a.W, "rc_posts") - before }
	if rig.Eventually(100*time.Millisecond, func() bool { return posted() > 8 }) || posted() == 0 {
		t.Errorf("%d requests were posted before any completed", posted())
	}
	network.Hold(false)
	a.Wait(get)
	testbed.CheckPattern(t, dst, 1)
}
