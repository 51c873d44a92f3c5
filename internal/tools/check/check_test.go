package check

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

func TestMain(m *testing.M) {
	repeatFor = 100 * time.Millisecond
	rig.Main(m)
}

func failures(r Report) (names []string) {
	for _, result := range r.Results {
		if result.Outcome == Failed {
			names = append(names, result.Name)
		}
	}
	return names
}

func TestSimulatedAdapters(t *testing.T) {
	for name, c := range map[string]struct {
		opt    simnic.Options
		failed []string // some of the steps that must
	}{
		"plain":                {simnic.Options{}, nil},
		"reorders and says so": {simnic.Options{Reorders: true, RelaxedOnly: true, PairReceives: 32}, nil},
		"without atomics":      {simnic.Options{NoAtomics: true}, nil},
		"corrupts":             {simnic.Options{Corrupts: true}, []string{"puts", "gets"}},
		"reorders unannounced": {simnic.Options{Reorders: true, Overpromises: true}, []string{"fence order"}},
	} {
		t.Run(name, func(t *testing.T) {
			c.opt.Mode = simnic.Delayed
			testbed.SimulateDevices(t, c.opt)
			r, err := Alone(t.Context(), weft.Config{Transports: []string{"rc"}})
			testbed.Check(t, err)
			failed := failures(r)
			missed := slices.ContainsFunc(c.failed, func(name string) bool { return !slices.Contains(failed, name) })
			if missed || r.Passed() != (c.failed == nil) || r.Transport != "rc" {
				t.Errorf("want %v to fail, got %+v", c.failed, r.Results)
			}
			if rate := r.Results[len(r.Results)-2]; !strings.Contains(rate.Detail, "of the 100 Gbit/s of sim0:1") {
				t.Errorf("got %+v", rate)
			}
		})
	}
}

func TestNoPathIsAFailedConnection(t *testing.T) {
	testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Instant}).Cut(true)
	r, err := Alone(t.Context(), weft.Config{Transports: []string{"rc"}})
	testbed.Check(t, err)
	if !slices.Equal(failures(r), []string{"connection"}) || r.Results[1].Outcome != Skipped {
		t.Errorf("got %+v", r.Results)
	}
}
