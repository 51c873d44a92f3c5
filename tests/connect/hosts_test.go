package connect

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// onHost starts a process in a network namespace. The namespaces have no RDMA
// devices of their own, so rc is left out.
func onHost(t *testing.T, host *rig.Netns, env ...string) process {
	t.Helper()
	return startProcess(t, rig.Options{Net: host}, append(env, "WEFT_SECRET="+secret, "WEFT_TRANSPORTS=shm,tcp")...)
}

func (p process) wantQuickDial(addr string) {
	p.t.Helper()
	p.wantDial(addr, "tcp")
	if took := time.Duration(p.number("took")); took > 2*time.Second {
		p.t.Errorf("connecting took %v", took)
	}
}

func wantFirst(t *testing.T, dialString, addr string) {
	t.Helper()
	if _, addrs := parts(dialString); addrs[0] != addr {
		t.Fatalf("%s does not start with %s, so this test would show nothing", dialString, addr)
	}
}

func TestSameBridgeAddressOnBothHosts(t *testing.T) {
	a, b := rig.NewNetns(t), rig.NewNetns(t)
	for _, host := range []*rig.Netns{a, b} {
		host.Join(rig.NewNetns(t), "docker0", "172.17.0.1/16", "172.17.0.2/16")
	}
	a.Join(b, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	client, server := onHost(t, a), onHost(t, b)
	dialString := server.do("listen", ":7000")
	wantFirst(t, dialString, "172.17.0.1")
	client.wantQuickDial(dialString)
	wantLog(t, client.Log, "transport=shm", "different hosts")

	// Now a worker with the same secret has that address and port on the dialler's host.
	twin := onHost(t, a)
	twin.do("listen", ":7000")
	client.wantQuickDial(dialString)
	if got, strayed := server.number("accepted"), twin.number("accepted"); got != 2 || strayed != 0 {
		t.Errorf("the server accepted %d endpoints and its twin %d", got, strayed)
	}
}

func TestUnreachableFirstInterface(t *testing.T) {
	a, b := rig.NewNetns(t), rig.NewNetns(t)
	a.Join(b, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	a.Join(b, "eth1", "10.0.1.1/24", "10.0.1.2/24")
	b.Nft(`table inet firewall {
	chain input {
		type filter hook input priority 0;
		iifname "eth0" counter drop
	}
}`)
	dialString := onHost(t, b).do("listen", ":0")
	wantFirst(t, dialString, "10.0.0.2")
	onHost(t, a).wantQuickDial(dialString)
	if b.Dropped() == 0 {
		t.Error("the first address was not tried")
	}
}

// ipv6Host has no IPv4 address, even on loopback, and does not spend seconds looking for duplicate addresses.
func ipv6Host(t *testing.T) *rig.Netns {
	host := rig.NewNetns(t)
	host.IP("addr del 127.0.0.1/8 dev lo")
	testbed.Check(t, host.Do(func() error { return os.WriteFile("/proc/sys/net/ipv6/conf/default/accept_dad", []byte("0"), 0) }))
	return host
}

// awaitIPv6 waits for the kernel to see eth0's carrier, which it shows by adding
// a second address. Until then neighbour discovery fails, for a second at a time.
func awaitIPv6(t *testing.T, host *rig.Netns) {
	var addrs []byte
	if !rig.Eventually(testbed.Patience, func() bool {
		testbed.Check(t, host.Do(func() (err error) {
			addrs, err = os.ReadFile("/proc/thread-self/net/if_inet6")
			return err
		}))
		return strings.Count(string(addrs), "eth0") == 2
	}) {
		t.Fatalf("eth0 does not come up:\n%s", addrs)
	}
}

func TestIPv6Only(t *testing.T) {
	for name, c := range map[string]struct{ a, b, typed string }{
		"routable":   {"fd00::1/64", "fd00::2/64", "[FD00::2]"},
		"link-local": {"fe80::1/64", "fe80::2/64", "[fe80::2%eth0]"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := ipv6Host(t), ipv6Host(t)
			a.Join(b, "eth0", c.a, c.b)
			awaitIPv6(t, a)
			awaitIPv6(t, b)
			client, server := onHost(t, a), onHost(t, b)
			client.wantQuickDial(server.do("listen", ":7000"))
			client.wantQuickDial(server.do("listen", c.typed+":7001"))
			client.wantQuickDial(c.typed + ":7000")
			onHost(t, b).wantDial(server.do("listen", "[::1]:0"), "shm")
		})
	}
}

func TestInterfaces(t *testing.T) {
	a, b := rig.NewNetns(t), rig.NewNetns(t)
	a.Join(b, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	a.Join(b, "ib0", "10.0.1.1/24", "10.0.1.2/24")

	client, narrow := onHost(t, a), onHost(t, b, "WEFT_INTERFACES=IB0 ,")
	dialString := narrow.do("listen", ":7000")
	if _, addrs := parts(dialString); !slices.Equal(addrs, []string{"10.0.1.2"}) {
		t.Errorf("the dial string is %s", dialString)
	}
	client.wantQuickDial(dialString)
	if answer := client.try("dial", "10.0.0.2:7000"); !strings.HasPrefix(answer, "error:") {
		t.Errorf("dialling the other interface gave %s", answer)
	}
	wantLog(t, narrow.Log, "10.0.0.2", "WEFT_INTERFACES")
	if answer := narrow.try("listen", "10.0.0.2:0"); !strings.Contains(answer, "WEFT_INTERFACES") {
		t.Errorf("listening on the other interface gave %s", answer)
	}

	client, wide := onHost(t, a, "WEFT_INTERFACES=ib0"), onHost(t, b)
	client.wantQuickDial(wide.do("listen", ":0"))
	wantLog(t, client.Log, "transport chosen", "peer=10.0.1.2:")
}

func TestListeningBeyondLoopback(t *testing.T) {
	a, b := rig.NewNetns(t), rig.NewNetns(t)
	a.Join(b, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	guarded := startProcess(t, rig.Options{Net: b})
	for _, addr := range []string{"", ":7000", "0.0.0.0:7000", "[::]:7000", "10.0.0.2:7000"} {
		if answer := guarded.try("listen", addr); !hasLine(answer, "beyond loopback", "Config.Secret", "Config.TLS", "Config.Insecure") {
			t.Errorf("listening at %q without Insecure: %s", addr, answer)
		}
	}
	client := startProcess(t, rig.Options{Net: a})
	if answer := client.try("dial", "10.0.0.2:7000"); !hasLine(answer, "10.0.0.2:7000", "refused") {
		t.Errorf("dialling where nobody listens: %s", answer)
	}
	insecure := testbed.Args("insecure")
	insecure.Net = b
	server := startProcess(t, insecure, "WEFT_TRANSPORTS=tcp")
	client.wantQuickDial(server.do("listen", "10.0.0.2:0"))
}
