package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf"
)

// cableGbits are the rates to which the veth pairs between two namespaces are shaped.
var cableGbits = [...]int{1, 2}

func laneRows() []row {
	const size = 16 * mib
	// A run must outlast by far what the shaper lets through in a burst.
	bulk := load{Callers: 1, Size: size, Duration: 300 * time.Millisecond}
	overCables := func(protocol, suffix string, target float64, peers ...contender) row {
		return row{
			name: "tcp/lanes/" + protocol + "/16MiB/1+2Gbit" + suffix, unit: bandwidth, target: target, runs: 5, peers: peers,
			weft: service{Protocol: protocol, Transport: "tcp", load: bulk}.as("", byBandwidth, cables{all: true}),
		}
	}
	reconnecting := func(name, protocol string, l load, v view, target float64) row {
		s := service{Protocol: protocol, Transport: "tcp", load: l}
		return row{
			name: "tcp/lanes/" + name + "/reconnect", unit: v.unit, target: target,
			weft: s.as("", v, withEnv{"WEFT_RECONNECT=1"}), peers: []contender{s.as("weft without", v, loopback{})},
		}
	}
	return grouped("Lanes", []row{
		overCables("sends", "", 0.85, shapedRates()),
		overCables("puts", "", 0.85, shapedRates()),
		overCables("sends", "/beside-plain", 0, plainOnEachCable(bulk)),
		overCables("sends", "/beside-ucx", 1, ucxOnCables(ucxTCP, size, bulk.Duration), ucxOnCables(ucxTCPPut, size, bulk.Duration)),
		reconnecting("calls/100B/p50", "calls", load{Callers: 1, Size: 100, Timed: true}, byP50, 0),
		reconnecting("sends/1MiB", "sends", load{Callers: 1, Size: mib, Duration: 60 * time.Millisecond}, byBandwidth, 0.8),
	})
}

// shapedRates stands in a peer's place for what the cables could carry without any headers.
func shapedRates() contender {
	var sum float64
	for _, gbits := range cableGbits {
		sum += float64(gbits) * 1e9 / 8
	}
	return contender{name: "sum of the rates", start: func(context.Context, *lab) (trial, error) {
		return func(context.Context) (float64, error) { return sum, nil }, nil
	}}
}

// plainOnEachCable adds up what one connection carries over each cable alone.
func plainOnEachCable(work load) contender {
	return contender{name: "plain, summed", needs: cables{}.needs(), start: func(ctx context.Context, l *lab) (trial, error) {
		var trials [len(cableGbits)]trial
		for i := range trials {
			var err error
			if trials[i], err = (service{Protocol: "upload", load: work}).as("", byBandwidth, cables{first: i}).start(ctx, l); err != nil {
				return nil, err
			}
		}
		return func(ctx context.Context) (sum float64, _ error) {
			for _, run := range trials {
				figure, err := run(ctx)
				if err != nil {
					return 0, err
				}
				sum += figure
			}
			return sum, nil
		}, nil
	}}
}

// ucxOnCables gives UCX both cables as rails.
func ucxOnCables(s ucxSetting, size int, duration time.Duration) contender {
	start := func(ctx context.Context, l *lab) (trial, error) {
		ends, err := cables{}.open(ctx, l)
		if err != nil {
			return nil, err
		}
		port, err := freePort()
		if err != nil {
			return nil, err
		}
		launch := func(enter []string, cpu int, prelude, server string) (*program, error) {
			// UCX looks for interfaces in sysfs, which shows those of the namespace that mounted it.
			script := fmt.Sprintf(`mount -t sysfs sysfs /sys || exit; %sexec "$0" -p %d -b /dev/stdin -f -v %s`, prelude, port, server)
			cmd := exec.Command(enter[0], slices.Concat(enter[1:], []string{"unshare", "--mount", "sh", "-c", script, l.tool("ucx_perftest")})...)
			cmd.Env = append(os.Environ(), strings.Fields(s.env+" UCX_MAX_RNDV_RAILS=2 UCX_NET_DEVICES="+cableNames())...)
			return l.startProgram(cmd, cpu)
		}
		var p perftest
		clientCPU, serverCPU := l.cores(false)
		// The server's shell says when it listens, since that shows only within its namespace.
		watch := fmt.Sprintf(`(for i in $(seq 600); do grep -q ':%04X 0*:0000 0A' /proc/net/tcp && exec echo listening; sleep 0.05; done) & `, port)
		if p.server, err = launch(ends.server, serverCPU, watch, ""); err == nil {
			_, err = p.server.hear(ctx, "listening")
		}
		if err == nil {
			p.client, err = launch(ends.client, clientCPU, "", ends.serverIP)
		}
		if err != nil {
			return nil, err
		}
		run := func(ctx context.Context, n int) (float64, error) { return p.run(ctx, at(perf.Bandwidth, size), n) }
		return paced(ctx, run, duration, bandwidth, size, 10)
	}
	return contender{name: s.name, needs: append(cables{}.needs(), "ucx_perftest"), start: start}
}

// withEnv is loopback, with a variable set at both ends.
type withEnv struct{ variable string }

func (withEnv) needs() []string { return nil }

func (w withEnv) open(ctx context.Context, l *lab) (routeEnds, error) {
	ends, err := loopback{}.open(ctx, l)
	return ends.with(w.variable), err
}

func (e routeEnds) with(variable string) routeEnds {
	set := []string{"env", variable}
	e.client, e.server = slices.Concat(e.client, set), slices.Concat(e.server, set)
	return e
}

// cables join two network namespaces, each on a network of its own.
type cables struct {
	first int  // the one that the client dials over
	all   bool // weft is told to use them all
}

func (cables) needs() []string { return []string{"nsenter", "tc"} }

func cableName(i int) string { return fmt.Sprint("cable", i) }

func cableNames() string { return cableName(0) + "," + cableName(1) }

func cableIP(i, host int) string { return fmt.Sprintf("10.1.%d.%d", i, 1+host) }

func (c cables) open(ctx context.Context, l *lab) (routeEnds, error) {
	ends, err := shared(l, "cables", func() (routeEnds, error) { return layCables(ctx, l) })
	if ends.serverIP = cableIP(c.first, 1); c.all {
		ends = ends.with("WEFT_INTERFACES=" + cableNames())
		ends.everyAddress = true
	}
	return ends, err
}

func layCables(ctx context.Context, l *lab) (ends routeEnds, err error) {
	for host, enter := range []*[]string{&ends.client, &ends.server} {
		var pid string
		if *enter, pid, err = l.newNamespace(ctx); err != nil {
			return ends, err
		}
		script := []string{"ip link set lo up", "echo reno >" + sysctlPath("net.ipv4.tcp_congestion_control")}
		for i, gbits := range cableGbits {
			// The first host takes one end of a new pair, and the second the end that is left here.
			device := cableName(i)
			move := fmt.Sprintf("link set %s netns %s", device, pid)
			if host == 0 {
				move = fmt.Sprintf("link add %s type veth peer name %[1]s netns %s", device, pid)
			}
			if _, err := output(exec.CommandContext(ctx, "ip", strings.Fields(move)...)); err != nil {
				return ends, err
			}
			script = append(script,
				fmt.Sprintf("ip addr add %s/24 dev %s", cableIP(i, host), device),
				"ip link set "+device+" up",
				fmt.Sprintf("tc qdisc add dev %s root tbf rate %dgbit burst 512k latency 20ms", device, gbits))
		}
		if err := runScript(ctx, *enter, script); err != nil {
			return ends, err
		}
	}
	return ends, nil
}
