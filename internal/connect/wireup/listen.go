package wireup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// A Listener runs the handshakes of incoming connections.
type Listener struct {
	node       *Node
	ln         net.Listener
	admit      Admit
	prompt     func() bool
	dialString string
	strangers  strangers
	welcomes   welcomes

	ctx    context.Context
	cancel context.CancelFunc
	closed atomic.Bool
}

// Listen accepts connections at host:port. Prompt reports that admit would return
// at once, which spares that a goroutine. It may be nil.
func (n *Node) Listen(addr string, admit Admit, prompt func() bool) (*Listener, error) {
	if err := n.enter(); err != nil {
		return nil, err
	}
	defer n.running.Done()
	ln, err := n.bind(strings.TrimSpace(addr))
	if err != nil {
		return nil, err
	}
	return n.serve(ln, admit, prompt), nil
}

func (n *Node) serve(ln net.Listener, admit Admit, prompt func() bool) *Listener {
	l := &Listener{node: n, ln: ln, admit: admit, prompt: prompt, dialString: n.dialStringFor(ln.Addr()).String()}
	l.ctx, l.cancel = context.WithCancel(n.ctx)
	n.log.Debug("listening", "address", ln.Addr(), "dial", l.dialString)
	n.running.Go(l.acceptAll)
	return l
}

// checkExposure fails if anybody could connect at a local address.
func (n *Node) checkExposure(local net.Addr) error {
	if s := n.settings; ipOf(local).IsLoopback() || s.Secret != nil || s.TLS != nil || s.Insecure {
		return nil
	}
	return fmt.Errorf("%q reaches beyond loopback, where anyone could connect: "+
		"set Config.Secret (%s) or Config.TLS, or Config.Insecure on a trusted network", local, config.EnvSecret)
}

func (n *Node) bind(addr string) (net.Listener, error) {
	at, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%w; want host:port or [IPv6]:port", err)
	}
	if err := cmp.Or(n.checkExposure(at), checkServerTLS(n.settings.TLS)); err != nil {
		return nil, err
	}
	if at.IP != nil && !at.IP.IsUnspecified() {
		if err := n.networks.check(at); err != nil {
			return nil, err
		}
	}
	network := "tcp"
	if (at.IP == nil || at.IP.Equal(net.IPv6unspecified)) && onlyIPv6() {
		network = "tcp6" // Without 127.0.0.1, package net would listen on IPv4 alone.
	}
	lc := net.ListenConfig{KeepAlive: -1} // the engine has its own keepalives
	lc.SetMultipathTCP(false)
	ln, err := lc.Listen(n.ctx, network, at.String())
	if tcp, ok := ln.(*net.TCPListener); ok {
		return rawfd.Listener(tcp)
	}
	return ln, err
}

func (n *Node) dialStringFor(at net.Addr) dialString {
	addr := ipOf(at)
	tcp, _ := at.(*net.TCPAddr)
	d := dialString{id: n.id, port: tcp.AddrPort().Port(), addrs: []netip.Addr{addr}}
	if !addr.IsUnspecified() {
		return d
	}
	local, err := n.networks.addrs()
	if d.addrs = n.networks.advertise(local, addr.Is6()); len(d.addrs) == 0 {
		n.log.Warn("no interface with an address is up, so the dial string reaches only this host", "error", err)
		d.addrs = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	return d
}

// Addr returns the address that the listener is bound to.
func (l *Listener) Addr() net.Addr { return l.ln.Addr() }

// DialString returns the worker's identity and the addresses it had at Listen.
func (l *Listener) DialString() string { return l.dialString }

// Close frees the port and ends the handshakes under way, without waiting for them.
func (l *Listener) Close() error {
	if l.closed.Swap(true) {
		return transport.ErrClosed
	}
	// Closing comes first, so that its result is not that of acceptAll's second try.
	defer l.cancel()
	return l.ln.Close()
}

func (l *Listener) acceptAll() {
	const minPause, maxPause, warnEvery = 2 * time.Millisecond, 200 * time.Millisecond, time.Minute
	closed := make(chan struct{})
	context.AfterFunc(l.ctx, func() {
		_ = l.ln.Close()
		close(closed)
	})
	defer func() { <-closed }()
	var (
		lim    = l.node.limits
		pause  = minPause
		warned time.Time
	)
	for l.ctx.Err() == nil {
		if !l.strangers.trim(lim.strangers-1, lim.grace) {
			l.sleep(minPause) // newcomers wait in the kernel's backlog
			continue
		}
		conn, err := l.ln.Accept()
		if err == nil {
			pause = minPause
			known := l.strangers.add(conn)
			l.node.running.Go(func() { l.serve(conn, known) })
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			l.cancel()
		}
		if l.ctx.Err() == nil && time.Since(warned) > warnEvery {
			warned = time.Now()
			l.node.log.Warn("cannot accept connections for now", "address", l.Addr(), "error", err)
		}
		// Descriptors or memory have run out, perhaps through strangers.
		l.strangers.trim(0, lim.grace)
		l.sleep(pause)
		pause = min(2*pause, maxPause)
	}
}

func (l *Listener) sleep(d time.Duration) {
	select {
	case <-time.After(d):
	case <-l.ctx.Done():
	}
}

// serve runs one handshake. It calls known once the peer is no longer a stranger.
func (l *Listener) serve(conn net.Conn, known func()) {
	defer known()
	l.node.connecting.Add(1)
	defer l.node.connecting.Add(-1)
	h := l.node.newHandshake(l.ctx, conn, false)
	h.listener, h.known = l, known
	err := l.greet(h)
	// A health check leaves before its first byte, and a dialler that has raced
	// several addresses leaves all but one before it begins.
	expected := !h.heard && !h.greeted
	var begin message
	if err == nil {
		_ = h.raw.SetDeadline(time.Now().Add(l.node.limits.negotiate))
		begin, _, err = h.receive(kindBegin)
		expected = err != nil
	}
	if request := begin.fields[tagData]; err == nil && request != nil {
		err = h.acceptLane(request)
	} else if err == nil {
		err = l.connect(h)
	}
	if err == nil {
		return
	}
	_ = h.flush() // The dialler may then find the same fault for itself.
	// A refusal counts even if the listener has closed since, which may be because of it.
	refused := errors.Is(err, transport.ErrAuth) || errors.Is(err, transport.ErrVersion) || errors.Is(err, ErrBusy)
	if l.ctx.Err() != nil && !refused || expected && causeOf(err) == causeAbandoned {
		l.node.log.Debug("handshake not finished", "peer", h.peer.Remote, "error", err)
	} else {
		h.noteFailure(err)
	}
	if refused {
		h.linger()
	}
	h.close()
}

func (l *Listener) greet(h *handshake) error {
	_ = h.raw.SetDeadline(time.Now().Add(l.node.limits.greet))
	if err := l.node.networks.check(h.peer.Local); err != nil {
		return because(causeAddress, err)
	}
	// Listen has checked this, but Upgrade must go on serving other clients.
	if err := l.node.checkExposure(h.peer.Local); err != nil {
		return because(causeAddress, h.refuse(spoken.preamble(), err.Error()))
	}
	if err := h.secureListener(); err != nil {
		return err
	}
	return h.greetDialler()
}

// connect takes a peer that has begun through to start.
func (l *Listener) connect(h *handshake) error {
	defer h.settle(nil)
	ctx, cancel := context.WithTimeout(l.ctx, l.node.limits.negotiate)
	defer cancel()
	link, err := h.negotiate(ctx)
	if err == nil {
		err = h.admit()
	}
	if err == nil {
		link, err = h.addLanes(l.ctx, link)
	}
	if err == nil && !h.detach() {
		err = transport.ErrClosed
	}
	if err != nil {
		l.node.closeLink(link)
		return err
	}
	_ = h.raw.SetDeadline(time.Now().Add(l.node.limits.negotiate))
	ahead, started := l.welcomes.join()
	defer close(started)
	if link, err = h.welcome(link); err == nil {
		h.noteFallbacks()
	}
	select {
	case <-ahead:
	case <-time.After(l.node.limits.overtake):
	}
	h.settle(link)
	return err
}
