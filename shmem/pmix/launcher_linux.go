//go:build amd64 || arm64

package pmix

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/job/pmi"
)

func init() { pmi.JoinPMIx = join }

// A launcher is the job's PMIx server. That finds a value only by its owner's
// rank, so in each barrier every rank publishes one batch, and reads all the others.
type launcher struct {
	lib  *library
	self proc
	size int

	mu        sync.Mutex
	barriers  int
	pending   map[string][]byte
	published map[string][]byte
}

func join(ctx context.Context) (pmi.Launcher, error) {
	lib, err := load()
	if err != nil {
		return nil, err
	}
	l := &launcher{lib: lib, pending: make(map[string][]byte), published: make(map[string][]byte)}
	err = until(ctx, func() error {
		if err := lib.check("PMIx_Init", lib.init(&l.self, nil, 0)); err != nil {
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
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending[key] = value
	return nil
}

func (l *launcher) Get(_ context.Context, key string) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	value, ok := l.published[key]
	if !ok {
		return nil, fmt.Errorf("PMIx: no rank has published %s", key)
	}
	return value, nil
}

func (l *launcher) Barrier(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	batch, err := json.Marshal(l.pending)
	if err != nil {
		return err
	}
	clear(l.pending)
	l.barriers++
	key, all := "weft."+strconv.Itoa(l.barriers), make(map[string][]byte)
	if err := until(ctx, func() error { return l.exchange(key, batch, all) }); err != nil {
		return err
	}
	maps.Copy(l.published, all)
	return nil
}

// exchange publishes this rank's batch, and adds the values of all ranks to all.
func (l *launcher) exchange(key string, batch []byte, all map[string][]byte) error {
	if err := l.lib.publish(key, batch); err != nil {
		return err
	}
	for rank := range uint32(l.size) {
		theirs, err := l.lib.getBytes(proc{l.self.namespace, rank}, key)
		if err == nil {
			err = json.Unmarshal(theirs, &all)
		}
		if err != nil {
			return fmt.Errorf("reading what rank %d published: %w", rank, err)
		}
	}
	return nil
}

func (l *launcher) Finalize(ctx context.Context) error {
	return until(ctx, func() error { return l.lib.check("PMIx_Finalize", l.lib.finalize(nil, 0)) })
}

func (l *launcher) Abort(code int) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	// If the launcher does not listen, it still sees this process exit.
	_ = until(ctx, func() error {
		return l.lib.check("PMIx_Abort", l.lib.abort(int32(code), "the program aborted the job", nil, 0))
	})
}

// Close leaves the connection to the process's exit, since PMIx has no way to hang up but Finalize.
func (l *launcher) Close() {}
