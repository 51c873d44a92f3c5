package tcp

import (
	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/transport"
)

// CanSplice implements [transport.Splicer].
func (l *link) CanSplice() bool {
	_, plain := l.stream.(*socket)
	return plain
}

// Splice implements [transport.Splicer]. What the socket does not take is buffered, as by
// Gather. A socket that is broken looks full here, and the next write finds out why.
func (l *link) Splice(h transport.Header, from *file.Pipe, n int) bool {
	if l.stuck || l.writeErr != nil {
		l.refused = true
		return false
	}
	fd, before := l.stream.(*socket).fd, len(l.out)
	putHeader(l.header[:], h, n)
	l.header[1] = gatherHeader - headerSize
	l.grow(gatherHeader)
	l.out = append(l.out, l.header[:]...)
	l.expectMore()
	taken, _ := unix.SendmsgN(fd, l.out[l.sent:], nil, nil, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL|unix.MSG_MORE)
	if l.sent += max(0, taken); l.sent <= before {
		if l.out = l.out[:before]; l.sent == before {
			l.out, l.sent = l.out[:0], 0
		}
		l.refused = true
		l.stick()
		return false
	}
	if l.busy = true; l.sent == len(l.out) {
		l.out, l.sent = l.out[:0], 0
		n -= from.SpliceTo(fd, n)
	}
	if n > 0 {
		l.keepFrom(from, n)
	}
	return true
}

func (l *link) keepFrom(from *file.Pipe, n int) {
	l.grow(n)
	at := len(l.out)
	l.out = l.out[:at+n]
	if err := from.Drain(l.out[at:]); err != nil {
		// Half a frame has left, so the connection must end. The next read reports it.
		_ = unix.Shutdown(l.stream.(*socket).fd, unix.SHUT_RDWR)
		l.breakOutput(err)
	}
	l.stick()
}
