package lanes

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

func simulatePorts(t *testing.T, ports int) *simnic.Network {
	rig.NeedLinux(t)
	network := simnic.New(simnic.Options{Mode: simnic.Delayed, Rand: testbed.Rand(0), OnViolation: func(err error) { t.Error(err) }})
	t.Cleanup(wireup.ReplacePorts(ports, network.OpenPort))
	return network
}

func bytesOn(e *weft.Endpoint, transport, local string) (n uint64) {
	for _, l := range e.Lanes() {
		if l.Transport == transport && (local == "" || l.Local == local) {
			n += l.Sent + l.Received
		}
	}
	return n
}

func carries(t *testing.T, e *weft.Endpoint, transport, local string) {
	t.Helper()
	before := bytesOn(e, transport, local)
	eventually(t, transport+" "+local+" carried data", func() bool { return t.Failed() || bytesOn(e, transport, local) > before+256<<10 })
}

func TestPortsStripeAndFail(t *testing.T) {
	network := simulatePorts(t, 2)
	d := connect(t, weft.Config{Transports: []string{"rc", "tcp"}}, directly)
	if lanes := d.a.E.Lanes(); d.a.E.Transport() != "rc" || len(lanes) != 3 || up(d.b.E) != 3 {
		t.Fatalf("the lanes are %+v", lanes)
	}
	traffic := startTraffic(t, d)
	carries(t, d.a.E, "rc", "sim0:1")
	carries(t, d.a.E, "rc", "sim1:1")
	if n := bytesOn(d.a.E, "tcp", ""); n != 0 {
		t.Errorf("tcp carried %d bytes beside the ports", n)
	}
	network.CutPort(0, true)
	traffic.advances()
	network.CutPort(1, true)
	traffic.advances()
	carries(t, d.a.E, "tcp", "")
	network.CutPort(0, false)
	carries(t, d.a.E, "rc", "sim0:1")
	network.FailPort(0)
	traffic.advances()
	carries(t, d.a.E, "rc", "sim0:1")
}

func TestPortsOutliveTheHandshakesConnection(t *testing.T) {
	network, r := simulatePorts(t, 2), &relay{t: t}
	d := connect(t, weft.Config{Transports: []string{"rc"}}, r.via)
	traffic := startTraffic(t, d)
	r.outage(true)
	eventually(t, "the connection was missed", func() bool { return d.a.W.Stats().Counters["lane_failures"] > 0 })
	traffic.advances()
	traffic.finish()
	if lanes := d.a.E.Lanes(); len(lanes) != 2 || slices.ContainsFunc(lanes, func(l weft.Lane) bool { return l.Transport != "rc" }) {
		t.Errorf("the lanes are %+v", lanes)
	}
	r.outage(false)
	network.CutPort(0, true)
	network.CutPort(1, true)
	lostWithin(t, promptly, d.a, d.b) // Transports does not allow tcp
}

// A region serves peers with one lane and with several at once, and its device
// atomics stay atomic between them.
func TestPlainAndBondedPeersShareARegion(t *testing.T) {
	simulatePorts(t, 2)
	server := testbed.Listen(t, testbed.SimNIC)
	const size = 1 << 20
	region := server.Register(make([]byte, 8+size), weft.RemoteAll|weft.DeviceAtomics)
	for i, lanes := range []int{1, 0, 1, 3} {
		cfg := testbed.SimNIC.Config()
		cfg.Lanes = lanes
		s := testbed.NewSide(t, cfg)
		var err error
		s.E, err = s.W.Dial(s.Ctx, server.L.Addr().String())
		testbed.Check(t, err)
		remote, back := s.Open(region.Key()), make([]byte, size)
		testbed.Check(t, remote.Put(s.Ctx, 8, testbed.Pattern(size, i)))
		s.Flush()
		testbed.Check(t, remote.Get(s.Ctx, 8, back))
		testbed.CheckPattern(t, back, i)
		old, err := weft.Fetch(s.Ctx, remote, 0, weft.Add, uint64(1))
		if want := []int{1, 2, 1, 3}[i]; err != nil || old != uint64(i) || up(s.E) != want {
			t.Errorf("peer %d found %d, %v, with lanes %+v", i, old, err, s.E.Lanes())
		}
	}
}

// Each of these drops a peer that does not confirm in time, and must wait for a silent lane's work to move.
func TestConfirmationsOutlastAFailover(t *testing.T) {
	const size = 4 << 20
	for name, await := range map[string]func(d *duo, stall func()){
		"closing a region": func(d *duo, stall func()) {
			region := d.a.Register(make([]byte, size), weft.RemoteAll)
			testbed.Check(d.b.T, d.b.Open(region.Key()).Put(d.b.Ctx, 0, make([]byte, size)))
			d.b.Flush()
			stall()
			testbed.Check(d.a.T, region.Close())
		},
		"cancelling a get": func(d *duo, stall func()) {
			remote := d.a.Open(d.b.Register(make([]byte, size), weft.RemoteAll).Key())
			into := d.a.Alloc(size, weft.RemoteAll).Bytes()
			testbed.Check(d.a.T, remote.Get(d.a.Ctx, 0, into))
			stall()
			ctx, cancel := context.WithTimeout(d.a.Ctx, 50*time.Millisecond)
			defer cancel()
			testbed.Want(d.a.T, remote.Get(ctx, 0, into), nil, context.DeadlineExceeded)
		},
	} {
		t.Run(name, func(t *testing.T) {
			network := simulatePorts(t, 2)
			d := connect(t, weft.Config{Transports: []string{"rc"}}, directly)
			await(d, func() { network.StallPort(0, true) })
			d.a.Send(1, testbed.Pattern(8, 1))
			d.b.Expect(1, 8, 1)
			network.StallPort(0, false)
		})
	}
}
