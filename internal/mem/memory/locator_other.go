//go:build !linux

package memory

import "errors"

// Locate returns the zero Locator, since no segment is shared on this system.
func Locate([]byte) Locator { return Locator{} }

// Map fails for the same reason.
func (Locator) Map(int) (*View, error) { return nil, errors.ErrUnsupported }
