package model

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const (
	nodes = 3
	// With two for each pair, every worker has an endpoint for each of four shards.
	links              = 2 * nodes
	operationsPerRound = 12
)

// A link is one connection between two nodes.
type link int

// ends returns the node that dials and the one that accepts.
func (l link) ends() (dialler, acceptor int) { return int(l) % nodes, (int(l) + 1) % nodes }

// peerOf returns the other end, or -1 if the link does not touch the node.
func (l link) peerOf(node int) int {
	switch a, b := l.ends(); node {
	case a:
		return b
	case b:
		return a
	}
	return -1
}

func linksOf(node int) (own []link) {
	for l := range link(links) {
		if l.peerOf(node) >= 0 {
			own = append(own, l)
		}
	}
	return own
}

// A script is all that the rounds depend on, besides WEFTTEST_SEED.
type script struct {
	Setup      string
	Shards     int
	Only       string // the kinds to draw from, if not all
	Without    string // a kind to leave out
	Operations int    // in a round
	Simulated  bool
	Shrink     int // halves the large sizes so many times
}

// A round is what all nodes do between two points of rest.
type round struct {
	parts            []part
	disturbance      disturbance
	delay            time.Duration // before the disturbance
	slow             bool          // an operation waits for a timeout
	lanes, simulated bool
	shrink           int
	taken            map[string]bool
}

// A part is what one goroutine of one node does for an operation.
type part struct {
	node int
	name string
	op   int
	run  func(*actor)
}

// A draft is an operation that is being drawn. Every node draws the same, so its
// parts may share what was drawn; but they run in different processes.
type draft struct {
	*rand.Rand
	id    int // differs from that of every operation in nearby rounds
	kind  string
	round *round
}

// on adds a part to the operation. It must draw nothing from d, but from its actor.
func (d *draft) on(node int, run func(*actor)) {
	d.round.parts = append(d.round.parts, part{node, fmt.Sprintf("%s %d on node %d", d.kind, d.id, node), d.id, run})
}

// direction draws a link and one way along it.
func (d *draft) direction() (l link, from, to int) {
	from = d.IntN(nodes)
	l = pick(d.Rand, linksOf(from)...)
	return l, from, l.peerOf(from)
}

// fanIn draws a node and from one to all of its links.
func (d *draft) fanIn() (to int, over []link) {
	to = d.IntN(nodes)
	over = linksOf(to)
	d.Shuffle(len(over), func(i, j int) { over[i], over[j] = over[j], over[i] })
	return to, over[:1+d.IntN(len(over))]
}

// spares reports whether the round's disturbance leaves these links alone.
func (d *draft) spares(over ...link) bool {
	return d.round.disturbance.closes == nil && !slices.ContainsFunc(over, func(l link) bool {
		dialler, _ := l.ends()
		return d.round.disturbance.ends[end{dialler, l}] != nil
	})
}

// calm reports whether the nodes can make further endpoints, which nothing will disturb.
func (d *draft) calm() bool { return d.round.disturbance.ends == nil && !d.round.lanes }

// rest draws a pause, which is mostly none, and always so by a real clock.
func (d *draft) rest(limit time.Duration) time.Duration {
	if !d.round.simulated || !oneIn(d.Rand, 4) {
		return 0
	}
	d.round.slow = true
	return time.Duration(d.Int64N(int64(limit)))
}

// take reports whether no other operation of the round has taken the named thing.
func (d *draft) take(name string) bool {
	free := !d.round.taken[name]
	d.round.taken[name] = true
	return free
}

// A disturbance happens to the nodes while they play.
type disturbance struct {
	name    string
	slow    bool           //nolint:unused // It says that it takes a timeout to be noticed, which only the simulator draws.
	inside  func(*node)    // runs in every node
	outside func(*cluster) // runs in the test's process

	ends   map[end]error // the endpoints that it ends, and their Err
	closes map[int]bool  // the nodes whose worker it closes
}

// An end is one node's endpoint of a link.
type end struct {
	node int
	link link
}

type operationKind struct {
	name   string
	weight int
	draw   func(*draft)
}

type disturbanceKind struct {
	name   string
	setups []string
	draw   func(*rand.Rand) disturbance
}

var (
	operationKinds   []operationKind
	disturbanceKinds []disturbanceKind
)

// addOperation adds a kind of operation, which is drawn in proportion to its weight.
func addOperation(name string, weight int, draw func(*draft)) bool {
	operationKinds = append(operationKinds, operationKind{name, weight, draw})
	return true
}

// addDisturbance adds a kind of disturbance to the named setups, or else to all.
func addDisturbance(name string, draw func(*rand.Rand) disturbance, setups ...string) bool {
	disturbanceKinds = append(disturbanceKinds, disturbanceKind{name, setups, draw})
	return true
}

func (s script) draw(number int) *round {
	stream := fnv.New32a()
	fmt.Fprintln(stream, s.Setup, s.Shards, number)
	rng := testbed.Rand(int(stream.Sum32()))
	wanted := func(name string) bool {
		return name != s.Without && (s.Only == "" || slices.Contains(strings.Split(s.Only, ","), name))
	}

	r := &round{disturbance: disturbance{name: "no disturbance"}, shrink: s.Shrink, taken: map[string]bool{}}
	r.lanes, r.simulated = strings.HasPrefix(s.Setup, "lanes"), s.Simulated
	var disturbances []disturbanceKind
	for _, k := range disturbanceKinds {
		if wanted(k.name) && (k.setups == nil || slices.Contains(k.setups, s.Setup)) {
			disturbances = append(disturbances, k)
		}
	}
	// They take turns, so that even a short run has them all.
	if turn := number % (len(disturbances) + 1); turn > 0 {
		r.disturbance = disturbances[turn-1].draw(rng)
		r.delay = time.Duration(rng.Int64N(int64(pick(rng, 2*time.Millisecond, 20*time.Millisecond))))
	}

	var kinds []operationKind
	for _, k := range operationKinds {
		if wanted(k.name) {
			kinds = append(kinds, slices.Repeat([]operationKind{k}, k.weight)...)
		}
	}
	if kinds == nil {
		panic(fmt.Sprintf("-only %s names no kind of operation; operationKinds has them", s.Only))
	}
	for i := range s.Operations {
		k := pick(rng, kinds...)
		k.draw(&draft{rng, 1 + number*operationsPerRound + i, k.name, r})
	}
	return r
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func oneIn(rng *rand.Rand, n int) bool { return rng.IntN(n) == 0 }
