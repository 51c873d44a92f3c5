package wireup

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/connect/paths"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// errNoPath ends an attempt that had nowhere to go, and so says nothing of the peer.
var errNoPath = errors.New("no address to try")

// localOutlets is empty unless a side names interfaces, since there is only the first path then.
func (s *session) localOutlets() paths.Reach {
	if s.agreed.interfaces == 0 {
		return nil
	}
	return s.node.lanes.survey.Recent().Named(s.node.networks)
}

// listenerOutlets is empty for a listener other than TCP's.
func (s *session) listenerOutlets() paths.Reach {
	return s.localOutlets().At(paths.AddrOf(s.listener.Addr()), func(linkLocal netip.Addr) (port uint16) {
		if s.agreed.shared {
			port, _ = s.node.lanes.witnesses.Open(linkLocal) // Without it the routable address must do.
		}
		return port
	})
}

// hint tells the dialler the listener's addresses, which may be why a slot has no lane.
func (s *session) hint(slot int) {
	if outlets := s.listenerOutlets(); outlets != nil {
		s.bond.Hint(slot, outlets.Append(nil))
	} else {
		s.bond.Miss(slot, nil)
	}
}

// hintUnlisted says that the listener has closed, so that a refusal at its port no longer shows its process gone.
var hintUnlisted = []byte{1}

// hinted runs under the lock of the bond's set.
func (s *session) hinted(hint []byte) {
	if bytes.Equal(hint, hintUnlisted) {
		s.unlisted.Store(true)
	} else if outlets, err := paths.Parse(hint); err == nil {
		s.outlets.Store(&outlets)
	}
}

// pin keeps the output of an accepted connection on the port that was dialled.
func (s *session) pin(h *handshake) { s.localOutlets().Pin(h.raw) }

// dialOverIPv4 tries the slots whose ports share a subnet, where link-local addresses do not work.
func (s *session) dialOverIPv4(ctx context.Context, joined []bool) {
	astray := len(s.missing(joined, paths.Astray)) > 0
	s.steers = astray && s.fabric == nil && len(s.missing(joined, paths.Filtered)) == 0
	if s.steers {
		s.dialSteered(ctx, joined)
		s.steers = slices.Contains(joined, true)
	}
	rest := s.missing(joined, paths.Shared)
	if s.steers {
		rest = slices.DeleteFunc(rest, func(slot int) bool { return s.plan.Has(s.pathOf(slot), paths.Astray) })
	} else if astray {
		s.node.lanes.lines.Print(s.node.log, slog.LevelWarn, "astray", "traffic may take a port other than the named one", "peer", s.listed.dialled,
			"reason", "two ports share a subnet, and either answers ARP for both", "fix", "enable IPv6 on them, or set net.ipv4.conf.all.arp_ignore=1 and arp_announce=2")
	}
	s.dialLanes(ctx, joined, func(slot int) bool { return slot > 0 && slices.Contains(rest, slot) })
}

// dialSteered tries the slots whose input may go astray, until the neighbours have had the time to follow the ports' claims.
func (s *session) dialSteered(ctx context.Context, joined []bool) {
	for end := time.Now().Add(paths.ClaimTime); time.Now().Before(end) && ctx.Err() == nil; time.Sleep(paths.ClaimTime / 30) {
		wanted := s.missing(joined, paths.Astray)
		s.dialLanes(ctx, joined, func(slot int) bool { return slices.Contains(wanted, slot) })
		if len(s.missing(joined, paths.Astray)) == 0 {
			return
		}
	}
}

// missing lists the slots that have not joined, and whose paths have a flag.
func (s *session) missing(joined []bool, flag paths.Flags) (slots []int) {
	for slot, ok := range joined {
		if !ok && s.hasPath(slot) && s.plan.Has(s.pathOf(slot), flag) {
			slots = append(slots, slot)
		}
	}
	return slots
}

// hasPath is false for a slot that the settings allow but the addresses do not.
func (s *session) hasPath(slot int) bool {
	return slot < s.plan.Len() || s.agreed.most > 0 || s.fabric != nil
}

// pathOf returns the path of a slot's next attempt. A slot moves on after a failure where
// paths are to spare, and with RDMA, whose connections any path will do for.
func (s *session) pathOf(slot int) int {
	all, detour := s.plan.Len(), s.attempts[slot].detour
	if s.fabric != nil {
		return detour % all
	}
	own := (all - slot + len(s.roles) - 1) / len(s.roles) // It has every len(s.roles)th path.
	return (slot + detour%max(own, 1)*len(s.roles)) % all
}

// LocalLanes describes this host's ends of the lanes that the settings ask of a
// transport, and is nil where an endpoint has one lane of the system's choosing.
func (n *Node) LocalLanes(name string) (lanes []bond.LaneInfo) {
	var paths []bond.LaneInfo
	switch name {
	case nameSHM:
		return nil
	case nameTCP:
		for _, device := range n.networks {
			iface, err := net.InterfaceByName(device)
			paths = append(paths, bond.LaneInfo{Transport: name, Local: device, Up: err == nil && iface.Flags&net.FlagRunning != 0})
		}
		if paths == nil && n.settings.Lanes > 1 {
			paths = []bond.LaneInfo{{Transport: name, Up: true}}
		}
	default:
		for _, port := range n.portNames() {
			paths = append(paths, bond.LaneInfo{Transport: name, Local: port, Up: true})
		}
	}
	for i := 0; paths != nil && i < cmp.Or(n.settings.Lanes, len(paths)); i++ {
		lanes = append(lanes, paths[i%len(paths)])
	}
	return lanes
}
