//go:build amd64 || arm64

package cpu

// Pause tells the processor that this is a spin loop.
func Pause()
