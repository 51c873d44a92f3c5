package progress

import "github.com/weft-hpc/weft/internal/sched/tuning"

// The receiver of a message that finds no receive may only lack a processor.
// Reading further would then queue all its other messages too, which costs more
// than leaving them in the link until it polls for them itself.

type readAhead struct {
	unexpected bool   // a message has found no receive since the last yield
	taken      bool   // a new receive has found one, since that was last asked
	ahead      int    // how many have been read in aheadTurn
	aheadTurn  uint64 // a turn of the loop
}

// NoteUnexpected notes a message that found no receive.
func (l *Loop) NoteUnexpected() {
	if l.aheadTurn != l.turn {
		l.aheadTurn, l.ahead = l.turn, 0
	}
	l.unexpected = true
	l.ahead++
	if l.ahead%tuning.ReadAhead == 0 || l.ahead == 1 && (l.yielders > 0 || l.waking > 0 || l.woke || l.awaited != nil && l.awaited.done) {
		l.Halt()
	}
}

// NoteTaken notes that a new receive has found its message waiting.
func (l *Loop) NoteTaken() { l.taken = true }

// tooFarAhead follows a yield, and reports whether the poller should leave the
// links to a goroutine that is working through the queue.
func (l *Loop) tooFarAhead() bool {
	if l.ahead < tuning.ReadAhead || l.aheadTurn != l.turn {
		return false
	}
	busy := l.taken || l.waking > 0
	l.ahead, l.taken = 1, false
	return busy
}

// stillTaking yields once more, for the waiter of o. Had that goroutine just taken
// its last message, leaving the links to it would leave them until the next tick.
func (l *Loop) stillTaking(o *Op) bool {
	l.yieldFor(o, &waiter{policy: &l.policy, rounds: tuning.MaxRounds}, true)
	return l.taken || l.waking > 0
}
