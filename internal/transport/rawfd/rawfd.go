// Package rawfd keeps sockets out of Go's netpoller, on Linux. There each packet
// would wake a thread, even if a goroutine is already waiting for it on another.
package rawfd

import (
	"net"
	"syscall"
)

// A TCPConn is what a [net.TCPConn] and a Socket have in common.
type TCPConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
	SetKeepAliveConfig(net.KeepAliveConfig) error
}
