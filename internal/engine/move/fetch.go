package move

// The receiver's side of an offered message. Between processes of one host it
// is copied once: by the receiver, or split so that the sender writes the far
// part at the same time.

import (
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A receiver that has a mapping copies about twice as fast as the sender writes,
// and so leaves it one of this many shares.
const mappedShares = 3

// An Offer is what a sender has said about a message.
type Offer struct {
	ID     uint64
	Source wire.Source
	Flags  uint16
}

// Stands reports whether the sender is known not to have withdrawn the offer.
func (p *Path) Stands(o *Offer) bool {
	return p.Shared != nil && o.Flags&(wire.OfferRead|wire.OfferMapped) != 0 && p.Shared.Valid(transport.Ticket(o.Source.Key))
}

// Fetch moves as much of an offered message as fits into the buffer, and then
// calls Moved. A ticket that turns out to be revoked only stops it: what follows
// on the link tells a cancelled send from an endpoint that has ended.
func (t *Transfer) Fetch(o Offer) {
	t.offer, t.end, t.grant = o.ID, min(t.end, o.Source.Size), transport.Ticket(o.Source.Key)
	t.Hold(t.path.RegionOf(t.Buf.Buffer()))
	t.fetches, t.borrowed = true, o.Flags&wire.OfferBorrowed != 0
	if t.Staged() {
		o.Flags &^= wire.OfferMapped | wire.OfferRead // which take the processor
	}
	if t.failed() {
		return
	}
	if t.end > 0 && (t.fetchMapped(&o) || t.fetchByRead(&o) || t.fetchByDevice(&o)) {
		t.path.Conn.Enqueue(&t.Work, conn.Copies)
	} else {
		t.continueFetch()
	}
}

// Reading reports whether this side's device may still be reading the peer's buffer.
func (t *Transfer) Reading() bool { return t != nil && t.inflight > 0 }

// continueFetch follows each step that may have been the last of its part. One
// Pull is out at a time.
func (t *Transfer) continueFetch() {
	switch {
	case t.owed.Len() > 0, t.Work.Queued(), t.inflight > 0:
	case t.off == t.end:
		t.Finish()
	case t.MayAsk():
		n := t.askLimit()
		if t.borrowed && n > 1 && t.off+n == t.end {
			n--
		}
		t.pull(wire.Range{Offset: uint64(t.off), Length: uint64(n)})
		t.Asked(t.off + n)
	case !t.stage.waiting.Listed():
		t.path.files.throttled.Push(&t.stage.waiting, t)
	}
}

func (t *Transfer) pull(r wire.Range) {
	l := t.path.Conn
	t.owed = Span{int(r.Offset), int(r.Offset + r.Length)}
	l.Post(transport.Header{Op: wire.Pull, Aux: t.Destination(), A: t.offer}, r.Append(l.Env.Scratch()))
}

// Data handles a frame of what was pulled. The transfer may be nil.
func (t *Transfer) Data(off uint64, data []byte) {
	if t != nil && t.Store(&t.owed, off, data) {
		t.continueFetch()
	}
}

// Pushed handles the sender's word that it has written n bytes. The transfer may be nil.
func (t *Transfer) Pushed(n uint64) {
	switch {
	case t == nil || t.released:
	case t.ticket == 0 || n > uint64(t.owed.Len()):
		t.path.Conn.Broke("it claims a write that was not asked for")
	default:
		t.owed.Off += int(n)
		t.continueFetch()
	}
}

// split asks the sender to write all but the first own bytes, if it has offered to.
func (t *Transfer) split(o *Offer, own int) {
	p := t.path
	dst, whole := t.Buf.Buffer().Contiguous()
	own &^= choose.SplitAlign - 1
	if o.Flags&wire.OfferSplit == 0 || !whole || own == 0 || !p.Conn.Route.Caps.PeerWrite || !p.Shared.Valid(t.grant) {
		return
	}
	if t.issueTicket() {
		r := wire.Range{Offset: uint64(own), Length: uint64(t.end - own), Addr: memory.Address(dst[own:]), Ticket: uint64(t.ticket)}
		t.end, t.touched = own, true
		t.pull(r)
	}
}

// fetchByRead reports whether the transfer will copy from the sender's memory.
func (t *Transfer) fetchByRead(o *Offer) bool {
	p, buf := t.path, t.Buf.Buffer()
	if o.Flags&wire.OfferRead == 0 || !p.CanCopy(false) ||
		buf.Pieces() > 1 && buf.Len()/buf.Pieces() < 4*minPiece {
		return false
	}
	t.step, t.at = (*Transfer).stepRead, o.Source.Addr
	t.split(o, t.end/2)
	return true
}

func (t *Transfer) stepRead(budget int) int {
	dst, at := t.piece(min(budget, transport.MaxPeerCopy))
	touched, err := t.path.Shared.Read(t.grant, at, dst)
	t.touched = t.touched || touched
	if err == nil && t.advance(len(dst)) || err != nil && t.leaveToFrames(err) {
		t.continueFetch()
	}
	return len(dst)
}

// fetchMapped reports whether the transfer will copy through a mapping of the sender's region.
func (t *Transfer) fetchMapped(o *Offer) bool {
	if o.Flags&wire.OfferMapped == 0 {
		return false
	}
	view := t.path.mappedSegment(o.Source.Region)
	if view == nil || !wire.Within(o.Source.Offset, uint64(t.end), len(view.Data)) {
		return false
	}
	t.step, t.view, t.at = (*Transfer).stepMapped, view, o.Source.Offset
	t.split(o, t.end/mappedShares*(mappedShares-1))
	return true
}
