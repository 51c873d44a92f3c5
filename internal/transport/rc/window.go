package rc

import (
	"encoding/binary"

	"github.com/weft-hpc/weft/internal/transport"
)

// A message is a frame or a pure grant. Numbers are little-endian.
//
//	frame       | control | Op | Aux (2) | mark (4) | A (8) | B (8) | payload |
//	pure grant  | control |
//
//	control     | grant | hard request | soft request | message id (5 bits) |
//
// A frame has at most one request bit, and a pure grant has all three bits. The
// only message id so far is zero. The mark is the one in the receiver's address.
const (
	softRequest = 1 << 5
	hardRequest = 1 << 6
	grant       = 1 << 7
	pureGrant   = softRequest | hardRequest | grant

	markOffset = 4
	headerSize = 24
	maxFrame   = transport.MinFrame
	maxMessage = headerSize + maxFrame
)

// putHeader leaves the control byte for the moment of posting.
func putHeader(b []byte, h transport.Header, mark uint32) {
	_ = b[headerSize-1]
	b[1] = byte(h.Op)
	binary.LittleEndian.PutUint16(b[2:], h.Aux)
	binary.LittleEndian.PutUint32(b[markOffset:], mark)
	binary.LittleEndian.PutUint64(b[8:], h.A)
	binary.LittleEndian.PutUint64(b[16:], h.B)
}

func header(b []byte) transport.Header {
	_ = b[headerSize-1]
	return transport.Header{
		Op:  transport.Op(b[1]),
		Aux: binary.LittleEndian.Uint16(b[2:]),
		A:   binary.LittleEndian.Uint64(b[8:]),
		B:   binary.LittleEndian.Uint64(b[16:]),
	}
}

// A window is one link's flow control, in frames.
//
// A grant restores the window as far as the frame that asked for it, so a sender
// is never more than size frames ahead. It needs no number for that: at most one
// request of each kind is open, a grant on a frame answers the soft one, and a
// pure grant answers the hard one and any soft one before it.
type window struct {
	size       uint64 // zero: switched off
	sent, read uint64 // frames sent, and how many of them the peer is known to have read
	soft, hard uint64 // the frame that carried the open request, counted from 1, or zero

	oweGrant, owePure bool // what the peer has asked for
}

func (w *window) left() uint64 { return w.size - (w.sent - w.read) }

func (w *window) open() bool { return w.size == 0 || w.left() > 0 }

// send takes one frame from an open window, and returns its control byte.
func (w *window) send(c *[numCounters]uint64) (control byte) {
	if w.oweGrant {
		w.oweGrant = false
		control = grant
		c[grantsSent]++
	}
	if w.size == 0 {
		return control
	}
	w.sent++
	switch left := w.left(); {
	case left > w.size/2:
	case left <= w.size/4 && w.hard == 0:
		w.hard = w.sent
		control |= hardRequest
		c[hardSent]++
	case left > w.size/4 && w.soft == 0:
		w.soft = w.sent
		control |= softRequest
		c[softSent]++
	}
	return control
}

// receive applies a message's control byte, and reports whether it was legal.
func (w *window) receive(control byte, c *[numCounters]uint64) bool {
	if control == pureGrant {
		if w.hard == 0 {
			return false
		}
		if w.soft < w.hard {
			w.soft = 0
		}
		w.read, w.hard = max(w.read, w.hard), 0
		c[pureGrantsReceived]++
		return true
	}
	if control&grant != 0 {
		if w.soft == 0 {
			return false
		}
		w.read, w.soft = max(w.read, w.soft), 0
		c[grantsReceived]++
	}
	switch control &^ grant {
	case 0:
	case softRequest:
		w.oweGrant = true
		c[softReceived]++
	case hardRequest:
		w.oweGrant, w.owePure = false, true
		c[hardReceived]++
	default:
		return false
	}
	return true
}
