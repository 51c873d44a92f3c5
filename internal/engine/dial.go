package engine

import (
	"context"

	"github.com/weft-hpc/weft/internal/sched/progress"
)

// Dial connects to a listener.
func (w *Worker) Dial(ctx context.Context, addr string) (*Endpoint, error) {
	peer, link, err := w.node.Dial(ctx, addr)
	if err != nil {
		return nil, progress.Describe("dial "+addr, nil, err)
	}
	e := w.newEndpoint(peer)
	e.Stream.Dialled()
	if err := e.start(link); err != nil {
		return nil, e.conn.Describe("dial", err)
	}
	return e, nil
}
