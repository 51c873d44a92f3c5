package lanes

import (
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// closedServer closes its listener once it has a peer, and then answers two messages.
var closedServer = testbed.NewBareRole("closed server", func(p *testbed.Peer) {
	l, err := p.W.Listen(":7000")
	testbed.Check(p.T, err)
	p.Say("listening")
	p.E, err = l.Accept(p.Ctx)
	testbed.Check(p.T, err)
	testbed.Check(p.T, l.Close())
	for n := range 2 {
		p.Expect(1, 100, n)
		p.Send(1, testbed.Pattern(100, n))
	}
	p.Await(p.E.Done())
})

// asker makes an exchange for each line, and answers with the lanes that have been restored.
var asker = testbed.NewRole("asker", func(p *testbed.Peer) {
	for n := range 2 {
		p.Hear()
		p.Send(1, testbed.Pattern(100, n))
		p.Expect(1, 100, n)
		p.Say(p.W.Stats().Counters["lanes_restored"])
	}
})

// The firewall lets in only the listener's port, and resets the endpoint's connection at the dialler alone.
func TestResetAfterListenerCloseBehindAFirewall(t *testing.T) {
	t.Parallel()
	h, tr, env := newHosts(t), testbed.TCP, []string{"WEFT_RECONNECT=1", "WEFT_PEER_TIMEOUT=20s"}
	tr.Secret = "known to both hosts"
	h.b.Nft(`add table inet wall
		add chain inet wall in { type filter hook input priority 0; }
		add rule inet wall in tcp flags & (syn | ack) == syn tcp dport != 7000 drop`)
	server := closedServer.Launch(t, tr, "", rig.Options{Net: h.b, Env: env})
	server.Hear()
	client := asker.Launch(t, tr, "10.9.0.2:7000", rig.Options{Net: h.a, Env: env})
	client.Say("before")
	client.Hear()
	h.b.Nft("add rule inet wall in tcp dport 7000 tcp flags & rst == 0 reject with tcp reset")
	client.Say("after")
	if restored := client.Hear(); restored != "1" {
		t.Errorf("%s lanes were restored", restored)
	}
	client.Wait()
	server.Wait()
}
