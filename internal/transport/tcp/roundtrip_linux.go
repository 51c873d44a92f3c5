package tcp

import (
	"math"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// RoundTrip returns the shortest round trip that the kernel has seen on conn, or
// zero. Unlike one that a process measures, it does not grow with the host's load.
func RoundTrip(conn net.Conn) (d time.Duration) {
	withSocket(conn, func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && info.Min_rtt != math.MaxUint32 {
			d = time.Duration(info.Min_rtt) * time.Microsecond
		}
	})
	return d
}
