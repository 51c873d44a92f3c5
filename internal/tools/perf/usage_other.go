//go:build !linux

package perf

import "errors"

var errNoUsage = errors.New("the idle test needs Linux")

// CPUNanos needs Linux.
func CPUNanos() (int64, error) { return 0, errNoUsage }

func residentBytes() (int64, error) { return 0, errNoUsage }
