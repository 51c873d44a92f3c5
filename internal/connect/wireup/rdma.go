package wireup

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/verbs"
)

// An Opener opens an RDMA device.
type Opener func(rc.Sizes) (rc.Device, error)

// standIns are the ports that a test has brought.
type standIns struct {
	ports int
	open  func(port int, sizes rc.Sizes) (rc.Device, error)

	lockedMemory uint64
}

var standIn atomic.Pointer[standIns]

// ReplaceDevices has this process open its RDMA devices with open, until restore
// is called. It lets tests bring a simulated device that no other program links.
func ReplaceDevices(open Opener) (restore func()) {
	return ReplacePorts(1, func(_ int, sizes rc.Sizes) (rc.Device, error) { return open(sizes) })
}

// ReplacePorts is ReplaceDevices for a host with several ports, named sim0:1, sim1:1 and so on.
func ReplacePorts(n int, open func(port int, sizes rc.Sizes) (rc.Device, error)) (restore func()) {
	before := standIn.Swap(&standIns{n, open, ampleLockedMemory / 2})
	return func() { standIn.Store(before) }
}

// LimitLockedMemory follows ReplacePorts, and says how much the simulated host lets a process pin.
func LimitLockedMemory(bytes uint64) { standIn.Load().lockedMemory = bytes }

// With ampleLockedMemory or more, the shared receive queue grows by a window for
// each peer, up to mostReceives. That pins 33 MiB.
const (
	ampleLockedMemory = 256 << 20
	mostReceives      = 4095
)

// The buffers of a worker's ports take at most this share of the limit, or the least
// that works, and leave the rest to regions and to other workers.
const (
	portsShare    = 3.0 / 8
	leastReceives = 32
)

func lockedMemoryLimit() uint64 {
	if sim := standIn.Load(); sim != nil {
		return sim.lockedMemory
	}
	return verbs.LockedMemoryLimit()
}

// fabricConfig sizes the fabric of one of so many ports.
func fabricConfig(r config.RDMA, ports int) rc.Config {
	c, limit := rc.Defaults(), float64(lockedMemoryLimit())
	c.NoPaging, c.TearDownAside = r[config.RDMAPaging] == 0, true
	buffers := int(min(limit, 1<<40)*portsShare) / max(ports, 1) / transport.MinFrame
	if _, given := r[config.RDMAReceives]; !given && limit >= ampleLockedMemory {
		c.Receives, c.ReceiveStep = min(mostReceives, buffers-c.Fragments), c.Window
	} else if buffers < c.Receives+c.Fragments {
		c.Receives = max(buffers*2/3, leastReceives)
		c.Fragments = c.Receives / 2
	}
	for name, field := range map[string]*int{
		config.RDMASendQueue:   &c.SendQueue,
		config.RDMACompletions: &c.Completions,
		config.RDMAReceives:    &c.Receives,
		config.RDMAFragments:   &c.Fragments,
		config.RDMAInline:      &c.Inline,
		config.RDMAWindow:      &c.Window,
		config.RDMAReadBytes:   &c.ReadBytes,
	} {
		*field = r.Or(name, *field)
	}
	return c
}

// A port is one that the settings allow, and how to open it for a transport.
type port struct {
	transport.Port
	open func(name string, sizes rc.Sizes) (rc.Device, error)
}

// findPorts returns the active ports, best first.
func findPorts(s config.Settings) (found []port, _ error) {
	if sim := standIn.Load(); sim != nil {
		return sim.list(), nil
	}
	ports, err := verbs.Ports()
	if err == nil {
		ports, err = verbs.Choose(ports, s.Interfaces, s.RDMA.Or(config.RDMAGID, verbs.AnyGID), uint16(s.RDMA[config.RDMAPartition]))
	}
	for _, p := range ports {
		p.TrafficClass = uint8(s.RDMA.Or(config.RDMATrafficClass, int(p.TrafficClass)))
		found = append(found, port{p.Describe(), func(name string, sizes rc.Sizes) (rc.Device, error) {
			dev, err := verbs.Open(p, verbs.Options{
				Sizes:        sizes,
				ServiceLevel: uint8(s.RDMA[config.RDMAServiceLevel]),
				Timeout:      uint8(s.RDMA[config.RDMATimeout]),
				Ordered:      verbs.Answer(s.RDMA.Or(config.RDMAOrdered, -1) + 1),
				OwnReceives:  s.RDMA.Or(config.RDMASharedReceives, 1) == 0,
				NoPaging:     s.RDMA[config.RDMAPaging] == 0,
				ThreadDomain: name == nameMLX5,
			})
			if err == nil && name == nameMLX5 {
				return driveRings(dev)
			}
			return dev, err
		}})
	}
	return found, err
}

func (sim *standIns) list() (ports []port) {
	for i := range sim.ports {
		p := transport.Port{Name: fmt.Sprintf("sim%d:1", i), Description: "simulated", PCI: fmt.Sprintf("0000:%02x:00.0", i+1), Gbits: 100}
		ports = append(ports, port{p, func(name string, sizes rc.Sizes) (rc.Device, error) {
			dev, err := sim.open(i, sizes)
			if err == nil && dev.Limits().Name != name {
				dev.Close()
				return nil, &rc.Unusable{Reason: "the simulated device is not for " + name, Fix: "use the transport that it is for"}
			}
			return dev, err
		}})
	}
	return ports
}

// openFabric opens the best port that the transport can drive.
func openFabric(name string, s config.Settings, set *poll.Set) (transport.Fabric, error) {
	return openFabricOn("", name, s, set)
}

// openFabricOn opens only the port of that name, unless it is empty.
func openFabricOn(only, name string, s config.Settings, set *poll.Set) (transport.Fabric, error) {
	ports, err := findPorts(s)
	cfg := fabricConfig(s.RDMA, len(ports))
	for _, p := range ports {
		if only != "" && p.Name != only {
			continue
		}
		dev, refusal := p.open(name, cfg.Sizes)
		if refusal != nil {
			err = cmp.Or(err, refusal)
			continue
		}
		if cfg.Port, cfg.Log = p.Port, s.Logger; s.RDMA[config.RDMATrace] == 1 {
			dev = rc.Traced(dev, s.Logger.With("port", p.Name))
		}
		f, err := rc.Open(dev, set, cfg)
		if err != nil {
			return nil, err
		}
		return f, nil
	}
	return nil, cmp.Or(err, fmt.Errorf("RDMA port %s is not active", only))
}

// fabricStatus describes the worker's device. If that is not open, it tries one,
// since only registering memory shows that the system allows it.
func (n *Node) fabricStatus(name string) Status {
	st := Status{Name: name, Experimental: name == nameMLX5}
	describe := func(fabric transport.Fabric) {
		st.Usable = true
		if f, ok := fabric.(*rc.Fabric); ok {
			st.Devices, st.Caps = []string{f.Port().Description}, f.Caps()
		}
	}
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if o := d.find("", n.set); o != nil && o.name == name {
		describe(o.Fabric)
		return st
	}
	if err := tryFabric(name, n.settings, describe); err != nil {
		st.Reason = err.Error()
		if u := (*rc.Unusable)(nil); errors.As(err, &u) {
			st.Reason, st.Fix = u.Reason, u.Fix
		}
	}
	return st
}

// tryFabric shows a new fabric to look, and closes it. Its set is its own, so
// that nothing polls it.
func tryFabric(name string, s config.Settings, look func(transport.Fabric)) error {
	var set poll.Set
	if err := set.Open(); err != nil {
		return err
	}
	defer set.Close()
	fabric, err := openFabric(name, s, &set)
	if err != nil {
		return err
	}
	look(fabric)
	fabric.Close()
	return nil
}
