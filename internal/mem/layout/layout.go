// Package layout describes where the bytes of a message lie in memory, and
// copies between such memory and a flat run of bytes.
package layout

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"unsafe" // A Buffer holds one of several kinds of pointer in one word, and strided copies check their bounds once.
)

// Class is the shape of a Buffer.
type Class uint8

// The classes of layout.
const (
	Contiguous Class = iota // one run of bytes
	Scattered               // a list of runs
	Regular                 // equal runs at equal distances
)

// String names the class as users know it.
func (c Class) String() string {
	switch c {
	case Contiguous:
		return "contiguous"
	case Scattered:
		return "vector"
	case Regular:
		return "strided"
	}
	return fmt.Sprintf("class(%d)", uint8(c))
}

// A Buffer is a sequence of bytes in the caller's memory. The zero value is
// empty. It has four words so that the compiler keeps it in registers:
//
//	            base        block            stride
//	contiguous  first byte  0                0
//	strided     first byte  bytes in a run   bytes from run to run
//	vector      first part  number of parts  -(parts that are not empty), -2 or less
//	selection   a Selection number of runs   selected
//	invalid     an error    0                -1
type Buffer struct {
	base                unsafe.Pointer
	size, block, stride int
}

const (
	invalid  = -1
	selected = math.MinInt
)

var errVectorChanged = errors.New("invalid vector: its parts changed length after it was made")

func refuse(format string, args ...any) Buffer { return Refused(fmt.Errorf(format, args...)) }

// Bytes describes b.
func Bytes(b []byte) Buffer {
	return Buffer{base: unsafe.Pointer(unsafe.SliceData(b)), size: len(b)}
}

// Vector describes the parts one after another. It keeps the list, which must
// not change while the Buffer is in use. Parts may be empty. They may also
// overlap, but what a receive then leaves in the shared bytes is unspecified.
func Vector(parts [][]byte) Buffer {
	// The loop has no branch. A sum that overflows is negative at least once.
	size, signs, runs := 0, 0, len(parts)
	for i := range parts {
		n := len(parts[i])
		size += n
		signs |= size
		runs += (n - 1) >> (bits.UintSize - 1)
	}
	switch {
	case signs < 0:
		return refuse("invalid vector: the total length of its %d parts overflows", len(parts))
	case runs == 0:
		return Buffer{}
	case runs == 1:
		return Bytes(parts[slices.IndexFunc(parts, func(p []byte) bool { return len(p) > 0 })])
	}
	return Buffer{base: unsafe.Pointer(unsafe.SliceData(parts)), size: size, block: len(parts), stride: -runs}
}

// Strided describes count blocks of block elements, the first at the start of b
// and each stride elements after the one before. Nothing need follow the last
// block. Blocks that overlap (stride < block) are refused, since a receive into
// them would depend on the order in which a protocol moves the bytes.
func Strided(b []byte, elemSize, block, stride, count int) Buffer {
	bad := func(why string) Buffer {
		return refuse("invalid strided layout (block %d, stride %d, count %d): %s", block, stride, count, why)
	}
	switch {
	case elemSize <= 0:
		return bad("its elements have no size")
	case block < 0 || stride < 0 || count < 0:
		return bad("a negative value")
	case block == 0 || count == 0:
		return Buffer{}
	case count > 1 && stride < block:
		return bad("the blocks overlap")
	}
	elements, ok := mulAdd(count-1, stride, block)
	extent, ok2 := mulAdd(elements, elemSize, 0)
	switch {
	case !ok || !ok2:
		return bad("its extent overflows")
	case extent > len(b):
		return bad(fmt.Sprintf("it needs %d elements and the slice has %d", elements, len(b)/elemSize))
	case count == 1 || stride == block:
		return Bytes(b[:extent])
	}
	// None of these products exceeds extent.
	return Buffer{
		base:   unsafe.Pointer(unsafe.SliceData(b)),
		size:   count * block * elemSize,
		block:  block * elemSize,
		stride: stride * elemSize,
	}
}

// mulAdd returns a*b+c of numbers that are not negative, and whether it fits.
func mulAdd(a, b, c int) (int, bool) {
	high, low := bits.Mul(uint(a), uint(b))
	return int(low) + c, high == 0 && low <= uint(math.MaxInt-c)
}

// Len returns the number of bytes, which is zero for an invalid layout.
func (b Buffer) Len() int { return b.size }

// Err says why the layout is invalid, or returns nil. It walks a vector's list,
// so call it once for an operation.
func (b Buffer) Err() error {
	if b.stride >= 0 {
		return nil
	}
	return b.check()
}

func (b Buffer) check() error {
	switch b.stride {
	case invalid:
		return *(*error)(b.base)
	case selected:
		return b.selection().err()
	}
	size, parts := 0, b.parts()
	for ; len(parts) >= 4; parts = parts[4:] {
		size += len(parts[0]) + len(parts[1]) + len(parts[2]) + len(parts[3])
	}
	for _, p := range parts {
		size += len(p)
	}
	if size != b.size {
		return errVectorChanged
	}
	return nil
}

// Contiguous returns the bytes, if the layout is valid and they lie in one run.
func (b Buffer) Contiguous() ([]byte, bool) {
	if b.stride != 0 {
		return b.oneRun()
	}
	return b.Run(), true
}

// Plain reports whether the Buffer is one run that needs no further check.
func (b Buffer) Plain() bool { return b.stride == 0 }

// Run returns the bytes of a Buffer that is Plain.
func (b Buffer) Run() []byte { return unsafe.Slice((*byte)(b.base), b.size) }

// Class returns the shape of a valid layout.
func (b Buffer) Class() Class {
	switch {
	case b.stride > 0:
		return Regular
	case b.stride == selected && b.selection().single():
	case b.stride < invalid:
		return Scattered
	}
	return Contiguous
}

// Pieces returns the number of contiguous runs, none of them empty.
func (b Buffer) Pieces() int {
	switch {
	case b.stride > 0:
		return b.size / b.block
	case b.stride == selected:
		return b.block
	case b.stride < invalid:
		return -b.stride
	}
	return min(b.size, 1)
}

// parts returns a vector's list.
func (b Buffer) parts() [][]byte { return unsafe.Slice((*[]byte)(b.base), b.block) }

// run returns n bytes that start at bytes from base, in a contiguous or strided layout.
func (b Buffer) run(at, n int) []byte { return unsafe.Slice((*byte)(unsafe.Add(b.base, at)), n) }
