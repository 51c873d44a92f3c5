package msg

// The server's record of a call, from its arrival until its answer has left.

import (
	"context"
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An idle endpoint keeps a table of so many calls.
const keptServedCalls = 1024

const shuttingDown = "the server is shutting down"

type serving struct {
	servedCalls  []*servedCall // They are indexed by the slot of their ids.
	servedCount  int           // It includes the calls whose answer has been offered, which have no slot.
	runningCount int           // It counts those whose handlers have started.

	unsentAnswers, unsentBytes int
}

// A servedCall is a call at its server. One that its caller abandons leaves the
// table at once, and is left to the garbage collector, so that a handler that has
// kept it can still ask what happened.
type servedCall struct {
	e     *Messages
	id    uint64
	gen   uint32
	tally *tally

	timeout  time.Duration // It is zero if the call has no deadline.
	deadline time.Duration // It is on the loop's clock.
	// Before the handler starts, the timer ends a wait that has become useless.
	// Afterwards it ends the context.
	timer  progress.Timer
	ctx    context.Context // It is made on first use.
	cancel context.CancelCauseFunc
	cause  error // It says why the context has ended.

	message    *message // It is unread while its gen is the same.
	messageGen uint32
	reply      *send

	started, kept, answered, abandoned bool
}

// admitCall records the call whose header this is, or returns nil if the peer has broken the rules.
func (e *Messages) admitCall(id uint16, header []byte) *servedCall {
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
	c.e, c.id, c.tally, e.servedCalls[slot] = e, h.ID, e.shard.handlerOf(uint64(id)).tally, c
	if h.Timeout > 0 {
		const longest = 100 * 365 * 24 * time.Hour // A later deadline would overflow.
		c.timeout = min(h.Timeout, longest)
		c.deadline = e.loop.Now() + c.timeout
	}
	c.tally.waiting++
	e.servedCount++
	e.shard.unanswered++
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

func (c *servedCall) left() time.Duration { return c.deadline - c.e.loop.Now() }

func (c *servedCall) late() bool { return c.timeout > 0 && c.left() <= 0 }

func (c *servedCall) halfSpent() bool { return c.timeout > 0 && c.left() < c.timeout/2 }

// start precedes the call's handler.
func (c *servedCall) start(t *tally) {
	c.tally.waiting--
	c.tally, c.started = t, true
	t.running++
	c.e.runningCount++
	c.e.conn.Count(count.CallsServed, 1)
	c.e.loop.StopTimer(&c.timer)
}

// awaitHandler bounds the wait of a call, which may be nil, for its id to get a handler.
func (c *servedCall) awaitHandler() {
	if c != nil && !c.abandoned && !c.timer.Set() {
		c.setTimer(handlerPatience)
	}
}

// awaitPermit bounds the wait of a call to when a handler that takes so long could still answer in time.
func (c *servedCall) awaitPermit(takes time.Duration) {
	c.e.loop.StopTimer(&c.timer)
	if c.timeout > 0 && !c.abandoned {
		c.setTimer(c.left() - takes - max(c.timeout/10, minMargin))
	}
}

func (c *servedCall) setTimer(d time.Duration) {
	if !c.timer.Ready() {
		c.timer.Init(c.onTimer)
	}
	c.e.loop.After(&c.timer, d)
}

func (c *servedCall) onTimer() {
	m := c.unread()
	if c.started {
		c.endContext(context.DeadlineExceeded)
		return
	}
	if m == nil {
		return
	}
	switch h := c.e.shard.handlerOf(m.entry.Tag); {
	case h.run == nil:
		m.refuse(fmt.Sprintf("id %d has no handler", m.id()))
	case h.station != nil && m.queue.In(&h.station.waiting):
		m.refuse("the server is overloaded")
	}
}

// refuse tells the caller that the handler of this message will never run.
func (m *message) refuse(reason string) {
	c := m.call
	m.unqueue()
	c.answerText(wire.NotRun, reason)
}

func (e *Messages) onCancelCall(h transport.Header) {
	slot := ids.Slot(h.A)
	if slot >= len(e.servedCalls) {
		return
	}
	switch c := e.servedCalls[slot]; {
	case c == nil || c.id != h.A:
	case h.Aux == wire.CallExpired && c.timeout > 0:
		c.abandon(context.DeadlineExceeded)
	default:
		c.abandon(context.Canceled)
	}
}

func (e *Messages) abandonLastCall() {
	last := len(e.servedCalls) - 1
	if c := e.servedCalls[last]; c != nil {
		c.abandon(context.Canceled)
	}
	e.servedCalls = e.servedCalls[:last]
}

func (c *servedCall) abandon(cause error) {
	c.abandoned = true
	c.endContext(cause)
	if c.reply != nil {
		c.reply.Cancel(errCallerGone)
		return
	}
	c.count(endedAbandoned)
	c.leave()
	if m := c.unread(); m != nil && !m.handling && (m.unqueue() || m.kept) {
		m.discard()
	}
}

// count records the call's outcome, once.
func (c *servedCall) count(how ending) {
	if c.started {
		c.tally.running--
	} else {
		c.tally.waiting--
	}
	c.tally.ended[how]++
}

// freeSlot lets the caller use the slot of the call's id again.
func (c *servedCall) freeSlot() {
	if slot, table := ids.Slot(c.id), c.e.servedCalls; slot < len(table) && table[slot] == c {
		table[slot] = nil
	}
}

func (c *servedCall) leave() {
	c.freeSlot()
	c.e.loop.StopTimer(&c.timer)
	if c.started {
		c.e.runningCount--
	}
	c.e.servedCount--
	c.e.shard.unanswered--
}

// end frees a call whose answer has left.
func (c *servedCall) end() {
	shard := c.e.shard
	c.leave()
	if c.cancel != nil {
		c.cancel(context.Canceled)
	}
	*c = servedCall{gen: c.gen + 1, timer: c.timer}
	shard.servedCalls.Put(c)
}

// AllAnswered reports whether every call that has arrived has had its answer, or is no longer wanted.
func (e *Messages) AllAnswered() bool { return e.servedCount == 0 }

// NoneRunning reports whether a close now would keep every call without an answer from ever running.
func (e *Messages) NoneRunning() bool { return e.runningCount == 0 }

// Leave refuses the calls that arrive from now on.
func (s *Shard) Leave() { s.leaving = true }

// SayLeaving tells the peer to make no further calls, if the shard refuses them.
func (e *Messages) SayLeaving() {
	if e.shard.leaving {
		e.conn.Post(transport.Header{Op: wire.Leaving}, nil)
	}
}
