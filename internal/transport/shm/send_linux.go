package shm

import (
	"fmt"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/transport"
)

// The consumer still has a lap-old copy of each cache line, and a store must wait
// until it is given up. So the producer takes lines back ahead of time, several at
// once. It does so with real stores: some processors ignore a prefetch for writing
// when they share the line already.
const (
	slotsAhead = 8        // how far ahead slots are taken
	slotGroup  = 16       // and how many at a time
	dataGroup  = 16 << 10 // bytes taken at a time in a stream of short payloads
	maxTaken   = 12 << 10 // the longest payload whose lines are taken
)

// A producer fills the ring of this side's segment.
// Invariants: limit-sent <= slotCount and dataSent-dataFreed <= the size of data.
type producer struct {
	out                 *segment
	sent, limit         uint32 // frames so far, and how many are known to fit
	dataSent, dataFreed uint32

	bundle   bundle
	reserved int  // payload length between Reserve and Commit
	refused  bool // Writable is owed
	wanted   int  // the shortest payload refused

	lap        lap
	lapsSeen   uint32 // lapsBegun, when this link began its last
	narrowLaps int    // that are to follow this one
	fullRun    uint32 // the frames of the longest kind that have just followed each other
	lastFull   uint32 // sent, after the last of those

	filler     filler
	readAtData uint32 // frames received, at the last payload in data
	lastSent   int    // the length of that, until the next frame comes

	dataAtTick uint32
	dirty      bool // data has pages to give back
}

func (l *link) Send(h transport.Header, payload []byte) bool {
	n := len(payload)
	if n > maxInline || l.sent == l.limit || l.bundle.held != 0 {
		return l.sendSlowly(h, payload)
	}
	// The stores to a slot stay close together, with no call among them: if the
	// consumer's look comes in between, the cache line has to cross twice.
	s := &l.out.slots[l.sent%slotCount]
	switch {
	case n > 16:
		*(*[16]byte)(s.inline[:]) = [16]byte(payload)
		*(*[16]byte)(s.inline[(n-16)/2:]) = [16]byte(payload[(n-16)/2:])
		*(*[16]byte)(s.inline[n-16:]) = [16]byte(payload[n-16:])
	case n >= 8:
		*(*[8]byte)(s.inline[:]) = [8]byte(payload)
		*(*[8]byte)(s.inline[n-8:]) = [8]byte(payload[n-8:])
	case n > 0:
		copy(s.inline[:], payload)
	}
	l.publish(s, h, uint32(n))
	if l.peerSleeps() {
		l.wake(&l.out.asleep)
	}
	if l.sent%slotGroup == 0 {
		l.takeSlots()
	}
	return true
}

func (l *link) sendSlowly(h transport.Header, payload []byte) bool {
	room := l.Reserve(len(payload))
	if room == nil {
		return false
	}
	if len(payload) < streamFrom {
		copy(room, payload)
	} else {
		l.filler.fill(room, payload)
	}
	l.Commit(h)
	return true
}

func (l *link) Reserve(n int) []byte {
	if l.bundle.held != 0 {
		l.Flush()
	}
	if !l.fits(n) && (!l.refresh() || !l.fits(n)) {
		l.refuse(n)
		return nil
	}
	l.reserved = n
	if n <= maxInline {
		return l.out.slots[l.sent%slotCount].inline[:n:n]
	}
	start, _ := l.lap.place(l.dataSent, n)
	return l.out.data[offset(start):][:n:n]
}

func (l *link) Commit(h transport.Header) {
	n, length := l.reserved, uint32(l.reserved)
	if n > maxInline {
		length |= uint32(l.lap) << lapShift
	}
	l.publish(&l.out.slots[l.sent%slotCount], h, length)
	if l.peerSleeps() {
		l.wake(&l.out.asleep)
	}
	if l.sent%slotGroup == 0 {
		l.takeSlots()
	}
	if n <= maxInline {
		return
	}
	before := l.dataSent
	_, l.dataSent = l.lap.place(before, n)
	if n == maxFrame {
		l.countFullFrame()
	}
	if n >= longFrom && before/ringSize != l.dataSent/ringSize {
		l.beginLap()
	}
	if l.read == l.readAtData {
		if group := l.dataSent / dataGroup; n < longFrom && group != before/dataGroup {
			start, _ := l.lap.place((group+1)*dataGroup, n)
			l.takeData(start, start+dataGroup)
		}
		return
	}
	// In a conversation there is time to spare, and the next payload is likely to be as long.
	l.readAtData, l.lastSent = l.read, n
	if n < streamFrom || n <= maxTaken && !l.filler.streaming {
		l.takeData(l.lap.place(l.dataSent, n))
	}
}

// lapsBegun counts the laps of long payloads on all links of this process.
var lapsBegun atomic.Uint32

// startNarrow is for a ring that has no pages. Those of a wide lap take about as long to
// get as it saves on this many narrow ones.
func (l *link) startNarrow() { l.lap, l.narrowLaps = narrow, 1024 }

func (l *link) countFullFrame() {
	if l.sent != l.lastFull+1 {
		l.fullRun = 0
	}
	l.fullRun, l.lastFull = l.fullRun+1, l.sent
}

// beginLap keeps to narrow laps for a while whenever a crowd of other laps has come in between,
// or one message has gone on for long.
func (l *link) beginLap() {
	const crowd, longMessage, wary = 8, 8 << 20, 32
	begun := lapsBegun.Add(1)
	if l.lapsSeen != 0 && begun-l.lapsSeen > crowd || l.lastFull == l.sent && l.fullRun >= longMessage/maxFrame {
		l.narrowLaps = max(l.narrowLaps, wary)
	}
	if l.lapsSeen, l.lap = begun, wide; l.narrowLaps > 0 {
		l.lap = narrow
		l.narrowLaps--
	}
}

// takeData clears whole lines, since a long run of those is taken without being fetched.
func (l *link) takeData(start, end uint32) {
	if end-l.dataFreed <= ringSize {
		clear(l.out.data[offset(start):][:end-start])
	}
}

// expectAnswer takes the lines that the peer is watching for this side's next
// frame, so that they cross while the receiver works.
func (l *link) expectAnswer() {
	if l.sent != l.limit {
		l.out.slots[l.sent%slotCount].a = 0
	}
	if n := l.lastSent; n > 0 && n <= maxWatched {
		l.takeData(l.lap.place(l.dataSent, n))
	}
	l.lastSent = 0
}

// publish hands the next slot, and the payload that is in place, to the consumer.
func (l *link) publish(s *slot, h transport.Header, length uint32) {
	s.a, s.b = h.A, h.B
	cpu.StoreRelease64(&s.word, uint64(h.Op)|uint64(stamp(l.sent))<<8|uint64(h.Aux)<<16|uint64(length)<<32)
	l.sent++
}

// peerSleeps must follow publish.
func (l *link) peerSleeps() bool {
	cpu.Fence() // pairs with Arm
	return atomic.LoadUint32(&l.out.asleep) != 0
}

func (l *link) takeSlots() {
	if l.limit-l.sent < slotsAhead+slotGroup {
		return
	}
	for i, slots := uint32(0), &l.out.slots; i < slotGroup; i++ {
		slots[(l.sent+slotsAhead+i)%slotCount].a = 0
	}
}

func (l *link) fits(n int) bool {
	if n <= maxInline {
		return l.sent != l.limit
	}
	_, end := l.lap.place(l.dataSent, n)
	return l.sent != l.limit && end-l.dataFreed <= ringSize
}

// refresh learns how far the consumer has come, and reports whether the link is sound.
func (l *link) refresh() bool {
	if l.err != nil {
		return false
	}
	// Pairs with the store in tell: the consumer has finished with what it counts.
	consumed := atomic.LoadUint64(&l.out.consumed)
	slots, data := uint32(consumed), uint32(consumed>>32)
	if l.sent-slots > slotCount || l.dataSent-data > ringSize {
		l.breakWith(fmt.Errorf("%w: shm: it claims to have read %d frames and %d bytes, of %d and %d",
			transport.ErrProtocol, slots, data, l.sent, l.dataSent))
		return false
	}
	l.limit, l.dataFreed = slots+slotCount, data
	return true
}

func (l *link) refuse(n int) {
	if l.err != nil {
		return
	}
	if !l.refused || n < l.wanted {
		l.wanted = n
	}
	l.refused, l.chores = true, true
	l.heat()
}

// offerRoom calls Writable if a refused frame now fits, and reports whether anything happened.
func (l *link) offerRoom() bool {
	if !l.refresh() {
		return true
	}
	if !l.fits(l.wanted) {
		return false
	}
	l.refused, l.chores = false, false
	l.to.Writable()
	return true
}
