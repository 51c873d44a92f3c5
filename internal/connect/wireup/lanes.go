package wireup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/connect/paths"
	"github.com/weft-hpc/weft/internal/connect/witness"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
	"github.com/weft-hpc/weft/internal/transport/tcp"
	"github.com/weft-hpc/weft/internal/wire"
)

// maxLanes bounds the lanes that carry one endpoint's data.
const maxLanes = 64

// lanes is what a node keeps for its bonds. They outlive [Node.Close], since an
// endpoint may need a new lane while it closes.
type lanes struct {
	totals    bond.Counts
	lines     throttle.Log
	survey    paths.Survey
	witnesses witness.Set
	running   sync.WaitGroup // attempts, each of which ends soon after its bond

	mu       sync.Mutex
	accepted map[[16]byte]*session
	fabric   *bond.Fabric
}

func (l *lanes) find(id [16]byte) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.accepted[id]
}

// AwaitLanes follows Close and the closing of every link. It waits for the last attempts at lanes to end.
func (n *Node) AwaitLanes() {
	n.lanes.running.Wait()
	n.lanes.witnesses.Wait()
}

// LaneStats adds the figures of every endpoint that has lanes. It needs no lock.
func (n *Node) LaneStats(counters map[string]uint64, gauges map[string]int64) {
	n.lanes.totals.AddTo(counters, gauges)
}

// A wish is what one side's settings ask of lanes.
//
//	| most lanes, or 0 | reconnect | named interfaces | RDMA ports | shared |
type wish struct {
	most       int
	reconnect  bool
	interfaces int
	ports      int  // zero unless the endpoint uses RDMA
	shared     bool // a named interface is on one network with another
}

func flag(on bool) byte {
	if on {
		return 1
	}
	return 0
}

func (w wish) encode() []byte {
	return []byte{byte(w.most), flag(w.reconnect), byte(min(w.interfaces, maxLanes)), byte(w.ports), flag(w.shared)}
}

func parseWish(b []byte) (wish, error) {
	if len(b) < 5 {
		return wish{}, fmt.Errorf("%w: its wish for lanes has %d bytes", transport.ErrProtocol, len(b))
	}
	return wish{min(int(b[0]), maxLanes), b[1] != 0, min(int(b[2]), maxLanes), min(int(b[3]), maxLanes), b[4] != 0}, nil
}

// meet returns what two sides' wishes come to. The result is the same on both.
func (w wish) meet(other wish) wish {
	both := wish{
		most: max(w.most, other.most), reconnect: w.reconnect && other.reconnect,
		interfaces: min(max(w.interfaces, other.interfaces), maxLanes), shared: w.shared || other.shared,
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
	node    *Node
	dialler bool
	id      [16]byte
	key     []byte
	peer    [16]byte
	agreed  wish
	roles   []bond.Role
	bond    *bond.Bond
	ctx     context.Context // ends with the bond

	fabric    *bond.Fabric // nil without RDMA
	ports     []string
	peerPorts int

	// The dialler's.
	tlsHost    string // as in the first handshake, whatever address a lane has
	name       string // of the host, if one was dialled
	plan       *paths.Plan
	attempts   []attempts
	outlets    atomic.Pointer[paths.Reach] // the listener's, as last heard
	listed     listing
	steers     bool                        // its lanes keep to their ports by claiming their addresses, and are replaced if that fails
	calledBack chan net.Conn               // connections that a listener which has closed has made to this side's witness
	unlisted   atomic.Bool                 // the listener has said that it has closed
	proved     [paths.MaxPaths]atomic.Bool // by path: the peer has answered on it

	// The listener's.
	listener  *Listener
	mu        sync.Mutex    // also held from accepting a connection until it has joined
	witnesses []paths.Route // to the dialler's, by slot
}

// attempts is the history of one slot. It has one attempt at a time, which alone uses this.
type attempts struct {
	generation uint64
	proved     bool
	shift      int // how many of the peer's ports it has passed over
	detour     int // how many TCP paths have failed it, where another will do
}

// bondLanes follows a negotiation. If both sides want lanes, it
// opens those that work and returns a bond, which finish completes. Otherwise it
// returns link.
func (h *handshake) bondLanes(ctx context.Context, link transport.Link) (transport.Link, error) {
	if h.peer.Transport == nameSHM {
		return link, nil
	}
	n := h.node
	s := &session{node: n, dialler: h.dialler, peer: h.peer.ID, listener: h.listener}
	if link != nil {
		s.ports = n.portNames()
	}
	mine := wish{n.settings.Lanes, n.settings.Reconnect, len(n.networks), len(s.ports), false}
	if n.networks != nil {
		mine.shared = paths.Local().Named(n.networks).Has(paths.Shared)
	}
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
	single := s.agreed.lanes() == 1 && !s.agreed.reconnect
	if single && (link != nil || !s.agreed.shared) || link != nil && s.agreed.ports == 0 {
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
	s.id, s.key = [16]byte(h.derive("lanes name")), h.derive("lanes key")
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
	s.calledBack = make(chan net.Conn)
	s.witnesses = make([]paths.Route, len(s.roles))
	var cancel context.CancelFunc
	unwatch := func() bool { return false }
	s.ctx, cancel = context.WithCancel(WithSecret(context.Background(), h.secret))
	s.bond = bond.New(bond.Options{
		Caps:      caps,
		Fabric:    s.fabric,
		Slots:     s.roles,
		Beat:      bond.Beat(h.mine.timeout, h.theirs.timeout),
		Rest:      bond.Rest(h.mine.timeout, h.theirs.timeout),
		Keepalive: wire.Keepalive,
		Reconnect: s.agreed.reconnect,
		Dialler:   h.dialler,
		Seek:      s.seek,
		Hinted:    s.hinted,
		Closed: func() {
			cancel()
			unwatch()
			n.lanes.witnesses.Remove(s.witnessName(s.dialler))
			if !s.dialler {
				n.lanes.mu.Lock()
				defer n.lanes.mu.Unlock()
				delete(n.lanes.accepted, s.id)
			}
		},
		Log:    n.log.With("peer", h.peer.Remote),
		Lines:  &n.lanes.lines,
		Totals: &n.lanes.totals,
	})
	n.lanes.witnesses.Add(s.witnessName(s.dialler), s)
	if s.dialler {
		return
	}
	unwatch = context.AfterFunc(s.listener.ctx, func() { s.bond.Hint(0, hintUnlisted) })
	n.lanes.mu.Lock()
	defer n.lanes.mu.Unlock()
	if n.lanes.accepted == nil {
		n.lanes.accepted = make(map[[16]byte]*session)
	}
	n.lanes.accepted[s.id] = s
}

// firstGeneration is that of the connection that made the handshake.
const firstGeneration = 1

// openAsDialler tries each further lane once, and reports whether a bond is worth having.
func (s *session) openAsDialler(ctx context.Context, h *handshake, peerNames bool) (keep bool, err error) {
	data, err := h.agree(s.diallerWitness(h.peer.Local), nil)
	if err != nil {
		return false, err
	}
	from, to := paths.AddrOf(h.peer.Local), paths.AddrOf(h.peer.Remote)
	var outlets paths.Reach
	if s.listed, outlets, err = parseListing(data, from, to); err != nil {
		return false, err
	}
	s.outlets.Store(&outlets)
	s.tlsHost, s.plan = h.tlsHost, paths.NewPlan(from, to, s.localOutlets(), outlets, s.node.networks != nil, peerNames)
	s.name = h.name
	s.proved[0].Store(true)
	s.checkListenerWitness(ctx)

	// A first connection whose packets may take the wrong port gives way to a lane.
	joined, astray := make([]bool, len(s.roles)), s.plan.Has(0, paths.Astray)
	s.plan.UseLinkLocal(true)
	s.dialLanes(ctx, joined, func(slot int) bool { return slot > 0 || astray })
	if !s.linkLocalWorks(joined, to) {
		s.plan.UseLinkLocal(false)
		s.dialOverIPv4(ctx, joined)
	}
	keep = s.worthKeeping(joined, to)
	if s.steers {
		s.bond.Reconnect()
	}
	return keep, h.tell([]byte{flag(keep), flag(s.steers)}, nil)
}

// worthKeeping decides between the bond and the first link alone, once each lane has been tried.
func (s *session) worthKeeping(joined []bool, to netip.AddrPort) bool {
	further := 0
	for _, ok := range joined[1:] {
		further += int(flag(ok))
	}
	switch {
	case s.fabric != nil: // Nobody may have asked for its ports, and a host often has some that lead elsewhere.
		return further > 1 || further == 1 && s.agreed.reconnect
	case len(joined) == 1, to.Addr().IsLoopback() && !s.hasPath(1):
		return s.agreed.reconnect || joined[0]
	case further < len(joined)-1:
		s.node.lanes.lines.Print(s.node.log, slog.LevelWarn, "missing", "some lanes do not work yet", "peer", to, "lanes", 1+further, "wanted", len(joined))
	}
	return true
}

// dialLanes tries the wanted slots at once, and notes which have joined.
func (s *session) dialLanes(ctx context.Context, joined []bool, wanted func(slot int) bool) {
	var running sync.WaitGroup
	for slot := range s.roles {
		if s.hasPath(slot) && wanted(slot) {
			running.Go(func() { joined[slot] = s.dialLane(ctx, slot) == nil })
		}
	}
	running.Wait()
}

// linkLocalWorks reports whether the first connection, to some address, or a lane has used a link-local address.
func (s *session) linkLocalWorks(joined []bool, to netip.AddrPort) bool {
	for slot, ok := range joined {
		if ok && s.plan.Has(s.pathOf(slot), paths.Shared) {
			return true
		}
	}
	return to.Addr().Is6() && to.Addr().IsLinkLocalUnicast()
}

// openAsListener waits while the dialler tries its lanes.
func (s *session) openAsListener(h *handshake) (keep bool, err error) {
	s.pin(h)
	theirs, err := h.agree(s.listenerOutlets().Append(s.listingFor(h).encode()), nil)
	if err != nil {
		return false, err
	}
	s.checkDiallerWitness(h, joining{detail: theirs})
	verdict, err := h.hear()
	s.mu.Lock() // Lanes that the dialler has heard of are then in the bond.
	defer s.mu.Unlock()
	if slices.Equal(verdict, []byte{1, 1}) {
		s.bond.Reconnect()
	}
	return len(verdict) > 0 && verdict[0] == 1, err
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
	s.node.lanes.running.Go(func() {
		if !s.dialler && !probe {
			s.hint(slot)
			return
		}
		switch err := s.attempt(slot, probe); {
		case errors.Is(err, errNoPath):
			s.bond.Miss(slot, nil)
		case err != nil:
			s.bond.Miss(slot, err)
		case probe:
			s.bond.Reach(slot)
		}
	})
}

func (s *session) attempt(slot int, probe bool) error {
	if !s.dialler {
		return s.askDiallerWitness(slot)
	}
	s.plan.Update(s.localOutlets(), *s.outlets.Load())
	switch {
	case !s.hasPath(slot):
		return errNoPath
	case probe:
		return s.probe(slot)
	}
	return s.dialLane(s.ctx, slot)
}
