package msg

// The receiver's side of an offer: when it is fetched, and how it ends.

import (
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// An offer is the part of a message that says how to fetch it.
type offer struct {
	move.Offer
	message  *message
	header   []byte
	waiting  list.Node[*offer] // to be fetched early
	transfer *move.Transfer
	into     destination // waits for the data
	lost     error       // why that will never come

	weight   uint8
	early    bool // the transfer is into the message's own memory
	held     bool // which counts against MaxBuffered
	answered bool // Finish has been sent
	fetched  bool // the transfer has moved everything
	whole    bool // The data lies in the message's own memory, and no transfer is left.
}

func (e *Messages) onOffer(h transport.Header, payload []byte) {
	source, header, ok := wire.ParseSource(payload)
	var data []byte
	whole := h.Aux&wire.OfferWhole != 0
	if whole {
		data, header = header, nil
		ok = ok && len(data) == source.Size && len(data) <= wire.MaxWhole && e.incomingWeight < wire.MaxWhole && h.Aux == wire.OfferWhole|wire.OfferSync
	}
	active, isCall, isAnswer := h.Aux&wire.OfferActive != 0, h.Aux&wire.OfferCall != 0, h.Aux&wire.OfferAnswer != 0
	weight := wire.Weight(len(header))
	if isAnswer {
		weight = 0 // this side's calls bound them
	}
	e.incomingWeight += weight
	if !ok || e.incomingWeight > wire.MaxOffers || e.incoming.Get(h.B) != nil || e.partial.arriving() && !isAnswer ||
		!active && (len(header) > 0 && !isAnswer || isCall) || active && (h.A > 1<<16-1 || isAnswer) || !isCall && len(header) > wire.MaxHeader {
		e.conn.Broke("an offer is malformed, repeated or one too many")
		return
	}
	var call *servedCall
	if isCall {
		call = e.admitCall(uint16(h.A), header)
		if call == nil {
			return
		}
		header = header[wire.CallHeaderSize:]
	}
	m, f := e.newMessage(h.A, source.Size), e.shard.offers.Get()
	f.Offer, f.message, f.weight = move.Offer{ID: h.B, Source: source, Flags: h.Aux}, m, uint8(weight)
	f.header = e.conn.Env.Buffers.Get(len(header))
	copy(f.header, header)
	m.offer, m.active, e.Offered = f, active, true
	if whole {
		m.data, f.fetched, f.whole = e.conn.Env.Buffers.Get(len(data)), true, true
		copy(m.data, data)
	}
	e.incoming.Set(f.ID, f)
	if isAnswer {
		e.onOfferedAnswer(m)
		return
	}
	call.carriedBy(m)
	gen := m.gen
	if e.arrive(m); m.gen != gen {
		return
	}
	if h.Aux&wire.OfferEarly != 0 {
		e.fetchEarly(f)
	}
	if e.incomingWeight == wire.MaxOffers && m.entry.Queued() {
		e.noteSenderStopped()
	}
}

// fetchEarly fetches an offer before it is matched, now or when there is room.
func (e *Messages) fetchEarly(f *offer) {
	m := f.message
	if f.transfer != nil || f.answered || f.waiting.Listed() || int64(m.size) > e.shard.domain.maxBuffered+choose.SmallSend {
		return
	}
	q := &e.unfetched
	if m.size > choose.SmallSend {
		q = &e.unfetchedLarge
	}
	q.Push(&f.waiting, f)
	if !e.fetchWaiting(q) {
		if e.starve(); q == &e.unfetched && !m.active {
			e.noteSenderStopped()
		}
	}
}

// fetchWaiting starts early fetches while there is room, and reports whether that was all.
func (e *Messages) fetchWaiting(q *list.List[*offer]) bool {
	const maxStarted = 256
	for n := 0; !q.Empty(); n++ {
		f := q.First()
		m := f.message
		if n == maxStarted {
			e.scheduleRelief()
			return false
		}
		if !e.account.TryHold(m.heldIfFetched()) {
			return false
		}
		f.fetchIntoHeld()
	}
	return true
}

// fetchForHandler fetches the message that an inline handler is to get next. It does
// not wait for room, since that message may be all that could free any.
func (f *offer) fetchForHandler() {
	if m := f.message; f.transfer == nil {
		m.e.account.Hold(m.heldIfFetched())
		f.fetchIntoHeld()
	}
}

// fetchIntoHeld fetches into memory of the message's own, which the account holds.
func (f *offer) fetchIntoHeld() {
	m := f.message
	m.e.holding++
	f.held, f.early, m.data = true, true, m.e.conn.Env.Buffers.Get(m.size)
	f.Offer = move.Offer{ID: f.ID, Source: f.Source, Flags: f.Flags &^ wire.OfferSplit}
	f.fetch(layout.Bytes(m.data))
}

// fetchInto has the data moved to its destination, which may first have to wait for an early fetch.
func (f *offer) fetchInto(to destination) {
	f.into = to
	switch l := f.message.e.conn; {
	case f.transfer != nil:
	case f.lost != nil:
		f.Released(false)
	case l.Err() != nil:
		f.lose(l.Cause())
	default:
		f.fetch(to.buffer().Buffer())
	}
}

func (f *offer) fetch(buf layout.Buffer) {
	f.waiting.Remove()
	f.transfer = f.message.e.path.New(f, buf)
	f.transfer.Fetch(f.Offer)
}

// fetching returns the transfer of an offer, or nil.
func (e *Messages) fetching(id uint64) *move.Transfer {
	if f := e.incoming.Get(id); f != nil {
		return f.transfer
	}
	return nil
}

// Moved implements [move.Sink].
func (f *offer) Moved(error) {
	f.fetched = true
	f.answer(wire.OK)
	f.transfer.Release()
}

// Cancel implements [move.Sink].
func (f *offer) Cancel(err error) {
	if f.into != nil {
		f.into.Cancel(err)
	} else {
		f.lose(err)
	}
}

// Released implements [move.Sink]. It also ends the wait for an offer that is lost and has no transfer.
func (f *offer) Released(touched bool) {
	m, to, lost := f.message, f.into, f.lost
	f.transfer, f.into, f.whole = nil, nil, f.early && f.fetched
	switch {
	case m.released:
		m.freeIfUnused()
	case to == nil:
		m.e.resume()
	case f.whole:
		m.readInto(to)
	case lost != nil:
		touched = touched && !f.early
		m.release()
		to.lost(lost, touched)
	default:
		m.countRead()
		m.release()
		to.filled()
	}
}

// answer sends the offer's one Finish.
func (f *offer) answer(result wire.Result) {
	if f.answered {
		return
	}
	e := f.message.e
	f.answered = true
	f.waiting.Remove()
	e.incomingWeight -= int(f.weight)
	if f.transfer.Reading() && e.conn.Err() == nil {
		e.path.RDMA.Fence() // the sender deregisters on hearing this
	}
	e.conn.Post(transport.Header{Op: wire.Finish, Aux: uint16(result), A: f.ID, B: uint64(f.weight)}, nil)
}

// accept tells the sender that the message was received, unless it knows.
func (f *offer) accept() { f.answer(wire.OK) }

// lose ends an offer whose data will not come or is no longer wanted, unless it has all been fetched.
func (f *offer) lose(cause error) {
	if f.fetched || f.lost != nil {
		return
	}
	if f.Flags&wire.OfferAnswer != 0 {
		cause = cutShort(cause)
	}
	f.lost = cause
	f.answer(wire.Canceled)
	switch {
	case f.into == nil && f.message.unqueue():
		f.message.release()
	case f.transfer != nil:
		f.transfer.Release()
	case f.into != nil:
		f.Released(false)
	}
}

func (e *Messages) onWithdraw(id uint64) {
	switch f := e.incoming.Get(id); {
	case f == nil:
	case f.fetched && f.message.unqueue():
		f.answer(wire.Canceled)
		f.message.release()
	default:
		f.lose(transport.ErrCanceled)
	}
}

// forget is the part of message.release for one that was offered. It reports
// whether there is a transfer, whose end frees the message.
func (f *offer) forget() bool {
	f.waiting.Remove()
	f.message.e.incoming.Remove(f.ID)
	if f.transfer == nil {
		return false
	}
	f.transfer.Release()
	return true
}

func (f *offer) free() {
	e := f.message.e
	if f.held {
		e.unhold(f.message.heldIfFetched())
	}
	e.conn.Env.Buffers.Put(f.header)
	*f = offer{}
	e.shard.offers.Put(f)
}
