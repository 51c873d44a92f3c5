package wireup

import (
	"context"
	"fmt"
	"slices"

	"github.com/weft-hpc/weft/internal/base/pci"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// portNames lists the RDMA ports that are up, best first. Lanes pair the ports of two
// hosts by rank, which joins two GPUs only if their nearest ports have the same. So a
// worker that has a GPU and several ports names the nearest once more, at the end.
func (n *Node) portNames() (names []string) {
	ports := n.recentPorts()
	ports = ports[:min(len(ports), maxLanes-1)]
	for _, p := range ports {
		names = append(names, p.Name)
	}
	if gpu := n.device.gpu.Load(); gpu != nil && len(ports) > 1 {
		nearness := func(p transport.Port) int { return pci.Nearness(*gpu, p.PCI) }
		nearest := slices.MaxFunc(ports, func(a, b transport.Port) int { return nearness(a) - nearness(b) })
		if nearness(nearest) >= pci.OneRoot {
			names = append(names, nearest.Name)
		}
	}
	return names
}

// bondFabric returns the fabric that the node's bonds share. It opens the ports
// first, so that no lane's attempt has to wait for that.
func (n *Node) bondFabric(first transport.Fabric, ports []string) *bond.Fabric {
	n.lanes.mu.Lock()
	if n.lanes.fabric == nil {
		n.lanes.fabric = bond.NewFabric(first)
	}
	all := n.lanes.fabric
	n.lanes.mu.Unlock()
	for _, name := range ports {
		if port, err := n.FabricOn(name, n.set); err == nil { // its lane's attempt will say why not
			all.Add(port)
		}
	}
	return all
}

// onPort reports whether a slot is for an RDMA lane.
func (s *session) onPort(slot int) bool { return s.fabric != nil && slot > 0 }

// dialPort makes an RDMA lane over a connection that is of no use afterwards.
// Ports are paired by rank, and a pair that has never worked tries the peer's others.
func (s *session) dialPort(ctx context.Context, h *handshake, j joining) error {
	defer h.close()
	a, rank := &s.attempts[j.slot], j.slot-1
	j.detail = []byte{byte((rank + a.shift) % s.peerPorts)}
	if err := s.ask(h, j); err != nil {
		return err
	}
	lane, err := s.connectPort(ctx, h, j, s.ports[rank%len(s.ports)])
	if err == nil {
		_, err = h.hear()
	}
	if err != nil {
		if s.node.closeLink(lane.Link); !a.proved {
			a.shift++
		}
		return err
	}
	a.proved = true
	return s.node.join(s.bond, lane)
}

// acceptPort is the listener's side of dialPort.
func (s *session) acceptPort(h *handshake, j joining, proof []byte) error {
	if len(j.detail) == 0 || int(j.detail[0]) >= len(s.ports) {
		return fmt.Errorf("%w: a request for a lane names none of %d ports", transport.ErrProtocol, len(s.ports))
	}
	defer h.close()
	var lane bond.Lane
	err := h.tell(proof, nil)
	if err == nil {
		lane, err = s.connectPort(s.ctx, h, j, s.ports[j.detail[0]])
	}
	if err != nil {
		s.node.closeLink(lane.Link)
		s.node.log.Debug("lane not opened", "peer", h.peer.Remote, "port", s.ports[j.detail[0]], "reason", err)
		return nil // A port that is down is no fault of the handshake.
	}
	return h.tell(nil, s.node.join(s.bond, lane))
}

// connectPort connects a queue on each side, and shows that packets cross. The
// lane may have a link even if that fails.
func (s *session) connectPort(ctx context.Context, h *handshake, j joining, port string) (lane bond.Lane, _ error) {
	var (
		pending transport.Pending
		address []byte
	)
	fabric, err := s.node.FabricOn(port, s.node.set)
	if err == nil {
		s.fabric.Add(fabric)
		pending, err = fabric.PreparePath(j.slot - 1)
	}
	if err == nil {
		address = pending.Address()
	}
	if address, err = h.agree(address, err); err != nil {
		if pending != nil {
			pending.Close()
		}
		return lane, err
	}
	lane = bond.Lane{Slot: j.slot, Generation: j.generation, Local: port}
	lane.Link, err = pending.Connect(address, nil)
	remote, err := h.agree([]byte(port), err)
	if err != nil {
		return lane, err
	}
	lane.Remote = printable(remote)
	ctx, cancel := context.WithTimeout(ctx, laneConnect)
	defer cancel()
	_, err = h.agree(nil, Prove(ctx, lane.Link))
	return lane, err
}
