//go:build weftsim

package poll

import (
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/testing/sim/world"
)

// system is the simulator's model of the two epoll descriptors.
type system struct {
	watched            []*Handle
	armed, interrupted bool
	events             []event
}

type event int32

func eventID(ev event) int32 { return int32(ev) }

func (s *system) open() error    { return nil }
func (s *system) close()         {}
func (s *system) modify(*Handle) {}
func (s *system) arm(on bool)    { s.armed = on }
func (s *system) interrupt()     { s.interrupted = true }

func (s *system) add(h *Handle) error {
	s.watched = append(s.watched, h)
	return nil
}

func (s *system) remove(h *Handle) {
	s.watched = slices.DeleteFunc(s.watched, func(other *Handle) bool { return other == h })
}

func isReady(h *Handle) bool { return world.Ready(h.fd) }

func (s *system) ready() []event {
	world.Preempt()
	s.events = s.events[:0]
	for _, h := range s.watched {
		if isReady(h) {
			s.events = append(s.events, event(h.id))
		}
	}
	return s.events
}

func (s *system) wait(d time.Duration) bool {
	fired := func() bool { return s.armed && slices.ContainsFunc(s.watched, isReady) }
	woken := world.BlockFor(d, func() bool { return s.interrupted || fired() })
	if !s.interrupted && fired() {
		s.armed = false
	}
	s.interrupted = false
	return woken
}

// YieldThread lets any task run.
func YieldThread() { world.Gosched() }
