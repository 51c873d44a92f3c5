//go:build linux

package network

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/testing/sim/world"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/bond"
	"github.com/weft-hpc/weft/internal/wire"
)

// A session makes and replaces the lanes of a pair of bonds. The dialler's comes first.
type session struct {
	name       string
	nodes      [2]*Node
	bonds      [2]*bond.Bond
	closed     [2]bool
	slots      int
	generation uint64
}

func newBonds(name string, dialler, listener *Node) (near, far transport.Link) {
	s := &session{name: name, nodes: [2]*Node{dialler, listener}, slots: max(dialler.settings.Lanes, 1)}
	for slot := range s.slots {
		rail, _ := s.railOf(slot)
		links := s.connect(rail)
		for side, n := range s.nodes {
			if slot == 0 {
				s.bonds[side] = bond.New(bond.Options{
					Caps: links[side].caps, Slots: make([]bond.Role, s.slots), Dialler: side == 0,
					Beat: bond.Beat(dialler.settings.PeerTimeout, listener.settings.PeerTimeout),
					Rest: bond.Rest(dialler.settings.PeerTimeout, listener.settings.PeerTimeout), Keepalive: wire.Keepalive,
					Reconnect: dialler.settings.Reconnect,
					Seek:      func(slot int, probe bool) { world.Go(func() { s.seek(side, slot, probe) }) },
					Closed:    func() { s.closed[side] = true },
					Log:       n.settings.Logger, Lines: &n.lines, Totals: &n.totals,
				})
			}
			s.join(side, slot, links[side], s.generation)
		}
	}
	return s.bonds[0], s.bonds[1]
}

// railOf returns the rail of a slot, and whether it works. A lone lane takes any that does.
func (s *session) railOf(slot int) (rail int, works bool) {
	rail = slot % Rails
	if s.slots == 1 && !s.nodes[0].reaches(s.nodes[1], rail) {
		rail++
	}
	return rail, s.nodes[0].reaches(s.nodes[1], rail)
}

func (s *session) connect(rail int) [2]*link {
	s.generation++
	a, b := newLinks(fmt.Sprintf("%s/lane%d", s.name, s.generation), s.nodes[0], s.nodes[1], false, rail)
	for _, l := range []*link{a, b} {
		l.isLane, l.caps.MaxFrame, l.caps.MaxGather, l.caps.MaxParts = true, 64<<10, 1<<20, 1000
	}
	return [2]*link{a, b}
}

func (s *session) join(side, slot int, l *link, generation uint64) {
	if !s.bonds[side].Join(bond.Lane{Link: l, Slot: slot, Generation: generation}) {
		l.Close()
	}
}

func (s *session) seek(side, slot int, probe bool) {
	world.Sleep(world.Within(time.Millisecond))
	switch rail, works := s.railOf(slot); {
	case !works:
		world.Sleep(world.Within(100 * time.Millisecond))
		s.bonds[side].Miss(slot, nil)
	case s.closed[1-side]:
		s.bonds[side].Miss(slot, bond.ErrGone)
	case side == 1:
		s.bonds[side].Miss(slot, nil)
	case probe:
		s.bonds[side].Reach(slot)
	default:
		links := s.connect(rail)
		generation := s.generation
		s.join(1, slot, links[1], generation)
		s.join(0, slot, links[0], generation)
	}
}
