// Package paths finds the ways between the network interfaces of two hosts, and
// keeps a connection on its way. It knows nothing of what the connections carry.
//
// Two interfaces on one subnet need care. The routes prefer one of them for all
// output, and by default either answers ARP for both, so that input may arrive on
// either too. Binding a socket to its device mends only the output. A link-local
// IPv6 address belongs to one interface in both directions, so it is used where it works.
// With only IPv4, a port must first get its neighbours to send to it; see arp.go.
package paths

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// An Outlet is an address at which a host may have a lane.
type Outlet struct {
	At    netip.AddrPort
	Bits  int    // of its network
	Iface uint32 // tells the interfaces of one host apart, also after their addresses have changed; never zero
	Flags Flags

	// These are known only on its own host.
	Device  string
	Running bool
}

// Flags describe an outlet.
type Flags uint8

// The flags of an outlet.
const (
	Shared   Flags = 1 << iota // another interface of the host is on its network
	Astray                     // it is Shared, and its input may arrive on that interface
	Witness                    // its port is that of a witness, since the listener does not have the address
	Filtered                   // it is Astray, and its own interface would drop that input
)

func (o Outlet) addr() netip.Addr { return o.At.Addr() }

// LinkLocal reports whether the address is good only on the interface's own link.
func (o Outlet) LinkLocal() bool { return o.addr().IsLinkLocalUnicast() }

func (o Outlet) near(addr netip.Addr) bool { return netip.PrefixFrom(o.addr(), o.Bits).Contains(addr) }

// A Reach lists a host's outlets, best first. On the wire each is
//
//	| address (16) | port (2) | bits of the network | flags | interface (4) |
type Reach []Outlet

const (
	// AddrLen is the length of what [AppendAddr] appends.
	AddrLen = 18

	outletLen  = AddrLen + 6
	maxOutlets = 128
)

// AppendAddr appends an address and its port. One that is not valid becomes zeros.
func AppendAddr(b []byte, at netip.AddrPort) []byte {
	addr := at.Addr().As16()
	return binary.LittleEndian.AppendUint16(append(b, addr[:]...), at.Port())
}

// ParseAddr reads the first AddrLen bytes of b.
func ParseAddr(b []byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), binary.LittleEndian.Uint16(b[16:]))
}

// AddrOf returns the address of a TCP connection's end. It is not valid for any other.
func AddrOf(a net.Addr) netip.AddrPort {
	tcp, _ := a.(*net.TCPAddr)
	at := tcp.AddrPort()
	return netip.AddrPortFrom(at.Addr().Unmap(), at.Port())
}

// Append appends the encoded outlets.
func (r Reach) Append(b []byte) []byte {
	for _, o := range r[:min(len(r), maxOutlets)] {
		b = binary.LittleEndian.AppendUint32(append(AppendAddr(b, o.At), byte(o.Bits), byte(o.Flags)), o.Iface)
	}
	return b
}

// Parse reads a peer's outlets.
func Parse(b []byte) (r Reach, err error) {
	if len(b)%outletLen != 0 || len(b) > maxOutlets*outletLen {
		return nil, fmt.Errorf("%w: a list of addresses of %d bytes", transport.ErrProtocol, len(b))
	}
	for b := range slices.Chunk(b, outletLen) {
		o := Outlet{At: ParseAddr(b), Bits: int(b[AddrLen]), Flags: Flags(b[AddrLen+1]), Iface: binary.LittleEndian.Uint32(b[AddrLen+2:])}
		if usable(o.addr()) && o.Iface != 0 {
			r = append(r, o)
		}
	}
	return r, nil
}

func usable(addr netip.Addr) bool {
	return addr.IsGlobalUnicast() || addr.Is6() && addr.IsLinkLocalUnicast()
}

// Local lists the outlets of this host's interfaces that have a routable address. One
// that is down counts too, since its lane is used once it comes up.
func Local() (r Reach) {
	ifaces, _ := net.Interfaces() // Without them there is only the first path.
	for _, iface := range ifaces {
		var own Reach
		addrs, _ := iface.Addrs() // An interface that has just gone has none.
		for _, a := range addrs {
			if p, err := netip.ParsePrefix(a.String()); err == nil && usable(p.Addr()) {
				own = append(own, Outlet{
					At: netip.AddrPortFrom(p.Addr(), 0), Bits: p.Bits(), Iface: max(crc32.ChecksumIEEE([]byte(iface.Name)), 1),
					Device: iface.Name, Running: iface.Flags&net.FlagRunning != 0,
				})
			}
		}
		if slices.ContainsFunc(own, func(o Outlet) bool { return !o.LinkLocal() }) {
			r = append(r, own...)
		}
	}
	r.markShared(lendsARP, filtersStrictly)
	return r
}

func (r Reach) markShared(lendsARP, filtersStrictly func(device string) bool) {
	for i, o := range r {
		for _, other := range r {
			if other.Iface == o.Iface || o.LinkLocal() || !other.near(o.addr()) || !o.near(other.addr()) {
				continue
			}
			r[i].Flags |= Shared
			if o.addr().Is4() && lendsARP(other.Device) {
				r[i].Flags |= Astray
				if filtersStrictly(o.Device) {
					r[i].Flags |= Filtered
				}
			}
		}
	}
}

// A Survey calls [Local] for many endpoints, which all lose a port at the same time.
type Survey struct {
	mu    sync.Mutex
	reach Reach
	taken time.Time
}

// Recent returns a result that is at most a fraction of a second old. It must not be changed.
func (s *Survey) Recent() Reach {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.taken) > 100*time.Millisecond {
		s.reach, s.taken = Local(), time.Now()
	}
	return s.reach
}

// Named returns the outlets of some devices, in their order. Nil stands for all.
func (r Reach) Named(devices []string) (named Reach) {
	if devices == nil {
		return r
	}
	for _, device := range devices {
		named = append(named, r.where(func(o Outlet) bool { return o.Device == device })...)
	}
	return named
}

func (r Reach) where(is func(Outlet) bool) Reach {
	return slices.DeleteFunc(slices.Clone(r), func(o Outlet) bool { return !is(o) })
}

// Has reports whether any outlet has a flag.
func (r Reach) Has(flag Flags) bool {
	return slices.ContainsFunc(r, func(o Outlet) bool { return o.Flags&flag != 0 })
}

// find returns the outlet that has an address, or a zero one.
func (r Reach) find(addr netip.Addr) Outlet {
	if i := slices.IndexFunc(r, func(o Outlet) bool { return o.addr() == addr.WithZone("") }); i >= 0 {
		return r[i]
	}
	return Outlet{}
}

// At returns the outlets of a listener that is bound to an address. If it lacks the
// link-local address of an interface that needs one, witness may supply a port there.
func (r Reach) At(bound netip.AddrPort, witness func(netip.Addr) (port uint16)) (open Reach) {
	ip := bound.Addr()
	covers := func(o Outlet) bool {
		return o.addr() == ip.WithZone("") || ip.IsUnspecified() && (ip.Is6() || o.addr().Is4())
	}
	for _, o := range r {
		port := bound.Port()
		switch {
		case covers(o):
		case o.LinkLocal() && slices.ContainsFunc(r, func(other Outlet) bool { return other.Iface == o.Iface && covers(other) }):
			port, o.Flags = witness(o.addr().WithZone(o.Device)), o.Flags|Witness
		default:
			port = 0
		}
		if port != 0 {
			o.At = netip.AddrPortFrom(o.addr(), port)
			open = append(open, o)
		}
	}
	return open
}
