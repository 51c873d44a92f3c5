package shm

// A bundle is several short frames that take one slot, and so one fence and few cache
// lines. The producer gathers them in its own memory. The slot's length is bundleMark, and
// its A is how many bytes it takes in data, on a narrow lap.
// Each frame in there is a record:
//
//	0     1      3        5     8     16
//	| op  | aux  | length |  B  |  A  | payload, padded to a multiple of 8

import (
	"encoding/binary"
	"fmt"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	bundleMark = 1 << 30
	// A bundle has room for about bundleFrames frames, within these bounds.
	bundleFrames, minBundle, maxBundle = 32, 2 << 10, 16 << 10

	// Without a fast string copy, a longer payload loses more by its second copy than it gains.
	maxSlowlyBundled = 1 << 10

	maxBundledB  = 1<<24 - 1
	recordHeader = 16
)

type bundle struct {
	held  int
	bytes *[maxBundle]byte // It is made on first use.
}

func recordSize(length int) int { return recordHeader + (length+7)&^7 }

// Defer implements [transport.Deferrer].
func (l *link) Defer(h transport.Header, payload []byte) bool {
	n, b := len(payload), &l.bundle
	if n > transport.MaxDeferred || n > maxSlowlyBundled && !cpu.FastStrings || h.B > maxBundledB {
		return false
	}
	size := recordSize(n)
	if (b.held == 0 || b.held+size > min(max(minBundle, bundleFrames*size), maxBundle)) && !l.beginBundle() {
		return false
	}
	record := b.bytes[b.held:]
	binary.NativeEndian.PutUint64(record, uint64(h.Op)|uint64(h.Aux)<<8|uint64(n)<<24|h.B<<40)
	binary.NativeEndian.PutUint64(record[8:], h.A)
	copy(record[recordHeader:], payload)
	b.held += size
	return true
}

// beginBundle makes sure of the room for a bundle, so that Flush cannot fail.
func (l *link) beginBundle() bool {
	l.Flush()
	if l.bundle.bytes == nil {
		l.bundle.bytes = new([maxBundle]byte)
	}
	return l.bundleFits() || l.refresh() && l.bundleFits()
}

func (l *link) bundleFits() bool {
	_, end := narrow.place(l.dataSent, maxBundle)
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
	start, l.dataSent = narrow.place(l.dataSent, used)
	cpu.CopyShared(l.out.data[offset(start):], l.bundle.bytes[:used])
	l.publish(&l.out.slots[l.sent%slotCount], transport.Header{A: uint64(used)}, bundleMark)
	if l.peerSleeps() {
		l.wake(&l.out.asleep)
	}
}

// deliverBundle hands over the frames of a bundle, from where the last poll stopped. It
// reports whether that was all, and the slot is done with.
func (l *link) deliverBundle(used uint64) (done bool) {
	size := int(min(used, maxBundle))
	start, end := narrow.place(l.dataRead, size)
	records := l.in.data[offset(start):][:size]
	for more := true; uint64(l.inBundle) < used; {
		if !more {
			return false
		}
		at := l.inBundle
		var word uint64
		if at+recordHeader <= size {
			word = binary.NativeEndian.Uint64(records[at:])
		}
		n := int(uint16(word >> 24))
		l.inBundle += recordSize(n)
		if l.inBundle > size {
			l.fail(fmt.Errorf("%w: shm: a frame reaches beyond its bundle", transport.ErrProtocol))
			return false
		}
		h := transport.Header{Op: transport.Op(word), Aux: uint16(word >> 8), A: binary.NativeEndian.Uint64(records[at+8:]), B: word >> 40}
		more = l.to.Receive(h, records[at+recordHeader:][:n:n])
	}
	l.inBundle, l.dataRead = 0, end
	return true
}
