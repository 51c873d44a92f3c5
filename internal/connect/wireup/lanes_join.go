package wireup

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/weft-hpc/weft/internal/connect/paths"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
)

// laneConnect bounds a lane's RDMA proof, and so what a path that drops packets adds to a Dial.
const laneConnect = paths.Patience

const reasonNoSession = "no such endpoint"

// A joining is the data of a kindBegin that asks for a lane instead of an endpoint.
//
//	| proof (32) | session (16) | slot (2) | generation (8) | steered | detail |
//
// The detail of a tcp lane is the dialler's witness, if it has one. That of an
// RDMA lane is the rank of the listener's port.
type joining struct {
	session    [16]byte
	slot       int
	generation uint64
	steered    bool // the lane must keep to the listener's port, even if its input could go astray
	detail     []byte
}

func (j joining) encode() []byte {
	b := binary.LittleEndian.AppendUint16(j.session[:], uint16(j.slot))
	return append(append(binary.LittleEndian.AppendUint64(b, j.generation), flag(j.steered)), j.detail...)
}

func parseJoining(b []byte) (j joining, proof []byte, err error) {
	if len(b) < sha256.Size+27 || b[sha256.Size+26] > 1 {
		return j, nil, fmt.Errorf("%w: a request for a lane of %d bytes", transport.ErrProtocol, len(b))
	}
	proof, b = b[:sha256.Size], b[sha256.Size:]
	return joining{[16]byte(b), int(binary.LittleEndian.Uint16(b[16:])), binary.LittleEndian.Uint64(b[18:]), b[26] == 1, b[27:]}, proof, nil
}

// proof shows that its sender made the endpoint's first handshake. It is bound
// to this connection's hellos and TLS session, and so is of no use on another.
func (s *session) proof(h *handshake, label string, j joining) ([]byte, error) {
	var channel []byte
	if h.peer.TLS != nil {
		var err error
		if channel, err = h.peer.TLS.ExportKeyingMaterial("EXPORTER-weft-lane", nil, sha256.Size); err != nil {
			return nil, fmt.Errorf("%w: the lane cannot be bound to this TLS session: %w", transport.ErrAuth, err)
		}
	}
	return mac(s.key, h.derive(label), channel, j.encode()), nil
}

// dialLane makes one attempt at a slot.
func (s *session) dialLane(ctx context.Context, slot int) error {
	ctx, cancel := context.WithTimeout(ctx, s.node.limits.dial)
	defer cancel()
	s.attempts[slot].generation++
	j := joining{session: s.id, slot: slot, generation: s.attempts[slot].generation, steered: s.steers}
	h, err := s.connectFor(ctx, slot)
	switch {
	case err != nil:
	case s.onPort(slot):
		err = s.dialPort(ctx, h, j)
	default:
		err = s.dialConn(ctx, h, j)
	}
	if err != nil {
		s.node.log.Debug("lane not opened", "peer", s.listed.dialled, "lane", slot, "reason", err)
	}
	return err
}

// probe returns nil if the peer is running, and answers on a slot's path.
func (s *session) probe(slot int) error {
	ctx, cancel := context.WithTimeout(s.ctx, s.node.limits.dial)
	defer cancel()
	h, err := s.connectFor(ctx, slot)
	if err == nil {
		h.close()
	}
	return err
}

// connectFor connects on a slot's path, or else through the listener's witness.
func (s *session) connectFor(ctx context.Context, slot int) (*handshake, error) {
	path := s.pathOf(slot)
	route, err := s.plan.Route(path)
	if s.steers && err == nil {
		paths.Introduce(route.Remote.Addr())
		s.node.lanes.survey.Recent().Claim(route.Local)
	}
	var h *handshake
	if err == nil {
		h, err = s.connect(ctx, route)
		if err != nil {
			h, err = s.turnToWitness(ctx, path, route, err)
		}
	}
	if err != nil {
		select {
		case conn := <-s.calledBack:
			h, err = s.greet(ctx, conn)
		default:
		}
	}
	if err != nil && path == 0 && !errors.Is(err, bond.ErrGone) {
		if h := s.followName(ctx, s.attempts[slot].detour); h != nil {
			return h, nil
		}
	}
	if err != nil {
		s.attempts[slot].detour++
		return nil, err
	}
	s.proved[path].Store(true)
	return h, nil
}

// followName tries one of the other addresses that the dialled name has now, in
// turn. Whatever else answers there says nothing of the peer, so a failure is only nil.
func (s *session) followName(ctx context.Context, turn int) *handshake {
	if s.name == "" {
		return nil
	}
	brief, cancel := context.WithTimeout(ctx, paths.Patience)
	defer cancel()
	ips, _ := s.node.lookup(brief, s.name)
	ips = slices.DeleteFunc(ips, func(ip net.IPAddr) bool { return ip.IP.Equal(s.listed.dialled.Addr().AsSlice()) })
	if len(ips) == 0 {
		return nil
	}
	conn, err := paths.Dial(brief, s.node.networks, net.JoinHostPort(ips[turn%len(ips)].String(), fmt.Sprint(s.listed.dialled.Port())))
	if err != nil {
		return nil
	}
	h, _ := s.greet(ctx, conn)
	return h
}

// dialConn makes the connection itself a lane.
func (s *session) dialConn(ctx context.Context, h *handshake, j joining) error {
	j.detail = s.diallerWitness(h.peer.Local)
	err := s.ask(h, j)
	if err == nil && !h.detach() {
		err = ctx.Err()
	}
	if err != nil {
		h.close()
		return err
	}
	return h.giveTo(s.bond, j.slot, j.generation)
}

// connect returns a connection to the session's peer, authenticated as the first was.
func (s *session) connect(ctx context.Context, route paths.Route) (*handshake, error) {
	if route.Witness {
		conn, _, err := s.question(ctx, route)
		if err != nil {
			return nil, err
		}
		return s.enter(ctx, conn)
	}
	conn, err := route.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return s.greet(ctx, conn)
}

// errAnother is what a proxy with several workers behind it, or a restarted process, leads to.
var errAnother = errors.New("another worker listens")

func (s *session) greet(ctx context.Context, conn net.Conn) (*handshake, error) {
	h := s.node.newHandshake(ctx, conn, true)
	err := s.node.networks.check(conn.LocalAddr())
	if err == nil {
		err = h.startTLS(s.tlsHost)
	}
	if err == nil {
		err = h.greetListener(&s.peer)
	}
	if errors.Is(err, errStranger) {
		err = fmt.Errorf("%w at %v", errAnother, conn.RemoteAddr())
	}
	if err != nil {
		h.close()
		return nil, err
	}
	return h, nil
}

// ask is the dialler's side of acceptLane.
func (s *session) ask(h *handshake, j joining) error {
	mine, err := s.proof(h, labelDialler, j)
	if err != nil {
		return err
	}
	if err := h.send(message{kind: kindBegin}.with(tagData, slices.Concat(mine, j.encode()))); err != nil {
		return err
	}
	got, err := h.hear()
	if isDeclined(err) {
		return fmt.Errorf("%w: %w", bond.ErrGone, err)
	}
	if err != nil {
		return err
	}
	want, err := s.proof(h, labelListener, j)
	if err == nil && !hmac.Equal(got, want) {
		err = fmt.Errorf("%w: the listener is not the endpoint's peer", transport.ErrAuth)
	}
	return err
}

// acceptLane gives an authenticated connection to the endpoint that it names.
// Admit is not asked again: only the peer that it admitted has the proof.
func (h *handshake) acceptLane(request []byte) error {
	j, got, err := parseJoining(request)
	if err != nil {
		return err
	}
	s := h.node.lanes.find(j.session)
	if s == nil {
		return h.tell(nil, errors.New(reasonNoSession))
	}
	want, err := s.proof(h, labelDialler, j)
	if err != nil {
		return err
	}
	if !hmac.Equal(got, want) || h.peer.ID != s.peer {
		return h.refuse(nil, "the lane does not come from the endpoint's peer")
	}
	if j.slot >= len(s.roles) {
		return fmt.Errorf("%w: a request for lane %d of %d", transport.ErrProtocol, j.slot, len(s.roles))
	}
	mine, err := s.proof(h, labelListener, j)
	if err != nil {
		return err
	}
	if s.onPort(j.slot) {
		return s.acceptPort(h, j, mine)
	}
	if !j.steered {
		s.pin(h)
	} else if !h.node.lanes.survey.Recent().Steer(h.raw) {
		h.node.log.Debug("lane not opened", "peer", h.peer.Remote, "reason", "it came in by another port")
		h.close()
		return nil
	}
	if err := s.acceptConn(h, j, mine); err != nil {
		return err
	}
	s.checkDiallerWitness(h, j)
	return nil
}

func (s *session) acceptConn(h *handshake, j joining, proof []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !h.detach() {
		return transport.ErrClosed
	}
	if err := h.tell(proof, nil); err != nil {
		return err
	}
	return h.giveTo(s.bond, j.slot, j.generation)
}
