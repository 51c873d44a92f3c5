//go:build !linux

package file

import "errors"

// ReadCached reports false, as this system cannot read without waiting.
func (Range) ReadCached([]byte, int) bool { return false }

// A Pipe does not exist on this system.
type Pipe struct{}

// NewPipe returns nil.
func NewPipe() *Pipe { return nil }

// Fill gives the pipe nothing.
func (*Pipe) Fill(Range, int, int) {}

// Len returns zero.
func (*Pipe) Len() int { return 0 }

// Drain fails.
func (*Pipe) Drain([]byte) error { return errors.ErrUnsupported }

// Close has nothing to do.
func (*Pipe) Close() {}
