package rc_test

import (
	"errors"
	"testing"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/rctest"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A lab is a simulated network whose hosts one goroutine polls.
type lab struct {
	*testing.T
	*simnic.Network
}

func newLab(t *testing.T, opt simnic.Options) lab {
	opt.OnViolation = func(err error) { t.Error(err) }
	return lab{t, simnic.New(opt)}
}

func (l lab) host(cfg rc.Config) rctest.Host { return rctest.NewHost(l, cfg, l.Open) }

// An app sends a number of frames as fast as its link takes them, and counts what arrives.
type app struct {
	transport.Link
	payload  []byte
	left     int
	received int
	onFrame  func()
	err      error
}

func (l lab) connect(a, b rctest.Host) (fromA, fromB *app) {
	endA, endB := rctest.Connect(l, a, b)
	fromA, fromB = &app{Link: endA.Link}, &app{Link: endB.Link}
	must(l, fromA.Start(a.Set, fromA))
	must(l, fromB.Start(b.Set, fromB))
	return fromA, fromB
}

// connectBoasting connects hosts whose addresses promise any number of receive buffers.
func (l lab) connectBoasting(a, b rctest.Host) (fromA, fromB *app) {
	const receives = 21 // where an address has their number
	mine, errA := a.PreparePath(0)
	theirs, errB := b.PreparePath(0)
	must(l, errors.Join(errA, errB))
	theirs.Address()[receives+1] = 0xff
	fromA, fromB = new(app), new(app)
	fromA.Link, errA = mine.Connect(theirs.Address(), nil)
	fromB.Link, errB = theirs.Connect(mine.Address(), nil)
	must(l, errors.Join(errA, errB))
	must(l, errors.Join(fromA.Start(a.Set, fromA), fromB.Start(b.Set, fromB)))
	return fromA, fromB
}

// register returns memory with every right, until the test ends.
func (l lab) register(h rctest.Host, size int) ([]byte, transport.Registration) {
	b := make([]byte, size)
	r, err := h.Register(b, transport.RemoteRead|transport.RemoteWrite|transport.RemoteAtomic)
	must(l, err)
	l.Cleanup(r.Close)
	return b, r
}

func (a *app) send(frames int) {
	for a.left += frames; a.left > 0 && a.Send(transport.Header{}, a.payload); {
		a.left--
	}
	a.Flush()
}

func (a *app) Receive(transport.Header, []byte) bool {
	if a.received++; a.onFrame != nil {
		a.onFrame()
	}
	return true
}

func (a *app) Place(transport.Header, int) []byte { return nil }
func (a *app) Writable()                          { a.send(0) }
func (a *app) Fail(err error)                     { a.err = err }

// run steps the network and polls the hosts until nothing moves.
func (l lab) run(hosts ...rctest.Host) {
	for moved := true; moved; {
		moved = l.Step()
		for _, h := range hosts {
			moved = h.Set.Poll() || moved
		}
	}
}

// stats returns a host's counters and gauges.
func stats(h rctest.Host) map[string]int {
	all := make(map[string]int)
	add := func(name string, n uint64) { all[name] = int(n) }
	h.Counters(add)
	h.Gauges(add)
	return all
}

// A result is a Completion that keeps what it is told.
type result struct {
	calls int
	err   error
}

func (r *result) Complete(_ uint64, err error) { r.calls, r.err = r.calls+1, err }
