//go:build !amd64

package cpu

// FastStrings says that [CopyShared] uses a string copy.
const FastStrings = false

// CopyShared is copy for memory that another core has been using.
func CopyShared(dst, src []byte) int { return copy(dst, src) }

// CrossingByte returns about how many nanoseconds a byte takes to get from one core to another,
// if the first copies it into shared memory while the second copies it out.
func CrossingByte() float64 { return 0.13 }
