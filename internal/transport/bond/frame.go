package bond

import (
	"encoding/binary"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
)

// The frames of a lane. In each, A is how much of the peer's stream the sender
// has delivered. docs/wire-format.md describes the format.
const (
	opData  = 1 | transport.Bulk // B offset in the stream; payload bytes of it
	opAck   = transport.Op(2)    // Aux flags; B bytes of data that have arrived on this lane
	opDrop  = transport.Op(3)    // Aux slot, B generation of a lane that the sender has given up
	opClose = transport.Op(4)    // B where the stream ends
	opHint  = transport.Op(5)    // payload for Options.Hinted
)

// The flags of an opAck.
const (
	ackQuestion = 1 << iota // the peer is to answer at once, on this lane
	ackAnswer
)

const (
	// Window is how far a stream may run ahead of its delivery, and so the most
	// that either side keeps of it. Both sides must have the same.
	Window = 8 << 20

	// ackEvery is how many bytes may arrive, or be delivered, before the sender is told.
	ackEvery = 64 << 10
	// ackAlone takes its place for a lone lane, whose sender has no speeds to compare.
	ackAlone = 512 << 10
)

// A stream is a row of records. Numbers are little-endian.
//
//	0    1      2     4        8    16   24
//	| op | kind | aux | length | A  | B  | payload
const (
	headerSize = 24

	maxFrame  = 64 << 10  // longest payload of a record without the Bulk bit
	maxGather = 512 << 10 // longest payload of a record with it
	maxParts  = 64
)

// A kind says whom a record is for. Those besides kindFrame are in serve.go.
type kind uint8

const kindFrame kind = 0

// A record is the header of one.
type record struct {
	transport.Header
	kind   kind
	length int
}

func (r record) put(b []byte) {
	_ = b[headerSize-1]
	binary.LittleEndian.PutUint64(b, uint64(r.Op)|uint64(r.kind)<<8|uint64(r.Aux)<<16|uint64(r.length)<<32)
	binary.LittleEndian.PutUint64(b[8:], r.A)
	binary.LittleEndian.PutUint64(b[16:], r.B)
}

func parseRecord(b []byte) (record, error) {
	_ = b[headerSize-1]
	word := binary.LittleEndian.Uint64(b)
	h := transport.Header{
		Op:  transport.Op(word),
		Aux: uint16(word >> 16),
		A:   binary.LittleEndian.Uint64(b[8:]),
		B:   binary.LittleEndian.Uint64(b[16:]),
	}
	if length := word >> 32; length > maxFrame && (h.Op&transport.Bulk == 0 || length > maxGather) {
		return record{}, violation("a record with op %#x and length %d", h.Op, length)
	}
	return record{h, kind(word >> 8), int(word >> 32)}, nil
}

// args are those of [fmt.Sprintf].
func violation(format string, args ...any) error {
	return fmt.Errorf("%w: lanes: %s", transport.ErrProtocol, fmt.Sprintf(format, args...))
}

// A sink takes what a parser finds, and reports whether it wants more now.
type sink interface {
	take(r record, payload []byte) (more bool)
}

// A parser cuts a stream into records. Those with the Bulk bit come in pieces,
// as their bytes do, and the rest whole.
type parser struct {
	staged []byte // the start of a header, or of a payload that must come whole
	next   record // whose payload is due; length counts what has not been handed on
	inside bool
}

// feed hands records to the sink, and returns how much of data it has used.
func (p *parser) feed(data []byte, to sink) (used int, more bool, err error) {
	rest := data
	for more = true; more && len(rest) > 0; {
		var item []byte
		if !p.inside {
			item, rest = p.gather(rest, headerSize)
			if item == nil {
				break
			}
			if p.next, err = parseRecord(item); err != nil {
				break
			}
		}
		r := p.next
		if r.Op&transport.Bulk != 0 {
			n := min(r.length, len(rest))
			item, rest = rest[:n:n], rest[n:]
			p.next.B += uint64(n)
			p.next.length -= n
			p.inside = n < r.length
			if p.inside && n == 0 {
				break
			}
		} else {
			item, rest = p.gather(rest, r.length)
			p.inside = item == nil
			if p.inside {
				break
			}
		}
		more = to.take(r, item)
	}
	return len(data) - len(rest), more, err
}

// gather returns the next n bytes in one piece, or nil until they have all come.
func (p *parser) gather(data []byte, n int) (item, rest []byte) {
	if len(p.staged) == 0 && len(data) >= n {
		return data[:n:n], data[n:]
	}
	take := min(n-len(p.staged), len(data))
	p.staged = append(p.staged, data[:take]...)
	if len(p.staged) == n {
		item, p.staged = p.staged[:n:n], p.staged[:0]
	}
	return item, data[take:]
}

// bulkDue reports whether the next bytes are the payload of a Bulk frame.
func (p *parser) bulkDue() bool {
	return p.inside && p.next.kind == kindFrame && p.next.Op&transport.Bulk != 0
}

func (p *parser) trim() {
	if len(p.staged) == 0 && cap(p.staged) > smallRing {
		p.staged = nil
	}
}
