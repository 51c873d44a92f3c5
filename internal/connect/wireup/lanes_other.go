//go:build !linux

package wireup

import "syscall"

// bindToDevice leaves the device to the routes on this system.
func bindToDevice(string) func(network, address string, c syscall.RawConn) error { return nil }
