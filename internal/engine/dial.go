package engine

import (
	"context"

	"github.com/weft-hpc/weft/internal/sched/progress"
)

// Dial connects to a listener.
func (w *Worker) Dial(ctx context.Context, addr string) (*Endpoint, error) {
	return w.dial(ctx, addr, false)
}

// DialStream is Dial for a program that wants the stream. Its handshake says so, and
// not a later frame, so that the endpoint keeps its place in the listener's backlog.
func (w *Worker) DialStream(ctx context.Context, addr string) (*Endpoint, error) {
	return w.dial(ctx, addr, true)
}

func (w *Worker) dial(ctx context.Context, addr string, stream bool) (*Endpoint, error) {
	peer, link, err := w.node.Dial(ctx, addr, stream)
	if err != nil {
		return nil, progress.Describe("dial "+addr, nil, err)
	}
	e := w.newEndpoint(peer)
	e.Stream.Dialled(stream)
	if err := e.start(link); err != nil {
		return nil, e.conn.Describe("dial", err)
	}
	return e, nil
}
