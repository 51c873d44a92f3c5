package weft

import (
	"context"

	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A Tag labels a message, so that a receive can choose it.
type Tag uint64

// A Mask selects bits of a [Tag].
type Mask uint64

// AnyTag is the [Match.Ignore] that matches every tag.
const AnyTag Mask = 1<<64 - 1

// A Match says which messages a receive takes.
//
// Messages that arrived stay receivable after the peer closes or is lost; after
// them, a receive that names the endpoint returns its [Endpoint.Err]. A receive
// from any endpoint is not failed by one endpoint's end.
type Match struct {
	Tag    Tag
	Ignore Mask      // bits that need not agree
	From   *Endpoint // nil: any
}

func (m Match) inner() msg.Match {
	inner := msg.Match{Tag: uint64(m.Tag), Ignore: uint64(m.Ignore)}
	if m.From != nil {
		inner.From = &m.From.e.Messages
	}
	return inner
}

// Status describes a message or a finished operation.
type Status struct {
	Tag  Tag       // or an active message's id
	Len  int       // in bytes; the full length, even of a truncated message
	From *Endpoint // the peer
}

func status(s progress.Status) Status { return Status{Tag(s.Tag), s.Len, publicPeer(s.From)} }

// Send sends a message.
func (e *Endpoint) Send(ctx context.Context, tag Tag, data []byte) error {
	return e.e.Send(ctx, uint64(tag), data)
}

// Recv receives the endpoint's next message with this tag, and returns how many
// bytes it stored. A longer message fills buf and gives [ErrTruncated].
func (e *Endpoint) Recv(ctx context.Context, tag Tag, buf []byte) (int, error) {
	st, err := e.e.Recv(ctx, uint64(tag), buf)
	if err != nil {
		return msg.Stored(st, buf, err)
	}
	return st.Len, nil
}

// Recv receives the next message that matches.
func (w *Worker) Recv(ctx context.Context, m Match, buf []byte) (Status, error) {
	st, err := w.w.Messages.Recv(ctx, m.inner(), buf)
	return status(st), err
}

// StartSend starts to send a message. The data is weft's until the request ends.
func (e *Endpoint) StartSend(tag Tag, data Buffer, flags ...Flag) Request {
	return Request{e.e.StartSend(uint64(tag), data.b, combine(flags))}
}

// StartRecv starts to receive the next message that matches. Receives are matched
// in the order they were started.
func (w *Worker) StartRecv(m Match, buf Buffer) Request {
	return Request{w.w.Messages.StartRecv(m.inner(), buf.b)}
}

// Claim takes the next message that matches without reading it, to learn its length first.
func (w *Worker) Claim(ctx context.Context, m Match) (*Message, error) {
	return w.claim(ctx, m, new(Message))
}

// claim lets Claim be inlined, so that its Message can lie on the caller's stack.
func (w *Worker) claim(ctx context.Context, m Match, into *Message) (*Message, error) {
	c, err := w.w.Messages.Claim(ctx, m.inner())
	if err != nil {
		return nil, err
	}
	into.Status, into.c = status(c.Status()), c
	return into, nil
}

// TryClaim is [Worker.Claim] for a message that has arrived already.
func (w *Worker) TryClaim(m Match) (*Message, bool) {
	c, ok := w.w.Messages.TryClaim(m.inner())
	if !ok {
		return nil, false
	}
	return &Message{Status: status(c.Status()), c: c}, true
}
