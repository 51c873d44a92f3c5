//go:build !linux

package tcp

import "net"

type plainStream = pump

func newStream(conn net.Conn) (stream, error) { return newPump(conn), nil }
