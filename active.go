package weft

import (
	"context"
	"fmt"

	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// Handle has h called for each active message with this id, in place of any
// earlier handler. Messages for an id without a handler wait for Handle, and
// hold up no others; a nil h makes them wait again. A call waits for a second at
// most, and then fails with [ErrNotRun]. What a peer that has gone has left for such
// an id is dropped, with a warning, when its room is needed.
//
// A handler that panics fails its call. The panic is logged and counted, and the worker carries on.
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
func (w *Worker) Handle(id uint16, h func(*Message)) {
	w.w.Messages.Handle(id, handler(h), msg.Handling{})
}

// HandleInline is [Worker.Handle] for a function that never blocks. It runs on
// whichever goroutine is polling, straight from the transport's buffer, which
// makes it the fastest way to receive. Until it returns, nothing else arrives on
// the endpoints of its shard.
//
// It may use [Message.Keep] and [Message.Fail], and make any call whose name
// begins with Start; no such call ever runs a handler. It gets a message of up to
// 256 KiB only once the data is there, and can read that with [Message.Recv]. For a
// longer one Recv gives an error, since it might have to wait.
func (w *Worker) HandleInline(id uint16, h func(*Message)) {
	w.w.Messages.Handle(id, handler(h), msg.Handling{Inline: true})
}

// HandleCalls is [Worker.Handle] for independent calls. Up to limit run at once, also
// from one endpoint, and in any order. A call counts until its handler returns. Others
// wait, and are dropped once their deadline has passed. Under overload it spends its
// time on calls that can still be answered, and fails the rest with [ErrNotRun]. Active
// messages that are not calls run in the same way, and are never dropped.
//
// It panics if limit is less than 1, unless h is nil.
func (w *Worker) HandleCalls(id uint16, limit int, h func(*Message)) {
	if limit < 1 && h != nil {
		panic(fmt.Sprintf("weft: HandleCalls for id %d: the limit is %d, and must be at least 1", id, limit))
	}
	w.w.Messages.Handle(id, handler(h), msg.Handling{Limit: limit})
}

func handler(h func(*Message)) msg.Handler {
	if h == nil {
		return nil
	}
	// The engine cannot name this package's types, and so passes the message as any.
	return func(face any, peer *progress.Peer, id uint16, size int, header []byte) {
		m := face.(*Message)
		m.Status, m.Header = Status{Tag(id), size, peer.Public.(*Endpoint)}, header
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
