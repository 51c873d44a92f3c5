// Package rctest drives the rc engine through seeded simulations. One goroutine
// steps the applications, the polls and a simulated network, so a seed replays.
//
// A node is polled only while its set would be, and a refused link is used again
// only after Writable. A run that comes to rest with work left has therefore met
// a deadlock or a lost wake-up.
package rctest

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

var (
	firstSeed = flag.Uint64("rc.seed", 1, "the first seed of the simulations")
	seedCount = flag.Int("rc.seeds", 0, "how many simulations to run, in place of the usual number")
)

// Options say what to simulate.
type Options struct {
	Seeds      int
	Operations int // most that one end of a connection starts; zero for 60

	// Wrap, if not nil, puts a device of its own between the engine and the
	// simulated one, in which a request then takes one slot.
	Wrap func(t testing.TB, wire rc.Device, r *rand.Rand) rc.Device
}

// Simulate runs the seeds, and stops at the first that fails. It returns the sums
// of the engine's counters, and as "wraps" how often a sequence number wrapped.
func Simulate(t testing.TB, o Options) map[string]uint64 {
	if *seedCount > 0 {
		o.Seeds = *seedCount
	}
	if o.Operations == 0 {
		o.Operations = 60
	}
	totals := make(map[string]uint64)
	for i := range uint64(o.Seeds) {
		(&world{t: t, opt: o, seed: *firstSeed + i, totals: totals}).run()
	}
	return totals
}

const mostConnections = 12

// A world is one simulation.
type world struct {
	t      testing.TB
	opt    Options
	seed   uint64
	totals map[string]uint64

	rand    *rand.Rand
	network *simnic.Network
	nodes   []*node
	ends    []*end
	ticks   bool // links get keepalives while they run, which can hide a deadlock
	faults  int  // still to inject
	mix     []opKind

	hides       bool // a write that has completed may not be visible
	ownReceives int
	largeEvery  int // one frame in so many is the largest
}

// A node is a worker.
type node struct {
	cfg    rc.Config
	set    poll.Set
	tap    *tap
	fabric *rc.Fabric
	asleep bool
	inPoll bool
	speed  int // its chance, in eight, of taking a turn that it is offered
	levels map[string]uint64
}

func (w *world) failf(format string, args ...any) {
	w.t.Helper()
	for i, n := range w.nodes {
		w.t.Logf("node %d: %+v, now %v", i, n.cfg, gauges(n.fabric))
	}
	w.t.Fatalf("replay with -rc.seed=%d -rc.seeds=1: %s", w.seed, fmt.Sprintf(format, args...))
}

func (w *world) check(err error) {
	if err != nil {
		w.t.Helper()
		w.failf("%v", err)
	}
}

func (w *world) oneIn(n int) bool { return w.rand.IntN(n) == 0 }

func pick[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }

func (w *world) run() {
	defer func() {
		if r := recover(); r != nil {
			panic(fmt.Sprintf("seed %d: %v", w.seed, r))
		}
	}()
	w.build()
	w.play()
	// Only a dead peer needs keepalives: a link that waits for it may hold the last fragment.
	if !slices.ContainsFunc(w.ends, (*end).doomed) {
		for _, e := range w.ends {
			e.checkFinished()
		}
		for _, n := range w.nodes {
			const name = "completion_credits"
			if free, all := gauges(n.fabric)[name], n.levels[name]; free < all && free <= min((all+1)/2, 64) {
				w.failf("silent links strand all but %d of %d completion credits", free, all)
			}
		}
	}
	w.faults = 0
	// An idle link sends a keepalive on every second tick, and each end may need one to fail.
	for range 4 {
		for _, e := range w.ends {
			e.tick()
		}
		w.play()
	}
	for _, e := range w.ends {
		e.drain()
	}
	w.play()
	for _, e := range w.ends {
		e.checkFinished()
	}
	for _, n := range w.nodes {
		w.checkLevels(n)
	}
	w.close()
}

func (w *world) build() {
	w.rand = rand.New(rand.NewPCG(w.seed, 0))
	opt := simnic.Options{
		Rand: w.rand, MaxMessage: maxTransfer,
		NoAtomics: w.oneIn(8), BigEndianReplies: w.oneIn(2), ErasesOnClose: w.oneIn(2),
		LosesOnClose: true, PairReceives: pick(w, 0, 0, 0, 1, 4),
		Reorders: w.oneIn(2), LateVisibility: w.oneIn(2), RelaxedOnly: w.oneIn(4),
		SlotScale:   pick(w, 0, 0, 1, 1000, 2048),
		OnViolation: w.check,
	}
	if w.opt.Wrap != nil {
		opt.SlotScale, opt.LosesOnClose, opt.PairReceives = 0, false, 0
	}
	w.network, w.ownReceives, w.largeEvery = simnic.New(opt), opt.PairReceives, pick(w, 50, 50, 3)
	w.hides = opt.LateVisibility || opt.RelaxedOnly
	for range 2 + w.rand.IntN(3) {
		w.nodes = append(w.nodes, w.newNode())
	}
	for range 1 + w.rand.IntN(8) {
		w.mix = append(w.mix, pick(w, frame, frame, frame, put, put, get, atomic, drain, swapCell, overwrite, list))
	}
	for range pick(w, 1, 2, 3, 5, mostConnections) {
		// Most connections meet at the first node, whose shared resources they exhaust.
		w.connect(pick(w, w.nodes[0], w.nodes[0], pick(w, w.nodes...)), pick(w, w.nodes...))
	}
	w.ticks, w.faults = w.oneIn(4), pick(w, 0, 0, 1, 3)
}

func (w *world) newNode() *node {
	n := &node{speed: pick(w, 1, 4, 8, 8), cfg: rc.Config{
		Sizes: rc.Sizes{
			SendQueue:   pick(w, 4, 8, 8, 8),
			Completions: pick(w, 1, 2, 3, 6, 12, 200),
			Receives:    pick(w, 1, 2, 4, 9),
			Inline:      pick(w, 0, 24, 64),
		},
		Fragments:   pick(w, 1, 2, 4, 12),
		Pending:     pick(w, 1, 2, 8),
		Window:      pick(w, 4, 4, 4, 0, 1, 2, 7, 16),
		ReadBytes:   pick(w, 0, 1, 100, 1000),
		ReceiveStep: pick(w, 0, 0, 1, 3),
	}}
	if w.ownReceives > 0 {
		n.cfg.Receives = 2 * mostConnections * w.ownReceives
	}
	w.check(n.set.Open())
	n.tap = &tap{Device: w.network.NewDevice(n.cfg.Sizes), w: w, node: n, pairs: make(map[uint32]*tappedPair)}
	var dev rc.Device = n.tap
	if w.opt.Wrap != nil {
		dev = w.opt.Wrap(w.t, dev, w.rand)
	}
	var err error
	n.fabric, err = rc.Open(dev, &n.set, n.cfg)
	w.check(err)
	n.levels = gauges(n.fabric)
	return n
}

func gauges(f *rc.Fabric) map[string]uint64 {
	levels := make(map[string]uint64)
	f.Gauges(func(name string, n uint64) { levels[name] = n })
	delete(levels, "window")          // it comes back only when asked for
	delete(levels, "shared_receives") // they only grow
	return levels
}

func (w *world) checkLevels(n *node) {
	for name, level := range gauges(n.fabric) {
		if level != n.levels[name] {
			w.failf("%s is %d at the end, and was %d at the start", name, level, n.levels[name])
		}
	}
}

// play takes random steps until none is possible.
func (w *world) play() {
	const idleBeforeSweep = 8
	limit := 2000 * len(w.ends) * (w.opt.Operations + 10)
	for idle := 0; ; limit-- {
		switch {
		case limit == 0:
			w.failf("livelock: the run does not come to rest")
		case w.step():
			idle = 0
		case idle < idleBeforeSweep:
			idle++
		case w.sweep():
			idle = 0
		default:
			return
		}
	}
}

func (w *world) step() bool {
	switch n := w.rand.IntN(100); {
	case n < 45:
		return w.network.Step()
	case n < 70:
		n := pick(w, w.nodes...)
		return w.rand.IntN(8) < n.speed && w.poll(n)
	case n == 70 && w.ticks && w.oneIn(2):
		pick(w, w.ends...).tick()
		return false
	case n == 71 && w.faults > 0 && w.oneIn(len(w.ends)):
		w.faults--
		pick(w, w.ends...).injectFault()
		return true
	}
	return pick(w, w.ends...).act()
}

// sweep looks for a possible step where chance found none.
func (w *world) sweep() bool {
	moved := w.network.Step()
	for _, n := range w.nodes {
		moved = w.poll(n) || moved
	}
	for _, e := range w.ends {
		moved = moved || e.act()
	}
	return moved
}

// poll does what a worker's poller does, and reports false if it is parked.
func (w *world) poll(n *node) bool {
	if n.asleep && n.set.Armed() {
		return false
	}
	n.set.Woke()
	n.asleep, n.inPoll = false, true
	if !n.set.Poll() && w.oneIn(2) {
		n.asleep = true // before Arm, during which a notice may end it
		n.asleep = n.set.Arm() && n.asleep
	}
	n.inPoll = false
	return true
}

func (w *world) close() {
	for _, e := range w.ends {
		e.close()
	}
	for _, e := range w.ends {
		e.exposed.Close()
		e.pinned.Close()
	}
	for _, n := range w.nodes {
		w.checkLevels(n)
		n.fabric.Counters(func(name string, count uint64) { w.totals[name] += count })
		n.fabric.Close()
		n.set.Close()
	}
}
