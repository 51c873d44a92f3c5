package rma

// An access asks its region's owner in parts: for the data of a get, or to make a share of its copies.

import (
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A part is one such query.
type part struct {
	e     *OneSided
	of    *access // nil once that has ended
	id    uint64
	op    transport.Op
	toGPU bool
	start uint64 // the offset in the buffer that the part's data counts from
	owed  move.Span
	node  list.Node[*part]
}

// count keeps track of the kinds of part of which only few may be unanswered.
func (p *part) count(n int) {
	switch p.op {
	case wire.GetSpans:
		p.e.windowGets += n
	case wire.CopySpans:
		p.e.shares += n
	}
}

// askPart reports false if the query must wait.
func (a *access) askPart(h transport.Header, payload []byte, owed move.Span) bool {
	e := a.e
	h.B = a.remote.info.Region
	if !e.sendQuery(h, payload) {
		return false
	}
	p := e.shard.parts.Get()
	p.e, p.of, p.id, p.op, p.toGPU = e, a, e.queries.Add(p), h.Op, h.Aux != 0
	p.start, p.owed = uint64(owed.Off), owed
	p.count(1)
	a.parts.Push(&p.node, p)
	return true
}

// askForData asks for the next part of a get.
func (a *access) askForData() int {
	e, t := a.e, a.transfer
	if a.far != nil && e.windowGets == wire.MaxWindowGets || !t.MayAsk() {
		return conn.Blocked
	}
	op, payload, owed := t.NextGet()
	switch {
	case !a.askPart(transport.Header{Op: op, Aux: t.Destination()}, payload, owed):
		return conn.Blocked
	case t.Asked(owed.End):
		a.work.Leave()
		e.conn.Counts.Chose(choose.GetServed)
	default:
		a.work.Advanced(owed.End, owed.Len())
	}
	const encodingCost = 16 // of a byte, in a budget
	return encodingCost * len(payload)
}

// CanShare implements [move.Helper].
func (a *access) CanShare() bool { return a.e.shares < maxShares }

// Share implements [move.Helper].
func (a *access) Share(payload []byte) bool {
	h := transport.Header{Op: wire.CopySpans}
	if !a.writes {
		h.Aux = wire.CopyOut
	}
	return a.askPart(h, payload, move.Span{})
}

// getting returns the part that GetData frames with this id are for, or nil.
func (e *OneSided) getting(id uint64) *part {
	if p, ok := e.queries.Get(id).(*part); ok && p.op != wire.CopySpans {
		return p
	}
	return nil
}

// onGetData reports false if data that the processor must not touch is not for a GPU.
func (e *OneSided) onGetData(h transport.Header, data []byte, forGPU bool) bool {
	p := e.getting(h.A)
	switch {
	case p == nil:
		return true
	case forGPU && !p.toGPU:
		return false
	case p.of == nil:
		p.owed = move.Span{Off: p.owed.Off + len(data), End: p.owed.End}
	default:
		p.of.transfer.Store(&p.owed, p.start+h.B, data)
	}
	if p.owed.Len() == 0 && !p.toGPU { // The last byte stands for the Reply.
		e.onReply(transport.Header{Op: wire.Reply, A: h.A}, nil)
	}
	return true
}

// replied handles the answer, which holds whatever data has not come before it.
func (p *part) replied(h transport.Header, data []byte) {
	e, a, op, owed, result := p.e, p.of, p.op, p.owed, wire.Result(h.Aux)
	p.count(-1)
	p.node.Remove()
	p.e, p.of = nil, nil
	e.shard.parts.Put(p)
	if op == wire.GetSpans {
		e.conn.Retry(conn.LongAccesses)
	}
	switch {
	case a == nil:
	case op == wire.CopySpans:
		a.transfer.Helped(result)
	case result != wire.OK:
		a.finish(refusal(result))
	case len(data) != owed.Len():
		e.conn.Broke("it answered a get with the wrong length")
	case a.transfer.Store(&owed, uint64(owed.Off), data) && a.parts.Empty() && !a.work.Queued():
		a.transfer.Finish()
	}
}

// abandonParts leaves the answers that an access has not had to be dropped.
func (a *access) abandonParts() {
	for !a.parts.Empty() {
		p := a.parts.Pop()
		p.of = nil
		if p.op != wire.CopySpans {
			a.e.conn.Post(transport.Header{Op: wire.Cancel, A: p.id}, nil)
		}
	}
}
