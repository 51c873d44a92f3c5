// Package lanes tests endpoints with several lanes or Reconnect, through the public API.
package lanes

import (
	"flag"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // These tests mostly wait. The command line may still say otherwise.
	rig.Main(m)
}

// promptly is the two seconds that are promised, and room for a crowded machine.
const promptly = 6 * time.Second

func eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	if !rig.Eventually(testbed.Patience, ok) {
		t.Fatalf("it never happened that %s", what)
	}
}

func up(e *weft.Endpoint) int {
	return len(slices.DeleteFunc(e.Lanes(), func(l weft.Lane) bool { return !l.Up }))
}

// A duo is two workers of this process. Side a has dialled.
type duo struct {
	a, b     testbed.Side
	listener *weft.Listener
	log      rig.Log // of a
}

// connect dials through the address that via returns for the listener's.
func connect(t *testing.T, cfg weft.Config, via func(addr string) string) *duo {
	d := new(duo)
	cfg.Logger = slog.New(slog.DiscardHandler)
	server := testbed.ListenWith(t, testbed.TCP, cfg)
	cfg.Logger = slog.New(slog.NewTextHandler(&d.log, nil))
	d.a, d.listener = testbed.NewSide(t, cfg), server.L
	var err error
	d.a.E, err = d.a.W.Dial(d.a.Ctx, via(server.L.Addr().String()))
	testbed.Check(t, err)
	d.b = server.Accept()
	t.Cleanup(d.a.E.Abort) // A Close would wait for a relay that has gone.
	t.Cleanup(d.b.E.Abort)
	return d
}

func directly(addr string) string { return addr }

// traffic sends numbered messages of many sizes both ways, each followed by an
// atomic, and checks that each takes effect once and in order.
type traffic struct {
	t       *testing.T
	rounds  [2]atomic.Int64
	stop    atomic.Bool
	running sync.WaitGroup
}

func startTraffic(t *testing.T, d *duo) *traffic {
	tr := &traffic{t: t}
	for i, pair := range [][2]testbed.Side{{d.a, d.b}, {d.b, d.a}} {
		from, to := pair[0], pair[1]
		counter := from.Open(to.Register(make([]byte, 8), weft.RemoteAll).Key())
		tr.running.Go(func() {
			for n := 0; !tr.stop.Load(); n++ {
				size := []int{8, 3 << 20, 5000, 200_000}[n%4]
				sent := from.E.StartSend(1, weft.Bytes(testbed.Pattern(size, n)))
				to.Expect(1, size, n)
				from.Wait(sent)
				old, err := weft.Fetch(from.Ctx, counter, 0, weft.Add, uint64(1))
				if err != nil || old != uint64(n) {
					t.Errorf("addition %d found %d: %v", n, old, err)
					return
				}
				tr.rounds[i].Add(1)
				time.Sleep(time.Millisecond) // leaves the processors to the other tests
			}
		})
	}
	t.Cleanup(tr.finish)
	tr.advances()
	return tr
}

// advances waits until every size has crossed each way again.
func (tr *traffic) advances() {
	tr.t.Helper()
	start, before := time.Now(), [2]int64{tr.rounds[0].Load(), tr.rounds[1].Load()}
	eventually(tr.t, "traffic went on", func() bool {
		return tr.t.Failed() || tr.rounds[0].Load() > before[0]+4 && tr.rounds[1].Load() > before[1]+4
	})
	if took := time.Since(start); took > promptly {
		tr.t.Errorf("traffic stood still for %v", took)
	}
}

func (tr *traffic) finish() {
	tr.stop.Store(true)
	tr.running.Wait()
}
