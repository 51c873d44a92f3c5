package wire

import (
	"math"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
)

// The frames of calls. A call is an active message whose header begins
// with a CallHeader. Its answer needs no credit, and other frames may come
// between the answer's own.
const (
	Call       transport.Op = 0x05                  // as Active
	Answer     transport.Op = 0x06                  // Aux an AnswerAux, A call id, B data length; payload header, data
	AnswerData              = 0x07 | transport.Bulk // A call id, B offset; payload data
	CancelCall transport.Op = 0x08                  // Aux CallExpired or 0, A call id
	Leaving    transport.Op = 0x09                  // The sender refuses further calls.
)

// Further offer flags.
const (
	OfferCall   uint16 = 1 << 7 // with OfferActive, a call
	OfferAnswer uint16 = 1 << 8 // the answer to the call whose id is the offer's tag
)

// An Outcome says how a server has ended a call.
type Outcome uint8

// The outcomes of a call.
const (
	Answered  Outcome = iota
	Failed            // The payload is the reason.
	NotRun            // The handler has not run, and the payload is the reason.
	Withdrawn         // The answer was cancelled, perhaps after a part of it.
)

// AnswerAux returns the Aux of an Answer: its outcome in the low two bits, and above them the length of its header.
func AnswerAux(o Outcome, header int) uint16 { return uint16(o) | uint16(header)<<2 }

// ParseAnswerAux undoes AnswerAux.
func ParseAnswerAux(aux uint16) (o Outcome, header int) { return Outcome(aux & 3), int(aux >> 2) }

// ByeDrained is the Aux of a Bye whose sender has answered every call whose handler it had started.
const ByeDrained uint16 = 1

// CallExpired says that the caller gave up because its deadline passed.
const CallExpired uint16 = 1

const (
	// MaxCalls bounds a caller's unanswered calls, and the low 24 bits of their ids.
	MaxCalls = 1 << 16
	// MaxFailure bounds the reason of a call that has failed.
	MaxFailure = 4 << 10
)

// A CallHeader precedes the application's header.
//
//	0     8         16
//	| id  | timeout | header ...
type CallHeader struct {
	ID      uint64
	Timeout time.Duration // zero: none
}

// CallHeaderSize is the length of an encoded CallHeader.
const CallHeaderSize = 16

// Put encodes c at the start of b.
func (c CallHeader) Put(b []byte) {
	le.PutUint64(b, c.ID)
	le.PutUint64(b[8:], uint64(c.Timeout))
}

// ParseCallHeader decodes the start of a call's header.
func ParseCallHeader(b []byte) (c CallHeader, ok bool) {
	if len(b) < CallHeaderSize {
		return c, false
	}
	return CallHeader{le.Uint64(b), time.Duration(min(le.Uint64(b[8:]), math.MaxInt64))}, true
}
