//go:build !linux

package tcp

import "net"

func newStream(conn net.Conn) (stream, error) { return newPump(conn), nil }
