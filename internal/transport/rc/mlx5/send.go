package mlx5

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"unsafe" // to find a reply's destination from its address

	"github.com/weft-hpc/weft/internal/transport/rc"
)

// SendMemory is what the NIC shares of one queue pair, which has never been used.
type SendMemory struct {
	Ring      []byte     // a power of two of blocks
	Record    *[2]uint32 // the doorbell record
	Register  []byte     // two halves of BlueFlame bytes, or one doorbell
	BlueFlame int        // zero if the register takes only doorbells
}

const (
	doorbellSize = 8
	// maxSegments is the most that the size field of a control segment holds.
	maxSegments = 63
	// inlineWriteHeader is the most that comes before a request's inline data.
	inlineWriteHeader = 2*segmentSize + inlineHeaderSize
)

func (m SendMemory) check(blocks int) error {
	if !isPowerOfTwo(len(m.Ring)) || len(m.Ring) < blocks*blockSize {
		return fmt.Errorf("a send ring of %d bytes, not a power of two of at least %d", len(m.Ring), blocks*blockSize)
	}
	if m.BlueFlame%blockSize != 0 || len(m.Register) < max(2*m.BlueFlame, doorbellSize) {
		return fmt.Errorf("a register of %d bytes with halves of %d", len(m.Register), m.BlueFlame)
	}
	return nil
}

// A register is where a doorbell rings. Successive rings use alternate halves,
// so that the NIC can still be taking one copy while the next arrives.
type register struct {
	memory       []byte
	half, offset int
}

// A sendRing keeps no consumer index: the engine counts blocks as its credits.
type sendRing struct {
	ring     []byte
	record   *uint32
	register *register
	number   uint32

	producer uint16 // the block after the last request
	last     int    // where in ring the last request starts
	size     int    // its bytes, in whole blocks
	unrung   int    // requests since the last Ring
}

var opcodes = [...]uint32{
	rc.Send:        opcodeSend,
	rc.Write:       opcodeWrite,
	rc.Read:        opcodeRead,
	rc.FetchAdd:    opcodeFetchAdd,
	rc.CompareSwap: opcodeCompareSwap,
}

var be = binary.BigEndian

// Post builds a request in the ring. Only inline data goes past its first block.
func (s *sendRing) Post(r *rc.Request) {
	start := s.offset(r.Seq)
	block := (*[blockSize]byte)(s.ring[start:])
	size := segmentSize
	if r.Op != rc.Send {
		remote := block[segmentSize:]
		be.PutUint64(remote[remoteAddr:], r.Remote.Addr)
		be.PutUint64(remote[remoteKey:], uint64(r.Remote.Key)<<32)
		size += segmentSize
		if r.Op == rc.FetchAdd || r.Op == rc.CompareSwap {
			putAtomic(block[2*segmentSize:], r)
			size += segmentSize
		}
	}
	switch n := len(r.Local); {
	case n == 0: // no data segment: to the NIC, a length of zero means 2 GiB
	case r.Flags&rc.Inline != 0:
		be.PutUint32(block[size:], inlineFlag|uint32(n))
		size += inlineHeaderSize
		if fit := copy(s.ring[start+size:], r.Local); fit < n {
			copy(s.ring, r.Local[fit:])
		}
		size += n
	default:
		putData(block[size:], r.Local, r.LocalKey)
		size += segmentSize
	}

	var flags uint32
	if r.Flags&rc.Signaled != 0 {
		flags |= flagSignal
	}
	if r.Flags&rc.Fenced != 0 {
		flags |= flagFence
	}
	segments := uint(size+segmentSize-1) / segmentSize
	be.PutUint32(block[controlIndexOp:], uint32(r.Seq)<<8|opcodes[r.Op])
	be.PutUint32(block[controlQueueSize:], s.number<<8|uint32(segments))
	be.PutUint64(block[controlFlags-3:], uint64(flags)<<32) // with the zeros on both sides

	blocks := uint(size+blockSize-1) / blockSize
	s.producer = r.Seq + uint16(blocks)
	s.last, s.size = start, int(blocks)*blockSize
	s.unrung++
}

func (s *sendRing) offset(index uint16) int { return int(index) * blockSize & (len(s.ring) - 1) }

func putAtomic(segment []byte, r *rc.Request) {
	var compare uint64
	if r.Op == rc.CompareSwap {
		compare = r.Compare
	}
	be.PutUint64(segment[atomicOperand:], r.Operand)
	be.PutUint64(segment[atomicCompare:], compare)
}

func putData(segment, b []byte, key uint32) {
	be.PutUint32(segment[dataLength:], uint32(len(b)))
	be.PutUint32(segment[dataKey:], key)
	be.PutUint64(segment[dataAddr:], rc.Address(b))
}

// Ring hands the posted requests to the NIC. A lone one that fits goes whole
// through the register, which saves the NIC reading it back over the bus.
func (s *sendRing) Ring() error {
	reg := s.register
	to := &reg.memory[reg.offset]
	count := toNIC(uint32(s.producer))
	if s.unrung == 1 && s.size <= reg.half {
		ringBlueFlame(s.record, count, to, s.ring, s.last, s.size)
	} else {
		ringDoorbell(s.record, count, to, binary.NativeEndian.Uint64(s.ring[s.last:]))
	}
	reg.offset ^= reg.half
	s.unrung = 0
	return nil
}

// destination returns where the reply to the read or atomic at index belongs,
// or nil for another request. The engine has not yet been told that the request
// is complete, so its block is intact and its memory is still registered.
func (s *sendRing) destination(index uint16) []byte {
	block := s.ring[s.offset(index):]
	var data []byte
	switch uint8(be.Uint32(block[controlIndexOp:])) {
	case opcodeRead:
		data = block[2*segmentSize:]
	case opcodeFetchAdd, opcodeCompareSwap:
		data = block[3*segmentSize:]
	default:
		return nil
	}
	addr := uintptr(be.Uint64(data[dataAddr:]))
	return unsafe.Slice(*(**byte)(unsafe.Pointer(&addr)), be.Uint32(data[dataLength:]))
}

// toNIC returns the word that reads as v in big-endian order. Both processors
// that have fences are little-endian.
func toNIC(v uint32) uint32 { return bits.ReverseBytes32(v) }
