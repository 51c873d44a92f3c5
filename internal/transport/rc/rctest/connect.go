package rctest

import (
	"testing"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// A Host is a fabric with a set of its own.
type Host struct {
	*rc.Fabric
	Set *poll.Set
}

// NewHost opens a fabric that is closed when the test ends.
func NewHost(t testing.TB, cfg rc.Config, open func(rc.Sizes) (rc.Device, error)) Host {
	t.Helper()
	h := Host{Set: transporttest.NewSet(t)}
	dev, err := open(cfg.Sizes)
	if err == nil {
		h.Fabric, err = rc.Open(dev, h.Set, cfg)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(h.Close)
	return h
}

// Connect joins two hosts that no other goroutine is using. The links are not started.
func Connect(t testing.TB, a, b Host) (fromA, fromB transporttest.End) {
	t.Helper()
	var (
		hosts   = [2]Host{a, b}
		pending [2]transport.Pending
		ends    [2]transporttest.End
		err     error
	)
	for i, h := range hosts {
		if pending[i], err = h.PreparePath(0); err != nil {
			t.Fatal(err)
		}
	}
	for i, h := range hosts {
		ends[i].Set = h.Set
		if ends[i].Link, err = pending[i].Connect(pending[1-i].Address(), nil); err != nil {
			t.Fatal(err)
		}
	}
	return ends[0], ends[1]
}

// Conform runs the suite of every transport. For each of its tests, network
// returns how to open devices that reach each other.
func Conform(t *testing.T, cfg rc.Config, network func(*testing.T) func(rc.Sizes) (rc.Device, error)) {
	transporttest.Run(t, func(t *testing.T) (a, b transporttest.End) {
		open := network(t)
		return Connect(t, NewHost(t, cfg, open), NewHost(t, cfg, open))
	})
}
