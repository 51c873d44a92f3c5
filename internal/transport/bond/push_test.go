package bond

import (
	"math/rand/v2"
	"testing"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// putsPerRoundTrip streams puts over started links. Nobody polls while the network
// moves, and the target polls only once that has stopped, so that no request can
// follow from another within a turn.
func putsPerRoundTrip(t *testing.T, network *simnic.Network, from, to transporttest.End, size int) float64 {
	const warmUp, trips = 4, 16
	rdma := from.Link.RDMA()
	here, there := make([]byte, size), make([]byte, size)
	local, err := rdma.Fabric().Register(here, transport.RemoteRead)
	must(t, err)
	defer local.Close()
	if size <= from.Link.Caps().MaxBounce {
		local = nil // The engine finds it cheaper to have these copied.
	}
	exposed, err := to.Link.RDMA().Fabric().Register(there, transport.RemoteWrite)
	must(t, err)
	defer exposed.Close()

	ended := 0
	done := completion(func(_ uint64, err error) {
		if err == nil {
			ended++
		}
	})
	run := func(set *poll.Set, put bool) {
		for range 64 {
			for more := put; more; {
				more = rdma.Put(here, local, exposed.Target(there), done)
			}
			set.Poll()
		}
		for moved := true; moved; {
			moved = network.Step()
		}
	}
	for trip := range warmUp + trips {
		if trip == warmUp {
			ended = 0
		}
		run(from.Set, true)
		run(to.Set, false)
	}
	from.Link.Close() // before the registrations
	to.Link.Close()
	return float64(ended) / trips
}

func TestTwoPortsCarryTwiceThePutsOfOne(t *testing.T) {
	for _, size := range []int{8, 100, 1 << 10, 4 << 10, maxStreamed, maxStreamed + 1} {
		network := simnic.New(simnic.Options{
			Mode: simnic.Stepped, Rand: rand.New(rand.NewPCG(1, 2)), Reorders: true, RelaxedOnly: true,
			OnViolation: func(err error) { t.Error(err) },
		})
		start := func(from, to transporttest.End) float64 {
			must(t, from.Link.Start(from.Set, new(discard)))
			must(t, to.Link.Start(to.Set, new(discard)))
			return putsPerRoundTrip(t, network, from, to, size)
		}
		one := start(rctest.Connect(t, rctest.NewHost(t, rc.Defaults(), network.Open), rctest.NewHost(t, rc.Defaults(), network.Open)))

		var hosts [2]*host
		for i := range hosts {
			hosts[i] = newHostWith(t, network, transporttest.NewSet(t), 2, rc.Defaults())
		}
		var bonds [2]*Bond
		for i, h := range hosts {
			opt := h.options()
			opt.Clock = new(manualClock) // It stands still, so that a busy machine makes no lane seem slow.
			bonds[i] = New(opt)
		}
		must(t, joinPort(hosts, bonds, 1, 1))
		must(t, joinPort(hosts, bonds, 2, 1))
		two := start(transporttest.End{Link: bonds[0], Set: hosts[0].set}, transporttest.End{Link: bonds[1], Set: hosts[1].set})
		t.Logf("of %d bytes, a round trip carries %.0f puts on one port and %.0f on two", size, one, two)
		if one == 0 || two < 1.8*one {
			t.Fail()
		}
	}
}
