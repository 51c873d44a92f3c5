//go:build unix && !linux

package launch

import (
	"errors"
	"fmt"
	"runtime"
)

// places stands for the processors that ranks could be bound to. This system binds none.
type places struct{}

func findPlaces(unit Unit) (places, error) {
	if unit != "" {
		return places{}, fmt.Errorf("%s: %w", runtime.GOOS, errors.ErrUnsupported)
	}
	return places{}, nil
}

func (places) within(_ int, start func() error) error { return start() }
