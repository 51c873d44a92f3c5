package wireup

import "github.com/weft-hpc/weft/internal/transport/rc"

// OnDevice reports whether the peer's link is one of an RDMA device, and so belongs to the node's poll set.
func (p *Peer) OnDevice() bool { return p.Transport == nameRC || p.Transport == nameMLX5 }

// FabricStats adds the figures of the RDMA devices to those of Stats. The caller holds no set's lock.
func (n *Node) FabricStats(counters map[string]uint64, gauges map[string]int64) {
	d := &n.device
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, o := range d.fabrics {
		if f, ok := o.Fabric.(*rc.Fabric); ok {
			o.set.Mu.Lock()
			f.Counters(func(name string, n uint64) { counters["rc_"+name] += n })
			f.Gauges(func(name string, n uint64) { gauges["rc_"+name] += int64(n) })
			o.set.Mu.Unlock()
		}
	}
}
