package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/weft-hpc/weft/internal/tools/perf"
)

// ucxTests names the test of ucx_perftest that does the same work.
var ucxTests = map[perf.Test]string{
	perf.Latency:       "tag_lat",
	perf.ActiveLatency: "ucp_am_lat",
	perf.Rate:          "tag_bw",
	perf.Bandwidth:     "tag_bw",
	perf.PutRate:       "ucp_put_bw",
	perf.PutBandwidth:  "ucp_put_bw",
	perf.GetBandwidth:  "ucp_get",
	perf.FetchAdd:      "ucp_fadd",
}

// A ucxSetting is a name for UCX with some variables set.
type ucxSetting struct{ name, env string }

const ucxLongSegments = "UCX_TLS=tcp UCX_TCP_TX_SEG_SIZE=256K UCX_TCP_RX_SEG_SIZE=256K"

var (
	ucxPosix   = ucxSetting{"UCX posix", "UCX_TLS=posix,self"} // maps the benchmark's buffers, as weft maps an Alloc region
	ucxSM      = ucxSetting{"UCX sm", "UCX_TLS=sm,self"}
	ucxTCP     = ucxSetting{"UCX tcp", "UCX_TLS=tcp"}
	ucxTCPLong = ucxSetting{"UCX tcp, 256K", ucxLongSegments}
	ucxTCPPut  = ucxSetting{"UCX tcp, 256K, put", ucxLongSegments + " UCX_RNDV_SCHEME=put_zcopy"}
)

// doing pins UCX even beside unpinned weft. Left alone, its two processes
// sometimes spin on one core, which would flatter weft a thousandfold.
func (s ucxSetting) doing(w work) contender {
	start := func(ctx context.Context, l *lab) (trial, error) {
		p, err := shared(l, s.name, func() (perftest, error) { return s.start(ctx, l) })
		if err != nil {
			return nil, err
		}
		const fewest = 10 // UCX warms up for at most a tenth of the operations.
		run := func(ctx context.Context, n int) (float64, error) { return p.run(ctx, w, n) }
		return paced(ctx, run, l.duration, w.unit(), w.Size, fewest)
	}
	return contender{name: s.name, needs: []string{"ucx_perftest"}, start: start}
}

// A perftest is ucx_perftest in batch mode, which spares each run half a second of
// start-up. Between runs both processes sleep, reading their input.
type perftest struct{ client, server *program }

func (s ucxSetting) start(ctx context.Context, l *lab) (p perftest, err error) {
	port, err := freePort()
	if err != nil {
		return p, err
	}
	command := func(args ...string) *exec.Cmd {
		cmd := exec.Command(l.tool("ucx_perftest"), append([]string{"-p", strconv.Itoa(port), "-b", "/dev/stdin", "-f", "-v"}, args...)...)
		cmd.Env = append(os.Environ(), strings.Fields("UCX_NET_DEVICES=lo "+s.env)...)
		return cmd
	}
	clientCPU, serverCPU := l.cores(false)
	if p.server, err = l.startProgram(command(), serverCPU); err != nil {
		return p, err
	}
	if err := p.server.awaitListener(ctx, port); err != nil {
		return p, err
	}
	p.client, err = l.startProgram(command("127.0.0.1"), clientCPU)
	return p, err
}

// run returns the mean time of n operations, after a warm-up.
func (p perftest) run(ctx context.Context, w work, n int) (float64, error) {
	order := fmt.Sprintf("run -t %s -O %d -s %d -n %d -w %d", ucxTests[w.Test], w.Window, w.Size, n, n/10)
	p.server.say(order)
	p.client.say(order)
	line, err := p.client.hear(ctx, "run,")
	if err != nil {
		return 0, err
	}
	return parsePerftest(line)
}

// parsePerftest reads the mean time of an operation from a line of CSV: iterations,
// three latencies in µs, two bandwidths and two rates, of which the last is over the
// whole run. It takes whichever of latency and rate was printed with more digits.
func parsePerftest(line string) (nanos float64, err error) {
	var n, median, recent, micros, recentMiB, allMiB, recentRate, perSecond float64
	_, err = fmt.Sscan(strings.ReplaceAll(line, ",", " "), &n, &median, &recent, &micros, &recentMiB, &allMiB, &recentRate, &perSecond)
	switch {
	case err != nil || micros <= 0:
		return 0, fmt.Errorf("ucx_perftest printed %q, which is not a result", line)
	case micros*1000 > perSecond:
		return micros * 1000, nil
	}
	return 1e9 / perSecond, nil
}

func freePort() (int, error) {
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, err
	}
	defer ln.Close()
	return ln.Addr().(*net.TCPAddr).Port, nil
}
