package wire

import (
	"math"

	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
)

// The frames for GPUs. Data for a peer's GPU cannot be stored as it arrives,
// so it comes in Staged frames, of which only so many may wait there. Between the
// GPUs of one host, Lent frames say instead where the peer can copy it from.
//
// Both stand for a Data, GetData, Put or SpanData frame: see [Wrap]. Their sender
// has learnt of the GPU from a [GPU] word in the Aux of a Pull, Get or GetSpans, or
// in the B of an Open's Reply.
const (
	Staged                = 0x70 | transport.Bulk // payload data
	Stored   transport.Op = 0x71                  // A bytes of Staged frames that wait no longer
	Lent     transport.Op = 0x72                  // payload Lending
	Returned transport.Op = 0x73                  // A id of a Lending that is not read any more
	Export   transport.Op = 0x74                  // Aux GPU that is to copy, A export id, B ticket; payload Handle
	Imported transport.Op = 0x75                  // Aux Result, A export id
	Unexport transport.Op = 0x76                  // A export id
	Dropped  transport.Op = 0x77                  // A export id, whose handle has been closed
)

// Limits that both sides know.
const (
	MaxStaged     = 8 << 20 // a sender's bytes that have not been Stored
	MaxLendings   = 64      // its Lent frames that have not been Returned
	MaxLent       = 32 << 20
	MaxLentPieces = 500
	MaxExports    = 1 << 12
)

// A GPU says where data is to go. Zero is host memory.
type GPU uint16

// StagesPuts marks a region that an adapter may read, but not write.
const StagesPuts GPU = 1 << 8

// GPUNumbered names a device of the side that the data goes to.
func GPUNumbered(index int) GPU { return GPU(index + 1) }

// Index undoes GPUNumbered.
func (g GPU) Index() int { return int(uint8(g)) - 1 }

// Wrap returns the header of a Staged or Lent frame that stands for one with h.
func Wrap(op transport.Op, h transport.Header) transport.Header {
	return transport.Header{Op: op, Aux: uint16(h.Op) | h.Aux<<8, A: h.A, B: h.B}
}

// Unwrap undoes Wrap.
func Unwrap(h transport.Header) transport.Header {
	return transport.Header{Op: transport.Op(h.Aux), Aux: h.Aux >> 8, A: h.A, B: h.B}
}

// A Lending says where data lies in an export.
//
//	0    8        16       24       32
//	| id | export | offset | length | offset ...
type Lending struct {
	ID, Export uint64
	Pieces     []layout.Span
}

// Append encodes l.
func (l Lending) Append(b []byte) []byte {
	b = appendWords(b, l.ID, l.Export)
	for _, s := range l.Pieces {
		b = appendWords(b, uint64(s.Off), uint64(s.Len))
	}
	return b
}

// ParseLending decodes the payload of Lent, and appends its pieces to those given.
func ParseLending(pieces []layout.Span, b []byte) (l Lending, ok bool) {
	if len(b) < 32 || len(b)%16 != 0 || len(b)/16-1 > MaxLentPieces {
		return l, false
	}
	room := uint64(MaxLent)
	for rest := b[16:]; len(rest) > 0; rest = rest[16:] {
		off, n := le.Uint64(rest), le.Uint64(rest[8:])
		if n == 0 || n > room || off > math.MaxInt-MaxLent {
			return l, false
		}
		pieces, room = append(pieces, layout.Span{Off: int(off), Len: int(n)}), room-n
	}
	return Lending{le.Uint64(b), le.Uint64(b[8:]), pieces}, true
}

// AppendHandle encodes the payload of Export.
//
//	0        8        16       24                  88
//	| buffer | offset | length | the driver's handle |
func AppendHandle(b []byte, h *gpu.Handle) []byte {
	return append(appendWords(b, h.Buffer, h.Offset, h.Len), h.Opaque[:]...)
}

// ParseHandle decodes it.
func ParseHandle(b []byte) (h gpu.Handle, ok bool) {
	if len(b) < 24+len(h.Opaque) {
		return h, false
	}
	return gpu.Handle{Buffer: le.Uint64(b), Offset: le.Uint64(b[8:]), Len: le.Uint64(b[16:]), Opaque: [64]byte(b[24:])}, true
}
