package wireup

// Each side asks the other's witness whether the other is gone. A refusal counts only
// at an address that is known to be the peer's own, and not a proxy's or a firewall's.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/connect/paths"
	"github.com/weft-hpc/weft/internal/connect/witness"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// witnessName differs between the sides, since a worker that dials itself has both.
func (s *session) witnessName(dialler bool) witness.Name {
	return witness.Name(mac(s.key, []byte("witness"), []byte{flag(dialler)}))
}

// Answer implements [witness.Subject].
func (s *session) Answer() witness.Answer {
	if !s.dialler && s.listener.ctx.Err() != nil {
		return witness.Unlisted
	}
	return witness.Present
}

// Enter implements [witness.Subject]. A dialler makes its next attempt at a lane over the connection.
func (s *session) Enter(conn net.Conn) {
	if !s.dialler {
		s.serveLane(conn)
		return
	}
	select {
	case s.calledBack <- conn:
		return
	case <-time.After(callBackWait):
	case <-s.ctx.Done():
	}
	_ = conn.Close()
}

// callBackWait is longer than a dialler's pause between attempts, and an attempt that meets silence.
const callBackWait = 3 * time.Second

// serveLane serves a connection as the listener would, but only for lanes.
func (s *session) serveLane(conn net.Conn) {
	refuse := func(Peer) (func(transport.Link), error) { return nil, errors.New("a witness takes no new endpoints") }
	(&Listener{node: s.node, ln: s.listener.ln, admit: refuse, ctx: s.ctx}).serve(conn, func() {})
}

// question asks the peer's witness, and returns the connection if the peer has the session.
// Its error matches [bond.ErrGone] if what is at the address says otherwise.
func (s *session) question(ctx context.Context, route paths.Route) (_ net.Conn, answer witness.Answer, err error) {
	conn, err := route.Dial(ctx)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, answer, fmt.Errorf("%w: %w", bond.ErrGone, err)
	}
	if err != nil {
		return nil, answer, fmt.Errorf("%w: %w", errHidden, err)
	}
	if answer, err = witness.Ask(ctx, conn, s.witnessName(!s.dialler)); err == nil && answer == witness.Unknown {
		err = bond.ErrGone
	}
	if err != nil {
		_ = conn.Close()
		return nil, answer, err
	}
	return conn, answer, nil
}

var errHidden = errors.New("its witness cannot be reached")

// answers returns nil if the peer's witness is at an address, and has the session.
func (s *session) answers(ctx context.Context, at paths.Route) error {
	conn, _, err := s.question(ctx, at)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

// enter makes a lane's handshake over a connection to the listener's witness.
func (s *session) enter(ctx context.Context, conn net.Conn) (*handshake, error) {
	if err := witness.Enter(conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return s.greet(ctx, conn)
}

// openWitness returns the port of this side's witness at a local address, or zero.
func (s *session) openWitness(addr netip.Addr) uint16 {
	port, err := s.node.lanes.witnesses.Open(addr)
	if err != nil {
		s.node.log.Debug("the peer will learn of this process's end only by its PeerTimeout", "reason", err)
	}
	return port
}

// A listing is how the listener sees the first connection, and where its witness is.
// On the wire its outlets follow.
//
//	| its address and port (18) | the dialler's (18) | its address and its witness's port, or 0 (18) |
type listing struct {
	listener, dialler, witness netip.AddrPort

	// The dialler finds these out.
	dialled netip.AddrPort
	direct  bool // both see the same addresses, so no proxy stands between them
	heard   bool // the witness has answered
}

func (s *session) listingFor(h *handshake) listing {
	l := listing{listener: paths.AddrOf(h.peer.Local), dialler: paths.AddrOf(h.peer.Remote)}
	if bound := paths.AddrOf(s.listener.Addr()); bound.IsValid() {
		l.witness = netip.AddrPortFrom(l.listener.Addr(), s.openWitness(bound.Addr()))
	}
	return l
}

func (l listing) encode() []byte {
	return paths.AppendAddr(paths.AppendAddr(paths.AppendAddr(nil, l.listener), l.dialler), l.witness)
}

// parseListing also takes the ends of the first connection as the dialler sees them.
func parseListing(b []byte, from, to netip.AddrPort) (listing, paths.Reach, error) {
	const n = paths.AddrLen
	if len(b) < 3*n {
		return listing{}, nil, fmt.Errorf("%w: its addresses have %d bytes", transport.ErrProtocol, len(b))
	}
	l := listing{listener: paths.ParseAddr(b), dialler: paths.ParseAddr(b[n:]), witness: paths.ParseAddr(b[2*n:]), dialled: to}
	same := func(seen, here netip.AddrPort) bool {
		return seen.Addr() == here.Addr().WithZone("") && seen.Port() == here.Port()
	}
	l.direct = same(l.listener, to) && same(l.dialler, from)
	outlets, err := paths.Parse(b[3*n:])
	return l, outlets, err
}

// checkListenerWitness finds out whether a listener behind a proxy can be asked. A loopback
// address is asked only if the proxy is on this host, since it would be another host's otherwise.
func (s *session) checkListenerWitness(ctx context.Context) {
	l := &s.listed
	if l.direct {
		return
	}
	err := errHidden
	if addr := l.witness.Addr(); l.witness.Port() != 0 && (addr.IsGlobalUnicast() || addr.IsLoopback() && l.dialled.Addr().IsLoopback()) {
		err = s.answers(ctx, paths.Route{Remote: l.witness})
	}
	l.heard = err == nil
	if !l.heard {
		s.node.log.Debug("the peer's end will be noticed only after PeerTimeout", "peer", l.dialled, "reason", err)
	}
}

// turnToWitness follows the failure of a dialler's connection on a path. It finds out whether the
// peer is gone, and goes in by the witness if the peer is there but the route no longer leads to it.
func (s *session) turnToWitness(ctx context.Context, path int, route paths.Route, failure error) (*handshake, error) {
	proved := s.proved[path].Load()
	another := errors.Is(failure, errAnother)
	denied := another || errors.Is(failure, syscall.ECONNREFUSED)
	switch l := &s.listed; {
	case route.Witness, errors.Is(failure, transport.ErrAuth):
		return nil, failure
	case l.direct && proved && denied:
		route.Remote = netip.AddrPortFrom(route.Remote.Addr(), l.witness.Port())
	case l.heard:
		route = paths.Route{Remote: l.witness}
	default:
		return nil, failure
	}
	conn, answer, err := s.question(ctx, route)
	switch {
	case s.listed.direct && (errors.Is(err, bond.ErrGone) || errors.Is(err, errHidden) && !s.unlisted.Load()):
		return nil, fmt.Errorf("%w: %w", bond.ErrGone, failure)
	case errors.Is(err, bond.ErrGone):
		return nil, err
	case err != nil:
		return nil, failure
	case answer == witness.Unlisted || another:
		return s.enter(ctx, conn)
	}
	_ = conn.Close() // A proxy that is only down is waited for, since it may be there for a reason.
	return nil, failure
}

// diallerWitness returns the encoded address of the witness beside a connection's
// local address, or nil if none is needed or can be had.
func (s *session) diallerWitness(local net.Addr) []byte {
	if !s.agreed.reconnect && !s.steers {
		return nil
	}
	addr := paths.AddrOf(local).Addr()
	return paths.AppendAddr(nil, netip.AddrPortFrom(addr, s.openWitness(addr)))
}

// checkDiallerWitness adopts a slot's witness if it answers now, since otherwise a
// firewall's refusal would later pass for the dialler's death. It asks only at
// the address that the dialler has connected from.
func (s *session) checkDiallerWitness(h *handshake, j joining) {
	if len(j.detail) < paths.AddrLen {
		return
	}
	told, seen := paths.ParseAddr(j.detail), paths.AddrOf(h.peer.Remote).Addr()
	at := paths.Route{Remote: netip.AddrPortFrom(seen, told.Port())}
	if j.steered {
		at.Local = paths.AddrOf(h.peer.Local).Addr() // The dialler has introduced itself only to this address.
	}
	if at == s.witnessOf(j.slot) {
		return
	}
	err := errHidden
	if told.Addr() == seen.WithZone("") && told.Port() != 0 {
		err = s.answers(s.ctx, at)
	}
	if err != nil {
		s.node.log.Debug("the peer's end will be noticed only after PeerTimeout", "peer", h.peer.Remote, "reason", err)
		at = paths.Route{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.witnesses[j.slot] = at
}

func (s *session) witnessOf(slot int) paths.Route {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.witnesses[slot]
}

// askDiallerWitness is a listener's probe. One that has closed then leaves the connection
// to the dialler for a lane, since a firewall may hide every other way in.
func (s *session) askDiallerWitness(slot int) error {
	at := s.witnessOf(slot)
	switch {
	case !at.Remote.IsValid():
		return errNoPath
	case s.Answer() != witness.Unlisted:
		return s.answers(s.ctx, at)
	}
	conn, _, err := s.question(s.ctx, at)
	if err == nil {
		_ = witness.Enter(conn) // If it fails, so does the handshake.
		s.serveLane(conn)
	}
	return err
}
