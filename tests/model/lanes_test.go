package model

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// The nodes are joined by two networks, called rails.
const rails = 2

type railFault int

const (
	cut   railFault = iota // the ends are told
	stall                  // nobody is told, and what was held up goes on later
	reset                  // connections break, and new ones work
	railFaults
)

// strike starts or ends a fault of one rail at one node, in the test that is running.
var strike func(fault railFault, rail, node int, on bool)

// lasting ends the fault that an earlier round has left standing, if any.
var lasting func()

// No fault ends an endpoint, so the model allows no call to fail.
var _ = addDisturbance("lanes", func(rng *rand.Rand) disturbance {
	type blow struct {
		fault      railFault
		rail, node int
		length     time.Duration
	}
	blows := make([]blow, 1+rng.IntN(3))
	for i := range blows {
		blows[i] = blow{railFault(rng.IntN(int(railFaults))), rng.IntN(rails), rng.IntN(nodes), testbed.Spread(rng, 100*time.Millisecond)}
	}
	stands := oneIn(rng, 3) // the work of the first must then move
	return disturbance{
		name: fmt.Sprintf("faults of rails %+v, the first left standing: %v", blows, stands),
		outside: func(*cluster) {
			if lasting != nil {
				lasting()
			}
			for _, b := range blows {
				strike(b.fault, b.rail, b.node, true)
				time.Sleep(b.length)
			}
			for _, b := range slices.Backward(blows) {
				strike(b.fault, b.rail, b.node, false)
			}
			if b := blows[0]; stands {
				strike(b.fault, b.rail, b.node, true)
				lasting = func() { strike(b.fault, b.rail, b.node, false); lasting = nil }
			}
		},
	}
}, "lanes-tcp", "lanes-simnic")

// playLanes plays rounds in which only the named disturbances happen.
func playLanes(t *testing.T, c *cluster, start func(i int), disturbances ...string) {
	for _, k := range operationKinds {
		disturbances = append(disturbances, k.name)
	}
	c.processes = c
	c.t, c.script = t, script{Setup: c.setup.name, Shards: 1, Only: cmp.Or(*only, strings.Join(disturbances, ","))}
	defer func() { strike, lasting = nil, nil }()
	for i := range nodes {
		start(i)
	}
	count := 16
	if rig.Race {
		count = 6
	}
	for i := range cmp.Or(*rounds, count) {
		c.play(*first + i)
	}
	if lasting != nil {
		lasting()
	}
	for _, child := range c.children {
		child.Say("quit")
		child.Wait()
	}
}

func TestLanesOnTCP(t *testing.T) {
	c := &cluster{setup: setup{name: "lanes-tcp", listen: "0.0.0.0:0"}}
	hub := rig.NewNetns(t)
	for rail := range rails {
		hub.IP(fmt.Sprintf("link add rail%d up type bridge", rail))
	}
	cable := func(rail, node int) string { return fmt.Sprintf("eth%d%d", rail, node) }
	for i := range nodes {
		host := rig.NewNetns(t)
		for rail := range rails {
			host.Join(hub, cable(rail, i), fmt.Sprintf("10.9.%d.%d/24", rail, 1+i), fmt.Sprintf("10.8.%d.%d/32", rail, 1+i))
			hub.IP(fmt.Sprintf("link set %s master rail%d", cable(rail, i), rail))
		}
		c.options[i] = rig.Options{Net: host, Env: []string{
			"WEFT_TRANSPORTS=tcp", "WEFT_SECRET=known to all three", "WEFT_LANES=3", "WEFT_RECONNECT=1",
			"WEFT_INTERFACES=" + cable(0, i) + "," + cable(1, i),
		}}
	}
	strike = func(fault railFault, rail, node int, on bool) {
		host, device := c.options[node].Net, cable(rail, node)
		switch {
		case fault == cut && on:
			host.IP("link set " + device + " down")
		case fault == cut:
			host.IP("link set " + device + " up")
		case fault == stall && on:
			hub.IP("link set " + device + " nomaster")
		case fault == stall:
			hub.IP(fmt.Sprintf("link set %s master rail%d", device, rail))
		case on:
			host.Nft(`add table inet lanes
				add chain inet lanes input { type filter hook input priority 0; }
				add rule inet lanes input iifname "` + device + `" tcp flags & (syn|rst) == 0 reject with tcp reset`)
		default:
			host.Nft("flush ruleset")
		}
	}
	playLanes(t, c, c.start, "lanes", "close", "kill")
}

func TestLanesOnSimulatedPorts(t *testing.T) {
	rig.NeedLinux(t)
	network := simnic.New(simnic.Options{Mode: simnic.Delayed, Rand: testbed.Rand(0), OnViolation: func(err error) { t.Error(err) }})
	t.Cleanup(wireup.ReplacePorts(rails, network.OpenPort))
	t.Setenv("WEFT_TRANSPORTS", "rc,tcp")
	t.Setenv("WEFT_RECONNECT", "1")
	t.Setenv("WEFT_LOG", "error")
	strike = func(fault railFault, rail, _ int, on bool) {
		switch {
		case fault == cut:
			network.CutPort(rail, on)
		case fault == stall:
			network.StallPort(rail, on)
		case on:
			network.FailPort(rail)
		}
	}
	c := &cluster{setup: setup{name: "lanes-simnic"}}
	playLanes(t, c, func(i int) {
		briefing, err := json.Marshal(briefing{Index: i, Script: c.script})
		testbed.Check(t, err)
		c.children[i] = nodeRole.Go(t, rig.Options{Args: []string{string(briefing)}, Patience: 2 * testbed.Patience})
	}, "lanes", "close")
}
