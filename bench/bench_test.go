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

	"github.com/weft-hpc/weft/internal/perf/child"
	"github.com/weft-hpc/weft/internal/testbed/rig"
)

func TestMain(m *testing.M) {
	child.Main()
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

func TestVerdictIsTheMedianOfAlternatingPairs(t *testing.T) {
	for _, c := range []struct {
		unit   unit
		target float64
		want   string
	}{
		{nanos, 0.5, `0.500× +\| 0.400× to 3.00× +\| ≤ 0.5× +\| met .*\n\n1 of 1 met`},
		{nanos, 0.49, `≤ 0.49× +\| MISSED .*\n\n0 of 1 met`},
		{rate, 0.5, `≥ 0.5× +\| met`},
		{bandwidth, 0.51, `≥ 0.51× +\| MISSED`},
		{nanos, 0, `3.00× +\| +\| +\|\n$`},
	} {
		// The ratio of the medians would be 1.5.
		figures := []float64{10, 20, 30, 10, 400, 1000}
		next := func(context.Context) (v float64, _ error) {
			v, figures = figures[0], figures[1:]
			return v, nil
		}
		r, err := new(lab).measure(t.Context(), row{
			name: "row", peer: "peer", unit: c.unit, target: c.target,
			prepare: func(context.Context, *lab) (trial, trial, error) { return next, next, nil },
		}, 3)
		if err != nil {
			t.Fatal(err)
		}
		var out strings.Builder
		table := newTable(&out, record{})
		table.add(r)
		table.finish()
		wantText(t, out.String(), c.want)
	}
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
	for _, r := range allRows() {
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
	wantText(t, err.Error(), `(?s)cannot find ucx_perftest.*micromamba create -y -p `+regexp.QuoteMeta(peers))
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
	runRows(t, 10, "-rows", `^shm/(grpc|conn|alloc|idle/memory)|^tcp/.*(/8-gor|100-idle|unary$|bulk)`)
}

func TestProtocolSweep(t *testing.T) {
	runRows(t, 2, "-sweep", "protocols", "-sizes", "2k", "-rows", "^shm")
}

func TestRowsBesideUCX(t *testing.T) {
	if _, err := os.Stat(filepath.Join(defaultPeers(), "bin", "ucx_perftest")); err != nil {
		rig.Unavailable(t, "needs UCX in %s", defaultPeers())
	}
	rig.NeedTool(t, "cc")
	runRows(t, 3, "-rows", `^shm/latency/8B$|^tcp/put-rate|^shm/bandwidth/64KiB/fresh`)
}
