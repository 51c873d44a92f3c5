//go:build !linux

package child

import (
	"errors"
	"os/exec"
)

var errNoPinning = errors.New("pinning to a core needs Linux")

// CPUs lists the cores on which this process may run.
func CPUs() ([]int, error) { return nil, errNoPinning }

func startPinned(*exec.Cmd, int) error { return errNoPinning }

// PinThread needs Linux.
func PinThread(int) error { return errors.ErrUnsupported }
