package bond

import "github.com/weft-hpc/weft/internal/transport"

// drainStep bounds what one poll delivers from the ring.
const drainStep = 512 << 10

type input struct {
	inbox         inbox
	parser        parser
	toldDelivered uint64 // what the last opAck said
	ackTurn       uint

	peerClosed bool
	peerEnd    uint64 // where its stream ends, once it has closed
}

// Receive implements [transport.Receiver].
func (l *lane) Receive(h transport.Header, payload []byte) (more bool) {
	b := l.bond
	if l.dead || b.err != nil {
		return true
	}
	b.health.slots[l.Slot].heard = true
	more = true
	err := b.outbox.ack(h.A)
	switch {
	case err != nil:
	case h.Op == opData:
		more, err = l.receiveData(h.B, payload)
	case h.Op == opAck:
		err = l.receiveAck(h)
	case h.Op == opDrop:
		err = b.fence(int(h.Aux), h.B)
	case h.Op == opClose:
		b.peerClosed, b.peerEnd = true, h.B
		b.wake()
	case h.Op == opHint:
		if b.opt.Hinted != nil {
			b.opt.Hinted(payload)
		}
	default:
		err = violation("unknown frame %#x", h.Op)
	}
	if err != nil {
		b.violated(err)
	}
	if b.refused || b.peerClosed || b.inbox.ready() {
		b.handle.Heat()
	}
	return more
}

func (l *lane) receiveAck(h transport.Header) error {
	n, err := l.ledger.confirm(h.B)
	if err != nil {
		return err
	}
	now := l.bond.now()
	if n > 0 {
		l.gauge.finish(n, now)
	}
	if h.Aux&ackAnswer != 0 {
		l.takeAnswer(now)
	}
	if h.Aux&ackQuestion != 0 {
		l.owe(ackAnswer)
	}
	l.bond.handle.Heat()
	return nil
}

// receiveData delivers data at once if its turn has come, and otherwise keeps it.
func (l *lane) receiveData(offset uint64, data []byte) (more bool, err error) {
	b, in := l.bond, &l.bond.inbox
	if !in.within(offset, len(data)) {
		return true, violation("%d bytes at %d, beyond its window", len(data), offset)
	}
	if len(data) > headerSize { // The sender's questions may be stuck behind more.
		b.arrived = true
		b.wake()
	}
	l.received += uint64(len(data))
	l.slot.Received += uint64(len(data))
	fresh := span{offset, offset + uint64(len(data))}.after(in.delivered)
	data, more = data[len(data)-fresh.len():], true
	if len(data) > 0 && fresh.from == in.delivered && !in.ready() {
		var used int
		used, more = b.deliver(data)
		fresh.from, data = in.delivered, data[used:]
	}
	if len(data) > 0 && b.err == nil {
		err = in.keep(fresh.from, data)
	}
	if l.received-l.told >= b.ackLimit() && !l.dead {
		l.owe(0)
		l.push()
	}
	return more, err
}

// ackLimit returns how many bytes may arrive on a lane before the sender is told.
func (b *Bond) ackLimit() uint64 {
	if len(b.slots) == 1 {
		return ackAlone
	}
	return ackEvery
}

// Place implements [transport.Receiver]. Bytes whose turn has come go where the
// bond's own receiver wants them, and early ones straight into the ring.
func (l *lane) Place(h transport.Header, n int) []byte {
	b, in := l.bond, &l.bond.inbox
	switch {
	case l.dead, b.err != nil, h.Op != opData, h.B < in.delivered, !in.within(h.B, n):
		return nil
	case h.B > in.delivered || in.ready():
		return in.place(h.B, n)
	case b.parser.bulkDue():
		return b.to.Place(b.parser.next.Header, min(n, b.parser.next.length))
	}
	return nil
}

// deliver passes on the next bytes of the stream, and returns how many were wanted.
func (b *Bond) deliver(data []byte) (used int, more bool) {
	used, more, err := b.parser.feed(data, b)
	b.inbox.advance(used)
	if err != nil {
		b.violated(err)
	}
	return used, more
}

func (b *Bond) take(r record, payload []byte) (more bool) {
	var err error
	switch {
	case r.kind == kindFrame:
		return b.to.Receive(r.Header, payload)
	case b.device != nil:
		err = b.device.take(r, payload)
	default:
		err = violation("a record of kind %d", r.kind)
	}
	if err != nil {
		b.violated(err)
	}
	return err == nil
}

// drain delivers what had to wait in the ring.
func (b *Bond) drain() {
	if !b.inbox.ready() {
		return
	}
	for left, more := drainStep, true; left > 0 && more && b.inbox.ready(); {
		var used int
		used, more = b.deliver(b.inbox.next(left))
		left -= used
	}
	if b.inbox.delivered-b.toldDelivered >= ackEvery && len(b.swift) > 0 {
		// A lane that is stalled or full must not keep the window shut, so the lanes take turns.
		b.ackTurn++
		b.swift[b.ackTurn%uint(len(b.swift))].owe(0)
	}
}
