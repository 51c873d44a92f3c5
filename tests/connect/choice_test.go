package connect

import (
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
)

func allowing(transports string) weft.Config {
	return weft.Config{Transports: strings.Fields(transports)}
}

func TestLogExplainsTheChoice(t *testing.T) {
	rig.NeedLinux(t)
	for _, c := range []struct {
		dialler, listener, chosen string
		reasons                   map[string]string // the dialler's
	}{
		{"", "", "shm", map[string]string{"tcp": "shm is better", "rc": "shm is better", "mlx5": "experimental"}},
		{"tcp shm", "", "shm", map[string]string{"tcp": "shm is better", "rc": "not among Transports"}},
		{"tcp", "", "tcp", map[string]string{"shm": "not among Transports (tcp)"}},
		{"", "tcp", "tcp", map[string]string{"shm": "the peer allows only tcp", "rc": "the peer allows only tcp"}},
	} {
		client, server := newNode(t, allowing(c.dialler)), newServer(t, allowing(c.listener))
		a, b := client.connect(server, server.addr())
		if a.E.Transport() != c.chosen || b.E.Transport() != c.chosen {
			t.Errorf("%q and %q chose %s and %s", c.dialler, c.listener, a.E.Transport(), b.E.Transport())
		}
		for name, reason := range c.reasons {
			wantLog(t, client.log.String, "level=DEBUG", "peer="+server.addr(), "transport="+name, reason)
		}
		for _, n := range []*node{client, server} {
			for _, name := range []string{"shm", "tcp", "rc", "mlx5"} {
				if name == c.chosen {
					wantLog(t, n.log.String, "transport chosen", "transport="+name)
				} else {
					wantLog(t, n.log.String, "transport not used", "transport="+name, "reason=")
				}
			}
		}
	}
}

func TestNoTransportInCommon(t *testing.T) {
	rig.NeedLinux(t)
	rig.CheckLeaks(t)
	server, wantUnserved := newGuardedServer(t, allowing("shm"))
	wantError(t, newNode(t, allowing("tcp")).dialError(server.addr()), nil, "no transport in common", "allows tcp", "peer shm")
	wantUnserved()
}

func TestMissingDevice(t *testing.T) {
	rig.CheckLeaks(t)
	cfg := allowing("rc tcp")
	client, server := newNode(t, cfg), newServer(t, cfg)
	for _, tr := range client.W.Info().Transports {
		if tr.Name == "rc" && tr.Usable {
			t.Skip("applies to hosts without an RDMA device")
		}
	}
	if a, _ := client.connect(server, server.addr()); a.E.Transport() != "tcp" {
		t.Errorf("chose %s", a.E.Transport())
	}
	wantLog(t, client.log.String, "transport not used", "transport=rc", "reason=")
	_, err := weft.NewWorker(allowing("rc"))
	wantError(t, err, nil, "WEFT_TRANSPORTS", "rc: ")
}
