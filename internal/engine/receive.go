package engine

import (
	"context"

	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/match"
	"github.com/weft-hpc/weft/internal/transport"
)

// Match says which messages a receive takes.
type Match struct {
	Tag, Ignore uint64
	From        *Endpoint
}

// Recv receives the next match into buf.
func (w *Worker) Recv(ctx context.Context, m Match, buf []byte) (Status, error) {
	if err := ctx.Err(); err != nil {
		return Status{}, describe("receive", m.From, err)
	}
	w.lock()
	return w.run(ctx, w.startReceive(opRecv, m, layout.Bytes(buf)))
}

// StartRecv is Recv without waiting. Its own code is the short path, for when
// there is nothing to do but post.
func (w *Worker) StartRecv(m Match, buf layout.Buffer) Request {
	if !w.set.Mu.TryLock() {
		w.lock()
		return w.startRecvSlowly(m, buf)
	}
	o := w.spareOps
	if o == nil || !buf.Plain() || w.closed || !w.unexpected.Empty() {
		return w.startRecvSlowly(m, buf)
	}
	var from *match.Source[*op]
	if e := m.From; e != nil {
		if from = &e.asPosted; e.w != w || e.err != nil {
			return w.startRecvSlowly(m, buf)
		}
	}
	w.spareOpCount--
	w.spareOps, o.ep, o.match = o.nextSpare, m.From, m
	o.kind, o.tag, o.size = opRecv, 0, 0
	o.buf.Reset(buf)
	o.place = w.posted.Add(&o.entry, m.Tag, m.Ignore, from)
	r := o.request()
	w.set.Mu.Unlock()
	return r
}

// startRecvSlowly unlocks.
func (w *Worker) startRecvSlowly(m Match, buf layout.Buffer) Request {
	defer w.unlock()
	if err := buf.Err(); err != nil {
		return Failed(describe("receive", m.From, err))
	}
	return w.startReceive(opRecv, m, buf).request()
}

// Claim takes the next match without reading it.
func (w *Worker) Claim(ctx context.Context, m Match) (Claimed, error) {
	if err := ctx.Err(); err != nil {
		return Claimed{}, describe("claim", m.From, err)
	}
	w.lock()
	defer w.unlock()
	o := w.startReceive(opClaim, m, layout.Buffer{})
	if !o.done {
		w.await(ctx, o)
	}
	msg := o.msg
	o.msg = nil
	if _, err := w.result(o); err != nil {
		return Claimed{}, err
	}
	return msg.claimed(), nil
}

// TryClaim is Claim for a message that has arrived.
func (w *Worker) TryClaim(m Match) (Claimed, bool) {
	w.lock()
	defer w.unlock()
	if w.closed || m.From != nil && m.From.w != w {
		return Claimed{}, false
	}
	msg := w.findMessage(m)
	if msg == nil {
		w.glance()
		if msg = w.findMessage(m); msg == nil {
			return Claimed{}, false
		}
	}
	w.unexpected.Remove(&msg.entry)
	return msg.claimed(), true
}

// findMessage returns the earliest message that has arrived and matches, or nil.
func (w *Worker) findMessage(m Match) *message {
	if w.unexpected.Empty() {
		return nil
	}
	var from *match.Source[*message]
	if m.From != nil {
		from = &m.From.asUnexpected
	}
	if found := w.unexpected.Find(m.Tag, m.Ignore, from); found != nil {
		return found.Value
	}
	return nil
}

func (w *Worker) startReceive(kind opKind, m Match, buf layout.Buffer) *op {
	o := w.newOp(kind, m.From)
	if m.From != nil && m.From.w != w {
		o.err, o.done = errForeign, true
		return o
	}
	o.match = m
	o.buf.Reset(buf)
	// The link may hold word that an offer has been withdrawn.
	msg := w.findMessage(m)
	if msg != nil && msg.offer != nil && !msg.stands() {
		w.glance()
		msg = w.findMessage(m)
	}
	o.place = w.posted.Next()
	w.place(o, msg)
	return o
}

// place gives a receive the message that it has found, or else posts it.
func (w *Worker) place(o *op, msg *message) {
	if msg != nil {
		w.unexpected.Remove(&msg.entry)
		w.take(o, msg)
		return
	}
	var from *match.Source[*op]
	switch e := o.match.From; {
	case w.closed, e != nil && e.closedHere:
		w.finish(o, transport.ErrClosed)
		return
	case e == nil:
	case e.err != nil:
		w.finish(o, e.err)
		return
	default:
		from = &e.asPosted
	}
	w.posted.AddAt(o.place, &o.entry, o.match.Tag, o.match.Ignore, from)
}

// receiveAgain puts back a receive whose message was lost, in its old place.
func (w *Worker) receiveAgain(o *op) {
	o.tracked, o.transfer = false, transfer{}
	o.ep, o.tag, o.size, o.err = o.match.From, 0, 0, nil
	w.place(o, w.findMessage(o.match))
}

// loseMessageOf deals with a receive whose message will never be whole. It goes
// on waiting where that disturbs nothing, or if it takes any endpoint's
// messages and this one has ended.
func (w *Worker) loseMessageOf(o *op, cause error) {
	e := o.ep
	o.msg = nil
	again := o.place != 0 && (e.err != nil && o.match.From == nil || !o.touched && w.posted.Newest(o.place))
	switch {
	case o.ending:
	case !again:
		if o.place != 0 && isEOF(e.err) {
			cause = e.err
		}
		w.finish(o, cause)
	case o.tracked:
		o.again = true
		w.finish(o, cause)
	default:
		w.receiveAgain(o)
	}
}

// withdrawReceive takes back a receive that is being cancelled.
func (w *Worker) withdrawReceive(o *op) {
	switch {
	case o.entry.Queued():
		w.posted.Remove(&o.entry)
	case o.ep.partial.into == o:
		o.ep.detachPartial()
	case o.msg != nil:
		o.ep.refuseOffer(o.msg)
	}
}

// arrive matches or queues a message that is whole, or an offer.
func (e *Endpoint) arrive(m *message) {
	w := e.w
	if m.active {
		e.enqueueActive(m)
	} else if found := w.posted.Find(m.entry.Tag, &e.asPosted); found != nil {
		w.posted.Remove(found)
		w.take(found.Value, m)
	} else {
		w.unexpected.Add(&m.entry, m.entry.Tag, &e.asUnexpected)
		w.stray()
	}
}

// take gives a message to the receive or claim that has matched it.
func (w *Worker) take(o *op, m *message) {
	o.ep, o.tag, o.size = m.ep, m.entry.Tag, m.size
	switch f := m.offer; {
	case o.kind == opClaim:
		o.msg = m
		w.complete(o)
	case f == nil || f.whole:
		o.buf.Unpack(0, m.data[m.header:])
		m.release()
		o.ep.received(o)
	case f.lost != nil:
		lost := f.lost
		m.release()
		w.finish(o, lost)
	case f.fetch != nil:
		o.msg, f.taker = m, o
	default:
		m.ep.fetch(o, m)
	}
}

// received ends a receive that has all that fits of its message.
func (e *Endpoint) received(o *op) {
	e.route.countReceived(o.size)
	var err error
	if o.size > o.buf.Buffer().Len() {
		err = transport.ErrTruncated
	}
	e.w.finish(o, err)
}
