package testbed

import (
	"slices"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// SimulateDevices puts every worker of this process that opens an RDMA device
// before the test ends on one new simulated network. The test fails if anything
// breaks a rule of that network. It must not run beside another such test.
func SimulateDevices(t testing.TB, opt simnic.Options) *simnic.Network {
	return SimulatePorts(t, 1, opt)
}

// SimulatePorts is SimulateDevices for hosts with several ports.
func SimulatePorts(t testing.TB, ports int, opt simnic.Options) *simnic.Network {
	network := simnic.New(opt)
	restore := wireup.ReplacePorts(ports, network.OpenPort)
	if opt.LockedMemory > 0 {
		wireup.LimitLockedMemory(uint64(opt.LockedMemory))
	}
	t.Cleanup(func() {
		restore()
		if err := network.Violation(); err != nil {
			t.Error(err)
		}
	})
	return network
}

// simulateDevices sets up the SimNIC transport, with the liberties that Soft-RoCE does not take.
func simulateDevices(t *testing.T) {
	SimulateDevices(t, simnic.Options{
		Mode: simnic.Delayed, Rand: Rand(0),
		MaxMessage: 1 << 20, BigEndianReplies: true, ErasesOnClose: true,
	})
}

func usable(w *weft.Worker, transport string) bool {
	return slices.ContainsFunc(w.Info().Transports, func(t weft.TransportInfo) bool { return t.Name == transport && t.Usable })
}
