//go:build amd64 || arm64

package cpu

import "unsafe" // for words of any width, in memory that Go does not manage

// Pause idles for about 20 ns in a spin loop.
func Pause()

// Atomic applies op to the aligned word of 1, 2, 4 or 8 bytes at p, and returns
// what the word held, zero-extended. Only the low size bytes of v and compare
// count. It is sequentially consistent, touches no neighbouring byte, and is
// invisible to the race detector.
//
//go:noescape
func Atomic(p unsafe.Pointer, size int, op Op, v, compare uint64) (old uint64)

// PrefetchWrite asks to own the cache lines at p, p+CacheLine and so on below
// p+n, where n is positive. It never faults.
//
//go:noescape
func PrefetchWrite(p unsafe.Pointer, n int)

// PrefetchRead is [PrefetchWrite] for lines that will only be read.
//
//go:noescape
func PrefetchRead(p unsafe.Pointer, n int)
