package progress

// Handlers that may block run on goroutines started for the purpose, and inside
// Until, but never inside a call that waits for an operation: a handler that
// blocked there would hold that call up. Inline handlers run within the poll.

import (
	"context"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A Handling has a handler to run.
type Handling interface {
	// RunHandler lets go of the lock while the handler runs.
	RunHandler()
	// HandlerExited takes the lock, and ends a RunHandler whose handler has called runtime.Goexit.
	HandlerExited()
}

type handlers struct {
	ready     list.List[Handling]
	running   int    // handlers that have let go of the lock
	aside     bool   // The current poll is a side effect of starting an operation.
	starting  bool   // a goroutine has been started and has not run yet
	lentTurn  uint64 // the last turn of an Until
	lender    Op     // It is what a server awaits that has this loop to itself.
	serveFunc func()
}

func (l *Loop) pollerRunsHandlers() bool {
	return l.awaited != nil && l.awaited.style&runsHandlers != 0
}

// Ready has somebody call h.RunHandler once. With readOn the current poll goes
// on, so that the answers to all that it brings can leave together.
func (l *Loop) Ready(n *list.Node[Handling], h Handling, readOn bool) {
	l.ready.Push(n, h)
	if !l.pollerRunsHandlers() {
		l.hasPending = true
		return
	}
	l.awaited.done = true
	if !readOn {
		l.Halt()
	}
}

// ReadyAgain is Ready from within RunHandler, whose caller will go on.
func (l *Loop) ReadyAgain(n *list.Node[Handling], h Handling) { l.ready.Push(n, h) }

// UnlockAfterExit ends HandlerExited, whose goroutine will run no more handlers.
func (l *Loop) UnlockAfterExit() {
	l.running--
	l.hasPending = true
	l.Unlock()
}

// HandlersWait reports whether some handler is ready to run.
func (l *Loop) HandlersWait() bool { return !l.ready.Empty() }

// HandlersBusy reports whether some handler is ready or running.
func (l *Loop) HandlersBusy() bool { return l.running > 0 || !l.ready.Empty() || l.Set.Paused }

// Relieve precedes a handler that is likely to take long. It has another goroutine
// run the other handlers and poll meanwhile, unless somebody does.
func (l *Loop) Relieve() {
	if !l.ready.Empty() || l.poller == 0 && !l.Set.Armed() {
		l.startHandlerGoroutine()
	}
}

// PollAside is PollOnce for a call that starts an operation. It runs no handler, since
// its caller may hold a lock that the handler wants, and so it keeps the loop's lock.
func (l *Loop) PollAside() {
	l.aside = true
	l.PollOnce()
	l.aside = false
}

// RetryAside is PollAside again and again until try succeeds, for at most two slices, and only
// while the counter keeps moving. It is no wait, since it neither yields nor sleeps.
func (l *Loop) RetryAside(try func() bool, counter func() uint64) bool {
	if l.Set.Paused || l.policy.Forbidden() {
		return false
	}
	l.aside = true
	defer func() { l.aside = false }()
	start := l.Now()
	l.PollOnce()
	for seen, movedAt := counter(), start; !try(); l.poll(1) {
		now := l.Now()
		if counter() != seen {
			seen, movedAt = counter(), now
		}
		if now-movedAt > tuning.ArrivalSpin || now-start > 2*tuning.Slice {
			return false
		}
	}
	return true
}

// NoteKept follows a handler's keeping of a call. The goroutine that will answer it needs this
// processor, unless that is the poller, which takes it from a queue.
func (l *Loop) NoteKept() { l.woke = l.woke || !l.group.lent.Load() }

// MayRunInline reports whether the current poll may run a handler.
func (l *Loop) MayRunInline() bool { return !l.aside }

// startHandlerGoroutine starts a goroutine that runs handlers, and polls while that pays.
func (l *Loop) startHandlerGoroutine() {
	if !l.starting {
		l.starting, l.woke = true, true
		l.StartWatchdog()
		go l.serveFunc()
	}
}

// runHandler has the goroutine of w run the first handler that is ready.
func (l *Loop) runHandler(w *watch) {
	// The watchdog takes over if the handler takes long.
	if l.ready.Several() {
		l.owe()
	} else if !l.ticking && !l.Set.Armed() {
		l.startTicking()
	}
	l.shared = true
	w.running = l.ready.Pop()
	l.running++
	w.running.RunHandler()
	l.running--
	w.running = nil
	if l.wakeWatchers() {
		l.lentTurn = l.turn
	}
	l.countWork()
	if l.sliceOver {
		l.pollBetweenHandlers(w)
	}
}

// pollBetweenHandlers lets other peers join the queue of handlers, and other goroutines run.
func (l *Loop) pollBetweenHandlers(w *watch) {
	l.Uncork()
	if l.ready.Empty() && l.Set.Armed() {
		l.sliceOver = false
		return
	}
	l.yieldNow(runsHandlers)
	if !l.ready.Empty() {
		l.pollAsGuest(&w.Op, 1, true)
	}
}

// EnterInline unlocks in the middle of a poll, for a handler that never blocks.
// Until LeaveInline others may start operations, but not poll or run tasks.
func (l *Loop) EnterInline() {
	l.Set.Pause(true)
	l.UnlockOnly()
}

// LeaveInline takes the lock again.
func (l *Loop) LeaveInline() {
	l.Lock()
	l.Set.Pause(false)
	l.served = true
	if l.wakeWatchers() || l.awaited != nil && l.awaited.style&unrung != 0 {
		l.Halt() // an Until should look at its condition
	}
	if l.countWork(); l.sliceOver {
		l.Halt()
	}
}

// AbandonPoll is LeaveInline for a handler that has taken its goroutine along.
// The caller goes on to unlock.
func (l *Loop) AbandonPoll() {
	l.Lock()
	o := l.awaited
	l.Set.Pause(false)
	l.poller, l.awaited = 0, nil
	if o != nil && o.owner != nil && !o.done {
		o.owner.Cancel(context.Canceled) // Nobody is left to take its result.
	}
	l.StartWatchdog()
}

// Delivering reports whether an inline handler is running. Tasks run once its poll has ended.
func (l *Loop) Delivering() bool { return l.Set.Paused }
