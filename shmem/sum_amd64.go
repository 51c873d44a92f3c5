package shmem

import (
	"reflect"

	syscpu "golang.org/x/sys/cpu"

	"github.com/weft-hpc/weft/internal/base/cpu"
)

// sumVectors does the start of a Sum with vector instructions, and returns how many bytes that was.
func sumVectors(dst, src []byte, kind reflect.Kind) int {
	n := len(dst) &^ (vectorStep - 1)
	if n == 0 || cpu.Race || !syscpu.X86.HasAVX2 || overlap(dst, src) {
		return 0
	}
	switch kind {
	case reflect.Int32, reflect.Uint32:
		sumInt32(&dst[0], &src[0], n)
	case reflect.Int, reflect.Uint, reflect.Int64, reflect.Uint64:
		sumInt64(&dst[0], &src[0], n)
	case reflect.Float32, reflect.Complex64:
		sumFloat32(&dst[0], &src[0], n)
	case reflect.Float64, reflect.Complex128:
		sumFloat64(&dst[0], &src[0], n)
	default:
		return 0
	}
	return n
}

//go:noescape
func sumInt32(dst, src *byte, n int)

//go:noescape
func sumInt64(dst, src *byte, n int)

//go:noescape
func sumFloat32(dst, src *byte, n int)

//go:noescape
func sumFloat64(dst, src *byte, n int)
