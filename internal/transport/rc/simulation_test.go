package rc_test

import (
	"maps"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
)

func TestSimulations(t *testing.T) {
	seeds := 3000
	if rig.Race {
		seeds = 200 // one goroutine does everything
	}
	totals := rctest.Simulate(t, rctest.Options{Seeds: seeds})
	t.Log(totals)
	if totals["wraps"] == 0 {
		t.Error("no sequence number wrapped")
	}
	for name, n := range totals {
		if n == 0 && name != "port_downs" && name != "devices_failed" { // those have tests of their own
			t.Errorf("no simulation counted %s", name)
		}
	}
}

func TestSeedsReplay(t *testing.T) {
	o := rctest.Options{Seeds: 20}
	if first, second := rctest.Simulate(t, o), rctest.Simulate(t, o); !maps.Equal(first, second) {
		t.Errorf("the same seeds gave\n%v and\n%v", first, second)
	}
}
