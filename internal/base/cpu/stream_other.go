//go:build !amd64

package cpu

// CanStream reports whether [Stream] differs from copy.
const CanStream = false

// Stream copies src to dst.
func Stream(dst, src []byte) { copy(dst, src) }
