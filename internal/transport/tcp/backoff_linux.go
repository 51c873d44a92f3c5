package tcp

import (
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// The range of TCP_RTO_MAX_MS. The upper end is the kernel's default.
const (
	minBackoff = time.Second
	maxBackoff = 2 * time.Minute
)

// LimitBackoff has the kernel repeat a lost packet several times within timeout. By
// itself it doubles its wait after each loss, and so stays silent for as long again
// as an outage has lasted. It gives up after fifteen tries, which take longer than timeout.
func LimitBackoff(conn net.Conn, timeout time.Duration) {
	withSocket(conn, func(fd int) { setBackoff(fd, min(max(timeout/8, minBackoff), maxBackoff)) })
}

func setBackoff(fd int, limit time.Duration) {
	_ = rawfd.SetOption(fd, unix.IPPROTO_TCP, unix.TCP_RTO_MAX_MS, int(limit.Milliseconds())) // unknown before Linux 6.15
}
