package paths

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
)

// outlets reads interfaces that spaces part, each a list of prefixes.
func outlets(list string) (r Reach) {
	for i, iface := range strings.Fields(list) {
		for text := range strings.SplitSeq(iface, ",") {
			p := netip.MustParsePrefix(text)
			r = append(r, Outlet{At: netip.AddrPortFrom(p.Addr(), 7), Bits: p.Bits(), Iface: uint32(i + 1), Device: fmt.Sprint("eth", i), Running: true})
		}
	}
	r.markShared(func(string) bool { return true }, func(string) bool { return false })
	return r
}

func plan(local, remote string, localNamed, remoteNamed bool) *Plan {
	from, to := netip.MustParseAddrPort("10.0.0.1:9"), netip.MustParseAddrPort("10.0.0.2:7")
	return NewPlan(from, to, outlets(local), outlets(remote), localNamed, remoteNamed)
}

func routes(p *Plan, from int) string {
	var all []string
	for path := from; path < p.Len(); path++ {
		if route, err := p.Route(path); err != nil {
			all = append(all, "none")
		} else {
			all = append(all, route.Device+">"+route.Remote.Addr().String())
		}
	}
	return strings.Join(all, " ")
}

func TestPlan(t *testing.T) {
	for name, c := range map[string]struct {
		local, remote           string
		localNamed, remoteNamed bool
		want                    string // the paths after the first
	}{
		"by network, whatever the order": {"10.0.0.1/24 10.0.1.1/24 10.0.2.1/24", "10.0.2.2/24 10.0.1.2/24 10.0.0.2/24", true, true, "eth1>10.0.1.2 eth2>10.0.2.2"},
		"one network":                    {"10.0.0.1/24 10.0.0.3/24", "10.0.0.2/24 10.0.0.4/24", true, true, "eth1>10.0.0.4"},
		"routed":                         {"10.0.0.1/32 10.1.0.1/24", "10.0.0.2/32 10.2.0.2/24", true, true, "eth1>10.2.0.2"},
		"one for each interface":         {"10.0.0.1/24,fd00::1/64 fd01::1/64", "10.0.0.2/24,fd00::2/64 fd01::2/64", true, true, "eth1>fd01::2"},
		"only the dialler names":         {"10.0.0.1/24 10.1.0.1/24", "172.17.0.1/16 10.0.0.2/24", true, false, "eth1>10.0.0.2"},
		"only the listener names":        {"10.0.0.1/24", "10.0.0.2/24 10.2.0.2/24", false, true, ">10.2.0.2"},
		"nobody names":                   {"10.0.0.1/24 10.0.1.1/24", "10.0.0.2/24 10.0.1.2/24", false, false, ""},
	} {
		if got := routes(plan(c.local, c.remote, c.localNamed, c.remoteNamed), 1); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPathsKeepTheirInterfaces(t *testing.T) {
	p := plan("10.0.0.1/24 10.0.1.1/24", "10.0.0.2/24 10.0.1.2/24", true, true)
	for _, step := range [][3]string{
		{"10.0.0.1/24", "10.0.0.2/24 10.0.1.2/24", "eth0>10.0.0.2 none"},
		{"10.0.0.1/24 10.0.5.1/24", "10.0.0.9/24 10.0.5.2/24", "eth0>10.0.0.9 eth1>10.0.5.2"},
		{"10.0.0.1/24 10.0.5.1/24 10.0.6.1/24", "10.0.0.2/24 10.0.5.2/24 10.0.6.2/24", "eth0>10.0.0.2 eth1>10.0.5.2 eth2>10.0.6.2"},
	} {
		p.Update(outlets(step[0]), outlets(step[1]))
		if got := routes(p, 0); got != step[2] {
			t.Errorf("got %q, want %q", got, step[2])
		}
	}
}

func TestOnlySharedNetworksTakeLinkLocalAddresses(t *testing.T) {
	p := plan("10.0.0.1/24,fe80::1/64 10.0.0.3/24,fe80::3/64 10.0.1.1/24,fe80::5/64", "10.0.0.2/24,fe80::2/64 10.0.0.4/24,fe80::4/64 10.0.1.2/24,fe80::6/64", true, true)
	p.UseLinkLocal(true)
	if got, want := routes(p, 0), ">fe80::2%eth0 >fe80::4%eth1 eth2>10.0.1.2"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDeparture(t *testing.T) {
	host := outlets("10.0.0.1/24 10.0.0.3/24 10.0.1.1/24")
	for _, c := range []struct{ named, to, routed, want string }{
		{"eth0", "10.0.0.2", "10.0.0.1", ""},
		{"eth1", "10.0.0.2", "10.0.0.1", "eth1"},
		{"eth2 eth1", "10.0.0.2", "10.0.0.1", "eth1"},
		{"eth2", "10.0.0.2", "10.0.0.1", ""},
		{"eth2", "10.7.0.2", "10.0.0.1", "eth2"},
		{"eth1", "10.0.0.1", "10.0.0.1", ""},
	} {
		if got := host.departure(strings.Fields(c.named), netip.MustParseAddr(c.to), netip.MustParseAddr(c.routed)).Device; got != c.want {
			t.Errorf("%+v leaves by %q", c, got)
		}
	}
}
