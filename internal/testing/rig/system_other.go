//go:build !linux

package rig

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"
)

func isolate(t testing.TB, _ *exec.Cmd, o Options) {
	t.Helper()
	if len(o.Deny) > 0 || o.User != 0 || o.Container {
		NeedLinux(t)
	}
}

// Deny needs Linux.
func Deny(...string) error { return errors.ErrUnsupported }

// Freeze skips the test: it needs Linux.
func (c *Child) Freeze() { NeedLinux(c.t) }

// Resume skips the test: it needs Linux.
func (c *Child) Resume() { NeedLinux(c.t) }

// CPUTime is zero outside Linux.
func CPUTime() time.Duration { return 0 }

func confine() error                          { return nil }
func dumpStacks(*os.Process) bool             { return false }
func createNetns() (*os.File, error)          { return nil, errors.ErrUnsupported }
func enterNetns(*os.File, func() error) error { return errors.ErrUnsupported }
