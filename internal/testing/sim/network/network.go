//go:build linux

// Package network stands in for package wireup and the transports in the
// simulator. Workers dial each other without a handshake, and get links in memory
// whose limits, delays and faults come from the seed. Lanes are real bonds of such links.
package network

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/testing/sim/world"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// Rails is how many separate networks join the hosts.
const Rails = 2

type port struct {
	host *world.Host
	rail int
}

var network struct {
	nodes     []*Node
	listeners []*Listener
	down      map[port]bool
	dials     int
}

// Begin empties the network for a new run.
func Begin() {
	network.nodes, network.listeners, network.down, network.dials = nil, nil, map[port]bool{}, 0
}

// End fails the run if a link is still open.
func End() {
	for _, n := range network.nodes {
		for _, l := range n.links {
			if !l.closed {
				world.Fail("%s has not closed %s", n.host.Name, l.name)
			}
		}
	}
}

func eachLink(host *world.Host, rail int, f func(*link)) {
	for _, n := range network.nodes {
		for _, l := range n.links {
			if n.host == host && l.rail == rail {
				f(l)
			}
		}
	}
}

// Stall holds up, or lets go on, all traffic of a host on one rail. Nobody is told.
func Stall(host *world.Host, rail int, on bool) {
	world.Trace("rail %d of %s is stalled: %v", rail, host.Name, on)
	network.down[port{host, rail}] = on
	eachLink(host, rail, func(l *link) {
		l.arrive()
		l.peer.arrive()
	})
}

// Reset breaks a host's connections on one rail.
func Reset(host *world.Host, rail int) {
	world.Trace("rail %d of %s is reset", rail, host.Name)
	eachLink(host, rail, (*link).reset)
}

// A Node stands in for wireup's, which it keeps for all but connecting.
type Node struct {
	*wireup.Node
	settings config.Settings
	host     *world.Host
	links    []*link
	closed   bool
	totals   bond.Counts
	lines    throttle.Log
}

// New stands in for wireup's.
func New(s config.Settings, set *poll.Set) (*Node, error) {
	n := &Node{settings: s, host: world.Here()}
	network.nodes = append(network.nodes, n)
	s.Transports = []string{"tcp"} // Looking for the others takes system calls.
	var err error
	n.Node, err = wireup.New(s, set)
	return n, err
}

func (n *Node) reaches(other *Node, rail int) bool {
	return len(network.down) == 0 || !network.down[port{n.host, rail}] && !network.down[port{other.host, rail}]
}

// Close ends dials.
func (n *Node) Close() {
	n.closed = true
	n.Node.Close()
}

// A Listener stands in for wireup's.
type Listener struct {
	node   *Node
	addr   *net.TCPAddr
	admit  wireup.Admit
	closed bool
}

// Listen listens at a new address, whatever addr says.
func (n *Node) Listen(_ string, admit wireup.Admit, _ func() bool) (*Listener, error) {
	l := &Listener{node: n, admit: admit, addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1 + len(network.listeners)}}
	network.listeners = append(network.listeners, l)
	return l, nil
}

// Upgrade fails, since there are no other clients.
func (n *Node) Upgrade(net.Listener, wireup.Admit, func() bool) (*Listener, net.Listener, error) {
	return nil, nil, errors.ErrUnsupported
}

// Addr returns the listener's address.
func (l *Listener) Addr() net.Addr { return l.addr }

// DialString returns the same as text.
func (l *Listener) DialString() string { return l.addr.String() }

// Close refuses later dials.
func (l *Listener) Close() error {
	l.closed = true
	return nil
}

func (n *Node) describe(name string, local, remote net.Addr) wireup.Peer {
	return wireup.Peer{
		Transport: name, Local: local, Remote: remote, Timeout: n.settings.PeerTimeout,
		RoundTrip: world.Pick(0, 200*time.Microsecond, 20*time.Millisecond),
	}
}

// Dial connects to a listener: through shared memory if both sides allow it, and
// with a bond if the dialler asks for lanes or Reconnect.
func (n *Node) Dial(ctx context.Context, addr string, stream bool) (wireup.Peer, transport.Link, error) {
	world.Sleep(world.Within(100 * time.Microsecond))
	i := slices.IndexFunc(network.listeners, func(l *Listener) bool { return !l.closed && l.DialString() == addr })
	switch {
	case ctx.Err() != nil:
		return wireup.Peer{}, nil, ctx.Err()
	case n.closed:
		return wireup.Peer{}, nil, transport.ErrClosed
	case i < 0:
		return wireup.Peer{}, nil, syscall.ECONNREFUSED
	}
	l := network.listeners[i]
	network.dials++
	name, local := fmt.Sprint("link", network.dials), &net.TCPAddr{IP: l.addr.IP, Port: 10000 + network.dials}
	shared, kind := n.settings.Names("shm") && l.node.settings.Names("shm"), "tcp"
	if shared {
		kind = "shm"
	}
	var near, far transport.Link
	var err error
	l.node.host.Go(func() {
		dialler := n.describe(kind, l.addr, local)
		dialler.Stream = stream
		start, refusal := l.admit(dialler)
		switch {
		case errors.Is(refusal, wireup.ErrBusy):
			err = refusal
			return
		case refusal != nil:
			err = transport.ErrAuth
			return
		case l.closed:
			err = syscall.ECONNREFUSED
		case !shared && (n.settings.Lanes > 1 || n.settings.Reconnect):
			near, far = newBonds(name, n, l.node)
		default:
			near, far = newLinks(name, n, l.node, shared, 0)
		}
		start(far)
	})
	world.Block(func() bool { return near != nil || err != nil })
	return l.node.describe(kind, local, l.addr), near, err
}
