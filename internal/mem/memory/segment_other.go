//go:build !linux

package memory

import (
	"errors"
	"fmt"
)

// maxSegment turns an absurd size into an error where make would end the program.
const maxSegment int64 = 1 << 40

type span []byte

type filling struct{}

// NewSegment returns size zeroed bytes, which no peer can map on this system.
func NewSegment(size int, _ bool) (*Segment, error) {
	if int64(size) > maxSegment {
		return nil, fmt.Errorf("more than %d bytes", maxSegment)
	}
	// The allocator aligns a size that is a multiple of 16 to as much.
	all := make([]byte, (size+16)&^15)
	return &Segment{Data: all[:size:size], FD: -1, span: all}, nil
}

// WithReadOnlyFD has no descriptor to give.
func (s *Segment) WithReadOnlyFD(func(fd int) bool) bool { return false }

// Release leaves the memory to the garbage collector.
func (s *Segment) Release() {
	s.span, s.filling = nil, nil
	s.keepers.Store(0)
}

// Keep has nothing to do, as a slice keeps memory of the Go heap.
func Keep([]byte) (letGo func()) { return func() {} }

// Map fails: no transport of this system passes descriptors.
func Map(int, int, bool, Use) (*View, error) { return nil, errors.ErrUnsupported }

// Release has nothing to do, as Map makes no views.
func (v *View) Release() { v.span, v.use = nil, 0 }

// CloseFD has nothing to do, as no descriptors arrive.
func CloseFD(int) {}
