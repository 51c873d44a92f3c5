package paths

import (
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"
	"unsafe" // for an option that package unix has no getter for

	"golang.org/x/sys/unix"
)

// bind makes a socket use only one device, whatever the routes prefer.
// Before Linux 5.7 that takes a privilege, and without it the routes decide.
func bind(c syscall.RawConn, device string) error {
	return c.Control(func(fd uintptr) { _ = unix.BindToDevice(int(fd), device) })
}

// lendsARP reports whether a device answers ARP for the addresses of other devices, as it does by default.
func lendsARP(device string) bool {
	for _, setting := range []string{"all/arp_ignore", device + "/arp_ignore", "all/arp_filter", device + "/arp_filter"} {
		if n := ipv4Setting(setting); n == 1 || n == 2 {
			return false
		}
	}
	return true
}

// filtersStrictly reports whether a device drops what comes from addresses that the routes reach by another.
func filtersStrictly(device string) bool {
	return max(ipv4Setting("all/rp_filter"), ipv4Setting(device+"/rp_filter")) == 1
}

// ipv4Setting returns zero, which is the default, for one that cannot be read.
func ipv4Setting(name string) int {
	text, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + name)
	n, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return n
}

// arrivedBy reports whether the packet that completed an accepted IPv4 connection came in by a device.
func arrivedBy(c syscall.RawConn, device string) (yes bool) {
	iface, err := net.InterfaceByName(device)
	if err != nil {
		return false
	}
	_ = c.Control(func(fd uintptr) { // A closed connection has arrived nowhere.
		if unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_PKTINFO, 1) != nil {
			return
		}
		var answer struct {
			unix.Cmsghdr
			unix.Inet4Pktinfo
		}
		size := uint32(unsafe.Sizeof(answer))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, fd, unix.IPPROTO_IP, unix.IP_PKTOPTIONS,
			uintptr(unsafe.Pointer(&answer)), uintptr(unsafe.Pointer(&size)), 0)
		yes = errno == 0 && int(answer.Ifindex) == iface.Index
	})
	return yes
}
