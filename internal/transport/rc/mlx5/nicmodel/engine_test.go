//go:build amd64 || arm64

package nicmodel

import (
	"math/rand/v2"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// opener returns how to open models that share a new network.
func opener(t *testing.T, wire simnic.Options, o Options) func(rc.Sizes) (rc.Device, error) {
	o.Violation = func(err error) { t.Error(err) }
	wire.OnViolation = o.Violation
	network := simnic.New(wire)
	return func(s rc.Sizes) (rc.Device, error) { return Wrap(network.NewDevice(s), o) }
}

func TestConformance(t *testing.T) {
	tiny := rc.Config{Sizes: rc.Sizes{SendQueue: 8, Completions: 6, Receives: 4, Inline: 200}, Fragments: 4, Pending: 4, Window: 4}
	for name, c := range map[string]struct {
		cfg   rc.Config
		wire  simnic.Options
		model Options
	}{
		"BlueFlame": {rc.Defaults(), simnic.Options{Mode: simnic.Instant, AllowBadAccess: true}, full},
		"doorbells": {
			tiny, simnic.Options{Mode: simnic.Delayed, AllowBadAccess: true, BigEndianReplies: true},
			Options{EntrySize: 64, ReceiveStride: 32},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rctest.Conform(t, c.cfg, func(t *testing.T) func(rc.Sizes) (rc.Device, error) { return opener(t, c.wire, c.model) })
		})
	}
}

func TestSimulations(t *testing.T) {
	seeds := 500
	if rig.Race {
		seeds = 50 // one goroutine does everything
	}
	rctest.Simulate(t, rctest.Options{Seeds: seeds, Wrap: func(t testing.TB, wire rc.Device, r *rand.Rand) rc.Device {
		return must(Wrap(wire, Options{
			EntrySize: 64 << r.IntN(2), BlueFlame: []int{0, 64, 256}[r.IntN(3)], ReceiveStride: 32 << r.IntN(2),
			Scatter: r.IntN(2) == 0, Violation: func(err error) { t.Error(err) },
		}))
	}})
}
