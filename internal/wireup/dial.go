package wireup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// stagger is each address's head start on the next, so that a dial usually
// costs the listener one connection.
const stagger = 20 * time.Millisecond

var errSilent = errors.New("no answer in time")

// Dial connects to host:port or to a dial string. Besides ctx, PeerTimeout
// bounds it, though never to less than a few seconds.
func (n *Node) Dial(ctx context.Context, addr string) (Peer, transport.Link, error) {
	if err := n.enter(); err != nil {
		return Peer{}, nil, err
	}
	defer n.running.Done()
	bounded, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(n.ctx, func() { cancel(nil) })()
	limit := max(n.settings.PeerTimeout, n.limits.dial)
	if n.settings.PeerTimeout > 0 {
		defer time.AfterFunc(limit, func() { cancel(errSilent) }).Stop()
	}

	peer, link, err := n.dial(bounded, strings.TrimSpace(addr))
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
		err = fmt.Errorf("%w: not connected after %v; a firewall may drop the packets, or the peer may be stopped",
			transport.ErrPeerLost, limit)
	}
	return peer, link, err
}

func (n *Node) dial(ctx context.Context, addr string) (Peer, transport.Link, error) {
	h, err := n.reach(ctx, addr)
	if err != nil {
		return Peer{}, nil, err
	}
	var link transport.Link
	if err = h.send(message{kind: kindBegin}); err == nil {
		link, err = h.negotiate(ctx)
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
	link, err = h.finish(link)
	return h.peer, link, err
}

// reach returns an authenticated connection that ends with ctx.
func (n *Node) reach(ctx context.Context, addr string) (*handshake, error) {
	if !strings.HasPrefix(addr, dialPrefix) {
		if _, _, err := net.SplitHostPort(addr); err != nil {
			return nil, fmt.Errorf("%w; want host:port, [IPv6]:port or a listener's dial string", err)
		}
		a := n.attempt(ctx, addr, nil)
		return a.h, a.err
	}
	d, err := parseDialString(addr)
	if err != nil {
		return nil, err
	}
	h, err := n.race(ctx, d.id, n.networks.targets(d))
	if err == nil {
		h.watch(ctx)
	}
	return h, err
}

// An attempt is the outcome of connecting to one address and authenticating.
type attempt struct {
	addr  string
	h     *handshake
	err   error
	found bool // the wanted worker answered, so its other addresses would say the same
}

func (n *Node) attempt(ctx context.Context, addr string, want *[16]byte) attempt {
	dialer := net.Dialer{KeepAlive: -1} // the engine has its own keepalives
	conn, err := dialer.DialContext(ctx, "tcp", addr)
	if errors.Is(err, syscall.ECONNRESET) {
		err = lost(err)
	}
	if err != nil {
		return attempt{addr: addr, err: err}
	}
	h := n.newHandshake(ctx, conn, true)
	host, _, _ := net.SplitHostPort(addr)
	if err = n.networks.check(conn.LocalAddr()); err == nil {
		err = h.secure(host)
	}
	if err == nil {
		err = h.greetListener(want)
	}
	if err != nil {
		h.close()
		return attempt{addr: addr, err: err, found: want != nil && h.peer.ID == *want && errors.Is(err, transport.ErrAuth)}
	}
	return attempt{addr: addr, h: h}
}

// race returns the first connection to authenticate as the worker id, detached.
// The others end before they begin, so the listener never admits them.
func (n *Node) race(ctx context.Context, id [16]byte, targets []string) (*handshake, error) {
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
	next := time.NewTimer(stagger)
	defer next.Stop()
	var failures error
	for len(targets) > 0 || running > 0 {
		if len(targets) > 0 {
			go func(addr string) { results <- n.attempt(ctx, addr, &id) }(targets[0])
			targets, running = targets[1:], running+1
			next.Reset(stagger)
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
	switch {
	case ctx.Err() != nil:
		return fmt.Errorf("%s: %w", a.addr, errSilent)
	case strings.Contains(a.err.Error(), a.addr):
		return a.err
	}
	return fmt.Errorf("%s: %w", a.addr, a.err)
}
