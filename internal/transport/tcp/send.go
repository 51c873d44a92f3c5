package tcp

import (
	"math/bits"

	"github.com/weft-hpc/weft/internal/transport"
)

// flushAt is how much output gathers before it is written unasked. The buffer
// holds less than this plus one frame.
const flushAt = 64 << 10

const corkAt = 2

type output struct {
	out      []byte // out[sent:] waits to be written
	sent     int
	reserved int   // payload length between Reserve and Commit
	stuck    bool  // the stream is full, and polls carry on the flush
	held     bool  // the stream has taken bytes that it has yet to write
	unasked  int   // writes since the last Flush
	refused  bool  // Writable is owed
	writeErr error // reported once the input is used up

	// Scratch for a write. It holds the caller's memory only during Gather.
	parts  [maxParts + 2][]byte
	header [gatherHeader]byte
}

func (l *link) Send(h transport.Header, payload []byte) bool {
	at, size := len(l.out), headerSize+len(payload)
	if at >= flushAt || size > cap(l.out)-at {
		if !l.makeRoom(size) {
			return false
		}
		at = len(l.out)
	}
	l.out = l.out[:at+size]
	frame := l.out[at:]
	putHeader(frame, h, len(payload))
	if len(payload) == 8 {
		*(*[8]byte)(frame[headerSize:]) = [8]byte(payload) // spares the call that copy makes
	} else {
		copy(frame[headerSize:], payload)
	}
	return true
}

func (l *link) Reserve(n int) []byte {
	if !l.makeRoom(headerSize + n) {
		return nil
	}
	l.reserved = n
	at := len(l.out) + headerSize
	return l.out[at : at+n : at+n]
}

func (l *link) Commit(h transport.Header) {
	at := len(l.out)
	l.out = l.out[:at+headerSize+l.reserved]
	putHeader(l.out[at:], h, l.reserved)
}

// makeRoom lets out be extended by size bytes, or records a refusal.
func (l *link) makeRoom(size int) bool {
	if len(l.out) >= flushAt && !l.stuck {
		l.expectMore()
		l.flush()
	}
	if len(l.out) >= flushAt || l.writeErr != nil {
		l.refused = true
		return false
	}
	l.grow(size)
	return true
}

func (l *link) grow(size int) {
	if need := len(l.out) + size; need > cap(l.out) {
		l.out = append(newBuffer(need)[:0], l.out...)
	}
}

// bufferSize rounds up, so that a buffer is replaced only a few times.
func bufferSize(need int) int {
	if need > flushAt {
		return (need + flushAt - 1) / flushAt * flushAt
	}
	return max(smallBuffer, 1<<bits.Len(uint(need-1)))
}

// expectMore precedes a write that no Flush has asked for. From the second in a
// row on, the stream may keep each write's last bytes for the next one's packet.
func (l *link) expectMore() {
	if l.unasked++; l.unasked == corkAt {
		l.stream.cork(true)
		l.heat()
	}
}

func (l *link) uncork() {
	if l.unasked >= corkAt {
		l.stream.cork(false)
	}
	l.unasked = 0
}

func (l *link) Flush() {
	l.flush()
	l.uncork()
}

func (l *link) flush() {
	if !l.unwritten() || l.stuck {
		return
	}
	l.parts[0] = l.out[l.sent:]
	l.write(l.parts[:1])
	l.parts[0] = nil
	if l.unwritten() {
		l.stick()
	}
}

func (l *link) unwritten() bool { return len(l.out) > 0 || l.held }

// write offers parts, which begin with whatever is buffered, and returns how
// many bytes beyond the buffered ones were taken.
func (l *link) write(parts [][]byte) int {
	n, held, err := l.stream.write(parts)
	if l.held = held; err != nil {
		l.breakOutput(err)
		l.stream.notify() // what the peer sent before it went must be read first
		l.heat()
		return 0
	}
	if n > smallBuffer {
		l.busy = true
	}
	l.sent += n
	beyond := l.sent - len(l.out)
	if beyond < 0 {
		return 0
	}
	l.out, l.sent = l.out[:0], 0
	return beyond
}

func (l *link) Gather(h transport.Header, parts [][]byte) bool {
	if l.stuck || l.writeErr != nil {
		l.refused = true
		return false
	}
	length := 0
	for _, p := range parts {
		length += len(p)
	}
	putHeader(l.header[:], h, length)
	l.header[1] = gatherHeader - headerSize
	l.expectMore()
	all := append(append(l.parts[:0], l.out[l.sent:], l.header[:]), parts...)
	taken := l.write(all)
	switch {
	case taken == 0:
		l.refused = true
		l.stick()
	case taken < gatherHeader+length:
		l.keep(all[1:], taken, gatherHeader+length-taken)
		l.stick()
	case l.held:
		l.stick()
	}
	clear(all)
	return taken > 0
}

// keep buffers the size bytes of parts that follow the first skip.
func (l *link) keep(parts [][]byte, skip, size int) {
	l.grow(size)
	for _, p := range parts {
		n := min(skip, len(p))
		skip -= n
		l.out = append(l.out, p[n:]...)
	}
}

// stick leaves the rest of the output to later polls.
func (l *link) stick() {
	l.stuck = l.writeErr == nil
	l.heat()
}

// resume carries on a stuck flush, and reports whether it tried.
func (l *link) resume() bool {
	if !l.stream.writable() {
		return false
	}
	l.stuck = false
	l.flush()
	if l.refused && !l.stuck && l.writeErr == nil {
		l.refused = false
		l.to.Writable()
	}
	return true
}

func (l *link) breakOutput(err error) {
	l.out, l.sent, l.unasked, l.stuck, l.held, l.writeErr = nil, 0, 0, false, false, err
}
