package progress

import (
	"context"
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A server is a goroutine that runs handlers. While one can keep up, it tours all the loops, and
// others leave theirs to it. If it cannot, each loop gets its own, for as long as any of those is needed.
type server struct {
	*watch
	tours   bool          // It has toured, and so must see to all the loops when it leaves.
	onTour  bool          // It holds the group's flag.
	settled bool          // It counts among the group's homes.
	idled   bool          // A tour has found nothing since the last check.
	checkAt time.Duration // It is when to ask again whether it keeps up.
}

func (l *Loop) serve() {
	s := server{watch: newWatch(runsHandlers), idled: true}
	defer s.free()
	defer s.leave(l.group)
	l.Lock()
	l.starting, s.met, s.checkAt = false, false, l.timedAt
	for {
		if l.ready.Empty() {
			l = s.awaitHandler(l)
		}
		if l.ready.Empty() {
			break
		}
		l.runHandler(s.watch)
		if l.timedAt >= s.checkAt && !s.settled && len(l.group.Loops()) > 1 {
			s.checkLoad(l)
		}
	}
	l.Uncork()
	if !l.Set.Armed() && !s.tours {
		l.StartWatchdog()
	}
	l.Unlock()
	if s.tours {
		s.leaveLoops(0, true)
	}
}

// checkLoad settles a server that has had no idle tour for a tick.
func (s *server) checkLoad(l *Loop) {
	s.settled = !s.idled
	s.idled, s.checkAt = false, l.Now()+tuning.Tick
	if s.settled {
		l.group.homes.Add(1)
	}
	if s.settled && s.tours {
		s.tours = false
		s.loops = slices.DeleteFunc(s.loops, func(other *Loop) bool { return other == l })
		l.Unlock()
		s.leaveLoops(0, false)
		l.Lock()
	}
}

// leave also runs if an inline handler takes the goroutine along.
func (s *server) leave(g *Group) {
	if s.onTour {
		g.touring.Store(false)
	}
	if s.settled {
		g.homes.Add(-1)
	}
}

// awaitHandler polls until a handler is ready, and returns the loop whose lock it then holds. If
// none is ready there, the server is not needed: all is quiet, or another can run handlers.
func (s *server) awaitHandler(l *Loop) *Loop {
	g := l.group
	switch {
	case l.stopped || l.lentTurn == l.turn && l.turn != 0 || l.pollerRunsHandlers():
	case len(g.Loops()) == 1 || g.homes.Load() > 0:
		l.lender.done = false
		l.spin(context.Background(), &l.lender, nil)
	case g.touring.CompareAndSwap(false, true):
		if !s.tours {
			s.loops, s.tours, s.rested = append(s.loops[:0], g.Loops()...), true, true
			s.at, s.alone = slices.Index(s.loops, l), false
		}
		s.policy = &g.tourPolicy
		if s.policy.Parked() {
			s.policy.Resume(l.Now())
		}
		s.onTour = true
		l = s.spinFrom(context.Background(), l, nil)
		s.onTour = false
		g.touring.Store(false)
		s.idled = s.idled || s.visits > len(s.loops)
	default:
		// The server that tours will visit this loop, whose watchdog ticks and leaves it unarmed.
		s.tours = false
		l.Set.Disarm()
		l.StartWatchdog()
		l.beginTurn()
	}
	return l
}
