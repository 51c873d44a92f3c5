package engine

import "github.com/weft-hpc/weft/internal/sched/progress"

// NewQueue returns an empty queue for the worker's requests.
func (w *Worker) NewQueue() *progress.Queue { return w.group.NewQueue() }
