package paths

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// Patience bounds a TCP handshake where there is something else to try. The next
// attempt then comes sooner than the system's would.
const Patience = 750 * time.Millisecond

// A Route is the addresses of one connection.
type Route struct {
	Local   netip.Addr // not valid: the system chooses
	Device  string     // that the connection must use, or empty
	Remote  netip.AddrPort
	Witness bool // the port is that of the listener's witness
}

// Dial connects within [Patience].
func (r Route) Dial(ctx context.Context) (net.Conn, error) {
	limit := Patience
	if r.Remote.Addr().IsLinkLocalUnicast() {
		limit /= 2 // It crosses no router, and in a cloud's subnet it leads nowhere.
	}
	return r.dial(ctx, limit)
}

func (r Route) dial(ctx context.Context, limit time.Duration) (net.Conn, error) {
	dialer := net.Dialer{KeepAlive: -1, Timeout: limit} // The engine has its own keepalives.
	if r.Local.IsValid() {
		dialer.LocalAddr = &net.TCPAddr{IP: r.Local.AsSlice()}
	}
	if r.Device != "" {
		dialer.Control = func(_, _ string, c syscall.RawConn) error { return bind(c, r.Device) }
	}
	return dialer.DialContext(ctx, "tcp", r.Remote.String())
}

// Dial makes a first connection to host:port, by one of some devices if the routes
// would take another. Nil stands for all devices.
func Dial(ctx context.Context, devices []string, addr string) (net.Conn, error) {
	to, err := netip.ParseAddrPort(addr)
	to = netip.AddrPortFrom(to.Addr().Unmap(), to.Port())
	var from Outlet
	if devices != nil && err == nil && to.Addr().IsGlobalUnicast() {
		from = Local().departure(devices, to.Addr(), routedFrom(to))
	}
	if from.Iface == 0 {
		return rawfd.Dial(ctx, addr)
	}
	route := Route{Local: from.addr(), Device: from.Device, Remote: to}
	if !from.near(to.Addr()) || from.Flags&Astray != 0 {
		conn, err := route.Dial(ctx)
		switch {
		case err == nil:
			return conn, nil
		case !from.near(to.Addr()):
			return nil, fmt.Errorf("the route leaves by none of Interfaces (%s), and by %s: %w", strings.Join(devices, ","), from.Device, err)
		}
		route.Device = "" // The answer may have come in by the other interface.
	}
	return route.dial(ctx, 0)
}

// departure returns the outlet that a connection must be bound to, or a zero one if
// there is none or the routes will do. They would leave from the address routed.
func (r Reach) departure(devices []string, to, routed netip.Addr) Outlet {
	named := r.Named(devices).where(func(o Outlet) bool { return o.Running && !o.LinkLocal() && o.addr().Is4() == to.Is4() })
	switch o := named.find(routed); {
	case len(named) == 0, r.find(to).Iface != 0:
		return Outlet{}
	case o.Flags == Shared && o.near(to):
		return o
	case o.Iface != 0:
		return Outlet{}
	}
	near := func(o Outlet) bool { return o.near(to) }
	if i := slices.IndexFunc(named, near); i >= 0 {
		return named[i]
	}
	if slices.ContainsFunc(r, near) {
		return Outlet{} // No router leads to the network of another interface.
	}
	return named[0]
}

// routedFrom returns the address that the routes give a connection, if any. It sends nothing.
func routedFrom(to netip.AddrPort) netip.Addr {
	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return netip.Addr{}
	}
	defer conn.Close()
	local, _ := conn.LocalAddr().(*net.UDPAddr)
	return local.AddrPort().Addr().Unmap()
}

// Pin makes an accepted connection answer by the interface that has its address, where the
// routes may prefer another. It leaves one alone whose input may arrive on that other,
// since a bound socket would not get it.
func (r Reach) Pin(conn net.Conn) {
	if o, raw := r.sharedEnd(conn); raw != nil && o.Flags == Shared {
		_ = bind(raw, o.Device) // It fails only if the connection is closed.
	}
}

// sharedEnd returns a connection's outlet and socket, if that outlet is [Shared] and the peer is another host on its network.
func (r Reach) sharedEnd(conn net.Conn) (o Outlet, raw syscall.RawConn) {
	o, peer := r.find(AddrOf(conn.LocalAddr()).Addr()), AddrOf(conn.RemoteAddr()).Addr()
	if socket, ok := conn.(syscall.Conn); ok && o.Flags&Shared != 0 && o.near(peer) && r.find(peer).Iface == 0 {
		raw, _ = socket.SyscallConn()
	}
	return o, raw
}
