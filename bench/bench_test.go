package main

import (
	"context"
	"io"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

func TestMain(m *testing.M) {
	child.Main()
	if os.Getenv(envIsolated) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func bench(t *testing.T, args ...string) (string, error) {
	t.Helper()
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	o, err := parseOptions(args, io.Discard)
	if err != nil {
		return "", err
	}
	var out strings.Builder
	err = o.run(t.Context(), &out)
	return out.String(), err
}

func needTwoCores(t *testing.T) {
	rig.NeedLinux(t)
	if cpus, _ := child.CPUs(); len(cpus) < 2 {
		rig.Unavailable(t, "needs two cores")
	}
}

func wantText(t *testing.T, text, pattern string) {
	t.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("no %s in:\n%s", pattern, text)
	}
}

// scripted returns a contender whose runs give these figures, and no more.
func scripted(name string, figures ...float64) contender {
	return contender{name: name, start: func(context.Context, *lab) (trial, error) {
		return func(context.Context) (v float64, _ error) {
			v, figures = figures[0], figures[1:]
			return v, nil
		}, nil
	}}
}

func show(t *testing.T, r row, pairs int) string {
	t.Helper()
	r.group = "group"
	result, err := new(lab).measure(t.Context(), r, pairs)
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	table := newTable(&out, record{Pairs: pairs})
	table.add(result)
	table.finish()
	return out.String()
}

func TestRowShowsItsMedianPair(t *testing.T) {
	for _, c := range []struct {
		unit   unit
		target float64
		want   string
	}{
		{nanos, 2, `10.0 ns \| +20.0 ns \| peer +\| +2.00 \| 0.33 to 2.50 .* 2 met .*\n\n1 of 1 met`},
		{nanos, 2.01, `2.01 \*\*missed.*\n\n0 of 1 met`},
		{rate, 0.5, `0.50 \| 0.40 to 3.00 .* 0.5 met`},
		{bandwidth, 0.51, `0.51 \*\*missed`},
		{nanos, 0, `2.50 +\| +\| +\| +\|\n$`},
	} {
		// The medians, 30 and 20, would give the opposite verdict.
		r := row{unit: c.unit, target: c.target, weft: scripted("", 10, 30, 400), peers: []contender{scripted("peer", 20, 10, 1000)}}
		wantText(t, show(t, r, 3), c.want)
	}
}

func TestPeerIsTheBestOverAllPairs(t *testing.T) {
	r := row{unit: rate, weft: scripted("", 10, 10, 10, 10, 10), peers: []contender{
		scripted("hopeless", 1, 1, 1, 1, 1),
		scripted("early", 11, 11, 5, 5, 5),
		scripted("steady", 10, 10, 20, 20, 20),
	}}
	wantText(t, show(t, r, 5), `steady +\| +0.50 `)

	// A setting that is poor while the cores are distant may be the best once they have moved.
	r = row{unit: rate, weft: scripted("", 10, 10, 10, 10, 10), peers: []contender{
		scripted("steady", 8, 8, 8, 8, 8),
		scripted("late", 1, 1, 40, 40, 40),
	}}
	wantText(t, show(t, r, 5), `late +\| +0.25 `)
}

func TestLateRowMakesFewerPairs(t *testing.T) {
	r := row{name: "late", unit: rate, until: time.Unix(1, 0), weft: scripted("", 1, 2, 3), peers: []contender{scripted("peer", 1, 1, 1)}}
	wantText(t, show(t, r, 9), `late \(3\) .* 2.00 `)
}

func TestParsePerftest(t *testing.T) {
	for line, want := range map[string]float64{
		"30000,0.050,0.057,0.057,132.91,132.91,17420617,17420617": 57.403,
		"   5,8.616,1279.211,1279.211,781.73,781.73,782,782":      1279211,
	} {
		if got, err := parsePerftest(line); err != nil || math.Abs(got-want) > 0.001 {
			t.Errorf("%s gave %v, %v; want %v", line, got, err, want)
		}
	}
	if _, err := parsePerftest("10,0.1"); err == nil {
		t.Error("half a line was accepted")
	}
}

func TestRowsHaveNamesOfTheirOwn(t *testing.T) {
	var names []string
	for _, r := range allRows(nil) {
		if slices.Contains(names, r.name) {
			t.Errorf("two rows are named %s", r.name)
		}
		names = append(names, r.name)
	}
}

func TestMissingPeerIsNotInstalled(t *testing.T) {
	needTwoCores(t)
	peers := filepath.Join(t.TempDir(), "peers")
	t.Setenv("PATH", "")
	_, err := bench(t, "-peers", peers)
	if err == nil {
		t.Fatal("it ran without its peers")
	}
	wantText(t, err.Error(), `(?s)cannot find .*ucx_perftest.*micromamba create -y -p `+regexp.QuoteMeta(peers))
	if _, err := os.Stat(peers); err == nil {
		t.Error("it installed something")
	}
}

func TestBadOptions(t *testing.T) {
	for _, line := range []string{"-rows (", "-rows nothing", "-pairs 0", "-sweep floors", "-sizes 0", "-load missing.json", "latency"} {
		if _, err := bench(t, strings.Fields(line)...); err == nil {
			t.Errorf("%s was accepted", line)
		}
	}
}

// runRows checks that n rows run, and that -load shows them again.
func runRows(t *testing.T, n int, args ...string) {
	t.Helper()
	needTwoCores(t)
	saved, plot := filepath.Join(t.TempDir(), "run.json"), filepath.Join(t.TempDir(), "run.svg")
	out, err := bench(t, append(args, "-pairs", "1", "-duration", "3ms", "-json", saved)...)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	rec, err := loadRecords([]string{saved})
	if err != nil || len(rec.Rows) != n {
		t.Fatalf("got %d rows, want %d (%v)\n%s", len(rec.Rows), n, err, out)
	}
	if again, err := bench(t, "-load", saved+","+saved, "-plot", plot); err != nil || again != out {
		t.Errorf("-load gave %v and\n%s\nwant\n%s", err, again, out)
	}
	svg, _ := os.ReadFile(plot)
	wantText(t, string(svg), `<svg`)
}

func TestRowsWithoutOtherPrograms(t *testing.T) {
	runRows(t, 14, "-rows", `^shm/(calls/100B/(p99|10000.*cpu)|streams/100B|grpc|alloc|idle/memory|.*2-cores)|^tcp/(rate/8B/64-gor|puts/.*veth|sends/.*/2ms)`)
}

func TestLaneRows(t *testing.T) {
	runRows(t, 2, "-rows", `^tcp/lanes/(puts|calls)`)
}

func TestProtocolSweep(t *testing.T) {
	runRows(t, 2, "-sweep", "protocols", "-sizes", "2k", "-rows", "^shm")
}

func TestRowsBesideUCXAndOpenMPI(t *testing.T) {
	if _, err := os.Stat(filepath.Join(defaultPeers(), "bin", "ucx_perftest")); err != nil {
		rig.Unavailable(t, "needs UCX in %s", defaultPeers())
	}
	rig.NeedTool(t, "cc")
	runRows(t, 5, "-rows", `^shm/latency/8B$|^tcp/fetch-add|^shm/bandwidth/64KiB/fresh|^shmem/(reduce/8B|all-to-all/64KiB)/2`)
}
