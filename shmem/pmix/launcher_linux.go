//go:build amd64 || arm64

package pmix

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/job/pmi"
)

func init() { pmi.JoinPMIx = join }

// A launcher is the job's PMIx server.
type launcher struct {
	lib       *library
	self      proc
	size      int
	connected atomic.Bool
}

func join(ctx context.Context) (pmi.Launcher, error) {
	lib, err := load()
	if err != nil {
		return nil, err
	}
	l := &launcher{lib: lib}
	err = until(ctx, func() error {
		if err := l.connect(); err != nil {
			return err
		}
		size, err := lib.getUint32(proc{l.self.namespace, rankWildcard}, keyJobSize)
		if l.size = int(size); err == nil && (l.self.rank >= size || size > pmi.MaxSize) {
			err = fmt.Errorf("PMIx makes this rank %d of %d", l.self.rank, size)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

func (l *launcher) connect() error {
	if l.connected.Swap(true) {
		return nil
	}
	return l.lib.check("PMIx_Init", l.lib.init(&l.self, nil, 0))
}

// until runs f, and leaves it behind if ctx ends first: the library's calls cannot be cancelled.
func until(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() { done <- f() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *launcher) Place() (rank, size int) { return int(l.self.rank), l.size }

func (l *launcher) Put(_ context.Context, key string, value []byte) error {
	return l.lib.putBytes(key, value)
}

func (l *launcher) Get(_ context.Context, owner int, key string) ([]byte, error) {
	return l.lib.getBytes(proc{l.self.namespace, uint32(owner)}, key)
}

func (l *launcher) Barrier(ctx context.Context) error { return until(ctx, l.lib.publish) }

// StandAside disconnects, since Open MPI cannot start on a library that somebody else has initialized.
func (l *launcher) StandAside(ctx context.Context) error { return l.Finalize(ctx) }

func (l *launcher) Blame(int) {}

func (l *launcher) Finalize(ctx context.Context) error {
	if !l.connected.Swap(false) {
		return nil
	}
	return until(ctx, func() error { return l.lib.check("PMIx_Finalize", l.lib.finalize(nil, 0)) })
}

func (l *launcher) Abort(code int) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// If the launcher does not listen, it still sees this process exit.
	_ = until(ctx, func() error {
		if err := l.connect(); err != nil {
			return err
		}
		return l.lib.check("PMIx_Abort", l.lib.abort(int32(code), "the program aborted the job", nil, 0))
	})
}

// Close leaves the connection to the process's exit, since PMIx has no way to hang up but Finalize.
func (l *launcher) Close() {}
