package bond

import (
	"testing"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// A host has simulated ports in one set.
type host struct {
	set    *poll.Set
	ports  []*rc.Fabric
	fabric *Fabric
}

func newHost(t testing.TB, network *simnic.Network, set *poll.Set, ports int) *host {
	cfg := rc.Defaults()
	cfg.Receives, cfg.Fragments = 32, 32
	return newHostWith(t, network, set, ports, cfg)
}

func newHostWith(t testing.TB, network *simnic.Network, set *poll.Set, ports int, cfg rc.Config) *host {
	h := &host{set: set}
	for i := range ports {
		cfg.Port.Name = string(rune('a' + i))
		dev, err := network.OpenPort(i, cfg.Sizes)
		must(t, err)
		port, err := rc.Open(dev, set, cfg)
		must(t, err)
		t.Cleanup(port.Close)
		if h.ports = append(h.ports, port); i == 0 {
			h.fabric = NewFabric(port)
		}
		h.fabric.Add(port)
	}
	return h
}

// options are for a standby in slot 0, and a lane for each port behind it.
func (h *host) options() Options {
	roles := make([]Role, 1+len(h.ports))
	roles[0] = Standby
	opt := options(h.ports[0].Caps(), roles...)
	opt.Fabric = h.fabric
	return opt
}

// joinPort connects the ports of a slot, unless they are down.
func joinPort(hosts [2]*host, bonds [2]*Bond, slot int, generation uint64) error {
	var (
		pending   [2]transport.Pending
		addresses [2][]byte
		err       error
	)
	for i, h := range hosts {
		if pending[i], err = h.ports[slot-1].PreparePath(0); err != nil {
			return err
		}
		defer pending[i].Close()
		addresses[i] = pending[i].Address()
	}
	for i, b := range bonds {
		link, err := pending[i].Connect(addresses[1-i], nil)
		if err != nil {
			return err
		}
		b.Join(Lane{Link: link, Slot: slot, Generation: generation})
	}
	return nil
}

func TestConformanceRDMA(t *testing.T) {
	transporttest.Run(t, func(t *testing.T) (_, _ transporttest.End) {
		network := simnic.New(simnic.Options{Mode: simnic.Delayed, AllowBadAccess: true, OnViolation: func(err error) { t.Error(err) }})
		hosts := [2]*host{newHost(t, network, transporttest.NewSet(t), 2), newHost(t, network, transporttest.NewSet(t), 2)}
		bonds := [2]*Bond{New(hosts[0].options()), New(hosts[1].options())}
		joinTCP(t, 0, 1, bonds[0], bonds[1])
		must(t, joinPort(hosts, bonds, 1, 1))
		must(t, joinPort(hosts, bonds, 2, 1))
		return transporttest.End{Link: bonds[0], Set: hosts[0].set}, transporttest.End{Link: bonds[1], Set: hosts[1].set}
	})
}
