package rc_test

import (
	"testing"

	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

func TestConformance(t *testing.T) {
	tiny := rc.Config{
		Sizes:     rc.Sizes{SendQueue: 8, Completions: 6, Receives: 4},
		Fragments: 4, Pending: 4, Window: 4, ReadBytes: 100,
	}
	for name, c := range map[string]struct {
		cfg rc.Config
		opt simnic.Options
	}{
		"instant":    {rc.Defaults(), simnic.Options{Mode: simnic.Instant, Paging: true}},
		"reordering": {rc.Defaults(), simnic.Options{Mode: simnic.Delayed, Reorders: true, RelaxedOnly: true, PairReceives: 8, Partitions: []uint16{0x7fff, 0x8012}}},
		"tiny":       {tiny, simnic.Options{Mode: simnic.Delayed, BigEndianReplies: true, ErasesOnClose: true, MaxMessage: 64 << 10}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rctest.Conform(t, c.cfg, func(t *testing.T) func(rc.Sizes) (rc.Device, error) {
				opt := c.opt
				opt.AllowBadAccess, opt.OnViolation = true, func(err error) { t.Error(err) }
				return simnic.New(opt).Open
			})
		})
	}
}
