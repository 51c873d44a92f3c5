package faults

import (
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/transport/rc/simnic"
)

// A network is two hosts and a cable, which exist for one test.
type network [2]seat

const firstHost = "10.9.0.1:0"

func newNetwork(t *testing.T, tr testbed.Transport) (n network) {
	tr.Secret = "known to both hosts"
	for i := range n {
		n[i] = seat{tr, rig.Options{Net: rig.NewNetns(t)}}
	}
	n[0].Net.Join(n[1].Net, "eth0", "10.9.0.1/24", "10.9.0.2/24")
	return n
}

func (n network) drop(percent int) {
	for _, host := range n {
		host.Net.Drop(percent)
	}
}

func TestSilentLink(t *testing.T) {
	cases := batch{t: t}
	defer cases.Wait()
	for _, tr := range testbed.Selected(testbed.TCP, testbed.TLS) {
		for _, c := range []struct {
			name, activity string
			timeouts       [2]time.Duration // the shorter first
		}{
			{"idle", "", [2]time.Duration{timeout, timeout}},
			{"idle with different timeouts", "", [2]time.Duration{timeout, 3 * timeout}},
			{"idle with no timeout on one side", "", [2]time.Duration{timeout, -1}},
			{"waiting", "short", [2]time.Duration{timeout, timeout}},
			{"sending with different timeouts", "rendezvous", [2]time.Duration{timeout, 3 * timeout}},
		} {
			cases.run(tr.Name+"/"+c.name, func(t *testing.T) {
				n := newNetwork(t, tr)
				n[0].tr.PeerTimeout, n[1].tr.PeerTimeout = c.timeouts[0], c.timeouts[1]
				var d duo
				if c.activity == "" {
					d = startDuo(t, idler, firstHost, n[0], n[1])
					time.Sleep(timeout * 3 / 2) // Keepalives must suit the other side's timeout.
				} else {
					d = startPlayers(t, firstHost, c.activity, n[0], n[1])
				}
				start := time.Now()
				n.drop(100)
				for i, limit := range c.timeouts {
					if limit > 0 {
						expectLoss(t, d[i], start, limit)
						d[i].Wait() // Closing the worker does not wait for the cable either.
					}
				}
			})
		}
	}
}

// Only the RDMA path fails, and the control connection stays open.
func TestSilentFabric(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.SimNIC}, func(t *testing.T, tr testbed.Transport) {
		fabric := testbed.SimulateDevices(t, simnic.Options{Mode: simnic.Delayed})
		tr.PeerTimeout = timeout
		at := seat{tr: tr}
		busy, idle := startPlayers(t, anyPort, everything, at, at), startDuo(t, idler, anyPort, at, at)
		busy.advance(1 + testbed.Rand(6).IntN(len(activities)))
		start := time.Now()
		fabric.Cut(true)
		busy.expect("lost")
		idle.expect("lost")
		// A device gives up by itself, and may do so sooner.
		if took := time.Since(start); took > timeout+promptly {
			t.Errorf("lost the peers after %v, with a PeerTimeout of %v", took, timeout)
		}
	})
}

func TestLossyLink(t *testing.T) {
	cases := batch{t: t}
	defer cases.Wait()
	for _, tr := range testbed.Selected(testbed.TCP, testbed.TLS) {
		cases.run(tr.Name, func(t *testing.T) {
			n := newNetwork(t, tr)
			d := startPlayers(t, firstHost, everything, n[0], n[1])
			n.drop(5)
			d.advance(form(0, 20*len(activities)))
			d.finish()
			dropped := n[0].Net.Dropped() + n[1].Net.Dropped()
			if t.Logf("%d packets were dropped", dropped); dropped == 0 {
				t.Fail()
			}
		})
	}
}
