package verbs

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

func gid(index uint8, addr string, routable bool, iface string) GID {
	return GID{index, netip.AddrFrom16(netip.MustParseAddr(addr).As16()), routable, iface}
}

// A ConnectX lists each address twice, as RoCE v1 and then as v2.
var (
	roce = Port{Device: "mlx5_0", Number: 1, Ethernet: true, State: Active, Gbits: 25, mtu: 3, GIDs: []GID{
		gid(0, "fe80::1", false, "ens1"), gid(1, "fe80::1", true, "ens1"),
		gid(2, "2001:db8::1", false, "ens1"), gid(3, "2001:db8::1", true, "ens1"),
		gid(4, "192.0.2.1", false, "ens1"), gid(5, "192.0.2.1", true, "ens1"),
		gid(7, "198.51.100.1", true, "ens1.7"),
	}}
	unconfigured = Port{Device: "mlx5_1", Number: 1, Ethernet: true, State: Active, Gbits: 400, GIDs: []GID{gid(1, "fe80::2", true, "ens2")}}
	ib           = Port{Device: "mlx4_0", Number: 2, State: Active, Gbits: 56, lid: 9, mtu: 5, Partitions: []uint16{0xffff}, GIDs: []GID{gid(0, "fe80::3", false, "")}}
	down         = Port{Device: "mlx4_0", Number: 1, State: Down}
)

func TestChoose(t *testing.T) {
	all := []Port{down, unconfigured, roce, ib}
	for _, c := range []struct {
		ports      []Port
		interfaces []string
		gid        int
		want       string
	}{
		{all, nil, AnyGID, "[mlx4_0:2 (InfiniBand, LID 9, partition 0xffff) mlx5_0:1 (RoCE v2, ens1, 192.0.2.1, GID 5) mlx5_1:1 (RoCE v2, ens2, fe80::2, GID 1)]"},
		{all, []string{"lo", "mlx5_1", "mlx4_0"}, AnyGID, "[mlx5_1:1 (RoCE v2, ens2, fe80::2, GID 1) mlx4_0:2 (InfiniBand, LID 9, partition 0xffff)]"},
		{all, []string{"ens1.7"}, AnyGID, "[mlx5_0:1 (RoCE v2, ens1.7, 198.51.100.1, GID 7)]"},
		{all, nil, 2, "[mlx5_0:1 (RoCE v1, ens1, 2001:db8::1, GID 2)]"},
		{all, []string{"mlx4_0:1"}, AnyGID, "port mlx4_0:1 is down; check its cable"},
		{all, []string{"lo"}, AnyGID, "names no RDMA port; add one of mlx4_0:1, mlx5_1:1"},
		{[]Port{roce}, nil, 6, "has no GID 6"},
		{[]Port{{Device: "ib", State: 2}}, nil, AnyGID, "start a subnet manager"},
		{[]Port{{Device: "rxe0", Ethernet: true, State: Active}}, nil, AnyGID, "has no address"},
		{[]Port{{Device: "efa_0", Lacks: "is neither InfiniBand nor RoCE"}}, nil, AnyGID, "efa_0 is neither"},
	} {
		ports, err := Choose(c.ports, c.interfaces, c.gid, 0)
		got := fmt.Sprint(ports)
		if u := (*rc.Unusable)(nil); errors.As(err, &u) {
			got = u.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%v, GID %d: got %s, want %s", c.interfaces, c.gid, got, c.want)
		}
	}
}

func testEnd(p Port) end {
	e := p.end(16)
	e.number, e.packet = 0x1234, max24
	return e
}

func TestAddresses(t *testing.T) {
	near, far := testEnd(ib), testEnd(ib)
	far.lid, far.gid = 10, netip.MustParseAddr("fe80::4")
	if got, err := near.peer(far.encode()); got != far || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, far)
	}
	if near.routed(far) {
		t.Error("LIDs are enough within an InfiniBand subnet")
	}
	if far.gid = netip.MustParseAddr("fec0::4"); !near.routed(far) || !testEnd(roce).routed(testEnd(roce)) {
		t.Error("another subnet, and RoCE, need a route header")
	}
	if _, err := near.peer(testEnd(roce).encode()); err == nil || err.Error() != "this side uses InfiniBand and the peer RoCE v1" {
		t.Errorf("got %v", err)
	}
}

func FuzzAddress(f *testing.F) {
	near := testEnd(ib)
	f.Add(near.encode()[:endSize-1])
	for i := range endSize {
		for _, value := range []byte{0, 0xff} {
			b := near.encode()
			b[i] = value
			f.Add(b)
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		p, err := near.peer(b)
		switch {
		case err != nil && !errors.Is(err, transport.ErrProtocol) && linkKind(b[0]) == near.kind && !strings.Contains(err.Error(), "partition"):
			t.Errorf("got %v", err)
		case err == nil && (string(p.encode()) != string(b) || p.reads == 0 || p.mtu > maxMTU || p.number > max24):
			t.Errorf("accepted %x as %+v", b, p)
		}
	})
}

// Azure's ports are limited members of the default partition, and full members of the tenant's.
func TestPartitions(t *testing.T) {
	port := ib
	port.Partitions = []uint16{0x7fff, 0, 0x8012, 0x8013}
	for want, text := range map[uint16]string{0: "partition 0x8012", 0x13: "partition 0x8013", 0xffff: "partition 0x7fff", 5: "not in partition 0x0005"} {
		if got := fmt.Sprint(Choose([]Port{port}, nil, AnyGID, want)); !strings.Contains(got, text) {
			t.Errorf("asking for %#x: got %s, want %s", want, got, text)
		}
	}
	near, far := testEnd(ib), testEnd(ib)
	far.partition = 0x8012
	if _, err := near.peer(far.encode()); err == nil || !strings.Contains(err.Error(), "0xffff on this side does not reach 0x8012") {
		t.Errorf("got %v", err)
	}
}

func TestPathsTakeDifferentRoutes(t *testing.T) {
	near, far := testEnd(ib), testEnd(ib)
	near.lidBits, far.lidBits = 3, 2
	for path := range 8 {
		there, _ := near.route(far, path)
		back, _ := far.route(near, path)
		if int(there) != path%4 || back != there {
			t.Errorf("path %d: LID bits %d and %d", path, there, back)
		}
	}
}

func TestConnectionsOfOnePathTakeDifferentUDPPorts(t *testing.T) {
	const connections = 64
	for path := range 4 {
		labels := make(map[uint32]bool)
		for i := range uint32(connections) {
			near, far := testEnd(roce), testEnd(roce)
			near.number, far.number = 100+i, 7000+i
			_, there := near.route(far, path)
			if _, back := far.route(near, path); back != there {
				t.Fatalf("the labels are %d and %d", there, back)
			}
			labels[there] = true
		}
		if len(labels) < connections*9/10 {
			t.Errorf("path %d: %d connections have %d labels", path, connections, len(labels))
		}
	}
}

func TestRelaxedOrdering(t *testing.T) {
	const data = transport.LocalWrite | transport.RemoteRead | transport.RemoteWrite
	if !relaxes(data, false) || relaxes(data, true) || relaxes(data|transport.RemoteAtomic, false) {
		t.Error("want it for data, unless writes are promised to stay in order, and never for atomics")
	}
}

func TestCapabilityLiftsTheLockedMemoryLimit(t *testing.T) {
	const host, rootless = "         0          0 4294967295\n", "         0       1000          1\n"
	for _, c := range []struct {
		capabilities, users string
		want                bool
	}{
		{"00000000a80465fb", host, true},
		{"00000000a80425fb", host, false}, // Docker's default
		{"000001ffffffffff", rootless, false},
	} {
		process := fstest.MapFS{
			"status":  {Data: []byte("CapPrm:\t000001ffffffffff\nCapEff:\t" + c.capabilities + "\nCapBnd:\t0\n")},
			"uid_map": {Data: []byte(c.users)},
		}
		if got := locksFreely(process); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestSysfs(t *testing.T) {
	root := fstest.MapFS{
		"mlx5_0/device":             {Mode: fs.ModeSymlink, Data: []byte("../../../0000:3b:00.1")},
		"mlx5_0/tc/1/traffic_class": {Data: []byte("Global tclass=106\n")},
		"mlx5_0/tc/2/traffic_class": {Data: []byte("Global tclass=-1\n")},
		"rxe0/parent":               {Data: []byte("eth0\n")},
	}
	config := fstest.MapFS{
		"mlx5_0/ports/1/default_roce_tos": {Data: []byte("0\n")},
		"rxe0/ports/1/default_roce_tos":   {Data: []byte("104\n")},
	}
	for _, want := range []Port{
		{Device: "mlx5_0", Number: 1, PCI: "0000:3b:00.1", TrafficClass: 106},
		{Device: "mlx5_0", Number: 2, PCI: "0000:3b:00.1"},
		{Device: "rxe0", Number: 1, software: true, TrafficClass: 104},
	} {
		got := Port{Device: want.Device, Number: want.Number}
		if got.readSysfs(root, config); got.PCI != want.PCI || got.TrafficClass != want.TrafficClass || got.software != want.software {
			t.Errorf("got %#v, want %#v", got, want)
		}
	}
}
