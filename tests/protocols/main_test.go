// Package protocols_test checks that every protocol carries every layout, that
// the choice among them is what Info says, and that none leaks when it fails.
package protocols_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestMain(m *testing.M) {
	// The user's own profile must not decide what is tested.
	if os.Setenv(config.EnvProfile, filepath.Join(os.DevNull, "none")) != nil {
		os.Exit(1)
	}
	rig.Main(m)
}

type (
	side      = testbed.Side
	transport = testbed.Transport
)

var check = testbed.Check

const (
	kib = 1 << 10
	mib = 1 << 20

	tagData    weft.Tag = 1
	tagControl weft.Tag = 2
	activeID            = 7
)

// prefer makes the workers that the test starts from now on prefer a protocol.
func prefer(t testing.TB, protocol string) { t.Setenv(config.EnvProtocol, protocol) }

// tables returns a worker's choices on a transport.
func tables(s side, tr transport) []weft.ProtocolRange {
	all := s.W.Info().Transports
	return all[slices.IndexFunc(all, func(t weft.TransportInfo) bool { return t.Name == tr.Link })].Protocols
}

// count returns a counter that has one label.
func count(s side, name, label, value string) uint64 {
	return s.W.Stats().Counters[fmt.Sprintf("%s{%s=%q}", name, label, value)]
}

func uses(s side, protocol string) uint64 { return count(s, "protocol_uses", "protocol", protocol) }

// counted returns the labels of the counters of one name that grow during f.
func counted(s side, name string, f func()) string {
	before := s.W.Stats().Counters
	f()
	var labels []string
	for series, n := range s.W.Stats().Counters {
		if strings.HasPrefix(series, name+"{") && n > before[series] {
			labels = append(labels, strings.Split(series, `"`)[1])
		}
	}
	slices.Sort(labels)
	return strings.Join(labels, " ")
}

// checkIdle fails the test unless the workers come to hold nothing for a transfer.
func checkIdle(sides ...side) {
	for _, s := range sides {
		for _, gauge := range []string{"fragments", "registrations", "buffered_bytes", "posted_receives"} {
			awaitGauge(s, gauge, 0)
		}
	}
}

func awaitGauge(s side, name string, want int64) {
	var got int64
	var known bool
	if !rig.Eventually(testbed.Patience, func() bool { got, known = s.W.Stats().Gauges[name]; return known && got == want }) {
		s.T.Helper()
		s.T.Fatalf("gauge %s (known: %v) stays at %d, want %d", name, known, got, want)
	}
}

// transfer sends src to a receive that is already posted.
func transfer(a, b side, src, dst placed, flags ...weft.Flag) {
	a.T.Helper()
	src.fill(1)
	received := b.W.StartRecv(weft.Match{Tag: tagData}, dst.buffer)
	a.Wait(a.E.StartSend(tagData, src.buffer, flags...))
	b.Wait(received)
	dst.check(b.T, src.size, 1)
}
