package wire

import (
	"encoding/binary"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
)

// The frames of lists. A list travels in windows, so that neither a frame
// nor what the owner must remember grows with it. GetSpans and CopySpans are questions.
const (
	PutSpans  transport.Op = 0x60                  // A region, B what a Fault gives as its offset; payload window, which replaces the last
	SpanData               = 0x61 | transport.Bulk // B position in the window; payload data, as of a quiet Put
	GetSpans  transport.Op = 0x62                  // A id, B region; payload window. It is answered like a Get
	CopySpans transport.Op = 0x63                  // Aux CopyOut or 0, A id, B region; payload ticket, Copy ...
)

// CopyOut says that a CopySpans is part of a get.
const CopyOut uint16 = 1

const (
	// MaxWindow bounds the spans of a window, which then fits into any frame.
	MaxWindow = 400
	// MaxWindowGets bounds a sender's unanswered GetSpans.
	MaxWindowGets = 128
)

// AppendWindow encodes the spans of l from position pos on, until it has MaxWindow
// of them or enough bytes, and returns the position where they end. Each span is
// two varints: its signed distance from the end of the one before, and its length.
func AppendWindow(b []byte, l *layout.List, hint *int, pos, enough int) (_ []byte, end int) {
	end = pos
	for spans, last := 0, 0; spans < MaxWindow && end < l.Len() && end-pos < enough; spans++ {
		off, n := l.Find(hint, end, l.Len())
		b = binary.AppendUvarint(binary.AppendVarint(b, int64(off-last)), uint64(n))
		last, end = off+n, end+n
	}
	return b, end
}

// ParseWindow appends the spans of a window, whose bounds it does not check.
func ParseWindow(spans []layout.Span, b []byte) (_ []layout.Span, ok bool) {
	for count, last := 0, 0; len(b) > 0; count++ {
		distance, i := binary.Varint(b)
		if i <= 0 || count == MaxWindow {
			return spans, false
		}
		n, j := binary.Uvarint(b[i:])
		if j <= 0 {
			return spans, false
		}
		s := layout.Span{Off: last + int(distance), Len: int(n)}
		spans, last, b = append(spans, s), s.Off+s.Len, b[i+j:]
	}
	return spans, true
}

// A Copy asks a region's owner to copy between the region and the sender's memory.
//
//	0        8        16     24
//	| offset | length | addr |
type Copy struct {
	Offset, Length, Addr uint64
}

const copySize = 24

// AppendCopies encodes the payload of CopySpans.
func AppendCopies(b []byte, ticket transport.Ticket, copies []Copy) []byte {
	b = appendWords(b, uint64(ticket))
	for _, c := range copies {
		b = appendWords(b, c.Offset, c.Length, c.Addr)
	}
	return b
}

// ParseCopies appends those of a CopySpans, which are no more than one call can make.
func ParseCopies(copies []Copy, b []byte) (_ []Copy, _ transport.Ticket, ok bool) {
	if len(b) < 8+copySize || (len(b)-8)%copySize != 0 || (len(b)-8)/copySize > transport.MaxPeerPieces {
		return copies, 0, false
	}
	room := uint64(transport.MaxPeerCopy)
	for rest := b[8:]; len(rest) > 0; rest = rest[copySize:] {
		c := Copy{le.Uint64(rest), le.Uint64(rest[8:]), le.Uint64(rest[16:])}
		if c.Length == 0 || c.Length > room {
			return copies, 0, false
		}
		copies, room = append(copies, c), room-c.Length
	}
	return copies, transport.Ticket(le.Uint64(b)), true
}

// A Loan lets a peer on the same host copy to and from a region that it cannot
// map. It may follow a RegionInfo. The offsets of a lease are positions in the
// list of Runs runs at the address Table.
//
//	32       40     48      56     64
//	| ticket | addr | table | runs |
type Loan struct {
	Ticket      transport.Ticket
	Addr, Table uint64
	Runs        int
}

// Append encodes l.
func (l Loan) Append(b []byte) []byte {
	return appendWords(b, uint64(l.Ticket), l.Addr, l.Table, uint64(l.Runs))
}

// ParseLoan decodes the payload of an Open's Reply. It returns the zero Loan if there is none.
func ParseLoan(b []byte) Loan {
	if len(b) < 64 || le.Uint64(b[56:]) > layout.MaxSpans {
		return Loan{}
	}
	return Loan{transport.Ticket(le.Uint64(b[32:])), le.Uint64(b[40:]), le.Uint64(b[48:]), int(le.Uint64(b[56:]))}
}
