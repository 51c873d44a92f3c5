package shmem

import (
	"cmp"
	"reflect"

	"github.com/weft-hpc/weft"
)

// vectorStep is the bytes that sumVectors adds at a time.
const vectorStep = 128

// Sum adds each element of src to that of dst. Like the functions beside it, it
// is meant to be passed to [Reduce] and [Scan], which give it slices of equal length.
func Sum[T weft.Number](dst, src []T) {
	// The compiler neither unrolls nor vectorises, and this is the reduction that programs use most.
	src = src[:len(dst)]
	if len(dst)*sizeOf[T]() >= vectorStep {
		done := sumVectors(bytesOf(dst), bytesOf(src), reflect.TypeFor[T]().Kind()) / sizeOf[T]()
		dst, src = dst[done:], src[done:]
	}
	for len(dst) >= 8 && len(src) >= 8 {
		dst[0] += src[0]
		dst[1] += src[1]
		dst[2] += src[2]
		dst[3] += src[3]
		dst[4] += src[4]
		dst[5] += src[5]
		dst[6] += src[6]
		dst[7] += src[7]
		dst, src = dst[8:], src[8:]
	}
	for i, v := range src[:len(dst)] {
		dst[i] += v
	}
}

// Prod multiplies each element of dst by that of src.
func Prod[T weft.Number](dst, src []T) {
	for i, v := range src[:len(dst)] {
		dst[i] *= v
	}
}

// Min keeps the lesser of each pair of elements in dst. If either is a NaN, so is the result.
func Min[T cmp.Ordered](dst, src []T) {
	for i, v := range src[:len(dst)] {
		dst[i] = min(dst[i], v)
	}
}

// Max keeps the greater of each pair of elements in dst. If either is a NaN, so is the result.
func Max[T cmp.Ordered](dst, src []T) {
	for i, v := range src[:len(dst)] {
		dst[i] = max(dst[i], v)
	}
}

// BitAnd keeps in each element of dst the bits that are also set in that of src.
func BitAnd[T weft.Integer | ~int | ~uint](dst, src []T) {
	for i, v := range src[:len(dst)] {
		dst[i] &= v
	}
}

// BitOr sets in each element of dst the bits that are set in that of src.
func BitOr[T weft.Integer | ~int | ~uint](dst, src []T) {
	for i, v := range src[:len(dst)] {
		dst[i] |= v
	}
}

// BitXor flips in each element of dst the bits that are set in that of src.
func BitXor[T weft.Integer | ~int | ~uint](dst, src []T) {
	for i, v := range src[:len(dst)] {
		dst[i] ^= v
	}
}
