package rdma

// Hosts with several adapters.

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// unforgiving returns a network that takes every liberty with the order of writes.
func unforgiving() simnic.Options {
	return simnic.Options{Mode: simnic.Delayed, Rand: testbed.Rand(0), Reorders: true, RelaxedOnly: true}
}

func needSimulation(t *testing.T) {
	rig.NeedLinux(t)
	if testbed.Selected(testbed.SimNIC) == nil {
		t.Skip("runs only on the simulated device")
	}
}

// An adapters is a simulated host's ports, and what has been asked of each.
type adapters struct {
	*simnic.Network
	atomics, pinnedBytes [4]atomic.Int64
}

type countedDevice struct {
	rc.Device
	atomics, pinnedBytes *atomic.Int64
}

type countedPair struct {
	rc.QueuePair
	atomics *atomic.Int64
}

func simulateAdapters(t *testing.T, ports int) *adapters {
	needSimulation(t)
	a := &adapters{Network: testbed.SimulatePorts(t, ports, unforgiving())}
	t.Cleanup(wireup.ReplacePorts(ports, func(port int, s rc.Sizes) (rc.Device, error) {
		dev, err := a.OpenPort(port, s)
		return countedDevice{dev, &a.atomics[port], &a.pinnedBytes[port]}, err
	}))
	return a
}

func (d countedDevice) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	d.pinnedBytes.Add(int64(len(b)))
	return d.Device.Register(b, rights)
}

func (d countedDevice) NewQueuePair() (rc.QueuePair, error) {
	qp, err := d.Device.NewQueuePair()
	return countedPair{qp, d.atomics}, err
}

func (q countedPair) Post(r *rc.Request) {
	if r.Op >= rc.FetchAdd {
		q.atomics.Add(1)
	}
	q.QueuePair.Post(r)
}

func withLanes(n int) weft.Config {
	cfg := testbed.SimNIC.Config()
	cfg.Lanes = n
	return cfg
}

func eventually(t *testing.T, what string, ok func() bool) {
	t.Helper()
	if !rig.Eventually(testbed.Patience, ok) {
		t.Fatalf("it never happened that %s", what)
	}
}

// The atomics of two adapters are not atomic against each other. The simulated
// hosts all lose a port at once, so each peer's port is that of the owner.
func TestOneAdapterServesAllAtomics(t *testing.T) {
	a := simulateAdapters(t, 2)
	server := testbed.Listen(t, testbed.SimNIC)
	key := server.Alloc(regionSize, deviceAtomics).Key()
	add := func() error {
		s, _ := join(t, server, withLanes(1), "rc")
		r := s.Open(key)
		roundTrip(s, r, regionSize, 1)
		_, err := weft.Fetch(s.Ctx, r, 0, weft.Add, uint64(1))
		return err
	}
	a.CutPort(0, true)
	eventually(t, "the port was missed", func() bool { return counter(server.W, "rc_port_downs") > 0 })
	if err := add(); !errors.Is(err, weft.ErrAccess) {
		t.Errorf("through another adapter, an addition gave %v", err)
	}
	a.CutPort(0, false)
	eventually(t, "a new peer had atomics", func() bool { return add() == nil && a.atomics[0].Load() > 0 })
	if n := a.atomics[1].Load(); n > 0 {
		t.Errorf("%d atomics went through the second adapter", n)
	}
}

func TestReopenedPortsServeOlderRegions(t *testing.T) {
	a := simulateAdapters(t, 2)
	server := testbed.Listen(t, testbed.SimNIC)
	const size = 4 << 20
	key := server.Alloc(8+size, deviceAtomics).Key()
	s, _ := join(t, server, withLanes(0), "rc")
	r, local := s.Open(key), s.Alloc(size, 0).Bytes()
	for port := range 2 {
		testbed.Check(t, r.Put(s.Ctx, 8, local))
		a.FailPort(port)
		eventually(t, "the lane came back", func() bool { return counter(s.W, "lanes_restored") > uint64(port) })
	}
	eventually(t, "both ports carried a get", func() bool {
		before, posts := s.E.Lanes(), counter(server.W, "rc_posts")
		testbed.Check(t, r.Get(s.Ctx, 8, local))
		after := s.E.Lanes()
		// In frames, it would take the owner a request for each 8 KiB.
		return after[0].Received-before[0].Received >= size/8 && after[1].Received-before[1].Received >= size/8 &&
			counter(server.W, "rc_posts") < posts+8
	})
	late, _ := join(t, server, withLanes(0), "rc")
	single, _ := join(t, server, withLanes(1), "rc")
	for i, peer := range []testbed.Side{s, late, single} {
		if old, err := weft.Fetch(peer.Ctx, peer.Open(key), 0, weft.Add, uint64(1)); old != uint64(i) || err != nil {
			t.Errorf("addition %d gave %d, %v", i, old, err)
		}
	}
}

func TestPeersWithAndWithoutLanesShareARegistration(t *testing.T) {
	const size = 64 << 20 // far more than the ports' own buffers
	a := simulateAdapters(t, 2)
	server := testbed.Listen(t, testbed.SimNIC)
	key := server.Alloc(size, deviceAtomics).Key()
	for _, lanes := range []int{1, 2} {
		s, _ := join(t, server, withLanes(lanes), "rc")
		roundTrip(s, s.Open(key), 8, lanes)
	}
	for port := range 2 {
		if n := a.pinnedBytes[port].Load() / size; n != 1 {
			t.Errorf("port %d has registered the region %d times", port, n)
		}
	}
}

// putsAtOnce returns how many puts leave before the first is acknowledged.
func putsAtOnce(t *testing.T, ports, size, atLeast int) (n int) {
	t.Run(fmt.Sprint(ports, " ports"), func(t *testing.T) {
		const count = 256
		network := testbed.SimulatePorts(t, ports, unforgiving())
		a, b := testbed.Pair(t, testbed.SimNIC)
		target, src := b.Alloc(count*size, weft.RemoteAll), testbed.Fill(a.Alloc(count*size, 0).Bytes(), 1)
		r := a.Open(target.Key())
		testbed.Check(t, r.Put(a.Ctx, 0, src[:size]))
		a.Flush()

		network.Hold(true)
		posts, flushes := counter(a.W, "rc_posts"), counter(a.W, "rc_flushes")
		var puts [count]weft.Request
		for i := range puts {
			puts[i] = r.StartPut(i*size, weft.Bytes(src[i*size:][:size]))
		}
		rig.Eventually(time.Second, func() bool {
			was := n
			n = int(counter(a.W, "rc_posts") - posts)
			return n == was && n >= atLeast
		})
		network.Hold(false)
		testbed.Check(t, weft.WaitAll(a.Ctx, puts[:]...))
		a.Flush()
		testbed.CheckPattern(t, target.Bytes(), 1)
		// A keepalive is a frame, which may bring about one more on each port.
		if flushes = counter(a.W, "rc_flushes") - flushes; flushes > uint64(2*ports) {
			t.Errorf("%d puts and a Flush took %d flushes", count, flushes)
		}
	})
	return n
}

func TestTwoPortsCarryTwiceThePuts(t *testing.T) {
	needSimulation(t)
	for size, onePort := range map[int]int{32 << 10: 64, 64 << 10: 32} {
		one := putsAtOnce(t, 1, size, onePort)
		two := putsAtOnce(t, 2, size, 2*one*18/10) / 2 // On lanes, each takes two round trips.
		t.Logf("of %d bytes, a round trip carries %d puts with one port and %d with two", size, one, two)
		if one < onePort || two < one*18/10 {
			t.Fail()
		}
	}
}

func TestPortsLeaveLockedMemoryForRegions(t *testing.T) {
	needSimulation(t)
	opt := unforgiving()
	opt.LockedMemory = 16 << 20 // for two workers
	testbed.SimulatePorts(t, 4, opt)
	wireup.LimitLockedMemory(8 << 20)
	a, b := testbed.Pair(t, testbed.SimNIC)
	roundTrip(a, a.Open(b.Alloc(1<<20, weft.RemoteAll).Key()), 1<<20, 1)
	if lanes, n := a.E.Lanes(), counter(b.W, "registration_failures"); len(lanes) != 4 || n > 0 {
		t.Errorf("%d registrations failed, and the lanes are %+v", n, lanes)
	}
}

// On an adapter, destroying a queue pair is a command to its firmware.
func TestSlowTeardownStallsNoOtherPeer(t *testing.T) {
	needSimulation(t)
	network := testbed.SimulateDevices(t, unforgiving())
	server := testbed.Listen(t, testbed.SimNIC)
	bystander, serving := server.Connect()
	leaver, left := server.Connect()
	deliver(leaver, left, make([]byte, 8), make([]byte, 8))

	var (
		entered atomic.Int32
		running sync.WaitGroup
	)
	release := make(chan struct{})
	defer running.Wait()
	defer close(release)
	network.Slow(func(bytes int) {
		if bytes == simnic.Destroying {
			entered.Add(1)
			<-release
		}
	})
	running.Go(func() { testbed.Want(t, errors.Join(leaver.E.Close(), left.E.Close()), nil) })
	eventually(t, "both ends were being destroyed", func() bool { return entered.Load() == 2 })
	served := make(chan struct{})
	running.Go(func() {
		defer close(served)
		deliver(bystander, serving, make([]byte, 8), make([]byte, 8))
	})
	bystander.Await(served)
}

func TestLanesLeaveLargePutsToTheAdapters(t *testing.T) {
	const size = 4 << 20
	simulateAdapters(t, 2)
	a, b := testbed.Pair(t, testbed.SimNIC)
	roundTrip(a, a.Open(b.Alloc(size, weft.RemoteAll).Key()), size, 1)
	if n := uses(a, "rdma-direct"); n != 2 {
		t.Errorf("of a put and a get, %d went in place", n)
	}
}
