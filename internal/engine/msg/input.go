package msg

// Eager messages as they arrive.

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/engine/flow"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Receive is [transport.Receiver.Receive] for the whole endpoint, so that a small
// message needs no further call. Its own code is the short path: a whole message
// into the plain receive that has waited longest, or for a handler that can run next.
func (e *Messages) Receive(h transport.Header, payload []byte) (more bool) {
	cpu.RaceAcquire()
	s, n := e.shard, len(payload)
	e.conn.NoteHeard()
	if h.Op == wire.Active && h.A <= min(wire.MaxHeader, uint64(n)) && h.B == uint64(n)-h.A &&
		!e.partial.arriving() && e.account.Spend(int64(n+flow.Overhead)) {
		return e.deliver(h.Aux, int(h.A), payload, nil)
	}
	if h.Op != wire.Tag || h.B != uint64(n) {
		return e.receiveSlowly(h, payload)
	}
	found := s.posted.Oldest(h.A, &e.asPosted)
	if found == nil {
		return e.receiveSorted(h, payload)
	}
	r := found.Value
	// An endpoint that has ended has no credit to spend.
	if !e.fits(r, n) || !e.account.Spend(int64(n+flow.Overhead)) {
		return e.receiveSlowly(h, payload)
	}
	s.posted.RemoveOldest(found)
	r.matched(e, h.A, n)
	e.succeed(r, n)
	if e.satisfiesPoller(r) {
		e.loop.Halt()
	}
	if !r.buf.StoreShort(payload) || r.Observed() || e.account.Due() {
		return e.fill(r, payload)
	}
	r.buf.Forget()
	return !e.loop.Halted()
}

// receiveSorted is the short path for a message that does not take the oldest receive.
func (e *Messages) receiveSorted(h transport.Header, payload []byte) (more bool) {
	s, n := e.shard, len(payload)
	found := s.posted.Find(h.A, &e.asPosted)
	unsure := found == nil && (!s.holding.Load() || s.domain.mayWant(h.A, 0))
	if unsure || found != nil && !e.fits(found.Value, n) || e.partial.arriving() || !e.account.Spend(int64(n+flow.Overhead)) {
		return e.receiveSlowly(h, payload)
	}
	if found == nil {
		m := e.bufferMessage(h.A, 0, n)
		cpu.CopyShared(m.data, payload)
		e.conn.NoteArrived(1)
		e.queueUnexpected(m)
		e.topUp()
		return !e.loop.Halted()
	}
	r := found.Value
	s.posted.Remove(found)
	r.matched(e, h.A, n)
	e.succeed(r, n)
	if e.satisfiesPoller(r) {
		e.loop.Halt()
	}
	return e.fill(r, payload)
}

func (e *Messages) fits(r *receive, n int) bool {
	return !r.special && r.buf.Holds(n) && !e.partial.arriving()
}

func (e *Messages) succeed(r *receive, n int) {
	r.Succeed()
	e.conn.NoteArrived(1)
	e.conn.Counts.Received(n)
}

// satisfiesPoller reports whether the poller has nothing to gain from frames after r's.
func (e *Messages) satisfiesPoller(r *receive) bool {
	done, batching := e.loop.Satisfied()
	return done && (!batching || e.shard.posted.Newest(r.place))
}

// fill ends the short path.
func (e *Messages) fill(r *receive, payload []byte) (more bool) {
	if dst := r.buf.Buffer().Run(); fault.Immune(dst) {
		cpu.CopyShared(dst, payload)
	} else if r.buf.Unpack(0, payload); r.buf.Fault() != nil {
		r.Complete(fault.Err)
	}
	if r.buf.Forget(); r.Observed() {
		r.Notify()
	}
	e.topUp()
	return !e.loop.Halted()
}

func (e *Messages) receiveSlowly(h transport.Header, payload []byte) (more bool) {
	e.conn.Owner.Dispatch(h, payload)
	return !e.loop.Halted()
}

// partialMessage is the eager message whose frames are arriving. It goes either
// straight into a receive that it fits or into a message, which arrives when whole.
type partialMessage struct {
	left    move.Span
	into    *receive
	message *message
	spoilt  bool // its first bytes went to a buffer that has faulted
}

func (p *partialMessage) arriving() bool { return p.left.End != 0 }

// admitEager checks an eager message's first frame and charges for it.
func (e *Messages) admitEager(header int, size uint64, got int) bool {
	switch {
	case size > wire.MaxLongEager || uint64(got) > size || e.partial.arriving():
		e.conn.Broke("an eager message is too long or out of place")
	case !e.account.Spend(int64(header) + int64(size) + flow.Overhead):
		e.conn.Broke("it sent more than its credit")
	default:
		return true
	}
	return false
}

func (e *Messages) onTag(tag, size uint64, data []byte) {
	n := int(size)
	if !e.admitEager(0, size, len(data)) {
		return
	}
	r := e.receiveFor(tag, n)
	if r == nil {
		e.buffer(e.bufferMessage(tag, 0, n), data)
		return
	}
	e.latestRank = max(e.latestRank, r.rank)
	r.matched(e, tag, n)
	r.buf.Unpack(0, data)
	if len(data) < n {
		r.e, e.partial.left, e.partial.into = e, move.Span{Off: len(data), End: n}, r
		return
	}
	e.received(r)
}

// received ends a receive that an eager message has gone straight into.
func (e *Messages) received(r *receive) {
	e.conn.NoteArrived(1)
	e.conn.Counts.Received(r.Len)
	satisfies := r.hub == nil
	r.finish(nil)
	if satisfies && e.satisfiesPoller(r) {
		e.loop.Halt()
	}
	e.topUp()
}

// buffer stores the first frame of a message that has no receive to go to.
func (e *Messages) buffer(m *message, payload []byte) {
	if n := cpu.CopyShared(m.data, payload); n < len(m.data) {
		e.partial.left, e.partial.message = move.Span{Off: n - int(m.header), End: m.size}, m
		return
	}
	e.conn.NoteArrived(1)
	e.arrive(m)
	e.topUp()
}

// arrive matches or queues a message that is whole, or an offer.
func (e *Messages) arrive(m *message) {
	if m.active {
		e.arriveActive(m)
		return
	}
	if r := e.receiveFor(m.entry.Tag, -1); r != nil {
		r.take(m)
	} else {
		e.queueUnexpected(m)
	}
}

func (e *Messages) queueUnexpected(m *message) {
	// With one shard the queue says which came first, and the clock is spared.
	m.arrivedAt = 0
	if len(*e.shard.domain.shards.Load()) > 1 {
		m.arrivedAt = e.loop.Now()
	}
	e.shard.unexpected.Add(&m.entry, m.entry.Tag, &e.asUnexpected)
	e.loop.NoteUnexpected()
}

func (e *Messages) placeMore(off uint64, n int) []byte {
	switch p := &e.partial; {
	case !p.arriving() || !p.left.Expects(off, n):
		return nil
	case p.into != nil:
		return p.left.Place(&p.into.buf, off, n)
	default:
		return p.message.body()[p.left.Off:][:n]
	}
}

func (e *Messages) onMore(off uint64, data []byte) {
	p := &e.partial
	if !p.arriving() || !p.left.Expects(off, len(data)) {
		e.conn.Broke("a message's fragment is out of place")
		return
	}
	r, m, spoilt := p.into, p.message, p.spoilt
	if r != nil {
		p.left.Store(&r.buf, off, data)
	} else {
		if dst := m.body()[p.left.Off:]; len(data) > 0 && &dst[0] != &data[0] {
			cpu.CopyShared(dst, data)
		}
		p.left = move.Span{Off: p.left.Off + len(data), End: p.left.End}
	}
	if p.left.Len() > 0 {
		return
	}
	if *p = (partialMessage{}); r != nil {
		e.received(r)
		return
	}
	e.conn.NoteArrived(1)
	if spoilt {
		m.release()
	} else {
		e.arrive(m)
	}
	e.topUp()
}

// detachPartial lets a cancelled receive go, and keeps its message for another.
func (e *Messages) detachPartial() {
	p := &e.partial
	r := p.into
	p.into, p.message = nil, e.bufferMessage(r.Tag, 0, r.Len)
	r.buf.Pack(p.message.data[:p.left.Off], 0)
	p.spoilt = r.buf.Fault() != nil
}

// losePartial drops the message that was arriving, if any.
func (e *Messages) losePartial(cause error) {
	p := e.partial
	e.partial = partialMessage{}
	if p.message != nil {
		p.message.release()
	}
	if p.into != nil {
		p.into.lost(cause, p.left.Off > 0)
	}
}
