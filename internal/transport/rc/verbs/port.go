// Package verbs is the device of the rc engine that goes through libibverbs.
//
// It needs cgo and the rdma build tag. The library is loaded at run time, so the
// program still starts where it is missing. In any other build, [Ports] says why
// there are none.
package verbs

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

// A Port is one port of an adapter, as the system described it.
type Port struct {
	Device string
	Number uint8

	Lacks    string // what the adapter cannot do that the engine needs, or ""
	Ethernet bool   // RoCE, not InfiniBand
	State    State
	Gbits    float64 // signalling rate, in Gbit/s
	GIDs     []GID
	PCI      string // the adapter's address, if it has one

	Partitions   []uint16 // the table of keys, on InfiniBand
	TrafficClass uint8    // as configured, on RoCE

	MaxMessage  uint32
	NeedsHeader bool // every packet must carry a global route header

	software  bool // the adapter is Soft-RoCE
	partition int  // the index of the key to use
	lid       uint16
	lidBits   uint8 // low bits of the LID that only choose a route
	mtu       uint8 // an enum ibv_mtu
}

// State is an enum ibv_port_state.
type State uint8

// The states of a port. One that stays between Down and Active has a link but no subnet manager.
const (
	Down   State = 1
	Active State = 4
)

// A GID is one address of a port.
type GID struct {
	Index     uint8
	Addr      netip.Addr // 16 bytes; RoCE maps IPv4 into them
	Routable  bool       // RoCE v2, which travels in UDP
	Interface string     // the network interface that it belongs to, with RoCE
}

// Name returns the port as Interfaces names it.
func (p Port) Name() string { return p.Device + ":" + strconv.Itoa(int(p.Number)) }

// String describes the port, with the first of its addresses.
func (p Port) String() string {
	switch {
	case p.State != Active:
		return p.Name() + " (down)"
	case !p.Ethernet:
		return fmt.Sprintf("%s (InfiniBand, LID %d, partition %#04x)", p.Name(), p.lid, p.partitionKey())
	case len(p.GIDs) == 0:
		return p.Name() + " (RoCE, no address)"
	}
	g, version := p.GIDs[0], 1
	if g.Routable {
		version = 2
	}
	return fmt.Sprintf("%s (RoCE v%d, %s, %v, GID %d)", p.Name(), version, g.Interface, g.Addr.Unmap(), g.Index)
}

// Describe returns the port as the engine knows it.
func (p Port) Describe() transport.Port {
	return transport.Port{Name: p.Name(), Description: p.String(), PCI: p.PCI, Gbits: p.Gbits}
}

func (p Port) partitionKey() uint16 {
	if p.partition >= len(p.Partitions) {
		return 0
	}
	return p.Partitions[p.partition]
}

// An Answer is a setting that can be left to the device.
type Answer int8

// Yes and No are one more than the numbers that stand for them in settings.
const (
	Auto Answer = iota
	No
	Yes
)

// Options say how to open a port.
type Options struct {
	Sizes rc.Sizes

	ServiceLevel uint8
	Timeout      uint8 // a packet is sent again after 4.096 µs << Timeout; zero for the default

	Ordered     Answer // the network and the bus keep writes in order
	OwnReceives bool   // use no shared receive queue, even if there is one
	NoPaging    bool   // pin all memory, even if the adapter can page on demand

	// ThreadDomain gives the queue pairs a doorbell register of their own, if the adapter can.
	ThreadDomain bool
}

// relaxes reports whether memory with these rights is registered with relaxed ordering,
// without which some processors take an adapter's writes far below its rate. The engine
// flushes before it counts on a write, unless it has been promised order.
func relaxes(rights transport.Rights, ordered bool) bool {
	return !ordered && rights&transport.RemoteAtomic == 0
}

// AnyGID leaves the choice of address to [Choose].
const AnyGID = -1

// Choose returns the ports that can be used, best first, each with the GID to use
// first. Interfaces lists devices, ports and network interfaces in order of
// preference; nil allows all. A partition of zero leaves that choice too. If no port
// is left, the error says why not.
func Choose(ports []Port, interfaces []string, gid int, partition uint16) ([]Port, error) {
	type choice struct {
		Port
		preference int
	}
	var (
		choices []choice
		names   []string
		refusal error
	)
	for _, p := range ports {
		names = append(names, p.Name())
		p, preference := p.narrow(interfaces)
		if preference < 0 {
			continue
		}
		if gid != AnyGID {
			p.GIDs = slices.DeleteFunc(p.GIDs, func(g GID) bool { return int(g.Index) != gid })
		}
		if !p.Ethernet {
			p.partition = rc.ChoosePartition(p.Partitions, partition)
		}
		if err := p.check(gid, partition); err != nil {
			refusal = cmp.Or(refusal, err)
			continue
		}
		if p.Ethernet {
			slices.SortStableFunc(p.GIDs, func(a, b GID) int { return b.rank() - a.rank() })
		}
		choices = append(choices, choice{p, preference})
	}
	if choices == nil {
		return nil, cmp.Or(refusal, error(&rc.Unusable{
			Reason: fmt.Sprintf("Interfaces (%s) names no RDMA port", strings.Join(interfaces, ",")),
			Fix:    "add one of " + strings.Join(names, ", ") + " to WEFT_INTERFACES",
		}))
	}
	slices.SortStableFunc(choices, func(a, b choice) int {
		return cmp.Or(a.preference-b.preference, b.reach()-a.reach(), cmp.Compare(b.Gbits, a.Gbits))
	})
	usable := make([]Port, len(choices))
	for i, c := range choices {
		usable[i] = c.Port
	}
	return usable, nil
}

// narrow returns a copy of p with the GIDs that interfaces allows, and the place
// of the entry that allows them, or -1.
func (p Port) narrow(interfaces []string) (Port, int) {
	p.GIDs = slices.Clone(p.GIDs)
	if interfaces == nil {
		return p, 0
	}
	for i, name := range interfaces {
		if name == p.Device || name == p.Name() {
			return p, i
		}
		elsewhere := func(g GID) bool { return g.Interface != name }
		if slices.ContainsFunc(p.GIDs, func(g GID) bool { return !elsewhere(g) }) {
			p.GIDs = slices.DeleteFunc(p.GIDs, elsewhere)
			return p, i
		}
	}
	return p, -1
}

func (p Port) check(gid int, partition uint16) error {
	var u rc.Unusable
	switch {
	case p.Lacks != "":
		u.Reason, u.Fix = p.Device+" "+p.Lacks, "use an InfiniBand or RoCE adapter, or another transport"
	case p.State != Active && p.Ethernet:
		u.Reason, u.Fix = "port "+p.Name()+" is down", "check its cable, and bring its interface up with `ip link set NAME up`"
	case p.State <= Down:
		u.Reason, u.Fix = "port "+p.Name()+" is down", "check its cable and the switch; `ibstat` shows the link"
	case p.State != Active:
		u.Reason, u.Fix = "port "+p.Name()+" has a link but is not active", "start a subnet manager, such as opensm"
	case p.partition < 0 && partition != 0:
		u.Reason = fmt.Sprintf("port %s is not in partition %#04x", p.Name(), partition)
		u.Fix = "set partition in WEFT_RDMA to a key from " + sysfsRoot + "/*/ports/*/pkeys, or leave it out"
	case p.partition < 0:
		u.Reason, u.Fix = "port "+p.Name()+" is in no partition", "add it to one in the subnet manager"
	case len(p.GIDs) == 0 && gid != AnyGID:
		u.Reason = fmt.Sprintf("port %s has no GID %d", p.Name(), gid)
		u.Fix = "set gid in WEFT_RDMA to one that `ibv_devinfo -v` lists, or leave it out"
	case len(p.GIDs) == 0:
		u.Reason, u.Fix = "port "+p.Name()+" has no address", "give its network interface an IP address"
	default:
		return nil
	}
	return &u
}

// reach ranks a port by its best address, so that one that was set up wins over a faster one that was not.
func (p Port) reach() int {
	if !p.Ethernet {
		return bestRank
	}
	return p.GIDs[0].rank()
}

const bestRank = 5

// rank prefers RoCE v2, and then IPv4 to IPv6 to a link-local address.
func (g GID) rank() (rank int) {
	if g.Routable {
		rank = 3
	}
	switch {
	case g.Addr.IsLinkLocalUnicast():
		return rank
	case g.Addr.Is4In6():
		return rank + 2
	}
	return rank + 1
}
