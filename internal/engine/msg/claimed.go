package msg

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

var (
	errConsumed  = errors.New("the message has already been read or discarded")
	errWouldWait = fmt.Errorf("an inline handler must not wait, and so can Recv at most %d bytes: use StartRecv or Keep", MaxInlineRead)
)

// Claimed is a message that the application holds. It can be read once.
type Claimed struct {
	m            *message
	e            *Messages
	call         *servedCall
	gen, callGen uint32
	// wholeAt points to a seat's current message, and to no copy of it, while its data is all
	// here and unread. Nothing else touches that while its handler runs, so reading it takes no lock.
	wholeAt *Claimed
	kept    bool // Keep has returned it.
}

func (m *message) claimed() Claimed { return Claimed{m: m, e: m.e, gen: m.gen} }

// Status may be called only by whoever has just been given c.
func (c *Claimed) Status() progress.Status {
	return progress.Status{Tag: c.m.entry.Tag, Len: c.m.size, From: &c.e.conn.Peer}
}

// Header returns an answer's header, which lasts until the message is read. It may
// be called only by whoever has just been given c.
func (c *Claimed) Header() []byte { return c.m.headerBytes() }

// Recv reads the message into buf, and returns how many bytes it stored. Its own
// code is the short path, for a handler's message that is whole and fits.
func (c *Claimed) Recv(ctx context.Context, buf []byte) (int, error) {
	m, e := c.m, c.e
	if m == nil {
		return 0, progress.Describe("receive", nil, errConsumed)
	}
	if ctx.Err() != nil || c.wholeAt != c || m.size > len(buf) {
		e.loop.Lock()
		return c.recvAndUnlock(ctx, buf)
	}
	// The message is released when its handler returns.
	c.wholeAt, c.gen = nil, c.gen-1
	src := m.body()
	if !layout.CopyShort(buf, src) {
		cpu.CopyShared(buf, src)
	}
	return len(src), nil
}

func (c *Claimed) recvAndUnlock(ctx context.Context, buf []byte) (int, error) {
	var err error
	switch m := c.m; {
	// The end of an endpoint ends its handlers' contexts, but what has arrived stays receivable.
	case ctx.Err() != nil && (c.e.conn.Err() == nil || c.call != nil):
		err = ctx.Err()
	case m.gen == c.gen && m.inline && m.handling && !m.kept && m.size > MaxInlineRead:
		err = errWouldWait
	}
	if err != nil {
		c.e.loop.Unlock()
		return 0, c.e.conn.Describe("receive", err)
	}
	if m := c.m; m.gen == c.gen && m.offer == nil && m.size <= min(len(buf), choose.SmallSend) && fault.Immune(buf) && !c.e.conn.ClosedHere() {
		n := copy(buf, m.body())
		c.wholeAt = nil
		m.countRead()
		m.release()
		c.e.loop.Unlock()
		return n, nil
	}
	st, err := c.e.loop.RunAndUnlock(ctx, &c.start(layout.Bytes(buf)).Op)
	return Stored(st, buf, err)
}

// Stored turns a receive's outcome into how many bytes of buf hold its message.
func Stored(st progress.Status, buf []byte, err error) (int, error) {
	switch {
	case err == nil:
		return st.Len, nil
	case errors.Is(err, transport.ErrTruncated):
		return len(buf), err
	}
	return 0, err
}

// StartRecv is Recv without waiting. A bad layout leaves the message unread.
func (c *Claimed) StartRecv(buf layout.Buffer) progress.Request {
	if c.m == nil {
		return progress.Failed(progress.Describe("receive", nil, errConsumed))
	}
	if err := buf.Err(); err != nil {
		return progress.Failed(c.e.conn.Describe("receive", err))
	}
	c.e.loop.Lock()
	defer c.e.loop.Unlock()
	return c.start(buf).Request()
}

func (c *Claimed) start(buf layout.Buffer) *receive {
	m := c.m
	r := c.e.shard.newReceive(Match{From: c.e}, buf)
	r.place, c.wholeAt = 0, nil
	switch {
	case m.gen != c.gen && c.abandoned():
		r.fail(errCallerGone)
	case m.gen != c.gen:
		r.fail(errConsumed)
	case c.e.conn.ClosedHere():
		m.release()
		r.fail(transport.ErrClosed)
	default:
		m.gen++
		r.take(m)
	}
	return r
}

// Discard drops the message, unless it has been read. A call that has no answer
// fails, unless the handler has read it or has left it to a kept copy.
func (c *Claimed) Discard() {
	if c.m == nil {
		return
	}
	c.e.loop.Lock()
	defer c.e.loop.Unlock()
	unread := c.m.gen == c.gen
	c.wholeAt = nil
	if unread {
		c.m.discard()
	}
	if call := c.unanswered(); call != nil && (c.kept || unread && !call.kept) {
		call.fail("the handler discarded the call")
	}
}

// Keep spares the message, and the call that it may be, when its handler returns.
func (c *Claimed) Keep() Claimed {
	if c.m == nil {
		return Claimed{}
	}
	e := c.e
	e.loop.Lock()
	defer e.loop.Unlock()
	call := c.unanswered()
	if call != nil {
		call.kept = true
		e.loop.NoteKept()
	}
	c.wholeAt = nil
	switch {
	case c.m.gen != c.gen:
		c.m, c.gen = &consumed, 0
	case c.m.borrowed:
		m := c.m.own()
		m.kept, c.m, c.gen = true, m, m.gen
		if call != nil {
			call.message, call.messageGen = m, m.gen
		}
	default:
		c.m.kept = true
	}
	kept := *c
	kept.kept = true
	return kept
}

// consumed stands for a message that was read before it was kept. Nothing writes to it.
var consumed = message{gen: 1}
