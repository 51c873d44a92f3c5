//go:build weftsim

package model

// This file plays the model in the simulator, where a node is a simulated host
// and not a process. It compiles only as internal/testing/sim builds it.

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/sim/network"
	"github.com/weft-hpc/weft/internal/testing/sim/world"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var tracing = flag.Bool("trace", false, "print every event of the simulation")

// maxIdle is how long all goroutines may sleep in a round that waits for no
// timeout. A wake-up that is lost costs more, since only a slow timer makes up for it.
const maxIdle = 400 * time.Millisecond

func TestSimulation(*testing.T) {
	out := bufio.NewWriter(os.Stdout)
	defer out.Flush()
	var trace func(string)
	if *tracing {
		trace = func(line string) { fmt.Fprintln(out, line) }
	}
	for seed := *first; seed < *first+*rounds; seed++ {
		outcome := world.Run(uint64(seed), trace, func() { new(simulation).run() })
		if outcome.Failure != "" {
			fmt.Fprintf(out, "seed %d failed: %s", seed, outcome.Failure)
			out.Flush()
			os.Exit(1)
		}
		fmt.Fprintf(out, "seed %d passed: %x %d %d\n", seed, outcome.Hash, outcome.Elapsed, outcome.Took)
		out.Flush()
	}
}

// A simulation is the simulator's hold on the nodes.
type simulation struct {
	script script
	hosts  [nodes]*world.Host
	nodes  [nodes]*node
}

func (s *simulation) freeze(i int) { s.hosts[i].Frozen = true }
func (s *simulation) resume(i int) { s.hosts[i].Frozen = false }

// kill breaks all of a node's connections. The node lives on, so that its side is checked too.
func (s *simulation) kill(i int) {
	for rail := range network.Rails {
		network.Reset(s.hosts[i], rail)
	}
	s.resume(i)
}

func (s *simulation) strike(fault railFault, rail, node int, on bool) {
	if fault != reset {
		network.Stall(s.hosts[node], rail, on)
	}
	if fault != stall && on {
		network.Reset(s.hosts[node], rail)
	}
}

// A peer whose network falls silent is lost after PeerTimeout, on both sides.
var _ = addDisturbance("silence", func(rng *rand.Rand) disturbance {
	i := rng.IntN(nodes)
	return disturbance{
		name: fmt.Sprintf("node %d cut off", i), slow: true,
		ends: ending(i, linksOf(i), weft.ErrPeerLost, weft.ErrPeerLost),
		outside: func(*cluster) {
			for _, on := range []bool{true, false} {
				for rail := range rails {
					strike(stall, rail, i, on)
				}
				if on {
					time.Sleep(40 * time.Second)
				}
			}
		},
	}
}, "shm", "tcp", "mixed", "lanes-tcp")

// configure draws the settings of the nodes.
func (s *simulation) configure() {
	s.script = script{
		Setup: world.Pick("shm", "shm", "tcp", "tcp", "mixed", "lanes-tcp"), Shards: world.Pick(0, 1, 1, 2, 4), Only: *only,
		Simulated: true, Operations: world.Pick(1, 1, 2, 2, 3, 6), Shrink: world.Pick(0, 2, 3, 4, 4, 5, 5, 6, 6, 8),
	}
	if s.script.Setup == "lanes-tcp" {
		s.script.Without = "kill" // A bond would outlive it.
	}
	protocol := ""
	if world.OneIn(3) {
		protocol = world.Pick(choose.ProtocolNames()...)
	}
	os.Setenv(config.EnvProtocol, protocol)
	world.Trace("%+v, preferring protocol %q", s.script, protocol)
	lanes := world.Pick(1, 2, 2)
	for i := range nodes {
		cfg := weft.Config{
			Transports: []string{"tcp"}, Shards: s.script.Shards, Logger: slog.New(traceHandler{}),
			MaxBuffered: world.Pick[int64](64<<20, 1<<20, 128<<10), Spin: world.Pick(0, 0, 0, -1, 20*time.Microsecond),
		}
		switch setup := s.script.Setup; {
		case setup == "shm", setup == "mixed" && i > 0:
			cfg.Transports = []string{"shm", "tcp"}
		case setup == "lanes-tcp":
			cfg.Lanes, cfg.Reconnect = lanes, true
		}
		s.hosts[i] = &world.Host{Name: fmt.Sprint("node", i), Processors: world.Pick(1, 2, 8)}
		s.nodes[i] = &node{briefing: briefing{Index: i, Script: s.script}, config: cfg, failed: func(text string) { world.Fail("%s", text) }}
		world.Trace("node %d: %v, MaxBuffered %d, Spin %v, %d lanes", i, cfg.Transports, cfg.MaxBuffered, cfg.Spin, cfg.Lanes)
	}
}

// each runs one step of a round on every node at once.
func (s *simulation) each(step string, f func(context.Context, *node) error) {
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	world.Trace("== %s", step)
	var running sync.WaitGroup
	for i, n := range s.nodes {
		running.Add(1)
		s.hosts[i].Go(func() {
			defer running.Done()
			if err := f(ctx, n); err != nil {
				world.Fail("node %d cannot %s: %v", i, step, err)
			}
		})
	}
	defer time.AfterFunc(testbed.Patience*8/10, func() { world.Fail("the nodes hang as they %s", step) }).Stop()
	running.Wait()
}

func (s *simulation) run() {
	network.Begin()
	s.configure()
	strike, lasting = s.strike, nil
	for range world.Pick(1, 1, 1, 2) {
		s.play(world.N(1000))
	}
	s.each("close", func(_ context.Context, n *node) error {
		if n.w == nil {
			return nil
		}
		// Peers that close at the same moment, or whose lane is down, may not confirm.
		if err := n.w.Close(); !errors.Is(err, weft.ErrPeerLost) || s.script.Setup != "lanes-tcp" {
			return err
		}
		return nil
	})
	network.End()
}

func (s *simulation) play(number int) {
	r := s.script.draw(number)
	world.Trace("round %d, with %s", number, r.disturbance.name)
	for _, p := range r.parts {
		world.Trace("    %s", p.name)
	}
	if lasting != nil {
		lasting() // A dial needs every rail here.
	}
	var addrs [nodes]string
	s.each("listen", func(_ context.Context, n *node) error {
		err := n.listen()
		if err == nil {
			addrs[n.Index] = n.listener.DialString()
		}
		return err
	})
	s.each("connect", func(ctx context.Context, n *node) error { return n.prepare(ctx, fmt.Sprint(number), addrs[:]) })

	var outside sync.WaitGroup
	if r.disturbance.outside != nil {
		outside.Go(func() {
			time.Sleep(r.delay)
			r.disturbance.outside(&cluster{processes: s})
		})
	}
	began := world.Idle()
	s.each("play", func(ctx context.Context, n *node) error {
		var watching sync.WaitGroup
		defer watching.Wait()
		if world.OneIn(3) { // Stats costs as much as an operation.
			watching.Go(n.checkMemory)
		}
		n.play(ctx)
		return nil
	})
	calm := !r.slow && !r.disturbance.slow && (!r.lanes || r.disturbance.outside == nil && r.disturbance.inside == nil)
	if idle := world.Idle() - began; idle > maxIdle && calm {
		world.Fail("every goroutine slept for %v in all, so a wake-up was lost", idle)
	}
	outside.Wait()
	s.each("tidy", func(ctx context.Context, n *node) error { n.tidy(ctx); return nil })
	s.each("count", func(_ context.Context, n *node) error { n.count(); return nil })
	var reports []string
	for _, n := range s.nodes {
		reports = append(reports, n.takeReport())
	}
	if all := judge(reports); len(all.Faults) > 0 {
		world.Fail("%s", slices.Min(all.Faults))
	}
}

// checkMemory looks, at a moment that the seed draws, at what the node holds for its peers.
func (n *node) checkMemory() {
	const perEndpoint = 32<<10 + 1<<20 // what a peer may always send, and its stream's window
	w := n.w
	time.Sleep(world.Within(2 * time.Millisecond))
	if held := w.Stats().Gauges["buffered_bytes"]; held < 0 || held > n.config.MaxBuffered+links*perEndpoint {
		n.fault("node %d holds %d bytes, with a MaxBuffered of %d", n.Index, held, n.config.MaxBuffered)
	}
}

// A traceHandler puts warnings in the trace.
type traceHandler struct{}

func (traceHandler) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
func (h traceHandler) WithAttrs([]slog.Attr) slog.Handler             { return h }
func (h traceHandler) WithGroup(string) slog.Handler                  { return h }

func (traceHandler) Handle(_ context.Context, r slog.Record) error {
	text := r.Message
	for attr := range r.Attrs {
		if attr.Key != "stack" { // It holds addresses, which differ from run to run.
			text += " " + attr.String()
		}
	}
	world.Trace("logs: %s", text)
	return nil
}
