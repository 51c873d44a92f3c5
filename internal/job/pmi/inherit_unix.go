//go:build unix

package pmi

import (
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// inherit takes over a socket, so that this process's children do not get it.
// It leaves any other kind of descriptor alone.
func inherit(fd int) (net.Conn, error) {
	if _, err := unix.Getpeername(fd); err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), "pmi")
	defer f.Close()
	return net.FileConn(f)
}
