package main

import (
	"bytes"
	"fmt"
	"regexp"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

// Real times differ from run to run, and so do the addresses that some frames carry.
var incidental = regexp.MustCompile(`(?m) \d+$|0x[0-9a-f]{10,}`)

func TestSameSeedGivesTheSameTrace(t *testing.T) {
	if rig.Race || testing.Short() {
		t.Skip("it builds a program of its own")
	}
	program, err := build(t.TempDir(), false, faults[len(faults)-1:])
	if err != nil {
		t.Fatal(err)
	}
	traceOf := func(s simulator, first, last int) []byte {
		out, _ := s.command(first, last, "-trace").Output() // The output tells how it went.
		return incidental.ReplaceAll(bytes.TrimSuffix(out, []byte("PASS\n")), nil)
	}
	const seeds = 20
	s := simulator{program: program}
	together := traceOf(s, 1, seeds)
	for seed := 1; seed <= seeds; seed++ {
		alone := traceOf(s, seed, seed)
		if !bytes.Contains(alone, fmt.Append(nil, "seed ", seed, " passed")) || !bytes.Contains(alone, []byte("delivers")) {
			t.Fatalf("seed %d did not pass; run it with go run ./internal/testing/sim -seeds %d", seed, seed)
		}
		rest, same := bytes.CutPrefix(together, alone)
		if !same {
			t.Fatalf("seed %d has another trace after other seeds than in a process of its own", seed)
		}
		together = rest
	}

	s.fault = faults[len(faults)-1].name
	if out := traceOf(s, 1, seeds); !bytes.Contains(out, []byte(" failed: ")) || !bytes.Contains(out, []byte("sleeps in\n")) {
		t.Errorf("with the fault that %s, no seed fails and says where the goroutines are", s.fault)
	}
}
