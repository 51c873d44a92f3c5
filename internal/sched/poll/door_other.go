//go:build !linux && !weftsim

package poll

import "errors"

// A Door is a descriptor for an event loop outside Go. Only Linux has them.
type Door struct{}

// OpenDoor fails on this system.
func OpenDoor() (*Door, error) { return nil, errors.ErrUnsupported }

// FD returns no descriptor.
func (*Door) FD() int { return NoFD }

// Watch fails on this system.
func (*Door) Watch(*Set) error { return errors.ErrUnsupported }

// Ring does nothing on this system.
func (*Door) Ring() {}

// Silence does nothing on this system.
func (*Door) Silence() {}

// Close does nothing on this system.
func (*Door) Close() {}
