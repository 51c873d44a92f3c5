package msg

// The caller's side of a call. Its id is a slot with a serial number, so that a
// late answer finds nothing and is dropped.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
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
	idless  list.List[*call] // They wait for an id, and hold up no message meanwhile.
	newIDs  list.Node[progress.Task]

	peerLeaving atomic.Bool // The peer refuses further calls. It is loaded without the lock.
	peerDrained bool        // The peer has closed, and had answered every call that it had run.
}

// ErrNotRun means that a call's handler did not run and never will.
var ErrNotRun = errors.New("the call was not run")

var (
	errPeerLeaving = fmt.Errorf("%w: %s", ErrNotRun, shuttingDown)
	errCutShort    = fmt.Errorf("%w: the peer closed the endpoint before its answer came", transport.ErrCanceled)
	errPeerClosed  = errors.New("the peer closed the endpoint")
)

// cutShort keeps the error of a call from matching io.EOF, which would say that all is well.
func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return errCutShort
	}
	return err
}

// notRun returns the error of a call that the peer has never had.
func notRun(cause error) error {
	if errors.Is(cause, io.EOF) {
		cause = errPeerClosed
	}
	return fmt.Errorf("%w: %w", ErrNotRun, cause)
}

// PeerLeaving reports whether the peer refuses further calls. It needs no lock.
func (e *Messages) PeerLeaving() bool { return e.peerLeaving.Load() }

// NoteDrained precedes the end of an endpoint whose peer had answered every call that it had run.
func (e *Messages) NoteDrained() { e.peerDrained = true }

// A reach says how far a call has got.
type reach uint8

const (
	unsent    reach = iota
	announced       // The peer knows of it, but cannot run it yet.
	delivered
)

// A call waits for its answer. Its Len is the answer's.
type call struct {
	progress.Op
	e        *Messages
	member   list.Node[*call] // in calls
	inLine   list.Node[*call] // in idless
	id       uint64
	reach    reach
	deadline time.Time
	request  *send // while the call's data is in use

	reply    layout.Cursor
	grows    bool   // an answer that does not fit gets new memory
	answer   []byte // that memory
	answered bool   // the answer has begun to arrive
	left     move.Span
	offer    *offer // of an answer that is being fetched

	into   *Claimed // If it is set, the answer is stored there unread.
	unread *message // It is that answer.

	onGPU     layout.Buffer // the reply, while an eager answer arrives elsewhere
	uploading bool

	decided, canceling bool
	outcome            error
}

// Call waits for the answer, and returns it in reply's array or a new one.
func (e *Messages) Call(ctx context.Context, id uint16, header, data, reply []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, e.conn.Describe("call", notRun(err))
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

// StartCall is Call without waiting, into a buffer that does not grow. The deadline, which may be nil, only travels with the call.
func (e *Messages) StartCall(deadline *time.Time, id uint16, header []byte, data, reply layout.Buffer, flags choose.Flags) progress.Request {
	if err := reply.Err(); err != nil {
		return progress.Failed(e.conn.Describe("call", err))
	}
	e.loop.Lock()
	c := e.newCall(id, reply)
	if deadline != nil {
		c.deadline = *deadline
	}
	c.start(id, header, data, flags)
	r := c.Request()
	e.loop.Unlock()
	return r
}

// CallMessage is Call for any layout, with an answer that is stored unread in into.
func (e *Messages) CallMessage(ctx context.Context, id uint16, header []byte, data layout.Buffer, into *Claimed) (progress.Status, error) {
	if err := ctx.Err(); err != nil {
		return progress.Status{}, e.conn.Describe("call", notRun(err))
	}
	deadline, _ := ctx.Deadline()
	e.loop.Lock()
	return e.loop.RunAndUnlock(ctx, &e.startCallMessage(deadline, id, header, data, into).Op)
}

// StartCallMessage is CallMessage without waiting. The deadline, which may be zero, only travels with the call.
func (e *Messages) StartCallMessage(deadline time.Time, id uint16, header []byte, data layout.Buffer, into *Claimed) progress.Request {
	e.loop.Lock()
	defer e.loop.Unlock()
	return e.startCallMessage(deadline, id, header, data, into).Request()
}

func (e *Messages) startCallMessage(deadline time.Time, id uint16, header []byte, data layout.Buffer, into *Claimed) *call {
	c := e.newCall(id, layout.Buffer{})
	c.into, c.deadline = into, deadline
	c.start(id, header, data, 0)
	return c
}

func (e *Messages) newCall(id uint16, reply layout.Buffer) *call {
	c, _ := e.shard.calls.Get().(*call)
	if c == nil {
		c = new(call)
		c.Init(e.loop, &e.shard.calls, c, progress.AwaitsAnswer|progress.BatchesReceives)
	}
	c.e = e
	c.SetStatus(uint64(id), 0, &e.conn.Peer)
	c.deadline, c.left, c.reach, c.grows, c.answered, c.decided = time.Time{}, move.Span{}, unsent, false, false, false
	c.reply.Reset(reply)
	return c
}

func (c *call) start(id uint16, header []byte, data layout.Buffer, flags choose.Flags) {
	e := c.e
	e.conn.Count(count.CallsStarted, 1)
	if e.PeerLeaving() {
		c.finish(errPeerLeaving)
		return
	}
	if run, ok := e.oneRun(data, flags); ok && c.sendNow(id, header, run, flags) {
		e.calls.Push(&c.member, c)
		return
	}
	e.pollForCredit(wire.CallHeaderSize+len(header), data.Len())
	s := e.newSend(wire.Call, uint64(id), len(header), data, flags)
	if s.Done() {
		err := s.Err()
		s.Free()
		c.finish(c.explain(err, checkMessage(len(header), data) == nil))
		return
	}
	e.calls.Push(&c.member, c)
	c.request, s.call = s, c
	s.copyHeader(wire.CallHeaderSize, header)
	switch {
	case !s.choose(flags):
	case e.hasCallID():
		c.submit()
	default:
		e.idless.Push(&c.inLine, c)
	}
}

func (e *Messages) hasCallID() bool { return e.idless.Empty() && e.callIDs.Len() < wire.MaxCalls }

func (c *call) submit() {
	c.id = c.e.callIDs.Add(c)
	c.e.conn.Submit(&c.request.work, c.request.flags)
}

// sendNow is the short path, for data that oneRun has given.
func (c *call) sendNow(id uint16, header, data []byte, flags choose.Flags) bool {
	e, l := c.e, c.e.conn
	prefixed := wire.CallHeaderSize + len(header)
	n := prefixed + len(data)
	if len(header) > wire.MaxHeader || n > l.Route.Fragment || !e.hasCreditFor(n) || !e.hasCallID() {
		return false
	}
	room := l.Reserve(n)
	if room == nil {
		return false
	}
	c.id, c.reach = e.callIDs.Add(c), delivered
	c.stamp(room)
	copy(room[wire.CallHeaderSize:], header)
	copy(room[prefixed:], data)
	l.CommitMessage(transport.Header{Op: wire.Call, Aux: id, A: uint64(prefixed), B: uint64(len(data))}, flags)
	e.spend(n)
	return true
}

// stamp writes the call's own header as it is about to leave.
func (c *call) stamp(header []byte) {
	h := wire.CallHeader{ID: c.id}
	if !c.deadline.IsZero() {
		h.Timeout = max(1, time.Until(c.deadline))
	}
	h.Put(header)
}

// noteSent records how far the send of the call's data has got.
func (c *call) noteSent(s *send) {
	switch {
	case s.offerID != 0 || s.started && s.off == s.Len:
		c.reach = delivered
	case s.started:
		c.reach = announced
	}
}

func (c *call) releaseID() {
	if e := c.e; c.id != 0 {
		e.callIDs.Remove(c.id)
		c.id = 0
		if !e.idless.Empty() {
			e.loop.Schedule(&e.newIDs, (*freedIDs)(e))
		}
	}
}

// freedIDs is the task that starts the calls that have waited for an id.
type freedIDs Messages

// Step implements [progress.Task].
func (e *freedIDs) Step(budget int) (more bool) {
	for !e.idless.Empty() && e.callIDs.Len() < wire.MaxCalls && e.conn.Err() == nil {
		if budget <= 0 {
			return true
		}
		budget -= progress.RecordCost
		e.idless.Pop().submit()
	}
	return false
}

// sendEnded goes on waiting if the peer has refused the data, since its handler will say why.
func (c *call) sendEnded(err error) {
	c.request = nil
	if ended := c.e.conn.Err() != nil; err != nil && !c.decided && (ended || !errors.Is(err, transport.ErrCanceled)) {
		c.abort(c.explain(err, ended))
	} else {
		c.settle()
	}
}

// explain says whether a call that ends without an answer may have run. One that
// failed through its own input is not worth repeating, and so does not say.
func (c *call) explain(err error, repeatable bool) error {
	if repeatable && (c.reach != delivered || c.e.peerDrained && !c.answered) {
		return notRun(err)
	}
	return cutShort(err)
}

func (e *Messages) onAnswer(h transport.Header, payload []byte) {
	c := e.callIDs.Get(h.A)
	outcome, header := wire.ParseAnswerAux(h.Aux)
	if outcome != wire.Withdrawn {
		e.conn.NoteArrived(1)
	}
	switch {
	case h.B > wire.MaxEager || header > min(wire.MaxHeader, len(payload)) || uint64(len(payload)-header) > h.B:
		e.conn.Broke("an answer is malformed")
	case c == nil:
	case c.offer != nil || c.answered && outcome != wire.Withdrawn:
		e.conn.Broke("it answered a call twice")
	case outcome == wire.Failed:
		c.failedThere(e.shard.domain.hooks.Failure(string(payload)))
	case outcome == wire.NotRun:
		c.failedThere(fmt.Errorf("%w: %s", ErrNotRun, payload))
	case outcome == wire.Withdrawn:
		c.failedThere(transport.ErrCanceled)
	default:
		c.answered, c.left = true, move.Span{End: int(h.B)}
		c.SetLen(int(h.B))
		if c.into != nil || c.needsMemory() || c.reply.Buffer().Staged() {
			c.findMemory(payload[:header], c.Len)
		}
		c.store(0, payload[header:])
	}
}

// failedThere ends a call that the server has given up. Past the deadline that is
// the deadline's doing, though the server's word has come before this side's timer.
func (c *call) failedThere(err error) {
	if !c.deadline.IsZero() && !time.Now().Before(c.deadline) {
		err = context.DeadlineExceeded
	}
	c.finish(err)
}

// findMemory is for an eager answer that cannot go straight into the reply.
func (c *call) findMemory(header []byte, size int) {
	switch {
	case c.into != nil:
		m := c.e.newMessage(c.Tag, size)
		m.makeRoom(len(header))
		copy(m.data, header)
		c.unread = m
		c.reply.Reset(layout.Bytes(m.body()))
	case c.needsMemory():
		c.useMemory(make([]byte, size))
	default:
		c.gather()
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
	e.conn.NoteArrived(len(data))
	switch c := e.callIDs.Get(id); {
	case c == nil:
	case c.left.Len() == 0:
		e.conn.Broke("an answer's data is out of place")
	default:
		c.store(off, data)
	}
}

func (c *call) store(off uint64, data []byte) {
	switch {
	case !c.left.Store(&c.reply, off, data):
		c.e.conn.Broke("an answer's data is out of place")
	case c.left.Len() > 0:
	case c.unread != nil:
		c.finish(nil)
	case c.onGPU.Len() > 0 && c.Len > 0:
		c.e.conn.Counts.Received(c.Len)
		c.gathered()
	default:
		c.e.conn.Counts.Received(c.Len)
		c.filled()
	}
}

func (e *Messages) onOfferedAnswer(m *message) {
	c, f := e.callIDs.Get(m.entry.Tag), m.offer
	if c == nil || c.answered {
		m.discard()
		return
	}
	c.answered = true
	c.SetLen(m.size)
	if c.into != nil {
		c.unread = m
		m.entry.SetTag(c.Tag)
		c.finish(nil)
		return
	}
	c.offer = f
	if !c.needsMemory() {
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
	c.offer = nil
	if c.Len > c.reply.Buffer().Len() {
		c.finish(transport.ErrTruncated)
	} else {
		c.finish(nil)
	}
}

func (c *call) lost(cause error, _ bool) {
	c.offer = nil
	c.failedThere(cause)
}

// Name implements [progress.Owner].
func (c *call) Name() string { return "call" }

// Cancel implements [progress.Owner].
func (c *call) Cancel(err error) {
	if c.request != nil {
		c.noteSent(c.request)
	}
	c.abort(c.explain(err, true))
}

// abort gives the call up. The peer hears of it behind the withdrawal of the
// call's data, and the Finish of its answer.
func (c *call) abort(err error) {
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
	c.canceling = false
	if id != 0 && c.reach != unsent {
		h := transport.Header{Op: wire.CancelCall, A: id}
		if errors.Is(err, context.DeadlineExceeded) {
			h.Aux = wire.CallExpired
		}
		l.Post(h, nil)
		l.Count(count.CallsAbandoned, 1)
	}
	c.releaseID()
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
	if c.into != nil {
		c.handOver(err)
	}
	c.member.Remove()
	c.inLine.Remove()
	c.reply.Forget()
	c.e, c.outcome, c.onGPU = nil, nil, layout.Buffer{}
	c.Complete(err)
	if done, _ := e.loop.Satisfied(); done && e.calls.Empty() {
		e.loop.Halt()
	}
}

// handOver gives the caller its unread answer, unless the call has failed.
func (c *call) handOver(err error) {
	if m := c.unread; m != nil && err == nil {
		*c.into = m.claimed()
	} else if m != nil {
		m.discard()
	}
	c.into, c.unread = nil, nil
}
