package scale

import (
	"os"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// idleHost listens, or dials the address in its argument now and then. When asked,
// it says how many of its peers it has lost.
var idleHost = testbed.NewBareRole("idle host", func(p *testbed.Peer) {
	var endpoints []*weft.Endpoint
	var l *weft.Listener
	var err error
	if p.Addr == "" {
		l, err = p.W.Listen("10.9.0.1:0")
		testbed.Check(p.T, err)
		p.Say(l.Addr())
	}
	for range p.Int(0) {
		if l != nil {
			p.E, err = l.Accept(p.Ctx)
			testbed.Check(p.T, err)
		} else {
			// Each starts later and has its own timers, so the outage meets their keepalives at every phase.
			time.Sleep(p.Transport.PeerTimeout / 4 / time.Duration(p.Int(0)))
			p.W, err = weft.NewWorker(p.Transport.Config())
			testbed.Check(p.T, err)
			p.Dial()
		}
		endpoints = append(endpoints, p.E)
	}
	p.Say("connected")
	p.Hear()
	lost := 0
	for _, e := range endpoints {
		if e.Err() != nil {
			lost++
		}
	}
	p.Say(lost)
	p.Hear()
})

// TCP doubles its wait after each loss, so a keepalive that was sent early in an
// outage is resent long after its end. Here the resends come after 3 and 6.2 s. In
// an outage of 20 s under the default timeout, they come after 12.6 and 25.4 s.
func TestOutageShorterThanTimeout(t *testing.T) {
	const peers, timeout = 16, 6800 * time.Millisecond
	comparesTimes(t)
	outage := 4 * time.Second
	if _, err := os.Stat("/proc/sys/net/ipv4/tcp_rto_max_ms"); err != nil {
		outage = timeout / 3 // all that is promised where the doubling cannot be limited
	}
	tr := testbed.TCP
	tr.Secret, tr.PeerTimeout = "known to both hosts", timeout
	here, there := testbed.Args(peers), testbed.Args(peers)
	here.Net, there.Net = rig.NewNetns(t), rig.NewNetns(t)
	here.Net.Join(there.Net, "eth0", "10.9.0.1/24", "10.9.0.2/24")
	listener := idleHost.Launch(t, tr, "", here)
	hosts := []*rig.Child{listener, idleHost.Launch(t, tr, listener.Hear(), there)}
	for _, host := range hosts {
		host.Expect("connected")
	}

	start := time.Now()
	here.Net.Drop(100)
	there.Net.Drop(100)
	time.Sleep(time.Until(start.Add(outage)))
	here.Net.Drop(0)
	there.Net.Drop(0)
	t.Logf("the outage lasted at most %v", time.Since(start))
	time.Sleep(time.Until(start.Add(timeout + timeout/8)))
	for _, host := range hosts {
		var lost int
		host.Say("count")
		if host.Scan(&lost); lost > 0 {
			t.Errorf("a host lost %d of %d peers", lost, peers)
		}
	}
	for _, host := range hosts {
		host.Kill()
	}
}
