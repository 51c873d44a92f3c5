package tcp

import (
	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
)

func socketDeparture(fd int) transport.Departure {
	if n, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_NWRITE); err == nil && n == 0 {
		return transport.Departed
	}
	return transport.InSystem
}

func widenInput(int) {}
