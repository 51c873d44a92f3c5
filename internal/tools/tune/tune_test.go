package tune

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/tools/perf"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
	"github.com/weft-hpc/weft/internal/transport"
)

func TestMain(m *testing.M) {
	child.Main()
	os.Exit(m.Run())
}

func TestVerdicts(t *testing.T) {
	for _, c := range []struct {
		name         string
		heats        [][]float64 // the built-in choice, and a rival
		wins, isBusy bool
	}{
		{"a steady lead", [][]float64{{100, 80}, {100, 81}, {100, 79}, {100, 80}}, true, false},
		{"a lead while the host drifts", [][]float64{{100, 90}, {300, 270}, {100, 90}, {500, 450}}, true, false},
		{"a lead with one stall", append(slices.Repeat([][]float64{{100, 80}}, 7), []float64{100, 9000}), true, false},
		{"a tie", [][]float64{{100, 99}, {100, 99}, {100, 99}}, false, false},
		{"a lead half the time", [][]float64{{100, 60}, {100, 105}, {100, 60}, {100, 105}}, false, false},
		{"a lead except while the cores are far apart", append(slices.Repeat([][]float64{{100, 70}}, 6), []float64{100, 130}, []float64{100, 130}), false, false},
		{"stalls alone", [][]float64{{900, 110}, {100, 110}, {900, 110}, {100, 900}, {100, 110}}, false, true},
	} {
		r := &race{size: 9, rivals: []string{"built-in", "rival"}, heats: c.heats}
		report := summarise([]*contest{{alike: make([]choose.Key, 1), races: []*race{r}}}, len(c.heats))
		ours, theirs := report.Profile.Curves[0].Nanoseconds[0], report.Profile.Curves[1].Nanoseconds[0]
		if theirs < ours != c.wins || report.Busy != c.isBusy {
			t.Errorf("%s: the rival costs %g against %g, and busy is %v", c.name, theirs, ours, report.Busy)
		}
	}
}

// Each host has true costs of its own, which its heats show through drift, noise and stalls.
func TestTunedChoiceIsNoWorseThanTheBuiltInOne(t *testing.T) {
	caps := transport.Caps{
		Name: "shm", MaxShort: 40, MaxFrame: 64 << 10, PeerRead: true, PeerMap: true,
		Costs: transport.Costs{Latency: 180, Frame: 30, Byte: 0.1, Direct: 1500, DirectByte: 0.1},
	}
	pick := func(c choose.Chooser, k choose.Key, size int) choose.Line {
		table := c.Route(caps).Tables.Table(k)
		return table[slices.IndexFunc(table, func(l choose.Line) bool { return size <= l.Max })]
	}
	improved := 0
	for seed := range uint64(4) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var factors [choose.ProtocolCount]float64
		for p := range factors {
			factors[p] = math.Exp(0.2 * float64(seed) * rng.NormFloat64())
		}
		trueCost := func(p choose.Protocol, k choose.Key, size int) float64 {
			return factors[p] * pick(choose.Chooser{Prefer: p}, k, size).Cost(size)
		}
		c := contestsOn(caps, defaultSizes)[0]
		for _, r := range c.races {
			var costs []float64
			for _, name := range r.rivals {
				costs = append(costs, trueCost(choose.ProtocolNamed(name), c.key, r.size))
			}
			for range 8 {
				heat, drift := slices.Clone(costs), 1+rng.Float64()
				for i := range heat {
					heat[i] *= drift * math.Exp(0.1*rng.NormFloat64())
					if rng.IntN(20) == 0 {
						heat[i] *= 10
					}
				}
				r.heats = append(r.heats, heat)
			}
		}
		tuned := choose.Chooser{Profile: summarise([]*contest{c}, 8).Profile}
		for size := 1; size < 64<<20; size += 1 + size/2 {
			ours, builtIn := choose.Protocol(pick(tuned, c.key, size).Protocol), choose.Protocol(pick(choose.Chooser{}, c.key, size).Protocol)
			switch ratio := trueCost(ours, c.key, size) / trueCost(builtIn, c.key, size); {
			case ratio > margin:
				t.Errorf("host %d, %d bytes: %v takes %.2f of the time of %v", seed, size, ours, ratio, builtIn)
			case ratio < 1/margin:
				improved++
			}
		}
	}
	if improved == 0 {
		t.Error("no choice became better")
	}
}

// A protocol without a curve would set its estimate against the others' measurements.
func TestEveryRivalIsMeasured(t *testing.T) {
	rig.NeedLinux(t)
	report, err := Run(t.Context(), Options{Duration: time.Nanosecond, Sizes: []int{8, 20_000}})
	if err != nil {
		t.Fatal(err)
	}
	if err := report.Profile.Save(filepath.Join(t.TempDir(), "profile.json")); err != nil || report.Passes != 1 {
		t.Fatalf("%d passes, and saving gave %v", report.Passes, err)
	}
	for _, want := range []struct {
		choose.Case
		protocols string
	}{
		{choose.Case{Transport: "shm", Operation: "send", Local: "registered"}, "eager-buffered eager-get rndv-get rndv-pipeline rndv-split short"},
		{choose.Case{Transport: "shm", Operation: "send", Local: "shared", Stream: true}, "eager-buffered eager-get rndv-get rndv-mapped rndv-pipeline rndv-split short"},
		{choose.Case{Transport: "tcp", Operation: "send", Local: "heap"}, "eager-buffered eager-inplace rndv-pipeline short"},
		{choose.Case{Transport: "tcp", Operation: "put", Local: "shared", Remote: "heap", Stream: true}, "put-buffered put-inplace"},
	} {
		var got []string
		for _, c := range report.Profile.Curves {
			if want.Protocol = c.Protocol; c.Case == want.Case {
				got = append(got, c.Protocol)
			}
		}
		if slices.Sort(got); strings.Join(got, " ") != want.protocols {
			t.Errorf("%+v has curves for %q, want %q", want.Case, got, want.protocols)
		}
	}
}

func TestEachPairUsesItsOwnProtocol(t *testing.T) {
	t.Setenv(config.EnvProtocol, "eager-inplace")
	p := pairs{running: make(map[pairKey]*perf.Pair)}
	defer p.close()
	for _, protocol := range []string{"eager-buffered", "rndv-pipeline"} {
		result, err := p.run(t.Context(), pairKey{"tcp", protocol}, perf.Spec{Test: perf.Latency, Size: 6000, Duration: time.Millisecond})
		if err != nil || result.Protocol() != protocol {
			t.Errorf("measured %q for %s, with error %v", result.Protocol(), protocol, err)
		}
	}
}

func TestCancellingStopsIt(t *testing.T) {
	rig.CheckLeaks(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	o := Options{Transports: []string{"tcp"}, Duration: time.Hour, Sizes: []int{6000}, Progress: func(pass int, _ string) {
		if pass == 2 {
			cancel()
		}
	}}
	if _, err := Run(ctx, o); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the context's error", err)
	}
}

func TestNothingToTune(t *testing.T) {
	t.Setenv(config.EnvTransports, "rc")
	if _, err := Run(t.Context(), Options{}); err == nil {
		t.Error("it found something to measure")
	}
}
