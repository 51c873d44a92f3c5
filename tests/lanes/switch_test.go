package lanes

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A layout is how the hosts on a switch are set up.
type layout struct {
	ipv6      bool
	ownARP    bool // a port answers ARP only for its own address
	backwards bool // the order in which the switch floods, which decides whose ARP answer comes first
}

// layouts are Linux's defaults with and without IPv6, and the usual tuning of ARP.
var layouts = map[string]layout{
	"defaults":             {ipv6: true},
	"defaults, backwards":  {ipv6: true, backwards: true},
	"IPv4 only":            {},
	"IPv4 only, backwards": {backwards: true},
	"IPv4 only, own ARP":   {ownARP: true},
}

// A rack is two hosts with two ports each, all on one switch and one subnet.
type rack struct {
	hosts
	t   *testing.T
	tor *rig.Netns // its ports are a0, a1, b0 and b1
}

func newRack(t *testing.T, l layout) *rack {
	r := &rack{hosts: hosts{a: rig.NewNetns(t), b: rig.NewNetns(t)}, t: t, tor: rig.NewNetns(t)}
	r.tor.IP("link add switch type bridge", "link set switch up")
	ports := []int{0, 1}
	if l.backwards {
		slices.Reverse(ports)
	}
	for i, host := range []*rig.Netns{r.a, r.b} {
		r.sysctl(host, "ipv6/conf/default/accept_dad", 0)
		r.sysctl(host, "ipv4/conf/all/rp_filter", 0)
		r.sysctl(host, "ipv4/conf/default/rp_filter", 2)
		if !l.ipv6 {
			r.sysctl(host, "ipv6/conf/default/disable_ipv6", 1)
		}
		if l.ownARP {
			r.sysctl(host, "ipv4/conf/all/arp_ignore", 1)
			r.sysctl(host, "ipv4/conf/all/arp_announce", 2)
		}
		for _, port := range ports {
			device, socket := fmt.Sprint("eth", port), fmt.Sprint("ab"[i:i+1], port)
			host.Join(r.tor, device, "192.0.2.1/32", "192.0.2.2/32")
			host.IP("addr del 192.0.2.1/32 dev " + device)
			r.tor.IP("link set "+device+" down", "addr flush dev "+device, "link set "+device+" name "+socket, "link set "+socket+" master switch up")
		}
		for port := range 2 {
			host.IP(fmt.Sprintf("addr add 10.9.0.%d%d/24 dev eth%[2]d", i+1, port))
		}
	}
	for _, host := range []*rig.Netns{r.a, r.b} {
		eventually(t, "the ports were ready", func() bool { return r.ready(host, l) })
	}
	return r
}

func (r *rack) sysctl(host *rig.Netns, name string, value int) {
	testbed.Check(r.t, host.Do(func() error { return os.WriteFile("/proc/sys/net/"+name, fmt.Append(nil, value), 0) }))
}

func (r *rack) ready(host *rig.Netns, l layout) (ready bool) {
	testbed.Check(r.t, host.Do(func() error {
		ready = true
		for _, device := range []string{"eth0", "eth1"} {
			iface, err := net.InterfaceByName(device)
			if err != nil {
				return err
			}
			addrs, _ := iface.Addrs()
			ready = ready && iface.Flags&net.FlagRunning != 0 && (len(addrs) > 1 || !l.ipv6)
		}
		return nil
	}))
	return ready
}

// bytes returns what each port of the switch has received from its host, and sent to it.
func (r *rack) bytes() map[string]int {
	var table []byte
	testbed.Check(r.t, r.tor.Do(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/dev")
		return err
	}))
	counts := make(map[string]int)
	for line := range strings.Lines(string(table)) {
		var (
			port          string
			in, out, skip int
		)
		if n, _ := fmt.Sscan(line, &port, &in, &skip, &skip, &skip, &skip, &skip, &skip, &skip, &out); n == 10 {
			counts["from "+port[:2]], counts["to "+port[:2]] = in, out
		}
	}
	return counts
}

func forEachLayout(t *testing.T, f func(*testing.T, *rack)) {
	t.Parallel()
	for name, l := range layouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f(t, newRack(t, l))
		})
	}
}

func TestOneSubnetFailsOver(t *testing.T) {
	forEachLayout(t, func(t *testing.T, r *rack) {
		r.start(t, "eth0", "eth1")
		for _, port := range []string{"b0", "a1", "a0"} {
			r.awaitBoth(t)
			r.tor.IP("link set " + port + " down")
			if took, bytes := r.send(2); took > promptly {
				t.Errorf("without %s, two messages took %v, with %v bytes on the lanes", port, took, bytes)
			}
			r.tor.IP("link set " + port + " up")
		}
	})
}

func TestOneSubnetUsesTheNamedPort(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ listen, dial string }{
		"address": {dial: "10.9.0.21:7000"}, "dial string": {}, "listener at one address": {listen: "10.9.0.21:7000"},
	} {
		t.Run(name, func(t *testing.T) {
			forEachLayout(t, func(t *testing.T, r *rack) {
				r.listen, r.dial = c.listen, c.dial
				r.start(t, "eth1")
				r.send(1)
				before := r.bytes()
				r.send(8)
				after := r.bytes()
				for _, way := range []string{"from a0", "to a0", "from b0", "to b0"} {
					if n := after[way] - before[way]; n > 2000 { // more than a few broadcasts
						t.Errorf("%d bytes went %s", n, way)
					}
				}
				if n := after["to b1"] - before["to b1"]; n < 8*messageSize {
					t.Errorf("%d bytes went to the named port", n)
				}
			})
		})
	}
}

// Any program can make the first port ask in the second's name, which draws the second's input to the first.
func TestOneSubnetTakesItsInputBack(t *testing.T) {
	t.Parallel()
	r := newRack(t, layout{})
	r.start(t, "eth1")
	r.send(1)
	var first *net.Interface
	testbed.Check(t, r.b.Do(func() (err error) { first, err = net.InterfaceByName("eth0"); return err }))
	r.a.IP("neigh replace 10.9.0.21 dev eth1 nud stale lladdr " + first.HardwareAddr.String())
	r.send(1)
	before := r.bytes()
	r.send(2)
	if n := r.bytes()["to b0"] - before["to b0"]; n > 2000 {
		t.Errorf("%d bytes went to b0", n)
	}
}

// Hosts that filter by the reverse path drop all IPv4 that comes in by the second port.
func TestOneSubnetWithStrictFiltering(t *testing.T) {
	t.Parallel()
	r := newRack(t, layout{ipv6: true})
	for _, host := range []*rig.Netns{r.a, r.b} {
		r.sysctl(host, "ipv4/conf/eth1/rp_filter", 1)
	}
	r.start(t, "eth1")
	r.send(1)
}

func TestPortComesBackWithANewAddress(t *testing.T) {
	t.Parallel()
	for name, addrs := range map[string][2]string{
		"the dialler's": {"10.9.1.7/24", ""}, "the listener's": {"", "10.9.1.8/24"}, "both, on another network": {"10.9.5.1/24", "10.9.5.2/24"},
	} {
		for port, device := range []string{"eth0", "eth1"} {
			t.Run(name+" "+device, func(t *testing.T) {
				t.Parallel()
				h := newHosts(t)
				h.dial = "10.9.0.2:7000"
				h.start(t, "eth0", "eth1")
				h.awaitBoth(t)
				for i, host := range []*rig.Netns{h.a, h.b} {
					if addr := strings.Replace(addrs[i], "10.9.1.", fmt.Sprintf("10.9.%d.", port), 1); addr != "" {
						host.IP("link set "+device+" down", "addr flush dev "+device, "addr add "+addr+" dev "+device, "link set "+device+" up")
					}
				}
				h.awaitBoth(t)
			})
		}
	}
}
