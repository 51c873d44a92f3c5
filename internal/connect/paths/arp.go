package paths

// By default every port of a Linux host answers ARP for all of its addresses, and a neighbour keeps
// whichever answer comes first. But a neighbour also believes the sender of any ARP request
// that it overhears, once its entry is a second old. So a port claims its own input by asking
// for a sibling's address: nobody answers that, and the kernel asks three times, a second apart.

import (
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"
)

// ClaimTime is how long the neighbours may take to follow a claim.
const ClaimTime = 3 * time.Second

// Claim has the neighbours send what is for a local address to its own interface,
// if they may be sending it to another. It needs no privileges. The reach must be all of [Local].
func (r Reach) Claim(addr netip.Addr) {
	o := r.find(addr)
	i := slices.IndexFunc(r, func(other Outlet) bool { return other.Iface != o.Iface && o.near(other.addr()) })
	if o.Flags&(Astray|Filtered) != Astray || i < 0 {
		return
	}
	provokeARP(net.Dialer{
		LocalAddr: &net.UDPAddr{IP: addr.AsSlice()},
		Control:   func(_, _ string, c syscall.RawConn) error { return bind(c, o.Device) },
	}, r[i].addr())
}

// Introduce has the interface that the routes prefer find a peer in its own name. Otherwise it
// would do so in the name of a sibling whose address the peer dials, and undo that one's claim.
func Introduce(peer netip.Addr) { provokeARP(net.Dialer{}, peer) }

// provokeARP sends an empty datagram. A failure shows later, as a connection that comes in by the wrong port.
func provokeARP(dialer net.Dialer, to netip.Addr) {
	const discardPort = 9
	if conn, err := dialer.Dial("udp4", netip.AddrPortFrom(to, discardPort).String()); err == nil {
		_, _ = conn.Write(nil)
		_ = conn.Close()
	}
}

// Steer is [Reach.Pin] for a connection that can be replaced, and so may be bound although its input could
// go astray. If the connection has come in by the wrong interface, it claims the address and reports false.
func (r Reach) Steer(conn net.Conn) bool {
	o, raw := r.sharedEnd(conn)
	switch {
	case raw == nil, o.Flags&Filtered != 0:
	case o.Flags&Astray != 0 && !arrivedBy(raw, o.Device):
		r.Claim(o.addr())
		return false
	default:
		_ = bind(raw, o.Device) // It fails only if the connection is closed.
	}
	return true
}
