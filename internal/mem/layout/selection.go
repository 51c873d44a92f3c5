package layout

import (
	"fmt"
	"sync/atomic"
	"unsafe" // a Buffer points at a Selection with the word that it has for any memory

	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/transport"
)

// ErrFreed is why an operation fails whose buffer lay in a region that has closed.
var ErrFreed = fmt.Errorf("the region that holds the buffer is %w", transport.ErrClosed)

// A Selection is the parts of some memory that a list names. Nothing in it may
// change while a Buffer of it is in use.
type Selection struct {
	Memory []byte
	List
	// Outer, unless it is nil, is the list in which the offsets of List are positions.
	Outer *List
	// GPU, unless it is nil, says that Memory only names a device's addresses. It
	// is the region that has them, whose type this package cannot name.
	GPU any
	// File, unless it is zero, holds the bytes in place of Memory.
	File file.Range
	// Freed, unless it is nil, becomes true before the memory goes away. A Buffer is invalid from then on.
	Freed *atomic.Bool
}

func (s *Selection) err() error {
	if s.Freed != nil && s.Freed.Load() {
		return ErrFreed
	}
	return nil
}

// oneRun returns the bytes of a valid selection on the host that has only one run.
func (b Buffer) oneRun() ([]byte, bool) {
	if b.stride != selected || !b.selection().single() || b.selection().err() != nil {
		return nil, false
	}
	return b.selection().firstRun(), true
}

func (s *Selection) single() bool { return s.Count() == 1 && s.Outer == nil && !s.staged() }

func (s *Selection) firstRun() []byte { return s.Memory[s.runs[0].Off:][:s.Len():s.Len()] }

// Buffer describes the parts, one after another.
func (s *Selection) Buffer() Buffer {
	switch {
	case s.Len() == 0:
		return Buffer{}
	case s.single() && s.Freed == nil:
		return Bytes(s.firstRun())
	}
	runs := s.Count()
	if s.Outer != nil {
		runs += s.Len() / (s.Outer.Len() / s.Outer.Count()) // an estimate
	}
	return Buffer{base: unsafe.Pointer(s), size: s.Len(), block: min(runs, s.Len()), stride: selected}
}

// Refused returns an invalid layout, which fails its operation with err.
func Refused(err error) Buffer { return Buffer{base: unsafe.Pointer(&err), stride: invalid} }

func (b Buffer) selection() *Selection { return (*Selection)(b.base) }

// OnGPU reports whether the processor must not touch the bytes; see [Buffer.Staged].
func (b Buffer) OnGPU() bool { return b.stride == selected && b.selection().GPU != nil }

// GPU returns the [Selection.GPU] of a Buffer that is OnGPU.
func (b Buffer) GPU() any { return b.selection().GPU }

// Extent returns memory in which all of a valid layout lies, or the first part of a vector.
func (b Buffer) Extent() []byte {
	switch {
	case b.stride == 0:
		return b.Run()
	case b.stride > 0:
		return b.run(0, (b.Pieces()-1)*b.stride+b.block)
	case b.stride == selected:
		return b.selection().Memory
	}
	c := Cursor{buf: b}
	return c.Piece(0, b.size)
}

// selectedPiece is Piece for n bytes that a selection has.
func (c *Cursor) selectedPiece(off, n int) []byte {
	s := c.buf.selection()
	if s.err() != nil {
		return spare(n)
	}
	off, n = s.Find(&c.part, off, n)
	off, n = s.Outer.Find(&c.start, off, n)
	return s.Memory[off:][:n:n]
}

func (c *Cursor) moveSelected(flat []byte, off int, pack bool) {
	for len(flat) > 0 {
		n := exchange(flat, c.selectedPiece(off, len(flat)), pack)
		flat, off = flat[n:], off+n
	}
}

// Reach returns how many of the n bytes at off lie in the first maxRuns runs, and
// in how many. Only the runs of a list count, since it takes time to find those.
func (c *Cursor) Reach(off, n, maxRuns int) (covered, runs int) {
	if c.buf.Class() != Scattered {
		return n, 0
	}
	n = c.clip(off, n)
	first := c.Piece(off, n) // so that the search for off is not made again
	if c.buf.stride != selected && len(first) > 0 && maxRuns > 0 {
		covered, runs = len(first), 1
		for rest := c.buf.parts()[c.part+1:]; covered < n && runs < maxRuns && len(rest) > 0; rest = rest[1:] {
			covered, runs = min(n, covered+len(rest[0])), runs+min(1, len(rest[0]))
		}
		return covered, runs
	}
	for ahead := *c; covered < n && runs < maxRuns; runs++ {
		covered += len(ahead.Piece(off+covered, n-covered))
	}
	return covered, runs
}
