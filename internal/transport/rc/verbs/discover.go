//go:build rdma && cgo && linux

package verbs

// #cgo LDFLAGS: -ldl
// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"
	"syscall"
	"unsafe" // for C's arrays

	"github.com/weft-hpc/weft/internal/transport/rc"
)

var load = sync.OnceValue(func() error {
	runtime.LockOSThread() // the reason lies in the thread's storage
	defer runtime.UnlockOSThread()
	if reason := C.weft_load(); reason != nil {
		return &rc.Unusable{
			Reason: "cannot load libibverbs: " + C.GoString(reason),
			Fix:    "install rdma-core 32 or later; on Debian and Ubuntu, libibverbs1 and ibverbs-providers",
		}
	}
	return nil
})

// withDevices passes the library's devices to f, which may not keep them.
func withDevices(f func([]*C.struct_ibv_device) error) error {
	if err := load(); err != nil {
		return err
	}
	var count C.int
	list := C.weft_device_list(&count)
	if list == nil {
		return noDevice()
	}
	defer C.weft_free_device_list(list)
	if count == 0 {
		return noDevice()
	}
	return f(unsafe.Slice(list, count))
}

// noDevice tells a host without an adapter from one whose adapter the library cannot use.
func noDevice() error {
	known, _ := os.ReadDir(sysfsRoot)
	if len(known) == 0 {
		return &rc.Unusable{
			Reason: "no RDMA device",
			Fix:    "load the adapter's driver and ib_uverbs; `rdma link` lists what the kernel has",
		}
	}
	u := &rc.Unusable{Reason: "the kernel has RDMA device " + known[0].Name() + ", but libibverbs does not find it"}
	if nodes, _ := os.ReadDir("/dev/infiniband"); len(nodes) == 0 {
		u.Fix = "load ib_uverbs or, in a container, pass /dev/infiniband in"
	} else {
		u.Fix = "install its provider; on Debian and Ubuntu, ibverbs-providers"
	}
	return u
}

func deviceName(device *C.struct_ibv_device) string { return C.GoString(&device.name[0]) }

func openContext(device *C.struct_ibv_device) (*C.struct_ibv_context, *C.struct_ibv_device_attr, error) {
	context, err := C.weft_open_device(device)
	if context != nil {
		attr := new(C.struct_ibv_device_attr)
		if err = errno(C.weft_query_device(context, attr)); err == nil {
			return context, attr, nil
		}
		C.weft_close_device(context)
	}
	return nil, nil, &rc.Unusable{
		Reason: fmt.Sprintf("cannot open %s: %v", deviceName(device), cause(err)),
		Fix:    "let this user read and write /dev/infiniband/" + C.GoString(&device.dev_name[0]),
	}
}

// Ports returns the ports of every adapter that can be opened, whatever their state.
func Ports() (ports []Port, err error) {
	err = withDevices(func(devices []*C.struct_ibv_device) (refusal error) {
		for _, device := range devices {
			found, err := portsOf(device)
			ports, refusal = append(ports, found...), cmp.Or(refusal, err)
		}
		if ports != nil {
			return nil
		}
		return cmp.Or(refusal, noDevice())
	})
	return ports, err
}

func portsOf(device *C.struct_ibv_device) ([]Port, error) {
	context, attr, err := openContext(device)
	if err != nil {
		return nil, err
	}
	defer C.weft_close_device(context)
	adapter := Port{Device: deviceName(device)}
	switch {
	case device.transport_type != C.IBV_TRANSPORT_IB:
		adapter.Lacks = "is neither InfiniBand nor RoCE"
	case attr.max_qp_rd_atom == 0 || attr.max_qp_init_rd_atom == 0:
		adapter.Lacks = "has no RDMA reads"
	}
	var ports []Port
	for i := range attr.phys_port_cnt {
		if p, ok := describePort(context, adapter, uint8(i+1)); ok {
			p.readSysfs(os.DirFS(sysfsRoot), os.DirFS(configRoot))
			ports = append(ports, p)
		}
	}
	return ports, nil
}

// describePort completes p, which describes the adapter.
func describePort(context *C.struct_ibv_context, p Port, number uint8) (_ Port, ok bool) {
	var a C.struct_ibv_port_attr
	if C.weft_query_port(context, C.uint8_t(number), &a) != 0 {
		return p, false
	}
	p.Number, p.State, p.Ethernet = number, State(a.state), a.link_layer == C.IBV_LINK_LAYER_ETHERNET
	p.Gbits = gbits(uint8(a.active_width), uint8(a.active_speed))
	p.lid, p.lidBits, p.mtu, p.MaxMessage = uint16(a.lid), uint8(a.lmc), uint8(a.active_mtu), uint32(a.max_msg_sz)
	p.NeedsHeader = a.flags&C.IBV_QPF_GRH_REQUIRED != 0
	p.GIDs = gidsOf(context, p, int(a.gid_tbl_len))
	if !p.Ethernet {
		p.Partitions = make([]uint16, a.pkey_tbl_len)
		for i := range p.Partitions {
			if key := C.uint16_t(0); C.weft_query_pkey(context, C.uint8_t(number), C.int(i), &key) == 0 {
				p.Partitions[i] = uint16(key)
			}
		}
	}
	return p, true
}

func gidsOf(context *C.struct_ibv_context, p Port, tableLen int) (gids []GID) {
	const indexes = 256 // a queue pair names its GID in one byte
	for i := range min(tableLen, indexes) {
		var entry C.struct_ibv_gid_entry
		if C.weft_query_gid(context, C.uint8_t(p.Number), C.uint32_t(i), &entry) != 0 {
			continue // the table has gaps
		}
		g := GID{Index: uint8(i), Addr: netip.AddrFrom16(entry.gid), Routable: entry.gid_type == C.IBV_GID_TYPE_ROCE_V2}
		if p.Ethernet {
			iface, err := net.InterfaceByIndex(int(entry.ndev_ifindex))
			if err != nil {
				continue // it belongs to another network namespace
			}
			g.Interface = iface.Name
		}
		gids = append(gids, g)
	}
	return gids
}

func errno(code C.int) error {
	if code == 0 {
		return nil
	}
	return syscall.Errno(code)
}

// cause stands in for errno where a provider fails without setting it.
func cause(err error) error { return cmp.Or(err, errUnexplained) }

var errUnexplained = errors.New("the driver gave no reason")

// gbits decodes a port's active_width and active_speed.
func gbits(width, speed uint8) float64 {
	lanes := map[uint8]float64{1: 1, 2: 4, 4: 8, 8: 12, 16: 2}
	rates := map[uint8]float64{1: 2.5, 2: 5, 4: 10, 8: 10, 16: 14, 32: 25, 64: 50, 128: 100}
	const assumed = 100 // for codes that are newer than these tables
	return cmp.Or(lanes[width]*rates[speed], assumed)
}
