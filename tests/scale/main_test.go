// Package scale tests that one peer, transfer or region does not hold up the
// others, however many or large they are.
//
// No test sets a time limit that depends on the machine. Each compares counts, an
// order, or two costs measured side by side, with a wide margin. Those that
// another process could disturb all the same run only when asked:
//
//	go test ./tests/scale -alone
package scale

import (
	"flag"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var alone = flag.Bool("alone", false, "also run the tests that need an idle machine")

func TestMain(m *testing.M) { rig.Main(m) }

const mib = 1 << 20

var (
	shmAndTCP  = []testbed.Transport{testbed.Shm, testbed.TCP}
	anyMessage = weft.Match{Ignore: weft.AnyTag}
)

// comparesCosts skips a test where its costs would mean nothing, and puts every
// endpoint on one shard, where they have most in common.
func comparesCosts(t *testing.T) {
	rig.NeedLinux(t)
	if rig.Race {
		t.Skip("the race detector distorts costs")
	}
	t.Setenv("WEFT_SHARDS", "1")
}

// comparesTimes is comparesCosts for a test that needs the machine to itself.
func comparesTimes(t *testing.T) {
	if !*alone {
		t.Skip("runs with -alone")
	}
	comparesCosts(t)
}

// atBest fails the test unless one of a few trials holds. A fault shows in every
// trial, and a busy machine only in some. A trial describes what it measured.
func atBest(t *testing.T, trial func() (figures string, ok bool)) {
	t.Helper()
	var failures []string
	for i := range 6 {
		time.Sleep(time.Duration(i) * 200 * time.Millisecond)
		figures, ok := trial()
		if ok {
			t.Log(figures)
			return
		}
		failures = append(failures, figures)
	}
	t.Fatal(strings.Join(failures, "\n"))
}

// cost returns the processor time that this process takes while f runs.
func cost(f func()) time.Duration {
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	start := rig.CPUTime()
	f()
	return rig.CPUTime() - start
}

// crowd connects as many endpoints as its argument says, and leaves them idle.
var crowd = testbed.NewBareRole("crowd", func(p *testbed.Peer) {
	for range p.Int(0) {
		p.Dial()
	}
	p.Say("connected")
	p.Hear()
})

func gather(t *testing.T, server *testbed.Server, tr testbed.Transport, count int) ([]*weft.Endpoint, *rig.Child) {
	child := crowd.Launch(t, tr, server.L.Addr().String(), testbed.Args(count))
	endpoints := make([]*weft.Endpoint, count)
	for i := range endpoints {
		endpoints[i] = server.Accept().E
	}
	child.Expect("connected")
	return endpoints, child
}

// echoOn returns every message, until its endpoint ends.
func echoOn(s testbed.Side) {
	buf := make([]byte, 8)
	for {
		n, err := s.E.Recv(s.Ctx, 1, buf)
		if err != nil || s.E.Send(s.Ctx, 1, buf[:n]) != nil {
			return
		}
	}
}

// roundTrip times one exchange with an echo.
func roundTrip(s testbed.Side) time.Duration {
	var buf [8]byte
	start := time.Now()
	s.Send(1, buf[:])
	_, err := s.E.Recv(s.Ctx, 1, buf[:])
	testbed.Check(s.T, err)
	return time.Since(start)
}

func compare(what string, got, yardstick time.Duration, times float64) (string, bool) {
	return fmt.Sprintf("%s: %v against %v; the limit is %v times that", what, got, yardstick, times), float64(got) <= times*float64(yardstick)
}
