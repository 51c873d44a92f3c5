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
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// laneConnect bounds a lane's TCP handshake or RDMA proof, and so what a path that drops
// packets adds to a Dial. The next attempt comes sooner than the system's would.
const laneConnect = 750 * time.Millisecond

// errGone marks an answer that a peer with this endpoint would not have given.
var errGone = errors.New("its host answers, but its end of the endpoint is gone")

const reasonNoSession = "no such endpoint"

// A joining is the data of a kindBegin that asks for a lane instead of an endpoint.
//
//	| proof (32) | session (16) | slot (2) | generation (8) | detail |
//
// The detail of a tcp lane is the dialler's witness, if it has one. That of an
// RDMA lane is the rank of the listener's port.
type joining struct {
	session    [16]byte
	slot       int
	generation uint64
	detail     []byte
}

func (j joining) encode() []byte {
	b := binary.LittleEndian.AppendUint16(j.session[:], uint16(j.slot))
	return append(binary.LittleEndian.AppendUint64(b, j.generation), j.detail...)
}

func parseJoining(b []byte) (j joining, proof []byte, err error) {
	if len(b) < sha256.Size+26 {
		return j, nil, fmt.Errorf("%w: a request for a lane of %d bytes", transport.ErrProtocol, len(b))
	}
	proof, b = b[:sha256.Size], b[sha256.Size:]
	return joining{[16]byte(b), int(binary.LittleEndian.Uint16(b[16:])), binary.LittleEndian.Uint64(b[18:]), b[26:]}, proof, nil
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
	j := joining{session: s.name.id, slot: slot, generation: s.attempts[slot].generation}
	h, err := s.connectFor(ctx, slot)
	switch {
	case err != nil:
	case s.onPort(slot):
		err = s.dialPort(ctx, h, j)
	default:
		err = s.dialConn(ctx, h, j)
	}
	if err != nil {
		s.node.log.Debug("lane not opened", "peer", s.paths[0].remote, "lane", slot, "reason", err)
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

// connectFor connects on a slot's path. With RDMA any TCP path will do, so a failure moves on to the next.
func (s *session) connectFor(ctx context.Context, slot int) (*handshake, error) {
	if s.fabric == nil {
		return s.connect(ctx, s.paths[slot%len(s.paths)])
	}
	a := &s.attempts[slot]
	turn := a.detour % len(s.paths)
	h, err := s.connect(ctx, s.paths[turn])
	if err != nil {
		// Only the first path is known to lead to the peer, so a refusal on another is not errGone.
		if a.detour++; turn > 0 {
			err = errors.New(err.Error())
		}
	}
	return h, err
}

// dialConn makes the connection itself a lane.
func (s *session) dialConn(ctx context.Context, h *handshake, j joining) error {
	j.detail = s.witnessFor(h.peer.Local)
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
func (s *session) connect(ctx context.Context, p path) (*handshake, error) {
	dialer := net.Dialer{KeepAlive: -1, Timeout: laneConnect}
	if p.local.IsValid() {
		dialer.LocalAddr, dialer.Control = &net.TCPAddr{IP: p.local.AsSlice()}, bindToDevice(p.device)
	}
	conn, err := dialer.DialContext(ctx, "tcp", p.remote.String())
	if errors.Is(err, syscall.ECONNREFUSED) {
		err = fmt.Errorf("%w: %w", errGone, err)
	}
	if err != nil {
		return nil, err
	}
	h := s.node.newHandshake(ctx, conn, true)
	if err = s.node.networks.check(conn.LocalAddr()); err == nil {
		err = h.secureDialler(s.tlsHost, s.tlsMark)
	}
	if err == nil {
		err = h.greetListener(&s.peer)
	}
	if errors.Is(err, errStranger) {
		err = fmt.Errorf("%w: another worker listens at %v", errGone, p.remote)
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
		return fmt.Errorf("%w: %w", errGone, err)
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
	s := h.node.lanes.find(sessionName{id: j.session})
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
	if err := s.acceptConn(h, j, mine); err != nil {
		return err
	}
	s.checkWitness(j.slot, j.detail, h.peer.Remote)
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
