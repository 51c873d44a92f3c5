package bond

import (
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// Less than this follows what went before on the same lane, where it cannot overtake.
	stripeFrom = 16 << 10
	// A backlog is dealt out in chunks of these sizes, and leaves unasked from minChunk on.
	minChunk = 64 << 10
	maxChunk = 256 << 10
)

type output struct {
	outbox    outbox
	awaited   uint64  // where the last record ends that is not a keepalive
	carriers  []*lane // those that are up and have the best role
	swift     []*lane // those of them that data may take now
	favourite *lane   // the one for small messages, which stays hot
	current   *lane   // the one that took the last bytes
	filling   bool    // more is about to be written, so a lane may keep the end of a packet
	unflushed *lane   // has done so
	refused   bool    // Writable is owed

	reserved []byte // between Reserve and Commit
	scratch  []byte // stands in for room that is not in one piece
}

func (b *Bond) chooseCarriers() {
	b.carriers, b.current, b.favourite = b.carriers[:0], nil, nil
	if b.device != nil {
		b.device.keys.forget()
	}
	for role := Carrier; role < Watch && len(b.carriers) == 0; role++ {
		for i := range b.slots {
			if l := b.slots[i].lane; l != nil && b.opt.Slots[i] == role {
				b.carriers = append(b.carriers, l)
			}
		}
	}
	b.chooseSwift()
}

// room reports whether the stream takes a record with n bytes of payload.
func (b *Bond) room(n int) bool {
	if b.err == nil && b.outbox.room(headerSize+n) {
		return true
	}
	b.refused = true
	return false
}

// write appends a record, if there is room.
func (b *Bond) write(k kind, h transport.Header, payload []byte) bool {
	if !b.room(len(payload)) {
		return false
	}
	b.outbox.appendHeader(record{h, k, len(payload)})
	b.outbox.append(payload)
	if k != kindFrame || h.Op != b.opt.Keepalive {
		b.wrote()
	}
	return true
}

func (b *Bond) wrote() {
	b.awaited = b.outbox.end
	if b.outbox.end-b.outbox.assigned >= minChunk {
		b.filling = len(b.swift) == 1
		b.deal()
		b.filling = false
	}
}

// Send implements [transport.Link].
func (b *Bond) Send(h transport.Header, payload []byte) bool {
	if b.holds() {
		return b.hold(h, payload)
	}
	return b.write(kindFrame, h, payload)
}

// holds reports whether a frame must wait for earlier RDMA operations.
func (b *Bond) holds() bool { return b.device != nil && b.device.holds() }

func (b *Bond) hold(h transport.Header, parts ...[]byte) bool {
	if !b.device.admits() {
		return false
	}
	b.device.hold(heldRecord{header: h, payload: slices.Concat(parts...)})
	return true
}

// Reserve implements [transport.Link].
func (b *Bond) Reserve(n int) []byte {
	switch held := b.holds(); {
	case held && !b.device.admits(), !held && !b.room(n):
		return nil
	case !held:
		b.reserved = b.outbox.run(b.outbox.end+headerSize, n)
	}
	if len(b.reserved) < n {
		if b.scratch == nil {
			b.scratch = make([]byte, maxFrame)
		}
		b.reserved = b.scratch[:n:n]
	}
	return b.reserved
}

// Commit implements [transport.Link].
func (b *Bond) Commit(h transport.Header) {
	payload := b.reserved
	b.reserved = nil
	if b.scratch != nil && &payload[0] == &b.scratch[0] {
		b.Send(h, payload) // for which Reserve has found room
		return
	}
	b.outbox.appendHeader(record{h, kindFrame, len(payload)})
	b.outbox.end += uint64(len(payload))
	b.wrote()
}

// Gather implements [transport.Link]. It copies too, since the frame may have to be sent again.
func (b *Bond) Gather(h transport.Header, parts [][]byte) bool {
	if b.holds() {
		return b.hold(h, parts...)
	}
	n := 0
	for _, p := range parts {
		n += len(p)
	}
	if !b.room(n) {
		return false
	}
	b.outbox.appendHeader(record{h, kindFrame, n})
	for _, p := range parts {
		b.outbox.append(p)
	}
	b.wrote()
	return true
}

// Flush implements [transport.Link].
func (b *Bond) Flush() {
	if b.resting() && b.waiting() {
		b.wake()
	}
	if b.err == nil && b.outbox.flushed != b.outbox.end {
		b.outbox.flushed = b.outbox.end
		b.deal()
	}
	if l := b.unflushed; l != nil && !l.dead {
		l.Link.Flush()
	}
	b.unflushed = nil
}

// pump gives each lane what it is owed, and then more.
func (b *Bond) pump() {
	if b.err != nil {
		return
	}
	for i := range b.slots {
		if l := b.slots[i].lane; l != nil {
			l.push()
		}
	}
	b.deal()
}

// unrefuse calls Writable if it is owed and the stream has moved, and reports whether it did.
func (b *Bond) unrefuse() bool {
	o := &b.outbox
	if !b.refused || b.err != nil || b.device != nil && b.device.full() ||
		o.end-o.assigned >= maxBacklog || o.live().len() > Window-headerSize-maxGather {
		return false
	}
	b.refused = false
	b.to.Writable()
	return true
}

// deal hands out what is due. It stops when the lane that would deliver the next
// chunk soonest is full, since a slower one would only hold up all that follows.
func (b *Bond) deal() {
	for len(b.swift) > 0 {
		n := b.outbox.due().len()
		if n == 0 {
			return
		}
		var now time.Duration
		l, trial := b.current, false
		switch {
		case len(b.swift) == 1:
			l, n = b.swift[0], min(n, maxGather+stripeFrom-1)
		case n >= stripeFrom:
			now, n = b.now(), min(n, max(n/len(b.swift), minChunk), maxChunk)
			l = soonest(b.swift, n, now, func(l *lane) *gauge { return &l.gauge })
			trial = b.suspect(l, now)
			if trial {
				n = min(n, minChunk)
			}
			b.checkSoon(now, checkEvery)
		case l == nil, b.outbox.acked == b.outbox.assigned:
			l = b.favourite
		}
		if l.blocked || l.todo.len() > 0 {
			return
		}
		b.current, l.todo = l, b.outbox.assign(n)
		l.gauge.start(n, b.now)
		l.push()
		if trial {
			b.sideline(l, now)
			l.ask(now)
			l.push()
		}
		if b.refused {
			b.handle.Heat()
		}
	}
}

// soonest returns the lane that would deliver n more bytes first.
func soonest(lanes []*lane, n int, now time.Duration, gaugeOf func(*lane) *gauge) *lane {
	best, least := lanes[0], gaugeOf(lanes[0]).eta(n, now)
	for _, l := range lanes[1:] {
		if eta := gaugeOf(l).eta(n, now); eta < least {
			best, least = l, eta
		}
	}
	return best
}

// push offers the link an acknowledgement if one is owed, and the lane's chunk.
func (l *lane) push() {
	if l.blocked || !l.ackOwed && l.todo.len() == 0 {
		return
	}
	b := l.bond
	if l.ackOwed && l.Link.Send(transport.Header{Op: opAck, Aux: l.ackFlags, A: b.inbox.delivered, B: l.received}, nil) {
		l.ackOwed, l.ackFlags, l.told, b.toldDelivered = false, 0, l.received, b.inbox.delivered
	}
	// The peer may have had the first copy of what is sent again, which the ring then no longer holds.
	rest := l.todo.after(b.outbox.acked)
	l.gauge.flying -= l.todo.len() - rest.len()
	for l.todo = rest; !l.ackOwed && l.todo.len() > 0; {
		n := l.offer()
		if n == 0 {
			break
		}
		sent := span{l.todo.from, l.todo.from + uint64(n)}
		l.ledger.add(sent, b.outbox.acked)
		l.slot.Sent += uint64(n)
		l.todo.from = sent.to
	}
	l.blocked = l.ackOwed || l.todo.len() > 0
	if b.filling {
		b.unflushed = l
	} else {
		l.Link.Flush()
	}
}

// offer sends the start of the chunk in one frame, and returns how much that was.
func (l *lane) offer() int {
	o := &l.bond.outbox
	h := transport.Header{Op: opData, A: l.bond.inbox.delivered, B: l.todo.from}
	next := l.todo.len()
	if excess := next - l.caps.MaxGather; excess > 0 && excess < stripeFrom && l.caps.MaxGather > 0 {
		next = excess // Headers go ahead, so that the rest fits one frame, and the whole one write.
	}
	if n := min(next, l.caps.MaxGather); n >= stripeFrom && l.caps.MaxParts >= len(l.parts) {
		l.parts[0] = o.run(h.B, n)
		parts := l.parts[:1]
		if first := len(l.parts[0]); first < n {
			parts = append(parts, o.run(h.B+uint64(first), n-first))
		}
		if !l.Link.Gather(h, parts) {
			n = 0
		}
		clear(parts)
		return n
	}
	run := o.run(h.B, min(next, l.caps.MaxFrame))
	if !l.Link.Send(h, run) {
		return 0
	}
	return len(run)
}
