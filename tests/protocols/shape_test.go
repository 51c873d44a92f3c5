package protocols_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A shape is a layout twice over: as a plain list of runs, and as weft is told of it.
type shape struct {
	name         string
	size, extent int
	runs         []run
	describe     func(memory []byte) weft.Buffer
}

type run struct{ at, n int }

// guard is the untouched memory on both sides of a layout.
const guard = 16

func contiguous(size int) shape {
	return shape{fmt.Sprintf("%d contiguous bytes", size), size, size, []run{{0, size}}, weft.Bytes}
}

func strided(block, stride, count int) shape {
	s := shape{name: fmt.Sprintf("%d blocks of %d bytes, %d apart", count, block, stride), size: block * count}
	for i := range count {
		s.runs, s.extent = append(s.runs, run{i * stride, block}), i*stride+block
	}
	s.describe = func(memory []byte) weft.Buffer { return weft.Strided(memory, block, stride, count) }
	return s
}

// vector has parts of these lengths, which lie in memory last to first.
func vector(lengths ...int) shape {
	s := shape{runs: make([]run, len(lengths))}
	for i := len(lengths) - 1; i >= 0; i-- {
		s.runs[i] = run{s.extent, lengths[i]}
		s.size, s.extent = s.size+lengths[i], s.extent+lengths[i]+i%3
	}
	s.name = fmt.Sprintf("%d bytes in %d parts", s.size, len(lengths))
	s.describe = func(memory []byte) weft.Buffer {
		parts := make([][]byte, len(s.runs))
		for i, r := range s.runs {
			parts[i] = memory[r.at:][:r.n]
		}
		return weft.Vector(parts...)
	}
	return s
}

// randomShape has about size bytes: exactly, unless it is strided.
func randomShape(rng *rand.Rand, size int) shape {
	pieces := 1 + testbed.Spread(rng, min(size, 4000))
	switch rng.IntN(3) {
	case 0:
		block := (size + pieces - 1) / pieces
		return strided(block, block+rng.IntN(9), pieces)
	case 1:
		lengths := make([]int, pieces)
		for i := range pieces - 1 {
			lengths[i] = rng.IntN(min(size, 2*size/(pieces-i)) + 1)
			size -= lengths[i]
		}
		lengths[pieces-1] = size
		return vector(lengths...)
	}
	return contiguous(size)
}

// placed is a shape in memory that starts out poisoned.
type placed struct {
	shape
	memory []byte // with the guards
	buffer weft.Buffer
}

// lay puts s at the start of arena, or on the heap if that is nil.
func lay(s shape, arena []byte) placed {
	if arena == nil {
		arena = make([]byte, s.extent+2*guard)
	}
	memory := testbed.Poison(arena[:s.extent+2*guard])
	return placed{s, memory, s.describe(memory[guard:][:s.extent])}
}

// scatter is the plain copy that weft is compared with.
func (s shape) scatter(memory, data []byte) {
	for _, r := range s.runs {
		data = data[copy(memory[guard+r.at:][:r.n], data):]
	}
}

func (p placed) fill(seed int) placed {
	p.scatter(p.memory, testbed.Pattern(p.size, seed))
	return p
}

// check fails the test unless p holds what fits of a pattern, and poison elsewhere.
func (p placed) check(t testbed.T, size, seed int) {
	want := testbed.Poisoned(len(p.memory))
	if p.scatter(want, testbed.Pattern(size, seed)); bytes.Equal(p.memory, want) {
		return
	}
	for i := range want {
		if p.memory[i] != want[i] {
			t.Helper()
			t.Fatalf("pattern %d of %d bytes into %s: byte %d is %#x, want %#x", seed, size, p.name, i-guard, p.memory[i], want[i])
		}
	}
}
