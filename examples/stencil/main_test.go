package main

import (
	"fmt"
	"slices"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func TestMatchesOnePlateToTheBit(t *testing.T) {
	const size, steps = 37, 101
	last, next := make([]float64, (size+2)*size), make([]float64, (size+2)*size)
	for x := range size {
		last[x], next[x] = hotEdge, hotEdge
	}
	for range steps {
		relax(next, last, size, size)
		last, next = next, last
	}
	want := last[size:][:size*size]
	if want[len(want)-size/2] == 0 {
		t.Fatal("the heat has not reached the last band")
	}
	for _, transports := range [][]string{nil, {"tcp"}} {
		for _, n := range []int{1, 2, 3, 7} {
			err := shmem.Run(t.Context(), n, weft.Config{Transports: transports}, func(pe *shmem.PE) error {
				band, err := simulate(pe, size, steps)
				if err != nil {
					return err
				}
				got, err := shmem.Collect(pe.World(), band)
				if err == nil && !slices.Equal(got, want) {
					err = fmt.Errorf("the plate differs from the serial one")
				}
				return err
			})
			if err != nil {
				t.Errorf("%d PEs, transports %v: %v", n, transports, err)
			}
		}
	}
}
