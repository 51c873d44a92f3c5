package tcp

import (
	"encoding/binary"
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
)

// A frame is a little-endian header and its payload, with pad bytes to ignore between them:
//
//	0    1    2      4         8        16       24
//	+----+----+------+---------+--------+--------+---------+---------
//	| op |pad | aux  | length  |   A    |   B    | padding | payload
//	+----+----+------+---------+--------+--------+---------+---------
const (
	headerSize = 24

	// gatherHeader is a gathered frame's header with its padding. Large buffers and
	// the kernel's both tend to start on a page, and AMD's string copy is several
	// times slower when its target lies less than 32 bytes further into one.
	gatherHeader = 64

	maxFrame  = 64 << 10  // longest payload of a frame without the Bulk bit
	maxGather = 512 << 10 // longest payload of a frame with it
)

func putHeader(b []byte, h transport.Header, length int) {
	_ = b[headerSize-1]
	binary.LittleEndian.PutUint64(b, uint64(h.Op)|uint64(h.Aux)<<16|uint64(length)<<32)
	binary.LittleEndian.PutUint64(b[8:], h.A)
	binary.LittleEndian.PutUint64(b[16:], h.B)
}

func badHeader(word uint64) error {
	return fmt.Errorf("%w: tcp frame with op %#x and length %d", transport.ErrProtocol, uint8(word), word>>32)
}
