package wireup

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// A path is one way to the listener.
type path struct {
	local  netip.Addr // not valid: the system chooses
	device string     // that the connection must leave by, or empty
	remote netip.AddrPort
}

// An outlet is an address at which a host may have a lane.
type outlet struct {
	at     netip.AddrPort
	bits   int    // of its network
	iface  int    // tells the interfaces of one host apart
	device string // known only on its own host
}

// A reach lists a host's outlets, best first. On the wire each is
//
//	| address (16) | port (2) | bits of the network | interface |
type reach []outlet

const (
	outletLen  = addrPortLen + 2
	maxOutlets = 2 * maxLanes
)

func (r reach) encode() (b []byte) {
	for _, o := range r[:min(len(r), maxOutlets)] {
		b = append(appendAddrPort(b, o.at), byte(o.bits), byte(o.iface))
	}
	return b
}

func parseReach(b []byte) (r reach, err error) {
	if len(b)%outletLen != 0 || len(b) > maxOutlets*outletLen {
		return nil, fmt.Errorf("%w: a list of addresses of %d bytes", transport.ErrProtocol, len(b))
	}
	for o := range slices.Chunk(b, outletLen) {
		if at := parseAddrPort(o); at.Addr().IsGlobalUnicast() {
			r = append(r, outlet{at: at, bits: int(o[addrPortLen]), iface: int(o[addrPortLen+1])})
		}
	}
	return r, nil
}

// reach lists the routable addresses of the set's interfaces. One that is down
// counts too, since its lane is used once it comes up.
func (s interfaceSet) reach() (r reach) {
	ifaces, _ := net.Interfaces() // without them there is only the first path
	ifaces = slices.DeleteFunc(ifaces, func(i net.Interface) bool { return s != nil && !slices.Contains(s, i.Name) })
	slices.SortStableFunc(ifaces, func(a, b net.Interface) int { return slices.Index(s, a.Name) - slices.Index(s, b.Name) })
	for i, iface := range ifaces {
		addrs, _ := iface.Addrs() // an interface that has just gone has none
		for _, a := range addrs {
			if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsGlobalUnicast() {
				r = append(r, outlet{netip.AddrPortFrom(p.Addr(), 0), p.Bits(), i, iface.Name})
			}
		}
	}
	return r
}

// at returns the outlets of a listener that is bound to an address.
func (r reach) at(bound netip.AddrPort) (open reach) {
	ip := bound.Addr().Unmap()
	for _, o := range r {
		if addr := o.at.Addr(); addr == ip || ip.IsUnspecified() && (ip.Is6() || addr.Is4()) {
			o.at = netip.AddrPortFrom(addr, bound.Port())
			open = append(open, o)
		}
	}
	return open
}

// ifaceOf returns the interface that has an address, or -1.
func (r reach) ifaceOf(addr netip.Addr) int {
	if i := slices.IndexFunc(r, func(o outlet) bool { return o.at.Addr() == addr }); i >= 0 {
		return r[i].iface
	}
	return -1
}

// planPaths pairs interfaces, so that each one that a side has named is on a
// path. The first path is the handshake's. It prefers pairs on one network, and
// then those that share no interface with an earlier path.
func planPaths(local, remote reach, first Peer, localNamed, remoteNamed bool) []path {
	at := first.Remote.(*net.TCPAddr).AddrPort()
	paths := []path{{remote: netip.AddrPortFrom(at.Addr().Unmap(), at.Port())}}
	if at.Addr().IsLoopback() {
		return paths // the peer's other addresses are this host's, or lie behind a proxy
	}
	firstRemote := remote.ifaceOf(ipOf(first.Remote))
	usedLocal := map[int]bool{local.ifaceOf(ipOf(first.Local)): true}
	usedRemote := map[int]bool{firstRemote: true}
	for {
		var from, to outlet
		best := 0
		for _, l := range local {
			for _, r := range remote {
				newLocal, newRemote := !usedLocal[l.iface], !usedRemote[r.iface]
				if wanted := localNamed && newLocal || remoteNamed && newRemote; !wanted || l.at.Addr().Is4() != r.at.Addr().Is4() {
					continue
				}
				near := netip.PrefixFrom(l.at.Addr(), l.bits).Contains(r.at.Addr())
				// Across a router, an interface that nobody named is likelier to be a dead end than the first is.
				promising := newLocal && newRemote && (near || remoteNamed) || !near && !remoteNamed && r.iface == firstRemote
				if score := 1 + 2*count(promising) + 4*count(near); score > best {
					from, to, best = l, r, score
				}
			}
		}
		if best == 0 {
			return paths
		}
		usedLocal[from.iface], usedRemote[to.iface] = true, true
		p := path{remote: to.at}
		// Traffic between two addresses of this host leaves by no device.
		if localNamed && local.ifaceOf(to.at.Addr()) < 0 {
			p.local, p.device = from.at.Addr(), from.device
		}
		paths = append(paths, p)
	}
}

func count(yes bool) int {
	if yes {
		return 1
	}
	return 0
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
