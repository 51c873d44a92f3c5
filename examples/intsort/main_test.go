package main

import (
	"errors"
	"slices"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func TestPassesTheBenchmarksCheckAndSorts(t *testing.T) {
	want := generate(0, numKeys)
	for round := int32(1); round <= rounds; round++ {
		want[round], want[round+rounds] = round, maxKey-round
	}
	slices.Sort(want)
	for _, transports := range [][]string{nil, {"tcp"}} {
		for _, n := range []int{1, 2, 3, 7} {
			err := shmem.Run(t.Context(), n, weft.Config{Transports: transports}, func(pe *shmem.PE) error {
				got, err := sortKeys(pe)
				if err == nil && !slices.Equal(got, want) {
					err = errors.New("the result differs from that of slices.Sort")
				}
				return err
			})
			if err != nil {
				t.Errorf("%d PEs, transports %v: %v", n, transports, err)
			}
		}
	}
}
