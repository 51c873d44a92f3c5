package model

import (
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/weft-hpc/weft"
)

// ending says that these links of a node end, with one error there and another at their peers.
func ending(node int, links []link, here, there error) map[end]error {
	ends := map[end]error{}
	for _, l := range links {
		ends[end{node, l}], ends[end{l.peerOf(node), l}] = here, there
	}
	return ends
}

// onNode returns an inside function that acts in one node alone.
func onNode(index int, act func(*node) error) func(*node) {
	return func(n *node) {
		if n.Index != index {
			return
		}
		if err := act(n); err != nil {
			n.fault("%s: %v", n.round.disturbance.name, err)
		}
	}
}

var _ = addDisturbance("close", func(rng *rand.Rand) disturbance {
	i := rng.IntN(nodes)
	l := pick(rng, linksOf(i)...)
	return disturbance{
		name:   fmt.Sprintf("node %d closing link %d", i, l),
		ends:   ending(i, []link{l}, weft.ErrClosed, io.EOF),
		inside: onNode(i, func(n *node) error { return n.endpoints[l].Close() }),
	}
})

var _ = addDisturbance("abort", func(rng *rand.Rand) disturbance {
	i := rng.IntN(nodes)
	l := pick(rng, linksOf(i)...)
	return disturbance{
		name:   fmt.Sprintf("node %d aborting link %d", i, l),
		ends:   ending(i, []link{l}, weft.ErrClosed, weft.ErrPeerLost),
		inside: onNode(i, func(n *node) error { n.endpoints[l].Abort(); return nil }),
	}
})

var _ = addDisturbance("close-worker", func(rng *rand.Rand) disturbance {
	i := rng.IntN(nodes)
	return disturbance{
		name:   fmt.Sprintf("node %d closing its worker", i),
		ends:   ending(i, linksOf(i), weft.ErrClosed, io.EOF),
		closes: map[int]bool{i: true},
		inside: onNode(i, func(n *node) error { return n.w.Close() }),
	}
})

// A peer that resumes in time has lost nothing.
var _ = addDisturbance("stop", func(rng *rand.Rand) disturbance {
	i, times := rng.IntN(nodes), 1+rng.IntN(3)
	pause := time.Duration(rng.Int64N(int64(15 * time.Millisecond)))
	return disturbance{
		name: fmt.Sprintf("node %d stopped %d times for %v", i, times, pause),
		outside: func(c *cluster) {
			for range times {
				c.processes.freeze(i)
				time.Sleep(pause)
				c.processes.resume(i)
				time.Sleep(pause / 4)
			}
		},
	}
})

var _ = addDisturbance("kill", func(rng *rand.Rand) disturbance {
	i, stopFirst := rng.IntN(nodes), oneIn(rng, 2)
	return disturbance{
		name: fmt.Sprintf("node %d killed", i),
		ends: ending(i, linksOf(i), weft.ErrPeerLost, weft.ErrPeerLost),
		outside: func(c *cluster) {
			if stopFirst { // so that work for it piles up
				c.processes.freeze(i)
				time.Sleep(5 * time.Millisecond)
			}
			c.processes.kill(i)
		},
	}
})
