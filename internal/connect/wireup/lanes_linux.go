package wireup

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// bindToDevice makes a connection leave by a device whatever the routes prefer.
// Before Linux 5.7 that takes a privilege, and without it the routes decide.
func bindToDevice(device string) func(network, address string, c syscall.RawConn) error {
	return func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) { _ = unix.BindToDevice(int(fd), device) })
	}
}
