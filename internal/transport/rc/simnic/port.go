package simnic

import (
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// A portState is that of one port of every host. Any port reaches any other.
type portState struct{ cut, stalled bool }

// OpenPort opens a device on a port, counted from zero.
func (n *Network) OpenPort(port int, s rc.Sizes) (rc.Device, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ports[port].cut {
		return nil, &rc.Unusable{Reason: fmt.Sprintf("simulated port %d is down", port), Fix: "restore it"}
	}
	return n.newDevice(port, s), nil
}

// CutPort says whether a port is down. Its devices are told, and requests to or
// from them fail.
func (n *Network) CutPort(port int, cut bool) {
	ev := rc.Event{Kind: rc.PortUp}
	if cut {
		ev.Kind = rc.PortDown
	}
	n.changePort(port, func(p *portState) { p.cut = cut }, func(d *device) { d.report(ev) })
}

// StallPort says whether requests to or from a port wait. Nobody is told, and they
// go on when it is restored.
func (n *Network) StallPort(port int, stalled bool) {
	n.changePort(port, func(p *portState) { p.stalled = stalled }, func(*device) {})
}

// FailPort ends the devices that are open on a port, and the writes that they have
// acknowledged and not yet put in memory are lost. Devices that are opened later work.
func (n *Network) FailPort(port int) {
	n.changePort(port, func(*portState) {}, func(d *device) {
		d.failed, d.hidden = true, nil
		d.forgetIfRevealed()
		d.report(rc.Event{Kind: rc.DeviceFailed, Err: errors.New("the simulated adapter has failed")})
	})
}

func (n *Network) changePort(port int, change func(*portState), tell func(*device)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p := n.ports[port]
	change(&p)
	n.ports[port] = p
	for _, d := range n.devices {
		if d.port == port {
			tell(d)
		}
	}
	n.unparkAll()
	n.advance(nil, true)
}

func (d *device) reaches(peer *device) bool {
	ports := d.net.ports
	return !d.failed && !peer.failed && !ports[d.port].cut && !ports[peer.port].cut &&
		rc.PartitionsMeet(d.partition, peer.partition)
}

// stalled reports whether q's requests must wait. A broken one still flushes them.
func (q *queuePair) stalled() bool {
	n := q.dev.net
	if len(n.ports) == 0 || q.broken {
		return false
	}
	peer := n.pairs[q.peer]
	return n.ports[q.dev.port].stalled || peer != nil && n.ports[peer.dev.port].stalled
}
