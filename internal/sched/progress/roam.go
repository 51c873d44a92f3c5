package progress

import (
	"time"

	"github.com/weft-hpc/weft/internal/sched/idle"
)

// roamLimit is how long a roamer goes on without finding work. The wait that follows spins too.
const roamLimit = 25 * time.Microsecond

// A Roamer is a goroutine that takes an op from loop to loop, since any of them could end it.
type Roamer struct {
	w     waiter
	tired bool
}

// Tired reports whether the roamer should leave its op with all the loops, and wait there.
func (r *Roamer) Tired() bool { return r.tired }

// Visit polls briefly for o. Alone says that the roamer has no other loop to visit.
// It may let go of the lock meanwhile.
func (r *Roamer) Visit(l *Loop, o *Op, alone bool) {
	w := &r.w
	if alone && w.burst == 0 && l.poller == 0 && !l.hasPending {
		l.Set.Expect()
	}
	w.burst = 1
	if alone {
		w.burst = idle.MinRounds
	}
	worked := l.pollWithoutRole(o, w)
	if !o.done && !l.spinOn(w, worked) {
		r.tired = l.yield(w, worked) || w.idleFor > roamLimit || worked || r.tired
	}
}

// Leave leaves a loop that the roamer will not visit again to its watchdog.
func (r *Roamer) Leave(l *Loop) { l.handToWatchdog() }
