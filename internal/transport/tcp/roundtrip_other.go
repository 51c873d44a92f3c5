//go:build !linux

package tcp

import (
	"net"
	"time"
)

// RoundTrip returns zero, since only Linux tells the shortest that it has seen.
func RoundTrip(net.Conn) time.Duration { return 0 }
