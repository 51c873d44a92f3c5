package tcp

import (
	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

func (s *socket) departure() transport.Departure { return socketDeparture(s.fd) }

// socketDeparture also leaves it to the kernel to repeat a tail that a silent
// path has swallowed, as for any socket. No reset comes over such a path.
func socketDeparture(fd int) transport.Departure {
	info, err := rawfd.TCPInfo(fd)
	if err != nil {
		return transport.InSystem
	}
	return departureFrom(fd, &info)
}

func departureFrom(fd int, info *unix.TCPInfo) transport.Departure {
	switch {
	case info.Snd_mss == 0: // gVisor leaves this and the counts below at zero, whatever is under way.
	case info.Unacked == 0 && info.Notsent_bytes == 0:
		return transport.Departed
	case info.Retransmits > 0 && info.Notsent_bytes < smallBuffer:
		setBackoff(fd, maxBackoff) // A socket without a process is dropped once its wait reaches the limit.
		return transport.Departed
	}
	return transport.InSystem
}

// widenInput lets the kernel acknowledge a stream's first window although this process
// is stopped. The kernel makes room for a low-water mark, and keeps it when the mark
// is lowered again. SO_RCVBUF would stop the buffer from growing with the path.
func widenInput(fd int) {
	const window = 5 << 18 // with the frames' headers
	if rawfd.SetOption(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, window) == nil {
		_ = rawfd.SetOption(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, 1) // it has just accepted the option
	}
}
