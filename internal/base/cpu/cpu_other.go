//go:build !amd64 && !arm64

package cpu

import (
	"sync/atomic"
	"unsafe" // for words of any width, in memory that Go does not manage
)

// Pause tells the processor that this is a spin loop.
func Pause() {}

// Fence orders every earlier load and store before every later one.
func Fence() {
	// One operation may let an earlier store and a later load pass each other.
	var word uint32
	atomic.AddUint32(&word, 1)
	atomic.AddUint32(&word, 1)
}

// StoreFence orders earlier stores before later stores.
func StoreFence() { Fence() }

// LoadFence orders earlier loads before later loads and stores.
func LoadFence() { Fence() }

// PrefetchWrite does nothing on this architecture.
func PrefetchWrite(unsafe.Pointer, int) {}

// PrefetchRead does nothing on this architecture.
func PrefetchRead(unsafe.Pointer, int) {}

// Atomic applies op to the aligned word of 1, 2, 4 or 8 bytes at p, and returns
// what the word held, zero-extended. Only the low size bytes of v and compare
// count. Narrow words are changed by compare-and-swap on the enclosing four
// bytes, which keeps the values of their neighbours.
func Atomic(p unsafe.Pointer, size int, op Op, v, compare uint64) (old uint64) {
	if size == 8 {
		for word := (*uint64)(p); ; {
			old = atomic.LoadUint64(word)
			if next := apply(op, old, v, compare); next == old || atomic.CompareAndSwapUint64(word, old, next) {
				return old
			}
		}
	}
	offset := int(uintptr(p) & 3)
	word := (*uint32)(unsafe.Add(p, -offset))
	if one := uint16(1); *(*byte)(unsafe.Pointer(&one)) == 0 { // big-endian
		offset = 4 - size - offset
	}
	shift, mask := 8*offset, uint64(1)<<(8*size)-1
	for {
		whole := atomic.LoadUint32(word)
		old = uint64(whole>>shift) & mask
		changed := uint32((apply(op, old, v, compare&mask)^old)&mask) << shift
		if changed == 0 || atomic.CompareAndSwapUint32(word, whole, whole^changed) {
			return old
		}
	}
}

func apply(op Op, old, v, compare uint64) uint64 {
	switch {
	case op == Add:
		return old + v
	case op == And:
		return old & v
	case op == Or:
		return old | v
	case op == Xor:
		return old ^ v
	case op == Swap, op == CompareSwap && old == compare:
		return v
	}
	return old
}
