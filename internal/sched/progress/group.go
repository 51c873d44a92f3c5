package progress

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/idle"
)

// A Group is the loops of one worker. Its methods need no lock.
type Group struct {
	loops      atomic.Pointer[[]*Loop]
	dependents atomic.Int32
	watched    atomic.Bool  // watchers is not empty
	stopped    atomic.Bool  // a loop has been stopped
	touring    atomic.Bool  // A goroutine that runs handlers is spinning over all the loops.
	tourPolicy idle.Policy  // It belongs to that goroutine.
	lent       atomic.Bool  // See Queue.RunHandlers.
	homes      atomic.Int32 // It counts those that have settled in one loop instead.
	ticks      atomic.Bool  // The ticker is set.
	ticker     *time.Timer
	born       time.Time
	newPolicy  idle.Policy // Each waiter's begins as a copy of it.

	// Hub is a loop without links, for operations that any of the others may end.
	// Its lock may be taken while one of theirs is held.
	Hub Loop

	mu           sync.Mutex
	watchers     []*watch // calls of Until that sleep
	untilStopped []*watch // waiters of queues that sleep
	offloaded    int
	drained      sync.Cond // offloaded has become zero
}

// NewGroup returns a group with no loops. Spin is the setting of that name.
func NewGroup(spin time.Duration) *Group {
	g := &Group{born: time.Now(), newPolicy: idle.New(spin)}
	g.tourPolicy = g.newPolicy
	g.drained.L = &g.mu
	g.ticker = time.AfterFunc(time.Hour, g.tick)
	g.ticker.Stop()
	g.loops.Store(new([]*Loop))
	g.Hub.group, g.Hub.isHub = g, true
	return g
}

// Add readies a zero Loop as one of the group. Calls must not overlap. The loop
// makes progress by itself once Watch has been called.
func (g *Group) Add(l *Loop) error {
	if err := l.Set.Open(); err != nil {
		return err
	}
	l.group, l.ticking, l.instantSerial = g, true, newInstantSerial()
	l.policy = g.newPolicy
	l.lender.style, l.serveFunc = runsHandlers, l.serve
	l.warm.Store(true)
	l.scheduler.init()
	loops := append(slices.Clone(g.Loops()), l)
	g.loops.Store(&loops)
	return nil
}

// Loops returns the loops, which the caller must not change.
func (g *Group) Loops() []*Loop { return *g.loops.Load() }

// Depend counts handlers and regions, which need polling though nobody waits.
func (g *Group) Depend(n int) { g.dependents.Add(int32(n)) }

func (g *Group) offload(f func()) {
	g.mu.Lock()
	g.offloaded++
	g.mu.Unlock()
	go func() {
		defer func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			g.offloaded--
			if g.offloaded == 0 {
				g.drained.Broadcast()
			}
		}()
		f()
	}()
}

// AwaitOffloaded returns once no offloaded work is left. The caller holds no lock.
func (g *Group) AwaitOffloaded() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.offloaded > 0 {
		g.drained.Wait()
	}
}

// Until polls the group's loops, and runs handlers, until ok is true, ctx ends
// or quit is set. It reports whether ok was true. The caller holds no lock.
func (g *Group) Until(ctx context.Context, ok func() bool, quit *atomic.Bool) (was bool) {
	w := newWatch(AwaitsAnswer | runsHandlers | unrung)
	defer w.free()
	var loops *[]*Loop
	met := func() bool {
		cpu.RaceAcquire()
		was = ok()
		cpu.RaceAcquire()
		return was || quit.Load() || g.loops.Load() != loops
	}
	for again := true; again; again = again && !was && !quit.Load() {
		loops = g.loops.Load()
		w.loops = append(w.loops[:0], *loops...)
		again = w.await(ctx, met, func(add bool) { g.enlist(&g.watchers, w, add) })
	}
	return was
}

func (g *Group) enlist(among *[]*watch, w *watch, add bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*among = withWatch(*among, w, add)
	g.watched.Store(len(g.watchers) > 0)
}

func (g *Group) noteStopped() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopped.Store(true)
	for _, w := range g.untilStopped {
		w.ring()
	}
}

// WakeWatchers has the sleeping calls of Until look again, and reports whether there were any.
func (g *Group) WakeWatchers() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, w := range g.watchers {
		w.ring()
	}
	clear(g.watchers)
	g.watchers = g.watchers[:0]
	return g.watched.Swap(false)
}

func (l *Loop) wakeWatchers() bool {
	if !l.group.watched.Load() {
		return false
	}
	l.woke = true
	return l.group.WakeWatchers()
}

// assist polls the next of the other loops that nobody is attending to. A lone goroutine with
// endpoints in several shards would otherwise leave all but one to their watchdogs' ticks. Polling
// them all would keep it from its own answer for too long. The caller holds no lock.
func (g *Group) assist(own *Loop) {
	loops := g.Loops()
	for range loops {
		l := loops[own.assisted.Add(1)%uint32(len(loops))]
		if l == own || !l.TryLock() {
			continue
		}
		needed := l.poller == 0 && l.turn == l.assistedTurn && !l.stopped && (!l.Set.Armed() || !l.corked.Empty())
		if needed {
			l.Uncork()
			l.checkCold()
			l.poll(1)
		}
		l.assistedTurn = l.turn
		l.Unlock()
		if needed {
			return
		}
	}
}
