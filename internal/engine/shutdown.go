package engine

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// No one event says that all handlers have ended, so Shutdown looks at growing intervals.
const (
	minDrainCheck = 200 * time.Microsecond
	maxDrainCheck = 10 * time.Millisecond
)

// Shutdown refuses further calls, waits for those that have arrived, and closes the worker.
func (w *Worker) Shutdown(ctx context.Context) error {
	w.mu.Lock()
	if w.closed {
		w.mu.Unlock()
		return w.Close()
	}
	w.leaving = true
	for l := range w.listeners {
		l.stop()
	}
	shards := slices.Clone(w.shards)
	w.mu.Unlock()

	var owed []*Endpoint
	for _, s := range shards {
		owed = s.leave(owed)
	}
	err := w.drain(ctx, shards)
	for _, e := range owed {
		// A caller that is lost meanwhile does not keep this side from shutting down.
		if err == nil && e.OneSided.Flush(ctx) != nil {
			err = ctx.Err()
		}
	}
	closeErr := w.close(ctx)
	if closeErr != nil {
		err = cmp.Or(err, ctx.Err())
	}
	if err != nil {
		return progress.Describe("shut down", nil, err)
	}
	return closeErr
}

// leave tells the shard's peers, and appends to owed those that wait for answers.
func (s *Shard) leave(owed []*Endpoint) []*Endpoint {
	s.Loop.Lock()
	defer s.Loop.Unlock()
	s.messages.Leave()
	for e := range s.endpoints.All {
		e.SayLeaving()
		if !e.AllAnswered() {
			owed = append(owed, e)
		}
	}
	return owed
}

func (w *Worker) drain(ctx context.Context, shards []*Shard) error {
	for pause := minDrainCheck; slices.ContainsFunc(shards, (*Shard).busy); pause = min(2*pause, maxDrainCheck) {
		select {
		case <-time.After(pause):
		case <-w.finished:
			return transport.ErrClosed
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// busy also counts a handshake that has nearly finished, whose dialler may be calling already.
func (s *Shard) busy() bool {
	s.Loop.Lock()
	defer s.Loop.Unlock()
	return s.starting.Load() > 0 || s.messages.Busy()
}
