package paths

import (
	"os"
	"strings"
	"syscall"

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
		value, _ := os.ReadFile("/proc/sys/net/ipv4/conf/" + setting) // The default holds if it cannot be read.
		if text := strings.TrimSpace(string(value)); text == "1" || text == "2" {
			return false
		}
	}
	return true
}
