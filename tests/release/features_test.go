package release

import (
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestTags(t *testing.T) {
	for _, protocol := range []string{"", "eager-get", "rndv-get", "rndv-pipeline"} {
		t.Run("prefer="+protocol, func(t *testing.T) {
			t.Setenv("WEFT_PROTOCOL", protocol)
			tags.onBothSides(t)
		})
	}
}

func TestCredit(t *testing.T) {
	t.Setenv("WEFT_MAX_BUFFERED", "256KiB")
	flood.onBothSides(t)
}

func TestWithdrawals(t *testing.T)    { withdrawals.onBothSides(t) }
func TestActiveMessages(t *testing.T) { activeMessages.onBothSides(t) }
func TestRegions(t *testing.T)        { regions.onBothSides(t) }
func TestStreams(t *testing.T)        { streams.onBothSides(t) }

func TestEndings(t *testing.T) {
	for name, c := range map[string]struct{ release, today script }{
		"release closes": {closes, seesClose},
		"today closes":   {seesClose, closes},
		"release aborts": {aborts, seesAbort},
		"today aborts":   {seesAbort, aborts},
	} {
		t.Run(name, func(t *testing.T) {
			c.release.against(t, func(_ *testing.T, s testbed.Side) { c.today.run(s) })
		})
	}
}

func TestSecret(t *testing.T) {
	withdrawals.againstWith(t, func(cfg *weft.Config) { cfg.Secret = []byte("known to both versions") },
		func(_ *testing.T, s testbed.Side) { withdrawals.run(s) })
}

func TestKeepalives(t *testing.T) {
	t.Setenv("WEFT_PEER_TIMEOUT", "1s")
	idles.onBothSides(t)
}
