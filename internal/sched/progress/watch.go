package progress

// A wait for anything but one op of one loop is a watch: for any of several requests,
// for a queue, for a change in memory, or for a handler in any loop. It spins as other
// waits do, but visits its loops in turn, and looks at its condition between them with
// no lock. It never takes the poller's role, so any number can wait beside each other.

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/sched/idle"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A watch is the op that such a wait stands behind. Its loop is the one that it is visiting.
type watch struct {
	Op
	loops  []*Loop
	at     int  // It is where among them the watch is. The next wait begins there, since work is likely to come again.
	visits int  // It counts the loops that this spin has visited or passed over.
	moves  bool // The next visit is not the first of this spin.
	alone  bool // No other loop was worth a visit.
	met    bool
	rested bool // The loops were left to their watchdogs, so the next spin begins with a pass of them all.
	served bool // Until has served a handler or a peer's operation, and another is likely to follow.
	rung   atomic.Bool
	timer  *time.Timer

	// A tour of several loops learns for itself, since each loop sees only a part of its work.
	policy *idle.Policy
	own    idle.Policy

	running Handling // It is the handler that the watch's goroutine is in.
}

var watches = sync.Pool{New: func() any {
	w := &watch{timer: time.NewTimer(time.Hour)}
	w.watch, w.wake = w, make(chan struct{}, 1)
	w.timer.Stop()
	return w
}}

func newWatch(style Style) *watch {
	w := watches.Get().(*watch)
	w.style, w.served = style, false
	return w
}

// free ends the watch, and the handler that has taken its goroutine along, if there is one.
func (w *watch) free() {
	if w.running != nil {
		w.running.HandlerExited()
		return
	}
	w.loop = nil
	clear(w.loops)
	w.loops = w.loops[:0]
	watches.Put(w)
}

// ring has the watch look at its condition.
func (w *watch) ring() {
	w.rung.Store(true) // This pairs with the load in the condition of firstReady.
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// withWatch adds w to all, or takes it out.
func withWatch(all []*watch, w *watch, add bool) []*watch {
	if add {
		return append(all, w)
	}
	return slices.DeleteFunc(all, func(other *watch) bool { return other == w })
}

// await polls, and then sleeps, until met is true or ctx ends. It reports whether met was
// true, which that need not be again. Enlist has the watch rung when that may have
// changed, or stops that. The caller holds no lock.
func (w *watch) await(ctx context.Context, met func() bool, enlist func(add bool)) bool {
	w.begin()
	for w.met = met(); !w.met && ctx.Err() == nil; w.met = w.met || met() {
		if l := w.loop; l != nil {
			l.Lock()
			l = w.spinFrom(ctx, l, met)
			if !l.ready.Empty() && w.style&runsHandlers != 0 && !w.met {
				w.served = w.style&unrung != 0
				l.runHandler(w)
			}
			if l.ready.Empty() && !l.hasPending {
				l.UnlockOnly()
			} else {
				l.hasPending = l.hasPending || w.met
				l.owe() // This goroutine may not be back for what is left.
				l.Unlock()
			}
			if w.done {
				continue
			}
		}
		if w.style&brief != 0 {
			break
		}
		w.sleep(ctx, met, enlist)
	}
	return w.met
}

// begin chooses the first loop and the policy.
func (w *watch) begin() {
	if w.at >= len(w.loops) {
		w.at = 0
	}
	w.loop, w.alone = nil, len(w.loops) == 1
	if len(w.loops) > 0 {
		w.loop, w.policy = w.loops[w.at], &w.own
	}
	if len(w.loops) > 1 && !w.own.CopyOf(&w.loop.group.newPolicy) {
		w.own = w.loop.group.newPolicy
	}
}

// spinFrom spins, unless there is a handler to run. It returns the loop whose lock it then holds.
// Its own code is the short path, for the next of a run of handlers within Until.
func (w *watch) spinFrom(ctx context.Context, l *Loop, met func() bool) *Loop {
	w.done = w.style&runsHandlers != 0 && !l.ready.Empty()
	if !w.done && w.served && w.alone && l.poller == 0 && !l.hasPending && !l.woke {
		l.Set.Expect()
		l.served, l.lentTurn = false, l.turn+1
		l.pollAsGuest(&w.Op, tuning.MinRounds, true)
		w.served = l.served
		if !w.done && w.served {
			w.done = true
			l.countWork()
			if l.sliceOver || l.woke {
				l.yieldNow(w.style)
			}
		}
	}
	if w.done {
		return l
	}
	w.loop, w.visits, w.moves = l, 0, false
	if w.rested {
		w.visits, w.rested = (tuning.MinRounds-1)*len(w.loops), false
	}
	l.spin(ctx, &w.Op, met)
	return w.loop
}

// visit moves on to the next loop, unless the condition is met, and polls it.
func (w *watch) visit(s *waiter, met func() bool) (worked bool) {
	if w.moves {
		w.moveOn(met)
	}
	l, expects := w.loop, !w.moves && w.style&unrung == 0 || w.served
	w.moves = true
	serves := w.style&runsHandlers != 0
	w.done = w.met || serves && !l.ready.Empty()
	if w.done {
		return true
	}
	// A look at memory that may change unrung must not wait for a burst of polls.
	s.burst = 1
	if w.alone && (w.style&unrung == 0 || s.expected || expects) {
		s.burst, s.expected = tuning.MinRounds, true
		if expects && l.poller == 0 && !l.hasPending {
			l.Set.Expect()
		}
	}
	if len(w.loops) > 1 && w.thorough() && l.poller == 0 && !l.stopped {
		l.lookCloser()
	}
	if serves && met != nil {
		l.served, l.lentTurn = false, l.turn+1
	}
	worked = l.pollAsGuest(&w.Op, l.burstOf(s), w.alone)
	if worked && l.policy.Heavy {
		s.policy.NoteHeavy()
	}
	w.served = l.served && w.style&unrung != 0
	return worked
}

// thorough reports whether this is one of the few passes that also look at what is cold.
func (w *watch) thorough() bool {
	return uint32(w.visits)/uint32(len(w.loops))%uint32(tuning.MinRounds) == uint32(tuning.MinRounds-1)
}

// moveOn goes to the next loop that is likely to have work. A poll of any other costs a
// system call, so most passes leave those to their watchdogs.
func (w *watch) moveOn(met func() bool) {
	from := w.loop
	w.alone = true
	for n := len(w.loops); n > 0; n-- {
		w.at++
		if w.at == len(w.loops) {
			w.at = 0
		}
		w.visits++
		if n > 1 && (w.loops[w.at].warm.Load() || w.thorough()) {
			w.alone = false
			break
		}
	}
	if w.alone && met == nil {
		return
	}
	from.Unlock()
	w.met = met != nil && met()
	if w.met {
		w.at = slices.Index(w.loops, from)
	}
	w.loop = w.loops[w.at]
	w.loop.Lock()
}

// lookCloser has the next poll find what is cold. If the loop has had traffic lately, it keeps
// it from being armed, since the watchdog would otherwise get to the next frame first.
func (l *Loop) lookCloser() {
	if !l.ticking && l.Now()-l.trafficAt < tuning.Memory {
		l.Set.Disarm()
		l.StartWatchdog()
	}
	l.checkCold()
}

// pollAsGuest polls for o without the role, unless a goroutine that waits for an op has it. Only
// a guest that finds work or stays keeps the watchdog from arming the links.
func (l *Loop) pollAsGuest(o *Op, burst int, stays bool) (worked bool) {
	if l.poller != 0 && (o.style&runsHandlers == 0 || !l.pollerRunsHandlers()) || l.Set.Paused || l.stopped {
		return false
	}
	l.poller, l.awaited = 0, o
	if !l.corked.Empty() {
		l.Uncork()
	}
	// This is poll, without the call.
	l.halt = false
	worked = l.Set.Spin(burst)
	if l.hasPending {
		worked = l.runPending() || worked
	}
	if l.awaited == o {
		l.awaited = nil
	}
	if worked || stays {
		l.beginTurn()
		if !l.ticking || l.Set.Armed() {
			l.afterPassingPoll()
		}
	}
	return worked
}

// leaveLoops has the watchdogs take over, and counts sleepers in or out. With parks, the
// loops' policies learn that a tour has given up spinning. The caller holds no lock.
func (w *watch) leaveLoops(sleepers int, parks bool) {
	for _, l := range w.loops {
		l.Lock()
		l.sleepers += sleepers
		if parks && len(w.loops) > 1 {
			l.policy.Park(w.style.kind(), l.Now())
		}
		if sleepers >= 0 && !l.stopped {
			l.handToWatchdog()
		}
		l.Unlock()
	}
}

func (w *watch) awake() {
	w.rested = true
	if len(w.loops) > 1 {
		w.own.Resume(w.loop.Now())
	}
}

// sleep returns when the watch is rung or ctx ends.
func (w *watch) sleep(ctx context.Context, met func() bool, enlist func(add bool)) {
	if len(w.wake) > 0 {
		<-w.wake // An earlier wait was rung while it was spinning.
	}
	enlist(true)
	defer enlist(false)
	w.leaveLoops(1, w.style&unrung == 0)
	defer w.leaveLoops(-1, false)
	defer w.timer.Stop()
	defer w.awake()
	for w.met = met(); !w.met; w.met = met() {
		if w.style&unrung != 0 {
			w.timer.Reset(tuning.Tick)
		}
		select {
		case <-w.timer.C:
		case <-w.wake:
			return
		case <-ctx.Done():
			return
		}
	}
}
