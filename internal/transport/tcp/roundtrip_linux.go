package tcp

import (
	"math"
	"net"
	"time"

	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// RoundTrip returns the shortest round trip that the kernel has seen on conn, or
// zero. Unlike one that a process measures, it does not grow with the host's load.
func RoundTrip(conn net.Conn) (d time.Duration) {
	withSocket(conn, func(fd int) {
		if info, err := rawfd.TCPInfo(fd); err == nil && info.Min_rtt != math.MaxUint32 {
			d = time.Duration(info.Min_rtt) * time.Microsecond
		}
	})
	return d
}
