package wire

import (
	"encoding/binary"
	"math"
)

var le = binary.LittleEndian

func appendWords(b []byte, words ...uint64) []byte {
	for _, w := range words {
		b = le.AppendUint64(b, w)
	}
	return b
}

// Source says where an offered message lies.
//
//	0       8       16      24       32       40
//	| size  | addr  | key   | region | offset | active header ...
type Source struct {
	Size                      int
	Addr, Key, Region, Offset uint64
}

// SourceSize is the length of an encoded Source.
const SourceSize = 40

// Append encodes s.
func (s Source) Append(b []byte) []byte {
	return appendWords(b, uint64(s.Size), s.Addr, s.Key, s.Region, s.Offset)
}

// ParseSource decodes an Offer's payload.
func ParseSource(b []byte) (s Source, header []byte, ok bool) {
	if len(b) < SourceSize || len(b) > SourceSize+CallHeaderSize+MaxHeader {
		return s, nil, false
	}
	size := le.Uint64(b)
	if size > math.MaxInt {
		return s, nil, false
	}
	return Source{int(size), le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:]), le.Uint64(b[32:])}, b[SourceSize:], true
}

// Range asks for bytes of a message or a region. With a ticket, the sender of a
// message may write them to Addr instead of sending them.
//
//	0        8        16      24       32
//	| offset | length | addr  | ticket |
type Range struct {
	Offset, Length, Addr, Ticket uint64
}

// Append encodes r.
func (r Range) Append(b []byte) []byte { return appendWords(b, r.Offset, r.Length, r.Addr, r.Ticket) }

// ParseRange decodes the payload of Pull or Get.
func ParseRange(b []byte) (r Range, ok bool) {
	if len(b) < 32 {
		return r, false
	}
	return Range{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:]), le.Uint64(b[24:])}, true
}

// Within reports whether length bytes at offset lie in the first size.
func Within(offset, length uint64, size int) bool {
	return offset <= uint64(size) && length <= uint64(size)-offset
}

// Operands are an atomic's arguments.
//
//	0        8       16        24
//	| offset | value | compare |
type Operands struct {
	Offset, Value, Compare uint64
}

// Append encodes o.
func (o Operands) Append(b []byte) []byte { return appendWords(b, o.Offset, o.Value, o.Compare) }

// ParseOperands decodes an Atomic's payload.
func ParseOperands(b []byte) (o Operands, ok bool) {
	if len(b) < 24 {
		return o, false
	}
	return Operands{le.Uint64(b), le.Uint64(b[8:]), le.Uint64(b[16:])}, true
}

// RegionInfo answers an Open.
//
//	0        8      16     24    28       29     30       31       32
//	| region | size | addr | key | access | skew | mapped | device |
type RegionInfo struct {
	Region uint64
	Size   int
	Addr   uint64 // with Key, the RDMA target if Device is set
	Key    uint32
	Access uint8
	Skew   uint8 // the region's address modulo 8, which decides what is aligned
	Mapped bool  // a descriptor was shared
	Device bool
}

// Append encodes r.
func (r RegionInfo) Append(b []byte) []byte {
	b = le.AppendUint32(appendWords(b, r.Region, uint64(r.Size), r.Addr), r.Key)
	return append(b, r.Access, r.Skew, flag(r.Mapped), flag(r.Device))
}

func flag(set bool) uint8 {
	if set {
		return 1
	}
	return 0
}

// ParseRegionInfo decodes the payload of an Open's Reply.
func ParseRegionInfo(b []byte) (r RegionInfo, ok bool) {
	if len(b) < 32 {
		return r, false
	}
	size := le.Uint64(b[8:])
	if size > math.MaxInt {
		return r, false
	}
	return RegionInfo{le.Uint64(b), int(size), le.Uint64(b[16:]), le.Uint32(b[24:]), b[28], b[29] % 8, b[30] != 0, b[31] != 0}, true
}

// A Key names a region and proves the right to open it.
//
//	0         1        9        25
//	| version | region | secret |
type Key struct {
	Region uint64
	Secret [16]byte
}

const (
	keyVersion = 1
	keySize    = 25
)

// Append encodes k.
func (k Key) Append(b []byte) []byte {
	return append(le.AppendUint64(append(b, keyVersion), k.Region), k.Secret[:]...)
}

// ParseKey decodes a key, which has no room for further fields.
func ParseKey(b []byte) (k Key, ok bool) {
	if len(b) != keySize || b[0] != keyVersion {
		return k, false
	}
	return Key{le.Uint64(b[1:]), [16]byte(b[9:])}, true
}
