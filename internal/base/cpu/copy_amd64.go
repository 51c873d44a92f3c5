package cpu

import (
	"unsafe" // to compare the addresses of two buffers

	"golang.org/x/sys/cpu"
)

// stringFrom is the length from which a string instruction repays its start.
const stringFrom = 4 << 10

// The runtime copies a mebibyte or more past the cache, which pays only from cachedUpTo bytes on.
const cachedPiece, cachedUpTo = 512 << 10, 16 << 20

// FastStrings says that [CopyShared] uses a string copy. That of AMD's processors before AVX-512 has less
// than half the speed of a loop once its target no longer fits the core's own cache.
var FastStrings = cpu.X86.HasERMS && cpu.X86.HasAVX512F

// CrossingByte returns about how many nanoseconds a byte takes to get from one core to another,
// if the first copies it into shared memory while the second copies it out.
func CrossingByte() float64 {
	const authenticAMD = 0x68747541 // "Auth"
	if FastStrings && vendor() == authenticAMD {
		return 0.04
	}
	return 0.1
}

// vendor returns the first four letters of the name of the processor's maker.
func vendor() uint32

// CopyShared is copy for memory that another core has been using. Ordinary stores first
// fetch each line that they overwrite, and a string instruction does not, which makes it
// two to five times as fast there. The runtime uses one only on Intel's processors.
func CopyShared(dst, src []byte) int {
	if len(src) < stringFrom {
		return copy(dst, src)
	}
	return copyLong(dst, src)
}

func copyLong(dst, src []byte) int {
	n := min(len(dst), len(src))
	to, from := unsafe.SliceData(dst), unsafe.SliceData(src)
	ahead := uintptr(unsafe.Pointer(to)) - uintptr(unsafe.Pointer(from))
	overlaps := ahead < uintptr(n) || -ahead < uintptr(n)
	// AMD's string copy crawls when its target lies a few bytes further into a page than its source.
	aliased := (ahead-1)%4096 < CacheLine-1
	switch {
	case Race || n < stringFrom || overlaps:
		copy(dst, src)
	case FastStrings && !aliased:
		copyString(to, from, n)
	case n < cachedUpTo:
		for done := 0; done < n; done += cachedPiece {
			copy(dst[done:min(done+cachedPiece, n)], src[done:])
		}
	default:
		copy(dst, src)
	}
	return n
}

//go:noescape
func copyString(dst, src *byte, n int)
