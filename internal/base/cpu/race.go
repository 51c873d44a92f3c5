//go:build race

package cpu

import (
	"runtime"
	"unsafe" // for the detector's interface and the runtime's memmove
)

// Race reports whether the race detector is built in.
const Race = true

var raceToken uint64

// RaceRelease makes what this goroutine has done so far happen, in the race
// detector's eyes, before whatever follows any later [RaceAcquire].
func RaceRelease() { runtime.RaceReleaseMerge(unsafe.Pointer(&raceToken)) }

// RaceAcquire is the partner of [RaceRelease].
func RaceAcquire() { runtime.RaceAcquire(unsafe.Pointer(&raceToken)) }

// Copy is copy, unseen by the race detector.
func Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	memmove(unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src)), uintptr(n))
	return n
}

// The built-in copy reports to the detector even from a go:norace function.
//
//go:linkname memmove runtime.memmove
//go:noescape
func memmove(to, from unsafe.Pointer, n uintptr)
