package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func TestEachPEHearsFromTheOneBefore(t *testing.T) {
	got := make([]string, 3)
	err := shmem.Run(t.Context(), len(got), weft.Config{}, func(pe *shmem.PE) error {
		var out strings.Builder
		defer func() { got[pe.Rank()] = out.String() }()
		return greet(pe, &out)
	})
	want := []string{"PE 0 of 3 heard from PE 2\n", "PE 1 of 3 heard from PE 0\n", "PE 2 of 3 heard from PE 1\n"}
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("got %q, %v; want %q", got, err, want)
	}
}
