package move

// The sender's side of an offered message. The offer says where it lies, and the
// receiver fetches it as it sees fit (fetch.go).

import (
	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Expose lets the peer reach the buffer as the protocol asks, and returns what
// the offer should say. Where that fails, the protocol becomes the pipeline,
// which needs nothing. It may be called again, and must be if it is not ready:
// the conn is scheduled when it will be.
func (t *Transfer) Expose(protocol choose.Protocol) (source wire.Source, flags uint16, ready bool) {
	source.Size, t.protocol = t.Buf.Buffer().Len(), protocol
	if t.inFile() {
		return source, t.offerFile(), true
	}
	if protocol == choose.RndvPipeline {
		return source, 0, true
	}
	switch data, ok := t.exposable(); {
	case !ok:
	case t.path.RDMA == nil:
		flags = t.exposeToProcess(data, &source)
	case !t.register(data, transport.RemoteRead):
		return source, 0, false
	case t.registration != nil:
		at := t.registration.Target(data)
		source.Addr, source.Key, flags = at.Addr, uint64(at.Key), wire.OfferDevice
	}
	if flags == 0 {
		t.protocol = choose.RndvPipeline
	}
	if t.protocol == choose.EagerGet {
		flags |= wire.OfferEarly
	}
	return source, flags, true
}

// exposable returns the data as one run that the link can read. An eager get
// packs what is not into a fragment.
func (t *Transfer) exposable() ([]byte, bool) {
	buf := t.Buf.Buffer()
	if t.fragment != nil {
		return t.fragment.data[:buf.Len()], true
	}
	data, ok := buf.Contiguous()
	if t.OnGPU() { // then its protocol is that of one piece, which an adapter reads
		data, ok = t.Buf.Piece(0, buf.Len()), true
	}
	if ok && memory.Address(data)%uint64(max(1, t.path.Conn.Route.Caps.GetAlign)) == 0 {
		return data, true
	}
	if t.protocol != choose.EagerGet {
		return nil, false
	}
	if t.fragment = t.path.Shard.fragments.get(); t.fragment == nil {
		return nil, false
	}
	data = t.fragment.data[:buf.Len()]
	t.Buf.Pack(data, 0)
	return data, t.Buf.Fault() == nil
}

// exposeToProcess returns the flags of an offer, or none if it cannot be read.
func (t *Transfer) exposeToProcess(data []byte, source *wire.Source) (flags uint16) {
	p := t.path
	if !t.issueTicket() {
		return 0
	}
	source.Addr, source.Key = memory.Address(data), uint64(t.ticket)
	flags = wire.OfferRead
	if t.protocol == choose.RndvSplit && p.CanCopy(true) {
		flags |= wire.OfferSplit
	}
	if r := t.hold.Region(); (t.protocol == choose.RndvSplit || t.protocol == choose.RndvMapped) && p.shareSegment(r) {
		source.Region, source.Offset = r.ID, memory.Address(data)-memory.Address(r.Data)
		flags |= wire.OfferMapped
	} else if t.protocol == choose.RndvMapped {
		t.protocol = choose.RndvGet
	}
	return flags
}

// Offered follows the offer that Expose described.
func (t *Transfer) Offered(id uint64, flags uint16) {
	t.offer, t.exposedToDevice = id, flags&wire.OfferDevice != 0
	counts, buf := &t.path.Conn.Counts, t.Buf.Buffer()
	if t.fragment != nil && t.protocol == choose.EagerGet {
		counts.Chose(t.protocol)
		counts[count.PreparedFragment]++
	} else {
		counts.Prepared(t.protocol, buf.Len(), t.protocol != choose.RndvPipeline || t.path.Gathers(buf, buf.Len()))
	}
}

// ExposedToDevice reports whether only the offer's Finish can say that the peer has stopped reading.
func (t *Transfer) ExposedToDevice() bool { return t.exposedToDevice }

// Finished follows the offer's Finish.
func (t *Transfer) Finished() {
	if t.exposedToDevice = false; t.released && t.releasing.Listed() {
		t.settle()
	}
}

// Pulled sends, or writes to the peer's memory, the range that it has asked for.
func (t *Transfer) Pulled(to wire.GPU, payload []byte) {
	p := t.path
	r, ok := wire.ParseRange(payload)
	if !ok || r.Length == 0 || !wire.Within(r.Offset, r.Length, t.Buf.Buffer().Len()) || t.Work.Queued() ||
		t.stage != nil && t.stage.parked || t.inFile() && r.Offset != uint64(t.stage.asked) { // A file is read only once.
		p.Conn.Broke("it pulled a range that was not offered")
		return
	}
	t.off, t.end = int(r.Offset), int(r.Offset+r.Length)
	t.ToGPU(to)
	if r.Ticket == 0 || t.protocol != choose.RndvSplit || !p.CanCopy(true) {
		t.sendPulled()
		return
	}
	t.step, t.writes = (*Transfer).stepPush, true
	t.at, t.grant, t.owed.Off = r.Addr-r.Offset, transport.Ticket(r.Ticket), t.off
	p.Conn.Enqueue(&t.Work, conn.Copies)
}

func (t *Transfer) sendPulled() {
	t.at = 0
	t.Frames(transport.Header{Op: wire.Data, A: t.offer}, t.path.Gathers(t.Buf.Buffer(), t.end-t.off))
	t.path.Conn.Enqueue(&t.Work, conn.Bulk)
}

// stepPush writes one piece of the sender's part of a split copy, which began at owed.Off.
func (t *Transfer) stepPush(budget int) int {
	p := t.path
	src, at := t.piece(min(budget, transport.MaxPeerCopy))
	switch err := p.Shared.Write(t.grant, at, src); {
	case err != nil && t.leaveToFrames(err):
		t.sendPulled()
	case err != nil || !t.advance(len(src)):
		return len(src)
	}
	if written := t.off - t.owed.Off; written > 0 {
		p.Conn.Post(transport.Header{Op: wire.Pushed, A: t.offer, B: uint64(written)}, nil)
	}
	return len(src)
}
