//go:build !unix

package sniff

import "net"

// look judges conn, and returns a connection that still has all its bytes.
func look(conn net.Conn, rule Rule, late func(net.Conn)) (net.Conn, Verdict) {
	return readAhead(conn, rule, late)
}
