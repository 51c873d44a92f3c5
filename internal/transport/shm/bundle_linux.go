package shm

// A bundle is several short frames that take one slot, and so one fence and few cache
// lines. The producer gathers them in its own memory. The slot's length is bundleMark, and
// its A is how many bytes are used of the bundleSize that it takes in data, on a narrow lap.
// Each frame in there is a record:
//
//	0     1        2      4     8     16
//	| op  | length | aux  |  B  |  A  | payload, padded to a multiple of 8

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	bundleMark   = 1 << 30
	bundleSize   = 2048
	recordHeader = 16
)

type bundle struct {
	held  int
	bytes *[bundleSize]byte // It is made on first use.
}

func recordSize(length int) int { return recordHeader + (length+7)&^7 }

// Defer implements [transport.Deferrer].
func (l *link) Defer(h transport.Header, payload []byte) bool {
	n, b := len(payload), &l.bundle
	if n > transport.MaxDeferred || h.B > math.MaxUint32 {
		return false
	}
	if (b.held == 0 || b.held+recordSize(n) > bundleSize) && !l.beginBundle() {
		return false
	}
	record := b.bytes[b.held:]
	binary.NativeEndian.PutUint64(record, uint64(h.Op)|uint64(n)<<8|uint64(h.Aux)<<16|h.B<<32)
	binary.NativeEndian.PutUint64(record[8:], h.A)
	copy(record[recordHeader:], payload)
	b.held += recordSize(n)
	return true
}

// beginBundle makes sure of the room for a bundle, so that Flush cannot fail.
func (l *link) beginBundle() bool {
	l.Flush()
	if l.bundle.bytes == nil {
		l.bundle.bytes = new([bundleSize]byte)
	}
	return l.bundleFits() || l.refresh() && l.bundleFits()
}

func (l *link) bundleFits() bool {
	_, end := narrow.place(l.dataSent, bundleSize)
	return l.sent != l.limit && end-l.dataFreed <= ringSize
}

// Flush publishes the bundle, if there is one.
func (l *link) Flush() {
	used := l.bundle.held
	l.bundle.held = 0
	if used == 0 || l.err != nil {
		return
	}
	var start uint32
	start, l.dataSent = narrow.place(l.dataSent, bundleSize)
	copy(l.out.data[offset(start):], l.bundle.bytes[:used])
	l.publish(&l.out.slots[l.sent%slotCount], transport.Header{A: uint64(used)}, bundleMark)
	if l.peerSleeps() {
		l.wake(&l.out.asleep)
	}
}

// deliverBundle hands over the frames of a bundle, from where the last poll stopped. It
// reports whether that was all, and the slot is done with.
func (l *link) deliverBundle(used uint64) (done bool) {
	start, end := narrow.place(l.dataRead, bundleSize)
	records := l.in.data[offset(start):][:bundleSize]
	for more := true; uint64(l.inBundle) < used; {
		if !more {
			return false
		}
		at := l.inBundle
		word := binary.NativeEndian.Uint64(records[min(at, bundleSize-recordHeader):])
		n := int(uint8(word >> 8))
		l.inBundle += recordSize(n)
		if l.inBundle > bundleSize || uint64(l.inBundle) > used {
			l.fail(fmt.Errorf("%w: shm: a frame reaches beyond its bundle", transport.ErrProtocol))
			return false
		}
		h := transport.Header{Op: transport.Op(word), Aux: uint16(word >> 16), A: binary.NativeEndian.Uint64(records[at+8:]), B: word >> 32}
		more = l.to.Receive(h, records[at+recordHeader:][:n:n])
	}
	l.inBundle, l.dataRead = 0, end
	return true
}
