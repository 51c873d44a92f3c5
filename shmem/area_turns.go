package shmem

import (
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// Members that outnumber their cores take turns on them, and a switch costs more than all
// the rest of a step. So each says which core it is on, and one that waits gives its core
// up only to a member that has yet to publish. A core that is out of date costs a short spin.

type turns struct {
	waits     uint32
	crowded   bool          // this member was one too many for its core at the last look
	moveAfter time.Duration // since epoch
}

// takeTurns covers the start of a wait, and reports whether arrived became true.
func (a *exchangeArea) takeTurns(arrived func() bool) bool {
	const mostYields = 4
	if arrived() {
		return true
	}
	if a.turns.waits++; a.turns.waits%uint32(tuning.Seldom) == 1 {
		a.noteCore()
		a.spreadOut()
	}
	for range mostYields {
		if !a.coreWanted() {
			return a.spinOnCore(arrived)
		}
		poll.YieldThread()
		if arrived() {
			return true
		}
	}
	return false
}

func (a *exchangeArea) noteCore() {
	if mine, core := &a.seats[a.me].core, currentCore(); mine.Load() != core {
		mine.Store(core)
	}
}

// spreadOut leaves a core that has more than its share of the members. A step lasts as long
// as the fullest core needs, and the system is slow to move threads that ran a moment ago.
func (a *exchangeArea) spreadOut() {
	const pause = 5 * time.Millisecond // The system may have its reasons, such as other programs.
	core, ahead, t := a.seats[a.me].core.Load(), 0, &a.turns
	for i := range a.me {
		if a.seats[i].core.Load() == core {
			ahead++
		}
	}
	// The others' cores may be out of date, so one look is not enough.
	was := t.crowded
	if t.crowded = ahead == a.team.pe.waiter.perCore; was && t.crowded && time.Since(epoch) > t.moveAfter {
		poll.MoveThread()
		a.noteCore()
		t.crowded, t.moveAfter = false, time.Since(epoch)+pause
	}
}

func (a *exchangeArea) coreWanted() bool {
	core := a.seats[a.me].core.Load()
	for i := range a.seats {
		if i != a.me && a.seats[i].core.Load() == core && !a.published(i, a.step) {
			return true
		}
	}
	return false
}

func (a *exchangeArea) spinOnCore(arrived func() bool) bool {
	const patience = 10 * time.Microsecond
	for start := time.Since(epoch); time.Since(epoch)-start < patience; cpu.Pause() {
		if arrived() {
			return true
		}
	}
	a.noteCore()
	return false
}
