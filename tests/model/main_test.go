// Package model runs a seeded random workload across three processes, and checks
// every result against a model of what docs/guarantees.md promises.
//
// The processes, called nodes, are joined by two endpoints for each pair, called
// links. They play rounds. A round is a dozen operations that run at once, and at
// most one disturbance in their midst. Every node draws the same round from the
// seed, so each knows what the others will do. On links that the disturbance
// does not end, nothing may fail. On the others, calls may fail only in the stated
// ways. On all of them nothing may hang, arrive changed or arrive out of order.
//
// Each kind of operation, kind of disturbance and setup adds itself from a file's
// package-level declaration: see addOperation, addDisturbance and addSetup.
//
//	WEFTTEST_SEED=7 go test ./tests/model -rounds 2000
//	go test ./tests/model -run Model/tcp/shards=4 -first 31 -rounds 1   # one round again
//	go test ./tests/model -only tags,kill                               # some kinds alone
package model

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var (
	first  = flag.Int("first", 0, "the first round to play")
	rounds = flag.Int("rounds", 0, "how many rounds to play in each setup, instead of a few")
	only   = flag.String("only", "", "the kinds of operation and disturbance to draw from, instead of all")
)

func TestMain(m *testing.M) { rig.Main(m) }

// A setup is a way to connect the nodes.
type setup struct {
	name string
	// listen is where each node listens; loopback by default.
	listen string
	// prepare says how each node starts: with which WEFT_ variables, in which namespace.
	prepare func(t *testing.T) [nodes]rig.Options
}

var setups []setup

func addSetup(s setup) bool {
	setups = append(setups, s)
	return true
}

func onOneHost(env ...string) func(*testing.T) [nodes]rig.Options {
	return func(*testing.T) [nodes]rig.Options { return [nodes]rig.Options{{Env: env}, {Env: env}, {Env: env}} }
}

var (
	_ = addSetup(setup{name: "shm", prepare: onOneHost("WEFT_TRANSPORTS=shm")})
	_ = addSetup(setup{name: "tcp", prepare: onOneHost("WEFT_TRANSPORTS=tcp")})
	// Both transports in one worker, little credit, and no copies between processes.
	_ = addSetup(setup{name: "mixed", prepare: func(*testing.T) [nodes]rig.Options {
		return [nodes]rig.Options{
			{Env: []string{"WEFT_TRANSPORTS=shm,tcp", "WEFT_MAX_BUFFERED=128KiB"}},
			{Env: []string{"WEFT_TRANSPORTS=shm,tcp"}, Deny: []string{"process_vm_readv", "process_vm_writev"}},
			{Env: []string{"WEFT_TRANSPORTS=tcp", "WEFT_MAX_BUFFERED=1MiB"}},
		}
	}})
)

func TestModel(t *testing.T) {
	rig.NeedLinux(t)
	count := *rounds
	if count == 0 {
		if count = 30; rig.Race {
			count = 10
		}
	}
	for _, s := range setups {
		for _, shards := range []int{1, 4} {
			t.Run(fmt.Sprintf("%s/shards=%d", s.name, shards), func(t *testing.T) {
				c := &cluster{t: t, setup: s, options: s.prepare(t), script: script{Setup: s.name, Shards: shards, Only: *only, Operations: operationsPerRound}}
				c.processes = c
				for i := range nodes {
					c.start(i)
				}
				for i := range count {
					c.play(*first + i)
				}
				for _, child := range c.children {
					child.Say("quit")
					child.Wait()
				}
				t.Logf("%d calls were cut short by a disturbance, and %d were cancelled", c.cutShort, c.cancelled)
			})
		}
	}
}

// A cluster is the test's hold on the nodes.
type cluster struct {
	processes processes
	t         *testing.T
	setup     setup
	script    script
	options   [nodes]rig.Options
	children  [nodes]*rig.Child // nil once killed

	cutShort, cancelled int
}

// processes are what a disturbance can do to the nodes from outside, in the simulator too.
type processes interface {
	freeze(node int)
	resume(node int)
	kill(node int)
}

func (c *cluster) freeze(i int) { c.children[i].Freeze() }
func (c *cluster) resume(i int) { c.children[i].Resume() }

func (c *cluster) kill(i int) {
	c.children[i].Kill()
	c.children[i] = nil
}

func (c *cluster) start(i int) {
	briefing, err := json.Marshal(briefing{i, c.setup.listen, c.script})
	testbed.Check(c.t, err)
	o := c.options[i]
	o.Args, o.Patience = []string{string(briefing)}, 2*testbed.Patience
	o.Env = append(slices.Clip(o.Env), fmt.Sprint("WEFT_SHARDS=", c.script.Shards))
	if c.script.Shards > 1 {
		o.Env = append(o.Env, fmt.Sprint("GOMAXPROCS=", c.script.Shards)) // also on a smaller machine
	}
	c.children[i] = nodeRole.Start(c.t, o)
}

// tell gives every living node a command.
func (c *cluster) tell(words ...any) {
	for _, child := range c.children {
		if child != nil {
			child.Say(words...)
		}
	}
}

// answers returns what each living node says next.
func (c *cluster) answers() (lines []string) {
	for _, child := range c.children {
		if child != nil {
			lines = append(lines, child.Hear())
		}
	}
	return lines
}

func (c *cluster) play(number int) {
	r := c.script.draw(number)
	defer func() {
		if c.t.Failed() {
			c.t.Logf("in round %d, with %s", number, r.disturbance.name)
		}
	}()
	c.tell("listen")
	c.tell("connect", number, strings.Join(c.answers(), " "))
	c.answers()
	c.tell("play")
	if r.disturbance.outside != nil {
		testbed.Pause(r.delay)
		r.disturbance.outside(c)
	}
	c.judge(c.answers())
	c.tell("tidy")
	c.judge(c.answers())
	c.tell("count")
	c.judge(c.answers())
	for i, child := range c.children {
		if child == nil {
			c.start(i)
		}
	}
}

// judge fails the test on what any node found, and on what only all of them can show.
func (c *cluster) judge(lines []string) {
	all := judge(lines)
	c.cutShort, c.cancelled = c.cutShort+all.CutShort, c.cancelled+all.Cancelled
	if len(all.Faults) > 0 {
		c.t.Fatal(strings.Join(all.Faults, "\n"))
	}
}

func judge(lines []string) (all report) {
	for _, line := range lines {
		var r report
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			r.Faults = append(r.Faults, err.Error())
		}
		all.Faults = append(all.Faults, r.Faults...)
		all.Promised = append(all.Promised, r.Promised...)
		all.Delivered = append(all.Delivered, r.Delivered...)
		all.CutShort += r.CutShort
		all.Cancelled += r.Cancelled
	}
	for _, what := range all.Promised {
		if !slices.Contains(all.Delivered, what) {
			all.Faults = append(all.Faults, what+" was sent without an error, and never arrived")
		}
	}
	return all
}
