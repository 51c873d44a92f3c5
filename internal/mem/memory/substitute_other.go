//go:build !linux

package memory

import "errors"

// Substitute fails, since no segment has a file on this system.
func Substitute([]byte, int) error { return errors.ErrUnsupported }
