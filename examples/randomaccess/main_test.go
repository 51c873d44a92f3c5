package main

import (
	"fmt"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func TestReplayFindsNoErrors(t *testing.T) {
	for _, transports := range [][]string{nil, {"tcp"}} {
		for _, n := range []int{1, 2, 3, 7} {
			err := shmem.Run(t.Context(), n, weft.Config{Transports: transports}, func(pe *shmem.PE) error { return report(pe, 12) })
			if err != nil {
				t.Errorf("%d PEs, transports %v: %v", n, transports, err)
			}
		}
	}
}

func TestReplayFindsAStrayUpdate(t *testing.T) {
	err := shmem.Run(t.Context(), 2, weft.Config{}, func(pe *shmem.PE) error {
		table, err := newTable(pe, 10)
		if err == nil && pe.Rank() == 0 {
			err = shmem.Update(table.words, 1, 5, weft.Xor, 1)
		}
		if err == nil {
			err = table.update()
		}
		if err != nil {
			return err
		}
		if wrong, err := table.replay(); wrong != 1 {
			return fmt.Errorf("%d words are wrong, want 1 (%w)", wrong, err)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
