//go:build weftsim

package model

// These faults take seconds, and so are drawn only in the simulator. None of them
// ends an endpoint, so the model allows no call to fail.

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/weft-hpc/weft/internal/testing/sim/network"
)

// The rail stays slow until the next round, so whatever waits for it hangs.
var _ = addDisturbance("trickle", func(rng *rand.Rand) disturbance {
	node, rail, rate := rng.IntN(nodes), rng.IntN(rails), pick(rng, 2_000, 20_000, 1_000_000)
	return disturbance{
		name: fmt.Sprintf("rail %d of node %d trickles at %d", rail, node, rate),
		outside: func(c *cluster) {
			host := c.processes.(*simulation).hosts[node]
			network.Trickle(host, rail, rate)
			lasting = func() { network.Trickle(host, rail, 0); lasting = nil }
		},
	}
}, "lanes-tcp")

var _ = addDisturbance("reset-while-stopped", func(rng *rand.Rand) disturbance {
	stopped, node, rail := rng.IntN(nodes), rng.IntN(nodes), rng.IntN(rails)
	return disturbance{
		name: fmt.Sprintf("rail %d of node %d reset while node %d is stopped", rail, node, stopped),
		outside: func(c *cluster) {
			c.processes.freeze(stopped)
			strike(reset, rail, node, true)
			time.Sleep(800 * time.Millisecond) // After a second, a call that came before its handler would fail.
			c.processes.resume(stopped)
		},
	}
}, "lanes-tcp")

var _ = addDisturbance("outage", func(rng *rand.Rand) disturbance {
	node, fault, length := rng.IntN(nodes), pick(rng, cut, stall), time.Duration(rng.Int64N(int64(3*time.Second)))
	return disturbance{
		name: fmt.Sprintf("fault %d of every rail of node %d for %v", fault, node, length),
		outside: func(*cluster) {
			for rail := range rails {
				strike(fault, rail, node, true)
			}
			time.Sleep(length)
			for rail := range rails {
				strike(fault, rail, node, false)
			}
			time.Sleep(2 * time.Second) // The next round finds the lanes restored.
		},
	}
}, "lanes-tcp")
