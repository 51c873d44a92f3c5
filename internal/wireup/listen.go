package wireup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/transport"
)

// A Listener runs the handshakes of incoming connections.
type Listener struct {
	node       *Node
	ln         net.Listener
	admit      func(Peer) (start func(transport.Link), err error)
	dialString string
	strangers  strangers

	ctx    context.Context
	cancel context.CancelFunc
	closed atomic.Bool
}

// Listen accepts connections at host:port.
//
// It calls admit, concurrently and without the set's lock, for each peer that
// has authenticated and proved a transport. Unless admit fails it then calls
// start once: with the link, or with nil if the handshake failed after all or
// the listener closed. A call of start may come after [Listener.Close].
func (n *Node) Listen(addr string, admit func(Peer) (start func(transport.Link), err error)) (*Listener, error) {
	if err := n.enter(); err != nil {
		return nil, err
	}
	defer n.running.Done()
	ln, err := n.bind(strings.TrimSpace(addr))
	if err != nil {
		return nil, err
	}
	l := &Listener{node: n, ln: ln, admit: admit, dialString: n.dialStringFor(ln.Addr()).String()}
	l.ctx, l.cancel = context.WithCancel(n.ctx)
	n.log.Debug("listening", "address", ln.Addr(), "dial", l.dialString)
	n.running.Go(l.acceptAll)
	return l, nil
}

func (n *Node) bind(addr string) (net.Listener, error) {
	at, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf("%w; want host:port or [IPv6]:port", err)
	}
	s := n.settings
	if !at.IP.IsLoopback() && s.Secret == nil && s.TLS == nil && !s.Insecure {
		return nil, fmt.Errorf("%q reaches beyond loopback, where anyone could connect: "+
			"set Config.Secret (%s) or Config.TLS, or Config.Insecure on a trusted network", addr, config.EnvSecret)
	}
	if err := checkServerTLS(s.TLS); err != nil {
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
	return lc.Listen(n.ctx, network, at.String())
}

func (n *Node) dialStringFor(at net.Addr) dialString {
	addr := ipOf(at)
	d := dialString{id: n.id, port: uint16(at.(*net.TCPAddr).Port), addrs: []netip.Addr{addr}}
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
	l.cancel()
	_ = l.ln.Close()
	return nil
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
	h := l.node.newHandshake(l.ctx, conn, false)
	err := l.greet(h)
	if err == nil {
		known()
		err = l.connect(h)
	}
	if err == nil {
		return
	}
	level := slog.LevelDebug
	refused := errors.Is(err, transport.ErrAuth) || errors.Is(err, transport.ErrVersion)
	if refused {
		level = slog.LevelInfo
	}
	l.node.log.Log(l.ctx, level, "handshake failed", "peer", h.peer.Remote, "error", err)
	if refused {
		h.linger()
	}
	h.close()
}

func (l *Listener) greet(h *handshake) error {
	_ = h.raw.SetDeadline(time.Now().Add(l.node.limits.greet))
	if err := l.node.networks.check(h.peer.Local); err != nil {
		return err
	}
	if err := h.secure(""); err != nil {
		return err
	}
	return h.greetDialler()
}

// connect takes an authenticated peer through to start.
func (l *Listener) connect(h *handshake) error {
	limit := l.node.limits.negotiate
	_ = h.raw.SetDeadline(time.Now().Add(limit))
	if _, _, err := h.receive(kindBegin); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(l.ctx, limit)
	defer cancel()
	link, err := h.negotiate(ctx)
	if err != nil {
		return err
	}
	start, err := l.ask(h.peer)
	_ = h.raw.SetDeadline(time.Now().Add(limit))
	if err != nil {
		l.node.closeLink(link)
		if l.ctx.Err() != nil {
			return transport.ErrClosed
		}
		// The application's reason may tell more than a refused peer should learn.
		return fmt.Errorf("%w: %w", h.refuse(nil, "the listener did not admit the dialler"), err)
	}
	if !h.detach() {
		l.node.closeLink(link)
		start(nil)
		return transport.ErrClosed
	}
	link, err = h.welcome(link)
	if errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) {
		l.node.log.Warn("cannot finish a connection", "peer", h.peer.Remote, "error", err)
	}
	start(link)
	return err
}

// ask calls admit on a goroutine of its own, which closing can leave behind.
func (l *Listener) ask(peer Peer) (func(transport.Link), error) {
	type verdict struct {
		start func(transport.Link)
		err   error
	}
	answer := make(chan verdict)
	go func() {
		start, err := l.admit(peer)
		select {
		case answer <- verdict{start, err}:
		case <-l.ctx.Done():
			if err == nil {
				start(nil)
			}
		}
	}()
	select {
	case v := <-answer:
		return v.start, v.err
	case <-l.ctx.Done():
		return nil, transport.ErrClosed
	}
}
