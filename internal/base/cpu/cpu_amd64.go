package cpu

import (
	"sync/atomic"
	"unsafe" // to pass a word to Atomic
)

// Fence orders every earlier load and store before every later one.
func Fence() {
	// A locked instruction on the stack is cheaper than MFENCE.
	var word uint32
	if Race {
		fenceUnseen()
		return
	}
	atomic.StoreUint32(&word, 0)
}

func fenceUnseen() {
	var word uint32
	Atomic(unsafe.Pointer(&word), 4, Swap, 0, 0)
}

// StoreFence orders earlier stores before later stores.
func StoreFence() {}

// LoadFence orders earlier loads before later loads and stores.
func LoadFence() {}

// StoreRelease32 stores v after every earlier load and store. Neither the
// processor nor the compiler reorders stores, so a plain one will do.
func StoreRelease32(p *uint32, v uint32) {
	if Race { // which must see the ordering
		atomic.StoreUint32(p, v)
		return
	}
	*p = v
}

// StoreRelease64 is [StoreRelease32] for an aligned 8-byte word.
func StoreRelease64(p *uint64, v uint64) {
	if Race {
		atomic.StoreUint64(p, v)
		return
	}
	*p = v
}

// StreamMayPay reports whether [Stream] can be faster than [CopyShared]. It saves the
// fetching of each line that is overwritten, which a fast string copy saves too.
var StreamMayPay = !FastStrings

// Stream copies src to dst, which starts on a cache line and does not overlap
// it, with stores that bypass the caches. They are ordered before later stores.
func Stream(dst, src []byte) {
	whole := min(len(dst), len(src)) &^ (CacheLine - 1)
	if whole > 0 {
		streamLines(&dst[0], &src[0], whole)
	}
	copy(dst[whole:], src[whole:])
}

//go:noescape
func streamLines(dst, src *byte, n int)
