package msg

// The caller's side of a call. Its id is a slot with a serial number, so that a
// late answer finds nothing and is dropped.

import (
	"context"
	"errors"
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// maxNewAnswer is the longest answer that a peer can make this side allocate.
const maxNewAnswer = 256 << 20

type calling struct {
	calls   list.List[*call]
	callIDs ids.Table[*call] // of those that the peer may know of
}

// A call waits for its answer. Its Len is the answer's.
type call struct {
	progress.Op
	e        *Messages
	member   list.Node[*call] // in calls
	id       uint64
	deadline time.Time
	request  *send // while the call's data is in use

	reply    layout.Cursor
	grows    bool   // an answer that does not fit gets new memory
	answer   []byte // that memory
	answered bool   // the answer has begun to arrive
	left     move.Span
	offer    *offer // of an answer that is being fetched

	onGPU     layout.Buffer // the reply, while an eager answer arrives elsewhere
	uploading bool

	decided, canceling bool
	outcome            error
}

// Call waits for the answer, and returns it in reply's array or a new one.
func (e *Messages) Call(ctx context.Context, id uint16, header, data, reply []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, e.conn.Describe("call", err)
	}
	deadline, _ := ctx.Deadline()
	reply = reply[:cap(reply)]
	e.loop.Lock()
	c := e.newCall(id, layout.Bytes(reply))
	c.grows, c.deadline = true, deadline
	c.start(id, header, layout.Bytes(data), 0)
	e.loop.Await(ctx, &c.Op)
	if c.answer != nil {
		reply, c.answer = c.answer, nil
	}
	st, err := c.EndAndUnlock()
	n, err := Stored(st, reply, err)
	if n == 0 && err != nil {
		return nil, err
	}
	return reply[:n], err
}

// StartCall is Call without waiting, into a buffer that does not grow.
func (e *Messages) StartCall(id uint16, header []byte, data, reply layout.Buffer, flags choose.Flags) progress.Request {
	if err := reply.Err(); err != nil {
		return progress.Failed(e.conn.Describe("call", err))
	}
	e.loop.Lock()
	c := e.newCall(id, reply)
	c.start(id, header, data, flags)
	r := c.Request()
	e.loop.Unlock()
	return r
}

func (e *Messages) newCall(id uint16, reply layout.Buffer) *call {
	c, _ := e.shard.calls.Get().(*call)
	if c == nil {
		c = new(call)
		c.Init(e.loop, &e.shard.calls, c, progress.AwaitsAnswer|progress.BatchesReceives)
	}
	c.e, c.Status = e, progress.Status{Tag: uint64(id), From: &e.conn.Peer}
	c.deadline, c.left, c.grows, c.answered, c.decided = time.Time{}, move.Span{}, false, false, false
	c.reply.Reset(reply)
	return c
}

func (c *call) start(id uint16, header []byte, data layout.Buffer, flags choose.Flags) {
	e, l := c.e, c.e.conn
	l.Counts[count.CallsStarted]++
	if run, ok := e.oneRun(data, flags); ok && c.sendNow(id, header, run, flags) {
		e.calls.Push(&c.member, c)
		return
	}
	e.pollForCredit(wire.CallHeaderSize+len(header), data.Len())
	s := e.newSend(wire.Call, uint64(id), len(header), data, flags)
	if s.Done() {
		err := s.Err()
		s.Free()
		c.finish(err)
		return
	}
	e.calls.Push(&c.member, c)
	c.request, s.call, s.header = s, c, l.Env.Buffers.Get(wire.CallHeaderSize+len(header))
	copy(s.header[wire.CallHeaderSize:], header)
	s.submit()
}

// sendNow is the short path, for data that oneRun has given.
func (c *call) sendNow(id uint16, header, data []byte, flags choose.Flags) bool {
	e, l := c.e, c.e.conn
	prefixed := wire.CallHeaderSize + len(header)
	n := prefixed + len(data)
	if len(header) > wire.MaxHeader || n > l.Route.Fragment || !e.hasCreditFor(n) || e.callIDs.Len() >= wire.MaxCalls {
		return false
	}
	room := l.Reserve(n)
	if room == nil {
		return false
	}
	c.takeID(room)
	copy(room[wire.CallHeaderSize:], header)
	copy(room[prefixed:], data)
	l.Link.Commit(transport.Header{Op: wire.Call, Aux: id, A: uint64(prefixed), B: uint64(len(data))})
	if e.sentNow(n, len(data)); l.Batches {
		l.Release(flags)
	}
	return true
}

// takeID writes the call's own header as it is about to leave, unless too many are unanswered.
func (c *call) takeID(header []byte) bool {
	if c.id == 0 {
		if c.e.callIDs.Len() >= wire.MaxCalls {
			return false
		}
		c.id = c.e.callIDs.Add(c)
	}
	h := wire.CallHeader{ID: c.id}
	if !c.deadline.IsZero() {
		h.Timeout = max(1, time.Until(c.deadline))
	}
	h.Put(header)
	return true
}

func (c *call) releaseID() {
	if e := c.e; c.id != 0 {
		if e.callIDs.Len() >= wire.MaxCalls {
			e.conn.Schedule()
		}
		e.callIDs.Remove(c.id)
		c.id = 0
	}
}

// sendEnded goes on waiting if the peer has refused the data, since its handler will say why.
func (c *call) sendEnded(err error) {
	if c.request = nil; err != nil && !c.decided && (!errors.Is(err, transport.ErrCanceled) || c.e.conn.Err != nil) {
		c.Cancel(err)
	} else {
		c.settle()
	}
}

func (e *Messages) onAnswer(h transport.Header, data []byte) {
	c := e.callIDs.Get(h.A)
	if h.Aux != wire.Withdrawn {
		e.conn.Arrivals++
	}
	switch {
	case h.Aux > wire.Withdrawn || h.B > wire.MaxEager || uint64(len(data)) > h.B:
		e.conn.Broke("an answer is malformed")
	case c == nil:
	case c.offer != nil || c.answered && h.Aux != wire.Withdrawn:
		e.conn.Broke("it answered a call twice")
	case h.Aux == wire.Failed:
		c.finish(e.shard.domain.failure(string(data)))
	case h.Aux == wire.Withdrawn:
		c.finish(transport.ErrCanceled)
	default:
		if c.answered, c.Len, c.left = true, int(h.B), (move.Span{End: int(h.B)}); c.needsMemory() {
			c.useMemory(make([]byte, c.Len))
		} else if c.reply.Buffer().OnGPU() {
			c.gather()
		}
		c.store(0, data)
	}
}

func (c *call) needsMemory() bool {
	return c.grows && c.Len > c.reply.Buffer().Len() && c.Len <= maxNewAnswer
}

func (c *call) useMemory(b []byte) {
	c.answer = b
	c.reply.Reset(layout.Bytes(b))
}

func (e *Messages) placeAnswer(id, off uint64, n int) []byte {
	if c := e.callIDs.Get(id); c != nil && c.left.Len() > 0 {
		return c.left.Place(&c.reply, off, n)
	}
	return nil
}

func (e *Messages) onAnswerData(id, off uint64, data []byte) {
	e.conn.Arrivals += uint64(len(data))
	switch c := e.callIDs.Get(id); {
	case c == nil:
	case c.left.Len() == 0:
		e.conn.Broke("an answer's data is out of place")
	default:
		c.store(off, data)
	}
}

func (c *call) store(off uint64, data []byte) {
	if !c.left.Store(&c.reply, off, data) {
		c.e.conn.Broke("an answer's data is out of place")
	} else if c.left.Len() == 0 {
		if c.e.conn.Counts.Received(c.Len); c.onGPU.Len() > 0 && c.Len > 0 {
			c.gathered()
		} else {
			c.filled()
		}
	}
}

func (e *Messages) onOfferedAnswer(m *message) {
	c, f := e.callIDs.Get(m.entry.Tag), m.offer
	if c == nil || c.answered {
		m.discard()
		return
	}
	if c.answered, c.Len, c.offer = true, m.size, f; !c.needsMemory() {
		f.fetchInto(c)
		return
	}
	if c.Len <= wire.MaxEager {
		c.useMemory(make([]byte, c.Len))
		f.fetchInto(c)
		return
	}
	var memory []byte
	id, size := c.id, c.Len
	f.into = c // so that it hears of the offer's loss meanwhile
	e.loop.Offload(func() { memory = make([]byte, size) }, func() {
		if e.callIDs.Get(id) == c && c.offer == f {
			c.useMemory(memory)
			f.fetchInto(c)
		}
	})
	e.loop.Offloaded()
}

func (c *call) buffer() *layout.Cursor { return &c.reply }

func (c *call) filled() {
	if c.offer = nil; c.Len > c.reply.Buffer().Len() {
		c.finish(transport.ErrTruncated)
	} else {
		c.finish(nil)
	}
}

func (c *call) lost(cause error, _ bool) {
	c.offer = nil
	c.finish(cause)
}

// Name implements [progress.Owner].
func (c *call) Name() string { return "call" }

// Cancel implements [progress.Owner]. The peer hears of it behind the withdrawal
// of the call's data, and the Finish of its answer.
func (c *call) Cancel(err error) {
	l, id, s, f := c.e.conn, c.id, c.request, c.offer
	if f != nil && f.fetched || c.uploading {
		id = 0 // the answer is here, and only its buffer is still to be released
	} else if !c.decided {
		c.decided, c.outcome = true, err
	}
	c.canceling = true
	if s != nil {
		s.Cancel(err)
	}
	if f != nil {
		f.lose(err)
	}
	if c.canceling = false; id != 0 {
		h := transport.Header{Op: wire.CancelCall, A: id}
		if errors.Is(err, context.DeadlineExceeded) {
			h.Aux = wire.CallExpired
		}
		l.Post(h, nil)
		l.Counts[count.CallsAbandoned]++
		c.releaseID()
	}
	c.settle()
}

// finish decides the outcome, unless that is done.
func (c *call) finish(err error) {
	if !c.decided {
		c.decided, c.outcome = true, err
	}
	c.releaseID()
	c.settle()
}

// settle completes a call that is decided, once nothing can touch its buffers.
func (c *call) settle() {
	if !c.decided || c.request != nil || c.offer != nil || c.canceling || c.uploading {
		return
	}
	e, err := c.e, c.outcome
	if faulted := c.reply.Fault(); faulted != nil {
		err = faulted
	}
	c.member.Remove()
	c.reply.Forget()
	c.e, c.outcome, c.onGPU = nil, nil, layout.Buffer{}
	c.Complete(err)
	if done, _ := e.loop.Satisfied(); done && e.calls.Empty() {
		e.loop.Halt()
	}
}
