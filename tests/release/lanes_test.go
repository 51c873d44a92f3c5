package release

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestReleasedPeerGetsOneLane(t *testing.T) {
	streams.againstWith(t, func(cfg *weft.Config) { cfg.Lanes, cfg.Reconnect = 4, true }, func(t *testing.T, s testbed.Side) {
		if lanes := s.E.Lanes(); len(lanes) != 1 || !lanes[0].Up || lanes[0].Transport != s.E.Transport() {
			t.Errorf("the lanes are %+v", lanes)
		}
		streams.run(s)
	})
}
