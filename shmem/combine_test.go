package shmem_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/shmem"
)

// checkSum tries every length around the steps of the vector loop, at every alignment of an element.
func checkSum[T weft.Number](draw func() T) {
	const most = 300
	before, src := make([]T, most+16), make([]T, most+16)
	for i := range src {
		before[i], src[i] = draw(), draw()
	}
	for n := range most {
		to, from := n%8, n/8%8
		got, want := slices.Clone(before), slices.Clone(before)
		for i := range n {
			want[to+i] += src[from+i]
		}
		shmem.Sum(got[to:to+n], src[from:from+n])
		same(fmt.Sprintf("Sum of %d of %T", n, src[0]), got, want)
	}
}

func TestSumOfEveryTypeAndLength(*testing.T) {
	type metres float64
	rng := testbed.Rand(3)
	checkSum(func() int8 { return int8(rng.Uint64()) })
	checkSum(func() uint16 { return uint16(rng.Uint64()) })
	checkSum(func() int32 { return int32(rng.Uint64()) })
	checkSum(rng.Uint32)
	checkSum(rng.Int)
	checkSum(rng.Uint)
	checkSum(rng.Int64)
	checkSum(rng.Uint64)
	checkSum(rng.Float32)
	checkSum(rng.NormFloat64)
	checkSum(func() metres { return metres(rng.Float64()) })
	checkSum(func() complex64 { return complex(rng.Float32(), rng.Float32()) })
	checkSum(func() complex128 { return complex(rng.Float64(), rng.Float64()) })
}
