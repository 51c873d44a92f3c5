package tcp

import (
	"encoding/binary"
	"errors"
	"syscall"

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// maxWindow bounds how far one read looks past the current frame.
	maxWindow = 64 << 10
	// placeFrom is the least remainder of a Bulk frame that is read straight to
	// its place. Below it, a second copy is cheaper than more system calls.
	placeFrom = 8 << 10
	// A Bulk frame of longBulk bytes is likely to be followed by another, so a
	// read looks only far enough past it to find where that belongs.
	longBulk     = 32 << 10
	pastLongBulk = 256
)

type input struct {
	in         []byte // in[head:tail] is read but not delivered
	head, tail int
	missing    int // bytes that the frame at head lacks, if it must arrive whole

	// window is how far to read past the current frame. It widens whenever a
	// read fills it, since each read costs more than copying that much again.
	window int

	bulk     transport.Header // the next piece of the Bulk frame under way
	bulkLeft int
	longBulk bool
	staged   bool // its place has faulted, which the receiver finds out by copying
}

// receive delivers what is staged or else reads once, and reports whether there was work.
func (l *link) receive() bool {
	if l.head < l.tail && l.deliver() {
		return true
	}
	if l.head > 0 {
		l.head, l.tail = 0, copy(l.in, l.in[l.head:l.tail])
	}
	var place []byte
	if l.bulkLeft >= placeFrom && !l.staged {
		place = l.to.Place(l.bulk, l.bulkLeft)
	}
	room := l.tail + l.window
	switch {
	case len(place) == 0:
		room += l.missing + min(l.bulkLeft, maxFrame)
	case len(place) == l.bulkLeft && l.longBulk:
		room, l.window = l.tail+pastLongBulk, smallBuffer/4
	}
	if room > len(l.in) {
		grown := newBuffer(room)
		copy(grown, l.in[:l.tail])
		l.in = grown
	}

	first, second := l.in[l.tail:room], []byte(nil)
	if len(place) > 0 {
		first, second = place, first
	}
	n, err := l.stream.read(first, second)
	if n == 0 {
		if len(place) > 0 && errors.Is(err, syscall.EFAULT) {
			l.staged = true
			return true
		}
		if err == nil {
			err = l.writeErr
		}
		if err != nil {
			l.fail(lost(err))
		}
		return err != nil
	}

	if n > smallBuffer/2 {
		l.busy = true
	}
	placed := min(n, len(place))
	l.tail += n - placed
	if l.tail == room {
		l.window = min(4*l.window, maxWindow)
	}
	if placed == 0 || l.deliverPiece(place[:placed]) {
		l.deliver()
	}
	return true
}

// deliver hands over staged frames, and reports whether it did anything.
func (l *link) deliver() bool {
	from := l.head
	for more := true; more && l.head < l.tail; {
		staged := l.in[l.head:l.tail]
		if l.bulkLeft > 0 {
			n := min(l.bulkLeft, len(staged))
			l.head += n
			more = l.deliverPiece(staged[:n:n])
			continue
		}
		if len(staged) < headerSize {
			break
		}
		word := binary.LittleEndian.Uint64(staged)
		h := transport.Header{
			Op:  transport.Op(word),
			Aux: uint16(word >> 16),
			A:   binary.LittleEndian.Uint64(staged[8:]),
			B:   binary.LittleEndian.Uint64(staged[16:]),
		}
		bulk := h.Op&transport.Bulk != 0
		if word>>32 > maxFrame && (!bulk || word>>32 > maxGather) {
			l.fail(badHeader(word))
			return true
		}
		start, length := headerSize+int(uint8(word>>8)), int(word>>32)
		if end := start + length; end <= len(staged) {
			l.head, l.missing = l.head+end, 0
			more = l.to.Receive(h, staged[start:end:end])
		} else if !bulk {
			l.missing = end - len(staged)
			break
		} else if start <= len(staged) {
			l.head += start
			l.bulk, l.bulkLeft, l.longBulk, l.staged = h, length, length >= longBulk, false
		} else {
			break
		}
	}
	return l.head != from
}

func (l *link) deliverPiece(piece []byte) (more bool) {
	h := l.bulk
	l.bulk.B += uint64(len(piece))
	l.bulkLeft -= len(piece)
	return l.to.Receive(h, piece)
}
