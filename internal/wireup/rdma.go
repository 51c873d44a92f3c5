package wireup

import (
	"cmp"
	"errors"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/verbs"
)

// An Opener opens an RDMA device.
type Opener func(rc.Sizes) (rc.Device, error)

var standIn atomic.Pointer[Opener]

// ReplaceDevices has this process open its RDMA devices with open, until restore
// is called. It lets tests bring a simulated device that no other program links.
func ReplaceDevices(open Opener) (restore func()) {
	before := standIn.Swap(&open)
	return func() { standIn.Store(before) }
}

func fabricConfig(r config.RDMA) rc.Config {
	c := rc.Defaults()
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

// openDevice opens the best port that the transport can drive, and describes it.
func openDevice(name string, s config.Settings, sizes rc.Sizes) (rc.Device, string, error) {
	if open := standIn.Load(); open != nil {
		return openStandIn(*open, name, sizes)
	}
	ports, err := verbs.Ports()
	if err == nil {
		ports, err = verbs.Choose(ports, s.Interfaces, s.RDMA.Or(config.RDMAGID, verbs.AnyGID))
	}
	options := verbs.Options{
		Sizes:        sizes,
		ServiceLevel: uint8(s.RDMA[config.RDMAServiceLevel]),
		TrafficClass: uint8(s.RDMA[config.RDMATrafficClass]),
		Timeout:      uint8(s.RDMA[config.RDMATimeout]),
		ThreadDomain: name == nameMLX5,
	}
	for _, port := range ports {
		dev, refusal := verbs.Open(port, options)
		if refusal == nil && name == nameMLX5 {
			dev, refusal = driveRings(dev)
		}
		if refusal == nil {
			return dev, port.String(), nil
		}
		err = cmp.Or(err, refusal)
	}
	return nil, "", err
}

func openStandIn(open Opener, name string, sizes rc.Sizes) (rc.Device, string, error) {
	dev, err := open(sizes)
	if err == nil && dev.Limits().Name != name {
		dev.Close()
		return nil, "", &rc.Unusable{Reason: "the simulated device is not for " + name, Fix: "use the transport that it is for"}
	}
	return dev, "simulated", err
}

func openFabric(name string, s config.Settings, set *poll.Set) (transport.Fabric, error) {
	cfg := fabricConfig(s.RDMA)
	dev, port, err := openDevice(name, s, cfg.Sizes)
	if err != nil {
		return nil, err
	}
	cfg.Port = port
	set.Mu.Lock()
	defer set.Mu.Unlock()
	f, err := rc.New(dev, set, cfg)
	if err != nil {
		return nil, err
	}
	return f, nil
}

// fabricStatus describes the worker's device. If that is not open, it tries one,
// since only registering memory shows that the system allows it.
func (n *Node) fabricStatus(name string) Status {
	st := Status{Name: name, Experimental: name == nameMLX5}
	describe := func(fabric transport.Fabric) {
		st.Usable = true
		if f, ok := fabric.(*rc.Fabric); ok {
			st.Devices, st.Caps = []string{f.Port()}, f.Caps()
		}
	}
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fabric != nil && d.name == name {
		describe(d.fabric)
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
