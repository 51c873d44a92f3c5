package weft

import (
	"context"

	"github.com/weft-hpc/weft/internal/job/hook"
)

func init() {
	hook.StartFlush = func(ctx context.Context, e *Endpoint) Request { return Request{e.e.OneSided.StartFlush(ctx)} }
	hook.Push = func(w *Worker) { w.w.Push() }
}
