package rma

import (
	"context"

	"github.com/weft-hpc/weft/internal/sched/progress"
)

// StartFlush is Flush as a request.
func (e *OneSided) StartFlush(ctx context.Context) progress.Request {
	e.loop.Lock()
	if e.conn.Usable() == nil && !e.nothingUnflushed() {
		defer e.loop.Unlock()
		return e.startFlush().Request()
	}
	e.loop.Unlock()
	// This waits only if another goroutine has written in the meantime.
	if err := e.Flush(ctx); err != nil {
		return progress.Failed(err)
	}
	return e.conn.Instant.Unlocked(0)
}
