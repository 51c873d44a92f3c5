//go:build !unix

package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
)

// Run fails, since a process here cannot inherit a PMI socket.
func Run(context.Context, Job) error {
	return fmt.Errorf("starting a job on %s: %w; shmem.Run runs one inside a process", runtime.GOOS, errors.ErrUnsupported)
}

// Notify returns no signals.
func Notify() (signals <-chan os.Signal, stop func()) { return nil, func() {} }
