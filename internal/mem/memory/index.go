// Package memory provides what regions are made of: segments that peers can
// map, views of peers' segments, an index from addresses to regions, and a
// pool of buffers.
package memory

import (
	"math/rand/v2"
	"unsafe" // slices are compared, and named to peers, by address
)

// Address returns where b starts. b must have escaped to the heap, or not be Go memory.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Contains reports whether all of part lies in b.
func Contains(b, part []byte) bool {
	return len(part) <= len(b) && Address(part)-Address(b) <= uint64(len(b)-len(part))
}

// An Index finds a value by memory that it covers. Each operation takes logarithmic
// time, however the ranges overlap. The zero value is empty.
//
// It is a treap: a search tree by address, and a heap by random ranks.
type Index[T any] struct {
	root   *Entry[T]
	serial uint64
}

// An Entry is a range in an Index.
type Entry[T any] struct {
	start, end  uint64
	reach       uint64 // the highest end in this subtree
	serial      uint64 // orders entries that start together
	rank        uint64
	left, right *Entry[T]
	value       T
}

func (e *Entry[T]) before(other *Entry[T]) bool {
	return e.start < other.start || e.start == other.start && e.serial < other.serial
}

// update recomputes the entry's reach, and returns the entry.
func (e *Entry[T]) update() *Entry[T] {
	e.reach = e.end
	if e.left != nil {
		e.reach = max(e.reach, e.left.reach)
	}
	if e.right != nil {
		e.reach = max(e.reach, e.right.reach)
	}
	return e
}

// Add records that v covers b.
func (x *Index[T]) Add(b []byte, v T) *Entry[T] {
	x.serial++
	e := &Entry[T]{start: Address(b), end: Address(b) + uint64(len(b)), rank: rand.Uint64(), serial: x.serial, value: v}
	low, high := x.root.split(e)
	x.root = low.join(e.update()).join(high)
	return e
}

// Remove undoes Add.
func (x *Index[T]) Remove(e *Entry[T]) { x.root = x.root.without(e) }

// split cuts a subtree into the entries before at and the rest.
func (e *Entry[T]) split(at *Entry[T]) (low, high *Entry[T]) {
	switch {
	case e == nil:
		return nil, nil
	case e.before(at):
		e.right, high = e.right.split(at)
		return e.update(), high
	}
	low, e.left = e.left.split(at)
	return low, e.update()
}

// join undoes split.
func (e *Entry[T]) join(high *Entry[T]) *Entry[T] {
	switch {
	case e == nil:
		return high
	case high == nil:
		return e
	case e.rank > high.rank:
		e.right = e.right.join(high)
		return e.update()
	}
	high.left = e.join(high.left)
	return high.update()
}

func (e *Entry[T]) without(gone *Entry[T]) *Entry[T] {
	switch {
	case e == gone:
		rest := e.left.join(e.right)
		e.left, e.right = nil, nil
		return rest
	case gone.before(e):
		e.left = e.left.without(gone)
	default:
		e.right = e.right.without(gone)
	}
	return e.update()
}

// Find returns a value that covers all of b, if there is one.
func (x *Index[T]) Find(b []byte) (v T, ok bool) {
	start := Address(b)
	end := start + uint64(len(b))
	for e := x.root; e != nil && e.reach >= end; {
		switch {
		case e.start > start:
			e = e.left
		case e.end >= end:
			return e.value, true
		case e.left != nil && e.left.reach >= end:
			e = e.left
		default:
			e = e.right
		}
	}
	return v, false
}
