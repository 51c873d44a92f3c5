package main

import (
	"context"
	_ "embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/perf"
)

// ucxTests names the test of ucx_perftest that does the same work, and its window.
var ucxTests = map[perf.Test]string{
	perf.Latency:       "tag_lat",
	perf.ActiveLatency: "ucp_am_lat",
	perf.Rate:          "tag_bw -O 32",
	perf.Bandwidth:     "tag_bw -O 32",
	perf.PutRate:       "ucp_put_bw -O 32",
	perf.PutBandwidth:  "ucp_put_bw -O 32",
	perf.GetBandwidth:  "ucp_get -O 1",
	perf.FetchAdd:      "ucp_fadd -O 1",
}

// A ucxRun does n operations after a warm-up, and returns the mean time of one.
type ucxRun func(ctx context.Context, n int) (nanos float64, err error)

// ucxRow pins UCX even beside unpinned weft. Left alone, its two processes
// sometimes spin on one core, which would flatter weft a thousandfold.
func ucxRow(w work, target float64) row {
	test, _, _ := strings.Cut(ucxTests[w.Test], " ")
	r := row{name: w.name(), peer: "UCX " + test, unit: w.unit(), target: target, needs: []string{"ucx_perftest"}}
	start := startPerftest
	if w.Fresh {
		r.peer, r.needs, start = "UCX, fresh data", append(r.needs, "cc"), startFresh
	}
	r.prepare = func(ctx context.Context, l *lab) (weft, peer trial, err error) {
		run, err := start(ctx, l, w)
		if err != nil {
			return nil, nil, err
		}
		if peer, err = run.paced(ctx, l.duration, w); err != nil {
			return nil, nil, err
		}
		weft, err = w.trial(ctx, l, w.figure)
		return weft, peer, err
	}
	return r
}

// paced returns a trial that lasts about d, judging by the run before it.
func (run ucxRun) paced(ctx context.Context, d time.Duration, w work) (trial, error) {
	const fewest = 10 // UCX warms up for at most a tenth of the operations.
	mean, err := run(ctx, min(max(16*mib/w.Size, fewest), 5000))
	return func(ctx context.Context) (_ float64, err error) {
		mean, err = run(ctx, max(int(float64(d)/mean), fewest))
		return w.unit().of(mean, w.Size), err
	}, err
}

func ucxCommand(w work, path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	tls := map[string]string{"shm": "sm,self", "tcp": "tcp"}[w.transport]
	cmd.Env = append(os.Environ(), "UCX_NET_DEVICES=lo", "UCX_TLS="+tls)
	return cmd
}

// startPerftest runs ucx_perftest in batch mode, which spares each run half a
// second of start-up. Between runs both processes sleep, reading their input.
func startPerftest(ctx context.Context, l *lab, w work) (ucxRun, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	args := []string{"-p", strconv.Itoa(port), "-b", "/dev/stdin", "-f", "-v"}
	clientCPU, serverCPU := l.cores(false)
	server, err := l.startProgram(ucxCommand(w, l.tool("ucx_perftest"), args...), serverCPU)
	if err != nil {
		return nil, err
	}
	if err := server.awaitListener(ctx, port); err != nil {
		return nil, err
	}
	client, err := l.startProgram(ucxCommand(w, l.tool("ucx_perftest"), append(args, "127.0.0.1")...), clientCPU)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, n int) (float64, error) {
		order := fmt.Sprintf("run -t %s -s %d -n %d -w %d", ucxTests[w.Test], w.Size, n, n/10)
		server.say(order)
		client.say(order)
		line, err := client.hear(ctx, "run,")
		if err != nil {
			return 0, err
		}
		return parsePerftest(line)
	}, nil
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

//go:embed peers/ucx_fresh.c
var freshSource string

// startFresh builds and runs a peer that rewrites its buffer before each send,
// which ucx_perftest cannot do.
func startFresh(ctx context.Context, l *lab, w work) (ucxRun, error) {
	perftest, err := exec.LookPath(l.tool("ucx_perftest"))
	if err != nil {
		return nil, err
	}
	prefix, binary := filepath.Dir(filepath.Dir(perftest)), filepath.Join(l.dir, "ucx_fresh")
	if _, err := os.Stat(binary); err != nil {
		cc := exec.CommandContext(ctx, l.tool("cc"), "-O2", "-o", binary, "-x", "c", "-",
			"-I"+prefix+"/include", "-L"+prefix+"/lib", "-Wl,-rpath,"+prefix+"/lib", "-lucp", "-lucs")
		cc.Stdin = strings.NewReader(freshSource)
		if out, err := cc.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("compile peers/ucx_fresh.c: %w\n%s", err, out)
		}
	}
	sender, receiver := l.cores(false)
	p, err := l.startProgram(ucxCommand(w, binary, strconv.Itoa(w.Size), strconv.Itoa(receiver)), sender)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, n int) (float64, error) {
		p.say(strconv.Itoa(n))
		line, err := p.hear(ctx, "nanos ")
		if err != nil {
			return 0, err
		}
		return strconv.ParseFloat(line, 64)
	}, nil
}
