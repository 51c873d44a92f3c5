// Package memory provides what regions are made of: segments that peers can
// map, views of peers' segments, an index from addresses to regions, and a
// pool of buffers.
package memory

import (
	"slices"
	"sort"
	"unsafe" // slices are compared, and named to peers, by address
)

// Address returns where b starts. b must have escaped to the heap, or not be Go memory.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Contains reports whether all of part lies in b.
func Contains(b, part []byte) bool {
	return len(part) <= len(b) && Address(part)-Address(b) <= uint64(len(b)-len(part))
}

// An Index finds a value by memory that it covers. The zero value is empty.
type Index[T comparable] struct {
	ranges []indexed[T] // by start
}

type indexed[T comparable] struct {
	start, end uint64
	value      T
}

// lookBack bounds a search among overlapping ranges.
const lookBack = 8

// after returns the position of the first range that starts beyond addr.
func (x *Index[T]) after(addr uint64) int {
	return sort.Search(len(x.ranges), func(i int) bool { return x.ranges[i].start > addr })
}

// Add records that v covers b.
func (x *Index[T]) Add(b []byte, v T) {
	start := Address(b)
	x.ranges = slices.Insert(x.ranges, x.after(start), indexed[T]{start, start + uint64(len(b)), v})
}

// Remove undoes Add.
func (x *Index[T]) Remove(b []byte, v T) {
	for i := x.after(Address(b)) - 1; i >= 0; i-- {
		if x.ranges[i].value == v {
			x.ranges = slices.Delete(x.ranges, i, i+1)
			return
		}
	}
}

// Find returns a value that covers all of b. Where ranges do not overlap it
// finds one if there is one; where many do, it may miss.
func (x *Index[T]) Find(b []byte) (v T, ok bool) {
	if len(x.ranges) == 0 {
		return v, false
	}
	start := Address(b)
	last := x.after(start) - 1
	for i := last; i >= 0 && i > last-lookBack; i-- {
		if r := &x.ranges[i]; start+uint64(len(b)) <= r.end {
			return r.value, true
		}
	}
	return v, false
}
