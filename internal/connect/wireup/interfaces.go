package wireup

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/connect/paths"
)

// An interfaceSet names the network interfaces that a worker may use. Nil means all.
type interfaceSet []string

// A localAddr is an address of this host.
type localAddr struct {
	addr  netip.Addr
	iface string
}

// resolveInterfaces sorts Interfaces into network interfaces and RDMA devices,
// spelt as the system spells them. One setting may serve hosts that differ, so
// a name that is missing here is an error only if all are.
func (n *Node) resolveInterfaces() error {
	if n.settings.Interfaces == nil {
		return nil
	}
	ifaces, err := net.Interfaces()
	if err != nil {
		return fmt.Errorf("checking Interfaces (%s): %w", config.EnvInterfaces, err)
	}
	var networks, resolved, missing []string
	for _, iface := range ifaces {
		networks = append(networks, iface.Name)
	}
	devices := rdmaDevices()
	for _, name := range n.settings.Interfaces {
		device, port, hasPort := strings.Cut(name, ":")
		if found, ok := findName(networks, name); ok {
			n.networks, name = append(n.networks, found), found
		} else if found, ok := findName(devices, device); !ok {
			missing = append(missing, name)
		} else if hasPort {
			name = found + ":" + port
		} else {
			name = found
		}
		resolved = append(resolved, name)
	}
	n.settings.Interfaces = resolved
	present := strings.Join(append(networks, devices...), ", ")
	if len(missing) == len(resolved) {
		return fmt.Errorf("no network interface or RDMA device matches Interfaces (%s) %q; this host has %s",
			config.EnvInterfaces, strings.Join(missing, ","), present)
	}
	if missing != nil {
		n.log.Warn("Interfaces names what this host lacks", "missing", strings.Join(missing, ","), "present", present)
	}
	return nil
}

func findName(names []string, name string) (string, bool) {
	i := slices.Index(names, name)
	if i < 0 {
		i = slices.IndexFunc(names, func(s string) bool { return strings.EqualFold(s, name) })
	}
	if i < 0 {
		return "", false
	}
	return names[i], true
}

// rdmaDevices asks the kernel, so that a build without RDMA accepts the same setting.
func rdmaDevices() []string {
	var names []string
	entries, _ := os.ReadDir("/sys/class/infiniband")
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// addrs returns the addresses of the set's interfaces that are up.
func (s interfaceSet) addrs() ([]localAddr, error) {
	ifaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var all []localAddr
	for _, iface := range ifaces {
		if iface.Flags&net.FlagUp == 0 || s != nil && !slices.Contains(s, iface.Name) {
			continue
		}
		addrs, _ := iface.Addrs() // an interface that has just gone has none
		for _, a := range addrs {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				all = append(all, localAddr{prefix.Addr(), iface.Name})
			}
		}
	}
	return all, nil
}

// onlyIPv6 reports whether this host has addresses, and none of IPv4.
func onlyIPv6() bool {
	all, _ := interfaceSet(nil).addrs()
	return len(all) > 0 && !slices.ContainsFunc(all, func(a localAddr) bool { return a.addr.Is4() })
}

func (s interfaceSet) names() []string {
	var names []string
	addrs, _ := s.addrs()
	for _, a := range addrs {
		names = append(names, a.iface)
	}
	return slices.Compact(names)
}

// check fails if a local address lies outside the set. Loopback leaves no
// interface, and is always allowed.
func (s interfaceSet) check(local net.Addr) error {
	addr := ipOf(local)
	if s == nil || addr.IsLoopback() {
		return nil
	}
	addrs, err := s.addrs()
	if err != nil || slices.ContainsFunc(addrs, func(a localAddr) bool { return a.addr == addr }) {
		return err
	}
	return fmt.Errorf("local address %v is on none of Interfaces (%s=%s)", addr, config.EnvInterfaces, strings.Join(s, ","))
}

func ipOf(a net.Addr) netip.Addr {
	tcp, _ := a.(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap().WithZone("")
}

func needsZone(addr netip.Addr) bool { return addr.Is6() && addr.IsLinkLocalUnicast() }

// advertise picks the addresses for the dial string of a listener on every
// interface: routable ones in the order of the set or else of the system, then
// link-local ones of interfaces that have no other or share a subnet, then one of loopback.
func (s interfaceSet) advertise(local []localAddr, ipv6 bool) []netip.Addr {
	const maxLinkLocal = 4
	local = slices.DeleteFunc(slices.Clone(local), func(a localAddr) bool { return a.addr.Is6() && !ipv6 })
	slices.SortStableFunc(local, func(a, b localAddr) int {
		return cmp.Compare(slices.Index(s, a.iface), slices.Index(s, b.iface))
	})
	// Interfaces take turns, so that one with many addresses crowds out no other.
	var turns [maxAddrs][]netip.Addr
	count := make(map[string]int)
	for _, a := range local {
		if turn := count[a.iface]; !a.addr.IsLoopback() && !needsZone(a.addr) && turn < maxAddrs {
			turns[turn] = append(turns[turn], a.addr)
			count[a.iface]++
		}
	}
	addrs, linkLocal := slices.Concat(turns[:]...), 0
	for _, a := range local {
		if needsZone(a.addr) && (count[a.iface] == 0 || s.shares(a.iface)) && linkLocal < maxLinkLocal {
			addrs = append(addrs, a.addr)
			linkLocal++
		}
	}
	if i := slices.IndexFunc(local, func(a localAddr) bool { return a.addr.IsLoopback() }); i >= 0 {
		addrs = append(addrs, local[i].addr)
	}
	return addrs[:min(len(addrs), maxAddrs)]
}

// shares reports whether an interface was named, and is on one network with another.
func (s interfaceSet) shares(iface string) bool {
	return s != nil && paths.Local().Named([]string{iface}).Has(paths.Shared)
}

// targets turns a dial string into addresses for package net. A link-local
// address may lie behind any interface, so it is tried on each.
func (s interfaceSet) targets(d dialString) []string {
	var local []localAddr
	if slices.ContainsFunc(d.addrs, needsZone) {
		local, _ = s.addrs()
		local = slices.DeleteFunc(local, func(a localAddr) bool { return !needsZone(a.addr) })
	}
	var targets []string
	for _, addr := range d.addrs {
		if !needsZone(addr) || len(local) == 0 {
			targets = append(targets, netip.AddrPortFrom(addr, d.port).String())
			continue
		}
		for _, a := range local[:min(len(local), maxAddrs)] {
			targets = append(targets, netip.AddrPortFrom(addr.WithZone(a.iface), d.port).String())
		}
	}
	return targets
}
