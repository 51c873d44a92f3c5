package weft

import (
	"bytes"
	"context"
)

// A CallError is what a call gives if its handler failed it, or did not answer.
type CallError struct{ Text string }

func (e *CallError) Error() string { return e.Text }

// Call sends an active message to the peer's handler for id, and waits for its
// one answer. It returns that in reply's array if that has the capacity, or else
// in a new one; an answer over 256 MiB that does not fit gives [ErrTruncated].
// The header is at most 4 KiB, and reply must not overlap data.
//
// A call runs at most once, and weft never repeats it. If ctx ends, the handler's
// [Message.Context] ends too, and a late answer is dropped and costs nothing.
// An error that matches [ErrNotRun] says that the call is safe to repeat. No error
// of a call matches [io.EOF].
func (e *Endpoint) Call(ctx context.Context, id uint16, header, data, reply []byte) ([]byte, error) {
	return e.e.Call(ctx, id, header, data, reply)
}

// StartCall starts an [Endpoint.Call] that has no deadline. The header is copied;
// data and reply are weft's until the request ends. [Status.Len] is the answer's
// length, and a longer one than reply fills it and gives [ErrTruncated].
func (e *Endpoint) StartCall(id uint16, header []byte, data, reply Buffer, flags ...Flag) Request {
	return Request{e.e.StartCall(nil, id, header, data.b, reply.b, combine(flags))}
}

// CallMessage is [Endpoint.Call] for any layout, with ctx's deadline, and with an answer
// that comes unread: its Header and Len are known, and [Message.Recv] or
// [Message.StartRecv] puts its data anywhere. Read or discard it once, and soon:
// the server's reply to a long one lasts until then.
func (e *Endpoint) CallMessage(ctx context.Context, id uint16, header []byte, data Buffer) (*Message, error) {
	answer := new(Message)
	st, err := e.e.CallMessage(ctx, id, header, data.b, &answer.c)
	if err != nil {
		return nil, err
	}
	answer.Status, answer.Header = status(st), bytes.Clone(answer.c.Header())
	return answer, nil
}

// Reply answers a call. Answer once, in the handler or later through
// [Message.Keep], and in any order. Data that has not been read by then is dropped.
//
// A call whose handler returns with no answer and no Keep, or that is
// discarded before it has one, fails with a [CallError]. An answer that its caller no longer
// waits for is dropped, which is no error. On a message that is not a call,
// Reply gives an error.
func (m *Message) Reply(ctx context.Context, data []byte) error { return m.c.Reply(ctx, data) }

// StartReply starts a [Message.Reply]. The data is weft's until the request ends.
func (m *Message) StartReply(data Buffer, flags ...Flag) Request {
	return Request{m.c.StartReply(nil, data.b, combine(flags))}
}

// StartReplyHeader is [Message.StartReply] with a header of at most 4 KiB, which is
// copied. Only [Endpoint.CallMessage] sees it.
func (m *Message) StartReplyHeader(header []byte, data Buffer, flags ...Flag) Request {
	return Request{m.c.StartReply(header, data.b, combine(flags))}
}

// Fail answers a call with an error: the caller gets a [*CallError] with the
// first 4 KiB of err's text. It never blocks, and does nothing if the message is
// not a call or has been answered.
func (m *Message) Fail(err error) {
	if err == nil {
		m.c.Fail("the handler failed the call and gave no reason")
	} else {
		m.c.Fail(err.Error())
	}
}

// Context has the caller's deadline. It ends when the caller gives up or is lost,
// and once the answer has left. For a message that is not a call, it ends with
// the endpoint.
func (m *Message) Context() context.Context { return m.c.Context() }
