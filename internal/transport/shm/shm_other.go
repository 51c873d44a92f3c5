//go:build !linux

package shm

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"runtime"

	"github.com/weft-hpc/weft/internal/transport"
)

// Probe says why shared memory is unusable here.
func Probe() error {
	return fmt.Errorf("shm needs Linux, and this is %s: %w", runtime.GOOS, errors.ErrUnsupported)
}

// Connect closes conn and fails.
func Connect(_ context.Context, conn *net.UnixConn, _ bool, _ uint64, _ *slog.Logger) (transport.Link, error) {
	_ = conn.Close()
	return nil, Probe()
}

// Pair fails.
func Pair() (a, b transport.Link, err error) { return nil, nil, Probe() }
