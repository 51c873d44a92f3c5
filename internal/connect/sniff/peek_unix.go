//go:build unix

package sniff

import (
	"errors"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// look judges conn, and returns a connection that still has all its bytes. A
// socket is returned itself, so that it keeps its type and its fast paths.
func look(conn net.Conn, rule Rule) (net.Conn, Verdict) {
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		return readAhead(conn, rule)
	}
	raw, err := tcp.SyscallConn()
	if err != nil {
		return conn, Other
	}
	verdict, buf := Undecided, make([]byte, 64)
	peek := func(fd uintptr) (done bool) {
		for {
			n, _, err := unix.Recvfrom(int(fd), buf, unix.MSG_PEEK)
			switch {
			case errors.Is(err, unix.EINTR):
				continue
			case errors.Is(err, unix.EAGAIN):
				return false
			case err != nil || n == 0:
				return true
			}
			if verdict = rule.Judge(buf[:n]); verdict != Undecided || n == MaxPrefix {
				return true
			}
			if n < len(buf) {
				return false
			}
			buf = slices.Grow(buf, 3*n)[:min(4*n, MaxPrefix)]
		}
	}
	_ = conn.SetReadDeadline(time.Now().Add(rule.Patience))
	if raw.Read(peek) != nil {
		// This process may have been too busy to look in time.
		_ = raw.Control(func(fd uintptr) { peek(fd) })
	}
	_ = conn.SetReadDeadline(time.Time{})
	return conn, verdict
}
