//go:build !race

package cpu

// Race reports whether the race detector is built in.
const Race = false

// RaceRelease makes what this goroutine has done so far happen, in the race
// detector's eyes, before whatever follows any later [RaceAcquire].
func RaceRelease() {}

// RaceAcquire is the partner of [RaceRelease].
func RaceAcquire() {}

// Copy is [CopyShared], unseen by the race detector.
func Copy(dst, src []byte) int { return CopyShared(dst, src) }
