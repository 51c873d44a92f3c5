package engine

// The sender's side of rendezvous. An offer says where a message lies; the
// receiver fetches it as it sees fit (fetch.go) and answers with Finish.

import (
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// offers is an endpoint's rendezvous state in both directions.
type offers struct {
	outgoing       map[uint64]*op
	outgoingWeight int
	lastOffer      uint64
	cannotWrite    bool // the system has refused to write to the peer

	incoming       map[uint64]*message
	incomingWeight int
	unfetched      list[message] // to be fetched unmatched, when there is room
	unfetchedLarge list[message] // likewise, but no small message waits for these
	cannotRead     bool
}

// stepOffer offers the oldest unsent message.
func (e *Endpoint) stepOffer(o *op) int {
	w := e.w
	weight := wire.Weight(len(o.staging))
	if e.outgoingWeight+weight > wire.MaxOffers {
		return blocked
	}
	source, flags := e.expose(o)
	switch {
	case o.flags&choose.Sync != 0:
		flags |= wire.OfferSync
	case o.size <= smallSend, o.protocol == protoEagerGet:
		flags |= wire.OfferEarly
	}
	if o.kind == opActive {
		flags |= wire.OfferActive
	}
	w.scratch = append(source.Append(w.scratch[:0]), o.staging...)
	if !e.send(transport.Header{Op: wire.Offer, Aux: flags, A: o.tag, B: e.lastOffer + 1}, w.scratch) {
		return blocked
	}
	e.lastOffer++
	e.outgoingWeight += weight
	if e.outgoing == nil {
		e.outgoing = make(map[uint64]*op)
	}
	o.id, o.started, o.lent = e.lastOffer, true, flags&wire.OfferDevice != 0
	e.outgoing[o.id] = o
	o.queue.remove()
	e.countOffer(o)
	return 0
}

// expose lets the peer reach o's data as its protocol asks. Where that fails, the
// protocol becomes the pipeline, which needs nothing. It may be called again.
func (e *Endpoint) expose(o *op) (source wire.Source, flags uint16) {
	source.Size = o.size
	if o.protocol == protoPipeline {
		return source, 0
	}
	data, ok := e.exposable(o)
	switch {
	case !ok:
	case e.rdma != nil:
		flags = e.exposeToDevice(o, data, &source)
	default:
		flags = e.exposeToProcess(o, data, &source)
	}
	if flags == 0 {
		o.protocol = protoPipeline
	}
	return source, flags
}

func (e *Endpoint) countOffer(o *op) {
	switch {
	case o.fragment != nil && o.protocol == protoEagerGet:
		e.route.counts.protocols[o.protocol]++
		e.route.counts.prepared[preparedFragment]++
	default:
		e.route.countUse(o.protocol, o.size, o.protocol != protoPipeline || e.gathers(o))
	}
}

func (e *Endpoint) withdrawOffer(o *op) {
	if !o.lent { // otherwise only Finish says that the peer's device has stopped
		delete(e.outgoing, o.id)
	}
	e.post(transport.Header{Op: wire.Withdraw, A: o.id}, nil)
}

func (e *Endpoint) onPull(id uint64, payload []byte) {
	o := e.outgoing[id]
	if o == nil || o.ending {
		return
	}
	r, ok := wire.ParseRange(payload)
	if !ok || r.Length == 0 || !wire.Within(r.Offset, r.Length, o.size) || o.queue.listed() {
		e.broke("it pulled a range that was not offered")
		return
	}
	o.off, o.end = int(r.Offset), int(r.Offset+r.Length)
	if r.Ticket != 0 && o.protocol == protoSplit && !e.cannotWrite {
		o.at, o.grant, o.pulled.off = r.Addr-r.Offset, transport.Ticket(r.Ticket), o.off
		e.copies.push(&o.queue, o)
	} else {
		e.bulk.push(&o.queue, o)
	}
	e.stir()
}

func (e *Endpoint) onFinish(h transport.Header) {
	if h.B > uint64(e.outgoingWeight) {
		e.broke("it finished an offer that was not made")
		return
	}
	e.outgoingWeight -= int(h.B)
	if !e.sends.empty() {
		e.stir()
	}
	o := e.outgoing[h.A]
	if o == nil {
		return
	}
	delete(e.outgoing, h.A)
	o.lent = false
	switch {
	case o.ending: // its Withdraw is on the way, and drops even a message that is whole
	case wire.Result(h.Aux) != wire.OK:
		e.w.finish(o, transport.ErrCanceled)
	default:
		e.sent(o)
	}
}
