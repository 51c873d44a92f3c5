package wireup

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
	"github.com/weft-hpc/weft/internal/transport/tcp"
)

// maxLanes bounds the lanes that carry one endpoint's data.
const maxLanes = 64

// lanes is what a node keeps for its bonds.
type lanes struct {
	totals bond.Counts
	lines  throttle.Log

	mu        sync.Mutex
	sessions  map[sessionName]*session
	witnesses map[netip.Addr]uint16 // ports, by local address
	fabric    *bond.Fabric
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
//	| most lanes, or 0 | reconnect | named interfaces | RDMA ports | ...
type wish struct {
	most       int
	reconnect  bool
	interfaces int
	ports      int // zero unless the endpoint uses RDMA
}

func (w wish) encode() []byte {
	return []byte{byte(w.most), byte(count(w.reconnect)), byte(min(w.interfaces, maxLanes)), byte(w.ports)}
}

func parseWish(b []byte) (wish, error) {
	if len(b) < 4 {
		return wish{}, fmt.Errorf("%w: its wish for lanes has %d bytes", transport.ErrProtocol, len(b))
	}
	return wish{min(int(b[0]), maxLanes), b[1] != 0, min(int(b[2]), maxLanes), min(int(b[3]), maxLanes)}, nil
}

// meet returns what two sides' wishes come to. The result is the same on both.
func (w wish) meet(other wish) wish {
	both := wish{
		most: max(w.most, other.most), reconnect: w.reconnect && other.reconnect,
		interfaces: min(max(w.interfaces, other.interfaces), maxLanes),
	}
	if w.most > 0 && other.most > 0 {
		both.most = min(w.most, other.most)
	}
	if w.ports > 0 && other.ports > 0 {
		both.ports = max(w.ports, other.ports)
	}
	return both
}

func (w wish) lanes() int { return cmp.Or(w.most, w.ports, w.interfaces, 1) }

// A session is the making and replacing of one bond's lanes. Slot 0 holds the
// connection that made the handshake, and then its successors. With RDMA that
// stands by, and the other slots hold the ports.
type session struct {
	node   *Node
	name   sessionName
	key    []byte
	peer   [16]byte
	agreed wish
	roles  []bond.Role
	bond   *bond.Bond
	ctx    context.Context // ends with the bond

	fabric    *bond.Fabric // nil without RDMA
	ports     []string
	peerPorts int

	// The dialler's.
	tlsHost  string // as in the first handshake, whatever address a lane has
	tlsMark  bool
	paths    []path
	attempts []attempts

	// The listener's.
	mu        sync.Mutex // also held from accepting a connection until it has joined
	witnesses []netip.AddrPort
}

// attempts is the history of one slot. It has one attempt at a time, which alone uses this.
type attempts struct {
	generation uint64
	proved     bool
	shift      int // how many of the peer's ports it has passed over
	detour     int // how many TCP paths have failed it, where any will do
}

// bondLanes follows a negotiation. If both sides want lanes, it
// opens those that work and returns a bond, which finish completes. Otherwise it
// returns link.
func (h *handshake) bondLanes(ctx context.Context, link transport.Link) (transport.Link, error) {
	if h.peer.Transport == nameSHM {
		return link, nil
	}
	n := h.node
	s := &session{node: n, peer: h.peer.ID}
	if link != nil {
		s.ports = n.portNames()
	}
	mine := wish{n.settings.Lanes, n.settings.Reconnect, len(n.networks), len(s.ports)}
	data, err := h.agree(mine.encode(), nil)
	if err != nil {
		return link, err
	}
	theirs, err := parseWish(data)
	if err != nil {
		return link, err
	}
	s.agreed, s.peerPorts = mine.meet(theirs), theirs.ports
	if mine.reconnect && !s.agreed.reconnect {
		n.log.Debug("the endpoint will not reconnect, since the peer has no Reconnect", "peer", h.peer.Remote)
	}
	if s.agreed.lanes() == 1 && !s.agreed.reconnect || link != nil && s.agreed.ports == 0 {
		return link, nil
	}

	s.begin(h, link)
	var keep bool
	if h.dialler {
		keep, err = s.openAsDialler(ctx, h, theirs.interfaces > 0)
	} else {
		keep, err = s.openAsListener(h)
	}
	if err != nil || !keep {
		n.closeLink(s.bond)
		return link, err
	}
	n.closeLink(link) // An RDMA link would end with the handshake's connection.
	return s.bond, nil
}

// begin makes the bond, and lets lanes find it. The link is the negotiated one, and nil for tcp.
func (s *session) begin(h *handshake, link transport.Link) {
	n, caps := h.node, tcp.Caps()
	s.name, s.key = sessionName{[16]byte(h.derive("lanes name")), h.dialler}, h.derive("lanes key")
	s.roles = make([]bond.Role, s.agreed.lanes())
	if link != nil {
		first := bond.Watch
		if slices.Contains(h.candidates(), nameTCP) {
			first = bond.Standby
		}
		s.roles = slices.Insert(s.roles, 0, first)
		s.fabric, caps = n.bondFabric(link.RDMA().Fabric(), s.ports), link.Caps()
	}
	s.attempts = make([]attempts, len(s.roles))
	s.attempts[0].generation = firstGeneration
	s.witnesses = make([]netip.AddrPort, len(s.roles))
	var cancel context.CancelFunc
	s.ctx, cancel = context.WithCancel(n.ctx)
	s.bond = bond.New(bond.Options{
		Caps:      caps,
		Fabric:    s.fabric,
		Slots:     s.roles,
		Beat:      bond.Beat(h.mine.timeout, h.theirs.timeout),
		Patience:  n.settings.PeerTimeout,
		Reconnect: s.agreed.reconnect,
		Dialler:   h.dialler,
		Seek:      s.seek,
		Closed: func() {
			cancel()
			n.lanes.mu.Lock()
			defer n.lanes.mu.Unlock()
			delete(n.lanes.sessions, s.name)
		},
		Log:    n.log.With("peer", h.peer.Remote),
		Lines:  &n.lanes.lines,
		Totals: &n.lanes.totals,
	})
	n.lanes.mu.Lock()
	defer n.lanes.mu.Unlock()
	if n.lanes.sessions == nil {
		n.lanes.sessions = make(map[sessionName]*session)
	}
	n.lanes.sessions[s.name] = s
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

	var (
		running sync.WaitGroup
		working atomic.Int32
	)
	if s.roles[0] == bond.Carrier {
		working.Add(1)
	}
	for slot := 1; slot < len(s.roles); slot++ {
		running.Go(func() {
			if s.hasPath(slot) && s.dialLane(ctx, slot) == nil {
				working.Add(1)
			}
		})
	}
	running.Wait()
	keep = working.Load() > 1 || working.Load() == 1 && s.agreed.reconnect
	return keep, h.tell([]byte{byte(count(keep))}, nil)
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
func (s *session) hasPath(slot int) bool {
	return slot < len(s.paths) || s.agreed.most > 0 || s.fabric != nil
}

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
	link, err := h.tcpLink()
	if err != nil {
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
func (s *session) seek(slot int, probe bool) {
	if s.name.dialler && !s.hasPath(slot) || s.node.enter() != nil {
		return
	}
	go func() {
		defer s.node.running.Done()
		var err error
		switch {
		case !s.name.dialler:
			err = s.askWitness(slot)
		case probe:
			err = s.probe(slot)
		default:
			err = s.dialLane(s.ctx, slot)
		}
		switch {
		case errors.Is(err, errGone):
			s.bond.Miss(slot, err)
		case err != nil:
			s.bond.Miss(slot, nil)
		case probe:
			s.bond.Reach(slot)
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
