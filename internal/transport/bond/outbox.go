package bond

import (
	"cmp"
	"slices"

	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

// maxBacklog is how much may wait for a lane before frames are refused. Whatever
// waits here delays a small message that comes later.
const maxBacklog = 512 << 10

// An outbox keeps a stream until the peer has delivered it.
// Invariant: acked <= assigned <= end <= acked+Window.
type outbox struct {
	ring
	acked    uint64 // the peer has delivered this much
	assigned uint64 // lanes have been given this much
	flushed  uint64 // this much is not to wait for more
	end      uint64
	again    []span // what failed or late lanes may not deliver, in order
}

func (o *outbox) live() span { return span{o.acked, o.end} }

// room reports whether n more bytes can be kept, and makes the ring hold them.
func (o *outbox) room(n int) bool {
	if o.end-o.assigned >= maxBacklog || o.live().len()+n > Window {
		return false
	}
	o.fit(o.live(), o.end+uint64(n))
	return true
}

func (o *outbox) append(data []byte) {
	o.write(o.end, data)
	o.end += uint64(len(data))
}

func (o *outbox) appendHeader(r record) {
	var b [headerSize]byte
	r.put(b[:])
	o.append(b[:])
}

// ack takes a cumulative count, so a late or repeated one is harmless.
func (o *outbox) ack(delivered uint64) error {
	if delivered > o.assigned {
		return violation("it acknowledged %d bytes of %d", delivered, o.assigned)
	}
	o.acked = max(o.acked, delivered)
	return nil
}

// due returns what should go to a lane next, which may be nothing.
func (o *outbox) due() span {
	for ; len(o.again) > 0; o.again = o.again[1:] {
		o.again[0] = o.again[0].after(o.acked)
		if o.again[0].len() > 0 {
			return o.again[0]
		}
	}
	if o.assigned < o.flushed || o.end-o.assigned >= minChunk {
		return span{o.assigned, o.end}
	}
	return span{}
}

// assign takes the first n bytes of what due has just returned.
func (o *outbox) assign(n int) span {
	next := &o.assigned
	if len(o.again) > 0 {
		next = &o.again[0].from
	}
	*next += uint64(n)
	return span{*next - uint64(n), *next}
}

// takeBack has spans sent again, and returns how many bytes that is.
func (o *outbox) takeBack(spans []span) (bytes int) {
	for _, s := range spans {
		s = s.after(o.acked)
		if s.len() > 0 {
			o.again = append(o.again, s)
			bytes += s.len()
		}
	}
	slices.SortFunc(o.again, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	return bytes
}

// A ledger remembers which parts of the stream one lane has carried, until they
// are known to have arrived.
type ledger struct {
	sent, arrived uint64 // bytes of data, on this lane
	entries       fifo.Queue[ledgerEntry]
}

type ledgerEntry struct {
	span
	sent uint64 // the lane's count after it
}

// add records s. The peer has delivered the stream up to acked.
func (l *ledger) add(s span, acked uint64) {
	l.sent += uint64(s.len())
	if n := l.entries.Len(); n > 0 && l.entries.At(n-1).to == s.from {
		last := l.entries.At(n - 1)
		last.to, last.sent = s.to, l.sent
		return
	}
	for l.entries.Len() > 0 && (l.entries.At(0).sent <= l.arrived || l.entries.At(0).to <= acked) {
		l.entries.Pop()
	}
	l.entries.Push(ledgerEntry{s, l.sent})
}

// confirm takes the peer's count for the lane, and returns by how much it has grown.
func (l *ledger) confirm(arrived uint64) (int, error) {
	if arrived < l.arrived || arrived > l.sent {
		return 0, violation("it counted %d bytes on a lane, after %d of %d", arrived, l.arrived, l.sent)
	}
	n := int(arrived - l.arrived)
	l.arrived = arrived
	return n, nil
}

// release returns what is not known to have arrived, which is then no longer this lane's concern.
func (l *ledger) release() (spans []span) {
	for l.entries.Len() > 0 {
		if e := l.entries.Pop(); e.sent > l.arrived {
			spans = append(spans, e.after(e.to-min(e.sent-l.arrived, uint64(e.len()))))
		}
	}
	return spans
}
