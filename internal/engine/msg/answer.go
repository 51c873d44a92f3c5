package msg

// Answering a call.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An endpoint's handlers pause while more answers than this, of more bytes than
// this in all, wait for a caller that does not read.
const (
	maxUnsentAnswers = 64
	maxUnsentBytes   = 64 << 20
)

var (
	errNotACall   = errors.New("the message is not a call")
	errAnswered   = errors.New("the call has already been answered")
	errCallerGone = fmt.Errorf("%w: the caller has given up", transport.ErrCanceled)
)

// IsCall reports whether the message wants an answer.
func (c *Claimed) IsCall() bool { return c.call != nil }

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

// Reply answers a call.
func (c *Claimed) Reply(ctx context.Context, data []byte) error {
	if c.call == nil {
		return c.describe(errNotACall)
	}
	err := ctx.Err()
	loop := c.e.loop
	loop.Lock()
	var s *send
	// A handler within the poll must not wait, and nothing would end its wait.
	inPoll := c == c.e.seat.current && c.e.seat.borrowed.inPoll
	switch call := c.unanswered(); {
	case call == nil:
		err = errAnswered
	case err == nil && inPoll:
		_, err = call.answer(wire.Answered, nil, layout.Bytes(bytes.Clone(data)), 0)
	case err == nil:
		s, err = call.answer(wire.Answered, nil, layout.Bytes(data), 0)
	case call.abandoned || call.late():
		_, err = call.answer(wire.Failed, nil, layout.Bytes([]byte("its deadline had passed")), 0)
	}
	if s == nil {
		loop.Unlock()
		return c.describe(err)
	}
	_, err = loop.RunAndUnlock(ctx, &s.Op)
	return err
}

// StartReply is Reply without waiting. A bad layout or header leaves the call unanswered.
func (c *Claimed) StartReply(header []byte, buf layout.Buffer, flags choose.Flags) progress.Request {
	if c.call == nil {
		return progress.Failed(c.describe(errNotACall))
	}
	if len(header) > wire.MaxHeader || buf.Err() != nil {
		return progress.Failed(c.describe(checkMessage(len(header), buf)))
	}
	e := c.e
	e.loop.Lock()
	defer e.loop.Unlock()
	call := c.unanswered()
	if call == nil {
		return progress.Failed(c.describe(errAnswered))
	}
	switch s, err := call.answer(wire.Answered, header, buf, flags&^choose.Sync); {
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
	if c.call == nil {
		return
	}
	c.e.loop.Lock()
	defer c.e.loop.Unlock()
	if call := c.unanswered(); call != nil {
		call.fail(reason)
	}
}

func (c *servedCall) fail(reason string) { c.answerText(wire.Failed, reason) }

func (c *servedCall) answerText(outcome wire.Outcome, reason string) {
	if len(reason) > wire.MaxFailure {
		reason = strings.ToValidUTF8(reason[:wire.MaxFailure], "")
	}
	// Nobody waits for the send, so it is left to the garbage collector.
	_, _ = c.answer(outcome, nil, layout.Bytes([]byte(reason)), 0)
}

var endingOf = [...]ending{wire.Answered: endedAnswered, wire.Failed: endedFailed, wire.NotRun: endedNotRun}

// answer returns the send of an answer that could not leave at once.
func (c *servedCall) answer(outcome wire.Outcome, header []byte, buf layout.Buffer, flags choose.Flags) (*send, error) {
	e, l := c.e, c.e.conn
	c.answered = true
	// Nobody may be left to discard the data, and the caller waits until its own buffer is free.
	if m := c.unread(); m != nil && m.handling && m.offer == nil {
		m.kept = false
	} else if m != nil {
		m.discard()
	}
	if err := l.Usable(); err != nil || c.abandoned {
		return nil, err
	}
	if c.timeout > 0 && c.started && c.late() {
		c.count(endedAbandoned)
	} else {
		c.count(endingOf[outcome])
	}
	if l.Batches && (!e.actives.Empty() && !c.kept || e.loop.HandlersWait()) {
		flags |= choose.More // It can leave with the answers of the handlers that run next.
	}
	h := transport.Header{Op: wire.Answer, Aux: wire.AnswerAux(outcome, len(header)), A: c.id, B: uint64(buf.Len())}
	fits := buf.Plain() && (buf.Len() <= choose.SmallSend || e.isMedium(len(header), buf.Run()))
	if fits && l.Unfenced() && l.Clear() && l.SendJoined(h, header, buf.Run(), flags) {
		c.end()
		return nil, nil
	}
	return c.queueAnswer(h.Aux, header, buf, flags), nil
}

func (c *servedCall) queueAnswer(aux uint16, header []byte, buf layout.Buffer, flags choose.Flags) *send {
	e := c.e
	s := e.newSend(wire.Answer, c.id, len(header), buf, flags)
	s.answers, s.aux, c.reply = c, aux, s
	s.work.Aim(conn.Answers)
	s.copyHeader(0, header)
	e.unsentAnswers++
	e.unsentBytes += s.Len
	if outcome, _ := wire.ParseAnswerAux(aux); outcome != wire.Answered {
		s.protocol = choose.EagerBuffered
	} else if !s.choose(flags) {
		return s
	}
	// The caller's buffer is waiting, so frames need no offer.
	if s.protocol == choose.RndvPipeline && s.Len <= wire.MaxEager && !s.buf.Buffer().Staged() {
		s.goEagerly()
	}
	if s.protocol.Eager() && s.Len > e.conn.Route.Fragment {
		s.work.Aim(conn.Bulk)
	}
	e.conn.Submit(&s.work, flags)
	return s
}

// answerEnded follows the decision about the answer.
func (c *servedCall) answerEnded(s *send) {
	e := c.e
	e.unsentAnswers--
	e.unsentBytes -= s.Len
	s.answers = nil
	if (c.abandoned || c.late()) && e.conn.Err() == nil {
		s.outcome = nil // A late answer is dropped, and that is no error.
	}
	c.end()
	if !e.answersPileUp() {
		e.resume()
	}
}

func (e *Messages) answersPileUp() bool {
	return e.unsentAnswers > maxUnsentAnswers && e.unsentBytes > maxUnsentBytes
}
