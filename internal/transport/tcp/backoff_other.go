//go:build !linux

package tcp

import (
	"net"
	"time"
)

// LimitBackoff does nothing, since only Linux has the option.
func LimitBackoff(net.Conn, time.Duration) {}
