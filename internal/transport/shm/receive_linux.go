package shm

import (
	"fmt"
	"sync/atomic"
	"unsafe" // for addresses to prefetch

	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// The producer is told of progress after this many frames or bytes. Both are
	// small parts of the ring, so a producer that lacks room is always told.
	tellFrames = 32
	tellBytes  = 16 << 10

	// One poll delivers at most this many frames, and stops at this many bytes.
	batchFrames = 64
	batchBytes  = 128 << 10

	// After streamAfter frames with no answer, a consumer that catches up waits
	// for lagPauses, as long as that lets lagFrames gather.
	streamAfter = 64
	lagPauses   = 40
	lagFrames   = 4

	// maxWatched is the longest payload whose like is awaited in data as well as in
	// its slot. For longer ones that gains on distant cores and loses on near ones.
	maxWatched = 256
)

// A consumer drains the ring of the peer's segment.
type consumer struct {
	in                 *segment
	read, dataRead     uint32
	toldRead, toldData uint32

	// What read and sent were when the ring was last found empty.
	readAtEmpty, sentAtEmpty uint32
	oneWay                   uint32 // frames that have come since this side sent one
	sentAtFrame              uint32 // sent, at the last delivery
	lagged                   bool

	lastLength, watched int // of the last payload in data, and what idle polls prefetch
}

// deliver hands over a batch of frames, the first of which has the given word.
func (l *link) deliver(word uint64) {
	in, dataFrom := l.in, l.dataRead
	if l.armed {
		// A poll that has work keeps the link hot, so no doorbell is needed.
		l.armed = false
		cpu.StoreRelease32(&in.asleep, 0)
	}
	if l.sent != l.sentAtFrame && word>>32 <= maxWatched {
		// This side has been answering, and so will soon want its next slot,
		// which the peer is watching. It can cross while the receiver works.
		l.sentAtFrame = l.sent
		cpu.PrefetchWrite(unsafe.Pointer(&l.out.slots[l.sent%slotCount]), 1)
	}
	for left := batchFrames; ; left-- {
		s := &in.slots[l.read%slotCount]
		var payload []byte
		switch length := word >> 32; {
		case length <= maxInline:
			payload = s.inline[:length:length]
		case length <= maxFrame:
			var start uint32
			start, l.dataRead = placeData(l.dataRead, int(length))
			payload = in.data[start%dataSize:][:length:length]
			l.lastLength = int(length)
		default:
			l.fail(fmt.Errorf("%w: shm frame of %d bytes", transport.ErrProtocol, length))
			return
		}
		more := l.to.Receive(transport.Header{Op: transport.Op(word), Aux: uint16(word >> 16), A: s.a, B: s.b}, payload)
		l.read++
		if l.read-l.toldRead >= tellFrames || l.dataRead-l.toldData >= tellBytes {
			l.tell()
		}
		if !more || left == 1 || l.dataRead-dataFrom >= batchBytes {
			return
		}
		if word = atomic.LoadUint64(&in.slots[l.read%slotCount].word); uint8(word>>8) != stamp(l.read) {
			return
		}
	}
}

// caughtUp lets a streaming producer get ahead again. Each look at the slot that
// it is about to write costs it a cache miss, which is worth several frames.
func (l *link) caughtUp() {
	run := l.read - l.readAtEmpty
	if l.sent != l.sentAtEmpty || l.lagged && run < lagFrames {
		l.oneWay = 0
	} else {
		l.oneWay = min(l.oneWay+run, streamAfter)
	}
	l.watched = 0
	if l.lastLength <= maxWatched && run == 1 && l.sent != l.sentAtEmpty { // a conversation, not a stream
		l.watched = l.lastLength
	}
	l.readAtEmpty, l.sentAtEmpty, l.lastLength = l.read, l.sent, 0
	if l.lagged = l.oneWay == streamAfter && run > 1; l.lagged {
		for range lagPauses {
			cpu.Pause()
		}
	}
}

// watchData asks for the lines of the next payload, so that they cross together
// with its slot and not after it.
func (l *link) watchData() {
	start, _ := placeData(l.dataRead, l.watched)
	cpu.PrefetchRead(unsafe.Pointer(&l.in.data[start%dataSize]), l.watched)
}

// tell gives what has been read back to the producer.
func (l *link) tell() {
	l.toldRead, l.toldData = l.read, l.dataRead
	cpu.StoreRelease64(&l.in.consumed, uint64(l.read)|uint64(l.dataRead)<<32)
	cpu.Fence() // pairs with Arm
	if atomic.LoadUint32(&l.in.wantRoom) != 0 {
		l.wake(&l.in.wantRoom)
	}
}
