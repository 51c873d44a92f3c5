package shm

import (
	"fmt"
	"sync/atomic"
	"unsafe" // for addresses to prefetch

	"github.com/weft-hpc/weft/internal/base/cpu"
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
	// for lagPauses, as long as that lets lagFrames gather. An answer offsets only
	// so many frames, since a stream's receiver sends credit now and then.
	streamAfter  = 64
	lagPauses    = 160
	lagFrames    = 8
	answerWeight = 16

	// maxWatched is the longest payload whose like is awaited in data as well as in
	// its slot. For longer ones that gains on distant cores and loses on near ones.
	maxWatched = 256
)

// A consumer drains the ring of the peer's segment.
type consumer struct {
	in                 *segment
	read, dataRead     uint32
	toldRead, toldData uint32
	inBundle           int    // It is how much of the next slot's bundle has been delivered.
	dataAtBatch        uint32 // dataRead, when this poll began

	// What read and sent were when the ring was last found empty.
	readAtEmpty, sentAtEmpty uint32
	oneWay                   uint32 // frames that have come, less the weight of those sent
	sentAtFrame              uint32 // sent, at the last delivery
	lagged                   bool

	lastLength, watched int // of the last payload in data, and what idle polls prefetch
}

// deliver hands over a batch of frames, the first of which has the given word.
func (l *link) deliver(word uint64) {
	if l.sent != l.sentAtFrame {
		l.sentAtFrame = l.sent
		l.expectAnswer()
	}
	if l.armed {
		// A poll that has work keeps the link hot, so no doorbell is needed.
		l.armed = false
		cpu.StoreRelease32(&l.in.asleep, 0)
	}
	l.dataAtBatch = l.dataRead
	for s := &l.in.slots[l.read%slotCount]; ; {
		var more bool
		h := transport.Header{Op: transport.Op(word), Aux: uint16(word >> 16), A: s.a, B: s.b}
		if length := word >> 32; length <= maxInline {
			more = l.to.Receive(h, s.inline[:length:length])
		} else if length == bundleMark {
			if !l.deliverBundle(h.A) {
				return
			}
		} else if length &^= 1 << lapShift; maxInline < length && length <= maxFrame {
			more = l.deliverData(h, int(length), lap(word>>(32+lapShift)))
		} else {
			l.fail(fmt.Errorf("%w: shm frame of %d bytes", transport.ErrProtocol, length))
			return
		}
		read := l.read + 1
		if l.read = read; read%tellFrames == 0 {
			l.tell()
			if read%batchFrames == 0 {
				return
			}
		} else if l.dataRead-l.toldData >= tellBytes {
			l.tell()
		}
		if !more {
			return
		}
		s = &l.in.slots[read%slotCount]
		if word = atomic.LoadUint64(&s.word); uint8(word>>8) != stamp(read) {
			return
		}
	}
}

func (l *link) deliverData(h transport.Header, length int, p lap) (more bool) {
	var start uint32
	start, l.dataRead = p.place(l.dataRead, length)
	l.lastLength = length
	return l.to.Receive(h, l.in.data[offset(start):][:length:length]) && l.dataRead-l.dataAtBatch < batchBytes
}

// caughtUp lets a streaming producer get ahead again. Each look at the slot that
// it is about to write costs it a cache miss, which is worth several frames.
func (l *link) caughtUp() {
	run := l.read - l.readAtEmpty
	if l.lagged && run < lagFrames {
		l.oneWay = 0
	} else {
		balance := int64(l.oneWay) + int64(run) - answerWeight*int64(l.sent-l.sentAtEmpty)
		l.oneWay = uint32(min(max(balance, 0), 2*streamAfter))
	}
	l.watched = 0
	if l.lastLength <= maxWatched && run == 1 && l.sent != l.sentAtEmpty { // a conversation, not a stream
		l.watched = l.lastLength
	}
	l.readAtEmpty, l.sentAtEmpty, l.lastLength = l.read, l.sent, 0
	if l.lagged = l.oneWay >= streamAfter; l.lagged {
		for range lagPauses {
			cpu.Pause()
		}
	}
}

// watchData asks for the lines of the next payload, so that they cross together
// with its slot and not after it.
func (l *link) watchData() {
	start, _ := narrow.place(l.dataRead, l.watched)
	cpu.PrefetchRead(unsafe.Pointer(&l.in.data[offset(start)]), l.watched)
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
