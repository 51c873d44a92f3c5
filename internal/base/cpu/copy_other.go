//go:build !amd64

package cpu

// CopyShared is copy for memory that another core has been using.
func CopyShared(dst, src []byte) int { return copy(dst, src) }
