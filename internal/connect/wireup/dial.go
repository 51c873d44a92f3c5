package wireup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/connect/paths"
	"github.com/weft-hpc/weft/internal/transport"
)

// Each address has a head start on the next, so that a dial usually costs the
// listener one connection. Those of a dial string are all the same worker's and
// many lead nowhere; those of a name are in order of preference, as for package net.
const (
	dialStringStagger = 20 * time.Millisecond
	nameStagger       = 250 * time.Millisecond
)

// maxTries bounds how often one address is tried in a dial.
const maxTries = 4

var errSilent = errors.New("no answer in time")

// A timeoutError is a [net.Error] for a dial that has used up PeerTimeout.
type timeoutError struct{ error }

func (e timeoutError) Unwrap() error { return e.error }
func (timeoutError) Timeout() bool   { return true }
func (timeoutError) Temporary() bool { return true }

// Dial connects to host:port or to a dial string. Besides ctx, PeerTimeout
// bounds it, though never to less than a few seconds. With stream, it tells the
// listener that the endpoint's stream will be used.
func (n *Node) Dial(ctx context.Context, addr string, stream bool) (Peer, transport.Link, error) {
	if err := n.enter(); err != nil {
		return Peer{}, nil, err
	}
	defer n.running.Done()
	n.connecting.Add(1)
	defer n.connecting.Add(-1)
	bounded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.ctx, func() { cancel(nil) })()
	limit := max(n.settings.PeerTimeout, n.limits.dial)
	if n.settings.PeerTimeout > 0 {
		defer time.AfterFunc(limit, func() { cancel(errSilent) }).Stop()
	}

	peer, link, err := n.dial(bounded, strings.TrimSpace(addr), stream)
	if deadline, ok := ctx.Deadline(); err != nil && ok && !time.Now().Before(deadline) {
		<-ctx.Done() // package net can see the deadline before the context does
	}
	switch {
	case err == nil:
	case ctx.Err() != nil:
		err = ctx.Err()
	case n.ctx.Err() != nil:
		err = transport.ErrClosed
	case errors.Is(context.Cause(bounded), errSilent) && !errors.Is(err, transport.ErrAuth) && !errors.Is(err, transport.ErrVersion):
		err = timeoutError{fmt.Errorf("%w: not connected after %v; a firewall may drop the packets, or the peer may be stopped",
			transport.ErrPeerLost, limit)}
	}
	if err != nil && !errors.Is(err, context.Canceled) && !errors.Is(err, transport.ErrClosed) {
		n.events.count(keyDialsFailed)
	}
	return peer, link, err
}

func (n *Node) dial(ctx context.Context, addr string, stream bool) (Peer, transport.Link, error) {
	endTurn, err := n.turns.take(ctx, addr, n.limits.turns)
	if err != nil {
		return Peer{}, nil, err
	}
	defer endTurn()
	h, err := n.reach(ctx, addr, stream)
	if err != nil {
		return Peer{}, nil, err
	}
	h.begin()
	link, err := h.negotiate(ctx)
	if err == nil {
		endTurn() // The listener's Admit may take its time.
		link, err = h.addLanes(ctx, link)
	}
	if err == nil {
		_, _, err = h.receive(kindWelcome)
	}
	if err == nil && !h.detach() {
		err = ctx.Err()
	}
	if err != nil {
		n.closeLink(link)
		h.close()
		return Peer{}, nil, err
	}
	if link, err = h.finish(link); err == nil {
		h.noteFallbacks()
	}
	return h.peer, link, err
}

// A route says where to dial, and who must answer.
type route struct {
	targets []string // host:port, best first
	stagger time.Duration
	id      *[16]byte // of the worker, if it is known
	name    string    // of the host, if one was dialled
	stream  bool      // See Dial.
}

// reach returns an authenticated connection that ends with ctx.
func (n *Node) reach(ctx context.Context, addr string, stream bool) (*handshake, error) {
	r, err := n.routeTo(ctx, addr)
	if err != nil {
		return nil, err
	}
	r.stream = stream
	if r.id == nil && len(r.targets) == 1 {
		a := n.attempt(ctx, r, r.targets[0])
		return a.h, a.err
	}
	h, err := n.race(ctx, r)
	if err == nil {
		h.watch(ctx)
	}
	return h, err
}

func (n *Node) routeTo(ctx context.Context, addr string) (route, error) {
	if strings.HasPrefix(addr, dialPrefix) {
		d, err := parseDialString(addr)
		return route{targets: n.networks.targets(d), stagger: dialStringStagger, id: &d.id}, err
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return route{}, fmt.Errorf("%w; want host:port, [IPv6]:port or a listener's dial string", err)
	}
	if _, err := netip.ParseAddr(host); err == nil || host == "" {
		return route{targets: []string{addr}}, nil
	}
	ips, err := n.lookup(ctx, host)
	if err != nil {
		return route{}, &net.OpError{Op: "dial", Net: "tcp", Err: err}
	}
	r := route{stagger: nameStagger, name: host}
	for _, ip := range alternateFamilies(ips) {
		r.targets = append(r.targets, net.JoinHostPort(ip.String(), port))
	}
	return r, nil
}

// alternateFamilies lets IPv4 and IPv6 take turns, since one often fails as a whole.
func alternateFamilies(ips []net.IPAddr) []net.IPAddr {
	var first, second, all []net.IPAddr
	for _, ip := range ips {
		if (ip.IP.To4() == nil) == (ips[0].IP.To4() == nil) {
			first = append(first, ip)
		} else {
			second = append(second, ip)
		}
	}
	for ; len(first) > 0; first, second = second, first[1:] {
		all = append(all, first[0])
	}
	return append(all, second...)
}

// An attempt is the outcome of connecting to one address and authenticating.
type attempt struct {
	addr  string
	h     *handshake
	err   error
	found bool // the wanted worker answered, so its other addresses would say the same
}

// attempt tries again where a listener may have lost patience with this side,
// which happens when either is very busy. The listener has not answered by then, and so admitted nobody.
// The first try also gives up on a silent listener, since a port from Upgrade
// may have passed a late hello to its other service, which waits for more.
func (n *Node) attempt(ctx context.Context, r route, addr string) attempt {
	for try := 1; ; try++ {
		began := time.Now()
		a := n.attemptOnce(ctx, r, addr, try == 1)
		dropped := errors.Is(a.err, transport.ErrPeerLost) || errors.Is(a.err, errForeign)
		if !dropped || time.Since(began) < n.limits.grace || try >= maxTries || ctx.Err() != nil {
			return a
		}
		n.log.Debug("dialling again", "address", addr, "reason", a.err)
	}
}

func (n *Node) attemptOnce(ctx context.Context, r route, addr string, first bool) attempt {
	conn, err := paths.Dial(ctx, n.networks, addr)
	if errors.Is(err, syscall.ECONNRESET) {
		err = lost(err)
	}
	if err != nil {
		return attempt{addr: addr, err: err}
	}
	if first {
		_ = conn.SetReadDeadline(time.Now().Add(n.limits.answer))
		defer func() { _ = conn.SetReadDeadline(time.Time{}) }()
	}
	h := n.newHandshake(ctx, conn, true)
	h.sole, h.name, h.mine.stream = len(r.targets) == 1, r.name, r.stream
	host, _, _ := net.SplitHostPort(addr)
	if err = n.networks.check(conn.LocalAddr()); err == nil {
		err = h.startTLS(cmp.Or(r.name, host))
	}
	if err == nil {
		err = h.greetListener(r.id)
	}
	if err != nil {
		h.close()
		return attempt{addr: addr, err: err, found: r.id != nil && h.peer.ID == *r.id && errors.Is(err, transport.ErrAuth)}
	}
	return attempt{addr: addr, h: h}
}

// race returns the first connection to authenticate, detached. The others end
// before they begin, so no listener admits them.
func (n *Node) race(ctx context.Context, r route) (*handshake, error) {
	targets := r.targets
	ctx, cancel := context.WithCancel(ctx)
	results, running := make(chan attempt, len(targets)), 0
	defer func() {
		cancel()
		for range running {
			if late := <-results; late.h != nil {
				late.h.close()
			}
		}
	}()
	next := time.NewTimer(r.stagger)
	defer next.Stop()
	var failures error
	for len(targets) > 0 || running > 0 {
		if len(targets) > 0 {
			go func(addr string) { results <- n.attempt(ctx, r, addr) }(targets[0])
			targets, running = targets[1:], running+1
			next.Reset(r.stagger)
		}
		select {
		case <-next.C:
		case a := <-results:
			running--
			if a.err == nil && a.h.detach() {
				return a.h, nil
			}
			if a.err == nil {
				a.h.close()
				return nil, ctx.Err()
			}
			if a.found {
				return nil, a.err
			}
			n.log.Debug("address not used", "address", a.addr, "reason", a.err)
			failures = appendError(failures, atAddress(ctx, a))
		}
	}
	return nil, failures
}

// atAddress makes sure that a failed attempt's error names its address.
func atAddress(ctx context.Context, a attempt) error {
	switch op, ok := errors.AsType[*net.OpError](a.err); {
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", a.addr, errSilent)
	case ok && op.Addr != nil:
		return a.err
	}
	return fmt.Errorf("%s: %w", a.addr, a.err)
}
