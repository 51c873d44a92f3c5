package engine

// The receiver's side of rendezvous.

import (
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An offer is the part of a message that says how to fetch it.
type offer struct {
	id      uint64
	source  wire.Source
	header  []byte
	waiting node[message] // in unfetched
	fetch   *op           // moves the data: the receive itself, or a prefetch
	taker   *op           // the receive that waits for a prefetch
	lost    error         // why the data will never come

	flags    uint16
	sync     bool
	held     bool // it takes memory
	answered bool // Finish has been sent
	whole    bool // a prefetch has finished
}

func (w *Worker) newOffer() *offer {
	if last := len(w.spareOffers) - 1; last >= 0 {
		f := w.spareOffers[last]
		w.spareOffers = w.spareOffers[:last]
		return f
	}
	return new(offer)
}

func (w *Worker) freeOffer(f *offer) {
	w.buffers.Put(f.header)
	if len(w.spareOffers) < maxSpare {
		*f = offer{}
		w.spareOffers = append(w.spareOffers, f)
	}
}

func (e *Endpoint) onOffer(h transport.Header, payload []byte) {
	source, header, ok := wire.ParseSource(payload)
	active := h.Aux&wire.OfferActive != 0
	e.incomingWeight += wire.Weight(len(header))
	if !ok || e.incomingWeight > wire.MaxOffers || e.incoming[h.B] != nil || e.partial.arriving() ||
		!active && len(header) > 0 || active && h.A > 1<<16-1 {
		e.broke("an offer is malformed, repeated or one too many")
		return
	}
	m, f := e.newMessage(h.A, source.Size), e.w.newOffer()
	f.id, f.source, f.flags, f.sync = h.B, source, h.Aux, h.Aux&wire.OfferSync != 0
	f.header = e.w.buffers.Get(len(header))
	copy(f.header, header)
	m.offer, m.active, e.used = f, active, true
	if e.incoming == nil {
		e.incoming = make(map[uint64]*message)
	}
	e.incoming[f.id] = m
	gen := m.gen
	e.arrive(m)
	if h.Aux&wire.OfferEarly != 0 && m.gen == gen {
		e.prefetchSoon(m)
	}
}

// stands reports whether the sender is known not to have withdrawn the offer.
func (m *message) stands() bool {
	f, e := m.offer, m.ep
	return e.err != nil || e.shared != nil && f.flags&(wire.OfferRead|wire.OfferMapped) != 0 &&
		e.shared.Valid(transport.Ticket(f.source.Key))
}

// prefetchSoon fetches an offer before it is matched, now or when there is room.
func (e *Endpoint) prefetchSoon(m *message) {
	if f := m.offer; f.fetch != nil || f.answered || f.waiting.listed() || int64(m.size) > e.w.settings.MaxBuffered+smallSend {
		return
	}
	q := &e.unfetched
	if m.size > smallSend {
		q = &e.unfetchedLarge
	}
	q.push(&m.offer.waiting, m)
	if !e.prefetchWaiting(q) {
		e.starve()
	}
}

// prefetchWaiting starts as many prefetches as there is room for, and reports
// whether that was all.
func (e *Endpoint) prefetchWaiting(q *list[message]) bool {
	for m := q.first(); m != nil; m = q.first() {
		if !e.account.TryHold(m.heldIfFetched()) {
			return false
		}
		e.holding++
		m.offer.held = true
		o := e.w.newOp(opPrefetch, e)
		data := e.w.buffers.Get(m.size)
		o.size, o.staging = m.size, data
		o.buf.Reset(layout.Bytes(data))
		e.fetch(o, m)
	}
	return true
}

// fetch starts to move an offered message into o's buffer.
func (e *Endpoint) fetch(o *op, m *message) {
	f := m.offer
	f.waiting.remove()
	e.track(o)
	o.msg, f.fetch = m, o
	o.id, o.end = f.id, min(m.size, o.buf.Buffer().Len())
	if o.end > 0 {
		if e.fetchMapped(o, f) || e.fetchByRead(o, f) || e.fetchByDevice(o, f) {
			e.copies.push(&o.queue, o)
			e.stir()
			return
		}
		o.protocol = protoPipeline
	}
	e.continueFetch(o)
}

// continueFetch follows each step that may have been the last of its part. One
// Pull is out at a time.
func (e *Endpoint) continueFetch(o *op) {
	switch {
	case o.pulled.off < o.pulled.end, o.queue.listed(), o.inflight > 0:
	case o.off < o.end:
		e.pull(o, wire.Range{Offset: uint64(o.off), Length: uint64(o.end - o.off)})
		o.off = o.end
	default:
		e.fetched(o)
	}
}

// fallBack has the sender send what this side was going to copy.
func (e *Endpoint) fallBack(o *op) {
	o.queue.remove()
	e.continueFetch(o)
}

func (e *Endpoint) pull(o *op, r wire.Range) {
	o.pulled = span{int(r.Offset), int(r.Offset + r.Length)}
	e.w.scratch = r.Append(e.w.scratch[:0])
	e.post(transport.Header{Op: wire.Pull, A: o.id}, e.w.scratch)
}

// fetching returns the op that is fetching an offer, or nil.
func (e *Endpoint) fetching(id uint64) *op {
	if m := e.incoming[id]; m != nil {
		return m.offer.fetch
	}
	return nil
}

func (e *Endpoint) fetched(o *op) {
	m := o.msg
	f := m.offer
	e.answer(f, wire.OK)
	o.msg, f.fetch = nil, nil
	if o.kind != opPrefetch {
		m.release()
		e.received(o)
		return
	}
	m.data, o.staging, f.whole = o.staging, nil, true
	e.w.finish(o, nil)
	if taker := f.taker; taker != nil {
		f.taker, taker.msg = nil, nil
		e.w.take(taker, m)
	}
}

// answer sends an offer's one Finish.
func (e *Endpoint) answer(f *offer, result wire.Result) {
	if f.answered {
		return
	}
	f.answered = true
	f.waiting.remove()
	weight := wire.Weight(len(f.header))
	e.incomingWeight -= weight
	if f.fetch != nil && f.fetch.inflight > 0 && e.err == nil {
		e.rdma.Fence() // the sender deregisters on hearing this
	}
	e.post(transport.Header{Op: wire.Finish, Aux: uint16(result), A: f.id, B: uint64(weight)}, nil)
}

// stopFetch answers an offer and stops its prefetch. It returns the receive that
// was waiting for it, if any.
func (e *Endpoint) stopFetch(f *offer, result wire.Result) (receive *op) {
	e.answer(f, result)
	o, receive := f.fetch, f.taker
	f.fetch, f.taker = nil, nil
	if o == nil {
		return receive
	}
	o.msg = nil
	if o.kind != opPrefetch {
		return o
	}
	e.w.finish(o, transport.ErrCanceled)
	return receive
}

// acceptUnread tells the sender of a discarded message that it was received.
func (e *Endpoint) acceptUnread(m *message) { e.stopFetch(m.offer, wire.OK) }

// refuseOffer fails the send whose receive is being cancelled.
func (e *Endpoint) refuseOffer(m *message) {
	e.stopFetch(m.offer, wire.Canceled).msg = nil
	m.release()
}

// loseOffer deals with an offer whose data will not come.
func (e *Endpoint) loseOffer(m *message, cause error) {
	f := m.offer
	if f.whole || f.lost != nil {
		return
	}
	f.lost = cause
	if receive := e.stopFetch(f, wire.Canceled); receive != nil {
		m.release()
		e.w.loseMessageOf(receive, cause)
	} else if m.unqueue() {
		m.release()
	}
}

func (e *Endpoint) onWithdraw(id uint64) {
	switch m := e.incoming[id]; {
	case m == nil:
	case m.offer.whole && m.unqueue():
		m.release()
	default:
		e.loseOffer(m, transport.ErrCanceled)
	}
}

// forgetOffer is the part of message.release for one that was offered.
func (e *Endpoint) forgetOffer(m *message) {
	f := m.offer
	f.waiting.remove()
	delete(e.incoming, f.id)
	if f.held {
		e.unhold(m.heldIfFetched())
	}
}
