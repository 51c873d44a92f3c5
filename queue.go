package weft

import (
	"context"

	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A Queue collects requests as they end, at a cost that does not depend on how
// many are unfinished. Any number of goroutines may add and wait, and each
// completion goes to one of them.
type Queue struct{ q *progress.Queue }

// A Completion is the outcome of a request: the token that it was added with,
// and what its Wait would have returned.
type Completion struct {
	Token  uint64
	Status Status
	Err    error
}

// NewQueue returns an empty queue for this worker's requests.
func (w *Worker) NewQueue() *Queue { return &Queue{w.w.NewQueue()} }

// Add hands r, a request of the queue's worker, to the queue. Only
// [Request.Cancel] may be called on it afterwards. Each Add gives one completion,
// which has an error if r had been waited for or added before. On a closed queue,
// Add treats r as Close would have.
func (q *Queue) Add(r Request, token uint64) { q.q.Add(r.r, token) }

// Wait polls as [Request.Wait] does, until it has stored at least one completion
// in out, and returns how many. They come in the order in which their requests
// ended, or were added if that was later. If ctx ends, it cancels nothing. Once
// the queue or its worker is closed and no completion is left, it gives [ErrClosed].
func (q *Queue) Wait(ctx context.Context, out []Completion) (int, error) {
	return q.q.Wait(ctx, len(out), func(i int, c *progress.Completion) { out[i].set(c) })
}

// Poll polls once, stores the completions that are there in out, and returns how
// many. It never waits.
func (q *Queue) Poll(out []Completion) int {
	return q.q.Poll(len(out), func(i int, c *progress.Completion) { out[i].set(c) })
}

// Close cancels what is unfinished, and returns once every buffer is free. The
// requests that it cancels give no completion. Those that finished first can
// still be collected, so no message that was received is lost.
func (q *Queue) Close() error { return q.q.Close() }

func (c *Completion) set(from *progress.Completion) {
	c.Token, c.Status, c.Err = from.Token, status(from.Status), from.Err
}
