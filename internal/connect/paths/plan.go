package paths

import (
	"errors"
	"net/netip"
	"slices"
	"sync"
)

// MaxPaths bounds the paths of a plan.
const MaxPaths = 64

// A Plan pairs a dialler's interfaces with a listener's, so that each one that a side
// has named is on a path. A path keeps its interfaces while their addresses change.
// Path 0 is that of the first connection. A Plan is safe for concurrent use.
type Plan struct {
	first                   netip.AddrPort // as it was dialled
	localNamed, remoteNamed bool

	mu            sync.Mutex
	local, remote Reach
	pairs         []pair
	linkLocal     bool
}

// A pair is the two interfaces of a path. Either is zero if it is not known.
type pair struct {
	local, remote uint32
	flags         Flags // of either end, if they are on one network
}

// NewPlan starts from the two ends of the first connection, as the dialler sees them.
func NewPlan(from, to netip.AddrPort, local, remote Reach, localNamed, remoteNamed bool) *Plan {
	p := &Plan{first: to, localNamed: localNamed, remoteNamed: remoteNamed, local: local, remote: remote}
	p.pairs = []pair{p.pairOf(local.find(from.Addr()), remote.find(to.Addr()))}
	p.extend()
	return p
}

func (p *Plan) pairOf(l, r Outlet) pair {
	both := pair{local: l.Iface, remote: r.Iface}
	if r.Iface != 0 && l.near(r.addr()) && !p.isLocal(r) {
		both.flags = l.Flags | r.Flags
	}
	return both
}

// isLocal reports whether an outlet of the listener is on this host, so that no device leads to it.
func (p *Plan) isLocal(r Outlet) bool { return !r.LinkLocal() && p.local.find(r.addr()).Iface != 0 }

// extend adds paths for the named interfaces that have none. It prefers pairs on
// one network, and then those that share no interface with an earlier path.
func (p *Plan) extend() {
	if p.first.Addr().IsLoopback() {
		return // The peer's other addresses are this host's, or lie behind a proxy.
	}
	for len(p.pairs) < MaxPaths {
		l, r, ok := p.best(func(l, r Outlet) int {
			newLocal := !slices.ContainsFunc(p.pairs, func(used pair) bool { return used.local == l.Iface })
			newRemote := !slices.ContainsFunc(p.pairs, func(used pair) bool { return used.remote == r.Iface })
			near := l.near(r.addr())
			switch wanted := p.localNamed && newLocal || p.remoteNamed && newRemote; {
			case !wanted:
				return 0
			// Across a router, an interface that nobody named is likelier to be a dead end than the first is.
			case newLocal && newRemote && (near || p.remoteNamed), !near && !p.remoteNamed && r.Iface == p.pairs[0].remote:
				return 2 + 2*rank(near)
			}
			return 1 + 2*rank(near)
		})
		if !ok {
			return
		}
		p.pairs = append(p.pairs, p.pairOf(l, r))
	}
}

func rank(good bool) int {
	if good {
		return 1
	}
	return 0
}

// best returns the routable outlets of one family that have the highest positive score.
func (p *Plan) best(score func(l, r Outlet) int) (from, to Outlet, ok bool) {
	highest := 0
	for _, l := range p.local {
		for _, r := range p.remote {
			if l.LinkLocal() || r.LinkLocal() || l.addr().Is4() != r.addr().Is4() {
				continue
			}
			if s := score(l, r); s > highest {
				from, to, highest = l, r, s
			}
		}
	}
	return from, to, highest > 0
}

// Update takes the two hosts' outlets as they are now.
func (p *Plan) Update(local, remote Reach) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.local, p.remote = local, remote
	p.extend()
}

// Len returns the number of paths, which never falls.
func (p *Plan) Len() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.pairs)
}

// Has reports whether the ends of a path are on one network, and either has a flag.
func (p *Plan) Has(path int, flag Flags) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.pairs[path].flags&flag != 0
}

// UseLinkLocal says whether the paths that are [Shared] take link-local addresses, and no others.
func (p *Plan) UseLinkLocal(on bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.linkLocal = on
}

var errNoAddress = errors.New("an interface on its path has no address")

// Route returns how to connect over a path now.
func (p *Plan) Route(path int) (Route, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	both := p.pairs[path]
	if p.linkLocal && both.flags&Shared != 0 {
		return p.linkLocalRoute(both)
	}
	dialled := path == 0 && (both.remote == 0 || p.remote.find(p.first.Addr()).Iface != 0)
	l, r, ok := p.best(func(l, r Outlet) int {
		if r.Iface != both.remote || l.Iface != both.local && both.local != 0 || dialled && r.addr() != p.first.Addr() {
			return 0
		}
		return 1 + rank(l.near(r.addr()))
	})
	route := Route{Remote: r.At}
	switch {
	case dialled:
		route.Remote = p.first
	case !ok:
		return route, errNoAddress
	}
	// The first connection followed the routes, and so do its successors beyond the local network.
	if ok && p.localNamed && !p.isLocal(r) && (path > 0 || l.near(r.addr())) {
		route.Local, route.Device = l.addr(), l.Device
	}
	return route, nil
}

func (p *Plan) linkLocalRoute(both pair) (Route, error) {
	l := p.local.where(func(o Outlet) bool { return o.Iface == both.local && o.LinkLocal() })
	r := p.remote.where(func(o Outlet) bool { return o.Iface == both.remote && o.LinkLocal() })
	if len(l) == 0 || len(r) == 0 {
		return Route{}, errNoAddress
	}
	return Route{Remote: netip.AddrPortFrom(r[0].addr().WithZone(l[0].Device), r[0].At.Port()), Witness: r[0].Flags&Witness != 0}, nil
}
