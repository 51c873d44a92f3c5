package weft

import (
	"context"

	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// Handle has h called for each active message with this id, in place of any
// earlier handler. Messages for an id without a handler wait for Handle, and
// hold up no others; a nil h makes them wait again.
//
// Handlers run in order for each endpoint, and concurrently across endpoints. A
// handler borrows a goroutine that was polling, so it should be short, but it may
// make any call, blocking ones too. Its Message is discarded when it returns,
// unless it was read or kept, and must not be used afterwards.
//
// The only call of the application's that lends its goroutine is [Region.Wait],
// which cannot return before the handler does. Messages behind a blocked handler
// are buffered, so handlers may send to each other; but one that waits for a
// [Sync] message, or for more than the peer's MaxBuffered, waits for the peer's handler.
func (w *Worker) Handle(id uint16, h func(*Message)) { w.w.Messages.Handle(id, handler(h), false) }

// HandleInline is [Worker.Handle] for a function that never blocks. It runs on
// whichever goroutine is polling, straight from the transport's buffer, which
// makes it the fastest way to receive. Until it returns, nothing else arrives on
// the endpoints of its shard.
//
// It may use [Message.Keep] and [Message.Fail], and make any call whose name
// begins with Start. Its [Message.Recv] gives an error instead of waiting for
// data that is still on its way.
func (w *Worker) HandleInline(id uint16, h func(*Message)) { w.w.Messages.Handle(id, handler(h), true) }

func handler(h func(*Message)) msg.Handler {
	if h == nil {
		return nil
	}
	return func(peer *progress.Peer, id uint16, size int, header []byte) {
		from := peer.Public.(*Endpoint)
		m := &from.message
		m.Status, m.Header = Status{Tag(id), size, from}, header
		h(m)
	}
}

// SendActive sends a message to the peer's handler for id. The header is at most 4 KiB.
func (e *Endpoint) SendActive(ctx context.Context, id uint16, header, data []byte) error {
	return e.e.SendActive(ctx, id, header, data)
}

// StartActive starts to send an active message. The header is copied; the data
// is weft's until the request ends.
func (e *Endpoint) StartActive(id uint16, header []byte, data Buffer, flags ...Flag) Request {
	return Request{e.e.StartActive(id, header, data.b, combine(flags))}
}
