package tcp

// A socket that outlives its process answers any packet with a reset, and drops
// what it has yet to deliver. The peer's library does send packets, so bytes are
// safe only once its host has acknowledged them.

import (
	"net"
	"syscall"

	"github.com/weft-hpc/weft/internal/transport"
)

// Departure implements [transport.DepartureTeller].
func (l *link) Departure() transport.Departure {
	if l.unwritten() || l.writeErr != nil {
		return transport.InProcess
	}
	return l.stream.departure()
}

func (p *pump) departure() transport.Departure {
	p.mu.Lock()
	held := len(p.out) > 0 || p.writing || p.writeErr != nil
	p.mu.Unlock()
	if held {
		return transport.InProcess
	}
	result := transport.InSystem
	withSocket(p.conn, func(fd int) { result = socketDeparture(fd) })
	return result
}

// innermost returns the connection under any that wrap it as [tls.Conn] does.
func innermost(conn net.Conn) net.Conn {
	for {
		wrapper, ok := conn.(interface{ NetConn() net.Conn })
		if !ok {
			return conn
		}
		conn = wrapper.NetConn()
	}
}

// withSocket calls f with the socket under conn, if it has one that is open.
func withSocket(conn net.Conn, f func(fd int)) {
	if socket, ok := innermost(conn).(syscall.Conn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { f(int(fd)) }) // fails only if it is closed
		}
	}
}
