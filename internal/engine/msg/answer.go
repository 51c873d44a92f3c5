package msg

// The server's side of a call.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// An endpoint's handlers pause while more answers than this, of more bytes
	// than this in all, wait for a caller that does not read.
	maxUnsentAnswers = 64
	maxUnsentBytes   = 64 << 20
	// An idle endpoint keeps a table of so many calls.
	keptServedCalls = 1024
)

var (
	errNotACall   = errors.New("the message is not a call")
	errAnswered   = errors.New("the call has already been answered")
	errCallerGone = fmt.Errorf("%w: the caller has given up", transport.ErrCanceled)
)

type serving struct {
	servedCalls []*servedCall // by the slot of their ids
	servedCount int

	unsentAnswers, unsentBytes int
	paused                     bool
}

// A servedCall lasts from a call's arrival until its answer has left. One that
// its caller abandons leaves the table at once, and is left to the garbage
// collector, so that a handler that has kept it can still ask what happened.
type servedCall struct {
	e        *Messages
	id       uint64
	gen      uint32
	deadline time.Time
	ctx      context.Context // made on first use
	cancel   context.CancelFunc

	message    *message // is unread while its gen is the same
	messageGen uint32
	answer     *send

	kept, answered, abandoned, expired bool
}

// admitCall records the call whose header this is, or returns nil if the peer has broken the rules.
func (e *Messages) admitCall(header []byte) *servedCall {
	h, ok := wire.ParseCallHeader(header)
	slot := ids.Slot(h.ID)
	if !ok || slot >= wire.MaxCalls || slot < len(e.servedCalls) && e.servedCalls[slot] != nil {
		e.conn.Broke("a call is malformed, repeated or one too many")
		return nil
	}
	if missing := slot + 1 - len(e.servedCalls); missing > 0 {
		e.servedCalls = append(e.servedCalls, make([]*servedCall, missing)...)
	}
	c := e.shard.servedCalls.Get()
	if c.e, c.id, e.servedCalls[slot] = e, h.ID, c; h.Timeout > 0 {
		c.deadline = time.Now().Add(h.Timeout)
	}
	e.servedCount++
	e.conn.Counts[count.CallsServed]++
	return c
}

// carriedBy ties a call, which may be nil, to its message.
func (c *servedCall) carriedBy(m *message) {
	if c != nil {
		m.call, c.message, c.messageGen = c, m, m.gen
	}
}

// unread returns the call's message, unless that has been read or dropped.
func (c *servedCall) unread() *message {
	if m := c.message; m != nil && m.gen == c.messageGen {
		return m
	}
	return nil
}

func (c *servedCall) leaveTable() {
	if slot := ids.Slot(c.id); slot < len(c.e.servedCalls) {
		c.e.servedCalls[slot] = nil
	}
	c.e.servedCount--
}

func (e *Messages) onCancelCall(h transport.Header) {
	if slot := ids.Slot(h.A); slot < len(e.servedCalls) {
		if c := e.servedCalls[slot]; c != nil && c.id == h.A {
			c.expired = h.Aux == wire.CallExpired && !c.deadline.IsZero()
			c.abandon()
		}
	}
}

func (e *Messages) abandonLastCall() {
	last := len(e.servedCalls) - 1
	if c := e.servedCalls[last]; c != nil {
		c.abandon()
	}
	e.servedCalls = e.servedCalls[:last]
}

func (c *servedCall) abandon() {
	if c.abandoned = true; c.answer != nil {
		c.answer.Cancel(errCallerGone)
		return
	}
	c.leaveTable()
	// The deadline here is later than the caller's by the time in transit, and
	// the context should say that it has passed.
	if c.cancel != nil && !c.expired {
		c.cancel()
	}
	if m := c.unread(); m != nil && !m.handling && (m.unqueue() || m.kept) {
		m.discard()
	}
}

// unanswered returns the call that c is, unless that has been answered.
func (c *Claimed) unanswered() *servedCall {
	if call := c.call; call != nil && call.gen == c.callGen && !call.answered {
		return call
	}
	return nil
}

func (c *Claimed) abandoned() bool {
	return c.call != nil && c.call.gen == c.callGen && c.call.abandoned
}

var endedContext = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

// Context ends when nobody waits for an answer any more. That of a message that
// is not a call ends with its endpoint.
func (c *Claimed) Context() context.Context {
	e := c.e
	if e == nil {
		return endedContext
	}
	e.loop.Lock()
	defer e.loop.Unlock()
	switch call := c.call; {
	case call == nil && e.conn.Err == nil:
		if e.ctx == nil {
			e.ctx, e.endCtx = context.WithCancel(context.Background())
		}
		return e.ctx
	case call == nil || call.gen != c.callGen:
		return endedContext
	case call.ctx == nil:
		call.makeContext()
	}
	return c.call.ctx
}

func (c *servedCall) makeContext() {
	if c.deadline.IsZero() {
		c.ctx, c.cancel = context.WithCancel(context.Background())
	} else {
		c.ctx, c.cancel = context.WithDeadline(context.Background(), c.deadline)
	}
	if c.abandoned && !c.expired {
		c.cancel()
	}
}

// Reply answers a call.
func (c *Claimed) Reply(ctx context.Context, data []byte) error {
	if c.call == nil {
		return c.describe(errNotACall)
	}
	ctxErr := ctx.Err()
	loop := c.e.loop
	loop.Lock()
	if ctxErr != nil && !c.abandoned() {
		loop.Unlock()
		return c.describe(ctxErr)
	}
	// An inline handler must not wait, and nothing would end its wait.
	inline := c == c.e.Current && c.e.borrowed.inline
	if inline {
		data = bytes.Clone(data)
	}
	s, err := c.answer(wire.Answered, layout.Bytes(data), 0)
	if s == nil || inline {
		loop.Unlock()
		return c.describe(err)
	}
	_, err = loop.RunAndUnlock(ctx, &s.Op)
	return err
}

// StartReply is Reply without waiting. A bad layout leaves the call unanswered.
func (c *Claimed) StartReply(buf layout.Buffer, flags choose.Flags) progress.Request {
	if c.call == nil {
		return progress.Failed(c.describe(errNotACall))
	}
	if err := buf.Err(); err != nil {
		return progress.Failed(c.describe(err))
	}
	e := c.e
	e.loop.Lock()
	defer e.loop.Unlock()
	switch s, err := c.answer(wire.Answered, buf, flags&^choose.Sync); {
	case s != nil:
		return s.Request()
	case err != nil:
		return progress.Failed(c.describe(err))
	}
	return e.conn.Instant.Request(e.loop, 0, buf.Len())
}

func (c *Claimed) describe(err error) error {
	switch {
	case err == nil:
		return nil
	case c.e == nil:
		return progress.Describe("reply", nil, err)
	}
	return c.e.conn.Describe("reply", err)
}

// Fail answers a call with a reason. It does nothing to any other message.
func (c *Claimed) Fail(reason string) {
	if c.call != nil {
		c.e.loop.Lock()
		defer c.e.loop.Unlock()
		c.fail(reason)
	}
}

func (c *Claimed) failUnlessKept(reason string) {
	if call := c.unanswered(); call != nil && !call.kept {
		c.fail(reason)
	}
}

func (c *Claimed) fail(reason string) {
	if len(reason) > wire.MaxFailure {
		reason = strings.ToValidUTF8(reason[:wire.MaxFailure], "")
	}
	// Nobody waits for the send, so it is left to the garbage collector.
	_, _ = c.answer(wire.Failed, layout.Bytes([]byte(reason)), 0)
}

// answer returns the send of an answer that could not leave at once.
func (c *Claimed) answer(outcome uint16, buf layout.Buffer, flags choose.Flags) (*send, error) {
	e, l, call := c.e, c.e.conn, c.unanswered()
	if call == nil {
		return nil, errAnswered
	}
	call.answered = true
	// Nobody may be left to discard the data, and the caller waits until its own buffer is free.
	if m := call.unread(); m != nil && m.handling && m.offer == nil {
		m.kept = false
	} else if m != nil {
		m.discard()
	}
	if err := l.Usable(); err != nil || call.abandoned {
		return nil, err
	}
	if !e.actives.Empty() && e.scheduled && !call.kept || e.loop.HandlersWait() {
		flags |= choose.More // with the answers of the handlers that run next
	}
	h := transport.Header{Op: wire.Answer, Aux: outcome, A: call.id, B: uint64(buf.Len())}
	if n := buf.Len(); buf.Plain() && (n <= choose.SmallSend || e.isMedium(0, buf.Run())) && l.Unfenced() && l.Send(h, buf.Run()) {
		l.Issued++
		l.Counts.SentOneFrame(l.Route.OneFrame(n), n)
		if call.end(); l.Batches {
			l.Release(flags)
		}
		return nil, nil
	}
	return call.queueAnswer(outcome, buf, flags), nil
}

func (c *servedCall) queueAnswer(outcome uint16, buf layout.Buffer, flags choose.Flags) *send {
	e := c.e
	s := e.newSend(wire.Answer, c.id, 0, buf, flags)
	s.answers, s.aux, c.answer, s.work.Queue = c, outcome, s, conn.Answers
	e.unsentAnswers++
	e.unsentBytes += s.Len
	if outcome != wire.Answered {
		s.protocol = choose.EagerBuffered
	} else if !s.choose(flags) {
		return s
	}
	// The caller's buffer is waiting, so frames need no offer.
	if s.protocol == choose.RndvPipeline && s.Len <= wire.MaxEager && !buf.OnGPU() {
		s.goEagerly()
	}
	if s.protocol.Eager() && s.Len > e.conn.Route.Fragment {
		s.work.Queue = conn.Bulk
	}
	e.conn.Submit(&s.work, flags)
	return s
}

// answerEnded follows the decision about the answer, by which time the caller may use the slot again.
func (c *servedCall) answerEnded(s *send) {
	e := c.e
	e.unsentAnswers--
	e.unsentBytes -= s.Len
	if s.answers = nil; c.abandoned && e.conn.Err == nil {
		s.outcome = nil // a late answer is dropped, and that is no error
	}
	if c.end(); e.paused && !e.answersPileUp() {
		e.paused = false
		e.loop.Ready(&e.ready, e, e.conn.Batches)
	}
}

func (e *Messages) answersPileUp() bool {
	return e.unsentAnswers > maxUnsentAnswers && e.unsentBytes > maxUnsentBytes
}

// end frees a call whose answer has left.
func (c *servedCall) end() {
	shard := c.e.shard
	if c.leaveTable(); c.cancel != nil {
		c.cancel()
	}
	*c = servedCall{gen: c.gen + 1}
	shard.servedCalls.Put(c)
}
