package rdma

import (
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	tagKey weft.Tag = iota
	tagData
	tagDone
)

func onAnyDevice(t *testing.T, f func(*testing.T, testbed.Transport)) {
	testbed.ForEach(t, []testbed.Transport{testbed.SimNIC, testbed.RC}, f)
}

func onRealDevice(t *testing.T, f func(*testing.T, testbed.Transport)) {
	if testbed.Selected(testbed.RC) == nil {
		t.Skip("needs an RDMA device and -tags rdma")
	}
	testbed.ForEach(t, []testbed.Transport{testbed.RC}, f)
}

// counter sums a worker's counters of one name, whatever their labels.
func counter(w *weft.Worker, name string) (sum uint64) {
	for key, n := range w.Stats().Counters {
		if bare, _, _ := strings.Cut(key, "{"); bare == name {
			sum += n
		}
	}
	return sum
}

// host exposes a region, and echoes messages until an empty one, when it closes
// the region and exposes another.
var host = testbed.NewRole("host", func(p *testbed.Peer) {
	expose := func() *weft.Region {
		r := p.Region(testbed.Memory(p.Args[0]), p.Int(1), weft.Access(p.Int(2)))
		p.Send(tagKey, r.Key())
		return r
	}
	for region := expose(); ; {
		m, err := p.W.Claim(p.Ctx, weft.Match{Tag: tagData, From: p.E})
		if err != nil {
			return // the test is over
		}
		if m.Len > 0 {
			p.Send(tagData, p.Read(m))
			continue
		}
		m.Discard()
		testbed.Check(p.T, region.Close())
		region = expose()
	}
})

func hostArgs(m testbed.Memory, size int, access weft.Access) rig.Options {
	return testbed.Args(m, size, int(access))
}

func echo(s testbed.Side, size int) {
	s.T.Helper()
	s.Send(tagData, testbed.Pattern(size, size))
	s.Expect(tagData, size, size)
}

// roundTrip puts a pattern and gets it back.
func roundTrip(s testbed.Side, r *weft.Remote, size, seed int) {
	s.T.Helper()
	testbed.Check(s.T, r.Put(s.Ctx, 0, testbed.Pattern(size, seed)))
	s.Flush()
	got := testbed.Poisoned(size)
	testbed.Check(s.T, r.Get(s.Ctx, 0, got))
	testbed.CheckPattern(s.T, got, seed)
}
