package wireup

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
	"github.com/weft-hpc/weft/internal/transport/tcp"
)

// FeatureLanes is the bit of [Node.Features] for several lanes and for reconnecting.
const FeatureLanes = 1 << 2

// maxLanes bounds the lanes that carry one endpoint's data.
const maxLanes = 64

// lanes is what a node keeps for its bonds.
type lanes struct {
	totals bond.Counts

	mu        sync.Mutex
	sessions  map[sessionName]*session
	witnesses map[netip.Addr]uint16 // ports, by local address
}

// A worker that dials itself has both sides of one session.
type sessionName struct {
	id      [16]byte
	dialler bool
}

func (l *lanes) find(name sessionName) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.sessions[name]
}

// LaneStats adds the figures of every endpoint that has lanes. It needs no lock.
func (n *Node) LaneStats(counters map[string]uint64, gauges map[string]int64) {
	n.lanes.totals.AddTo(counters, gauges)
}

// A wish is what one side's settings ask of lanes.
//
//	| most lanes, or 0 | reconnect | paths | ...
type wish struct {
	most      int
	reconnect bool
	paths     int // named interfaces, or RDMA ports
}

func (w wish) encode() []byte {
	b := []byte{byte(w.most), 0, byte(min(w.paths, maxLanes))}
	if w.reconnect {
		b[1] = 1
	}
	return b
}

func parseWish(b []byte) (wish, error) {
	if len(b) < 3 {
		return wish{}, fmt.Errorf("%w: its wish for lanes has %d bytes", transport.ErrProtocol, len(b))
	}
	return wish{most: min(int(b[0]), maxLanes), reconnect: b[1] != 0, paths: min(int(b[2]), maxLanes)}, nil
}

// meet returns what two sides' wishes come to. The result is the same on both.
func (w wish) meet(other wish) wish {
	both := wish{most: max(w.most, other.most), reconnect: w.reconnect && other.reconnect, paths: max(w.paths, other.paths, 1)}
	if w.most > 0 && other.most > 0 {
		both.most = min(w.most, other.most)
	}
	return both
}

func (w wish) lanes() int {
	if w.most > 0 {
		return w.most
	}
	return w.paths
}

// A session is the making and replacing of one bond's lanes. Slot 0 holds the
// connection that made the handshake, and then its successors.
type session struct {
	node   *Node
	name   sessionName
	key    []byte
	peer   [16]byte
	agreed wish
	roles  []bond.Role
	bond   *bond.Bond
	ctx    context.Context // ends with the bond

	// The dialler's. A slot has one attempt at a time, which alone uses its entry.
	tlsHost     string // as in the first handshake, whatever address a lane has
	tlsMark     bool
	paths       []path
	generations []uint64

	// The listener's.
	mu        sync.Mutex // also held from accepting a lane until it has joined
	witnesses []netip.AddrPort
}

// bondLanes follows a negotiation. If both sides can have lanes and want them, it
// opens those that work and returns a bond, which finish completes. Otherwise it
// returns link.
func (h *handshake) bondLanes(ctx context.Context, link transport.Link) (transport.Link, error) {
	if h.peer.Features&FeatureLanes == 0 || h.peer.Transport != nameTCP {
		return link, nil
	}
	n := h.node
	mine := wish{most: n.settings.Lanes, reconnect: n.settings.Reconnect, paths: len(n.networks)}
	data, err := h.agree(mine.encode(), nil)
	if err != nil {
		return link, err
	}
	theirs, err := parseWish(data)
	if err != nil {
		return link, err
	}
	agreed := mine.meet(theirs)
	if mine.reconnect && !agreed.reconnect {
		n.log.Debug("the endpoint will not reconnect, since the peer has no Reconnect", "peer", h.peer.Remote)
	}
	if agreed.lanes() == 1 && !agreed.reconnect {
		return link, nil
	}

	s := h.newSession(agreed)
	var keep bool
	if h.dialler {
		keep, err = s.openAsDialler(ctx, h, theirs.paths > 0)
	} else {
		keep, err = s.openAsListener(h)
	}
	if err != nil || !keep {
		n.closeLink(s.bond)
		return link, err
	}
	n.closeLink(link)
	return s.bond, nil
}

func (h *handshake) newSession(agreed wish) *session {
	n := h.node
	s := &session{node: n, key: h.derive("lanes key"), peer: h.peer.ID, agreed: agreed}
	s.name = sessionName{[16]byte(h.derive("lanes name")), h.dialler}
	s.roles = make([]bond.Role, agreed.lanes())
	s.generations = make([]uint64, len(s.roles))
	s.generations[0] = firstGeneration
	s.witnesses = make([]netip.AddrPort, len(s.roles))
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(n.ctx)
	s.bond = bond.New(bond.Options{
		Caps:      tcp.Caps(),
		Slots:     s.roles,
		Beat:      bond.Beat(h.mine.timeout, h.theirs.timeout),
		Reconnect: agreed.reconnect,
		Dialler:   h.dialler,
		Seek:      s.seek,
		Closed: func() {
			cancel()
			n.lanes.mu.Lock()
			defer n.lanes.mu.Unlock()
			delete(n.lanes.sessions, s.name)
		},
		Log:    n.log.With("peer", h.peer.Remote),
		Totals: &n.lanes.totals,
	})
	n.lanes.mu.Lock()
	defer n.lanes.mu.Unlock()
	if n.lanes.sessions == nil {
		n.lanes.sessions = make(map[sessionName]*session)
	}
	n.lanes.sessions[s.name] = s
	return s
}

// firstGeneration is that of the connection that made the handshake.
const firstGeneration = 1

// openAsDialler tries each further lane once, and reports whether a bond is worth having.
func (s *session) openAsDialler(ctx context.Context, h *handshake, peerNames bool) (keep bool, err error) {
	data, err := h.agree(s.witnessFor(h.peer.Local), nil)
	if err != nil {
		return false, err
	}
	remote, err := parseReach(data)
	if err != nil {
		return false, err
	}
	s.tlsHost, s.tlsMark = h.tlsHost, h.tlsMark
	s.paths = planPaths(s.node.networks.reach(), remote, h.peer, s.node.networks != nil, peerNames)

	worked := make([]bool, len(s.roles))
	var attempts sync.WaitGroup
	for slot := 1; slot < len(s.roles); slot++ {
		if s.hasPath(slot) {
			attempts.Go(func() { worked[slot] = s.dialLane(ctx, slot) == nil })
		}
	}
	attempts.Wait()
	verdict := []byte{0}
	if keep = s.agreed.reconnect || slices.Contains(worked, true); keep {
		verdict[0] = 1
	}
	return keep, h.tell(verdict, nil)
}

// openAsListener waits while the dialler tries its lanes.
func (s *session) openAsListener(h *handshake) (keep bool, err error) {
	bound, _ := h.listener.Addr().(*net.TCPAddr) // any other listener has only the first path
	witness, err := h.agree(s.node.networks.reach().at(bound.AddrPort()).encode(), nil)
	if err != nil {
		return false, err
	}
	s.checkWitness(0, witness, h.peer.Remote)
	verdict, err := h.hear()
	s.mu.Lock() // lanes that the dialler has heard of are then in the bond
	defer s.mu.Unlock()
	return slices.Equal(verdict, []byte{1}), err
}

// hasPath is false for a slot that the settings allow but the addresses do not.
func (s *session) hasPath(slot int) bool { return slot < len(s.paths) || s.agreed.most > 0 }

// finishBond makes the detached connection the bond's first lane.
func (h *handshake) finishBond(b *bond.Bond) (transport.Link, error) {
	if err := h.giveTo(b, 0, firstGeneration); err != nil {
		h.node.closeLink(b)
		return nil, err
	}
	return b, nil
}

// giveTo makes the detached connection a lane, or closes it.
func (h *handshake) giveTo(b *bond.Bond, slot int, generation uint64) error {
	_ = h.raw.SetDeadline(time.Time{})
	link, err := tcp.New(h.conn)
	if err != nil {
		h.close()
		return err
	}
	return h.node.join(b, bond.Lane{
		Link: link, Slot: slot, Generation: generation, Local: h.peer.Local.String(), Remote: h.peer.Remote.String(),
	})
}

func (n *Node) join(b *bond.Bond, lane bond.Lane) error {
	if !b.Join(lane) {
		n.closeLink(lane.Link)
		return transport.ErrClosed
	}
	return nil
}

// seek runs under the lock of the bond's set.
func (s *session) seek(slot int) {
	if s.name.dialler && !s.hasPath(slot) || s.node.enter() != nil {
		return
	}
	go func() {
		defer s.node.running.Done()
		if !s.name.dialler {
			s.bond.Miss(slot, s.askWitness(slot))
			return
		}
		switch err := s.dialLane(s.ctx, slot); {
		case errors.Is(err, errGone):
			s.bond.Miss(slot, err)
		case err != nil:
			s.bond.Miss(slot, nil)
		}
	}()
}

func appendAddrPort(b []byte, at netip.AddrPort) []byte {
	addr := at.Addr().As16()
	return binary.LittleEndian.AppendUint16(append(b, addr[:]...), at.Port())
}

const addrPortLen = 18

func parseAddrPort(b []byte) netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16([16]byte(b)).Unmap(), binary.LittleEndian.Uint16(b[16:]))
}
