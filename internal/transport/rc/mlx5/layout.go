package mlx5

// Every constant in this file is checked against <infiniband/mlx5dv.h> by
// TestLayoutMatchesHeader. Every field that the NIC reads or writes is big-endian.

// A work request is a run of 16-byte segments, and starts on a 64-byte block.
//
//	send         control | data or inline
//	write        control | remote | data or inline
//	read         control | remote | data
//	atomics      control | remote | atomic | data
//
//	             0         4         8         12        16
//	control      |0 idx op |qpn    ds|0 0 0 flg|0        |
//	remote       |address            |key      |0        |
//	atomic       |swap or add        |compare            |
//	data         |length   |key      |address            |
//	inline       |1<<31 + n|n bytes, over as many segments as they need
const (
	blockSize   = 64
	segmentSize = 16

	controlIndexOp   = 0
	controlQueueSize = 4
	controlFlags     = 11

	remoteAddr = 0
	remoteKey  = 8

	atomicOperand = 0
	atomicCompare = 8

	dataLength = 0
	dataKey    = 4
	dataAddr   = 8

	inlineHeaderSize = 4
	inlineFlag       = 1 << 31
)

// The opcodes and flags of a control segment.
const (
	opcodeWrite       = 0x08
	opcodeSend        = 0x0a
	opcodeRead        = 0x10
	opcodeCompareSwap = 0x11
	opcodeFetchAdd    = 0x12

	flagSignal = 0x08
	flagFence  = 0x80
)

// recordSend is the word of a queue pair's doorbell record that counts its blocks.
const recordSend = 1

// An entry of the shared receive ring is a link, then data segments, which end
// at the stride or at one with invalidKey.
//
//	0    2         4              16
//	|0   |next     |0             |data ...
const (
	linkSize   = 16
	linkNext   = 2
	invalidKey = 0x100
)

// A completion is the last 64 bytes of its entry. A payload of up to 32 bytes
// may lie at its start, and one of up to 64 in the first half of a 128-byte entry.
//
//	0        32   44     48   55       56     60      62   63
//	|payload |    |length|    |syndrome|op qpn|counter|    |kind, scatter, owner|
const (
	completionSize = 64

	completionLength    = 44
	completionSyndrome  = 55
	completionQueue     = 56
	completionCounter   = 60
	completionKindOwner = 63

	ownerBit  = 0x01
	scatter32 = 0x04
	scatter64 = 0x08
	kindShift = 4
)

// The kinds of completion.
const (
	kindRequest      = 0
	kindReceive      = 2
	kindRequestError = 13
	kindReceiveError = 14
	kindInvalid      = 15
)

// The syndromes that do not mean a local fault.
const (
	syndromeFlushed         = 0x05
	syndromeBadResponse     = 0x10
	syndromeRemoteInvalid   = 0x12
	syndromeRemoteAccess    = 0x13
	syndromeRemoteOperation = 0x14
	syndromeRetries         = 0x15
	syndromeNotReady        = 0x16
	syndromeRemoteAborted   = 0x22
)

// Arming writes to this offset of the completion queue's register page, and
// asks for an event on any completion.
const (
	armDoorbell = 0x20
	armAny      = 0
)
