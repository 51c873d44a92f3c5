//go:build !amd64

package cpu

// StreamMayPay reports whether [Stream] can be faster than [CopyShared].
const StreamMayPay = false

// Stream copies src to dst.
func Stream(dst, src []byte) { copy(dst, src) }
