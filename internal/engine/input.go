package engine

import (
	"fmt"

	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/credit"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Receive implements [transport.Receiver]. Its own code is the short path: a
// whole message into the plain receive that has waited longest.
func (e *Endpoint) Receive(h transport.Header, payload []byte) (more bool) {
	cpu.RaceAcquire()
	w, n := e.w, len(payload)
	e.heard = true
	if h.Op == wire.Active {
		return e.receiveActive(h, payload)
	}
	if h.Op != wire.Tag || h.B != uint64(n) {
		return e.receiveSlowly(h, payload)
	}
	found := w.posted.Oldest(h.A, &e.asPosted)
	if found == nil {
		return e.receiveSorted(h, payload)
	}
	o := found.Value
	// An endpoint that has ended has no credit to spend.
	if !e.fits(o, n) || !e.account.Spend(int64(n+credit.Overhead)) {
		return e.receiveSlowly(h, payload)
	}
	w.posted.RemoveOldest(found)
	e.matched(o, h.A, n)
	if w.satisfiedBy(o) {
		w.haltPoll()
	}
	if !o.buf.StoreShort(payload) || o.observed || e.account.Due() {
		return e.fill(o, payload)
	}
	return !w.halt
}

// receiveSorted is the short path for a message that does not take the oldest receive.
func (e *Endpoint) receiveSorted(h transport.Header, payload []byte) (more bool) {
	w, n := e.w, len(payload)
	found := w.posted.Find(h.A, &e.asPosted)
	if found == nil || !e.fits(found.Value, n) || !e.account.Spend(int64(n+credit.Overhead)) {
		return e.receiveSlowly(h, payload)
	}
	o := found.Value
	w.posted.Remove(found)
	e.matched(o, h.A, n)
	if w.satisfiedBy(o) {
		w.haltPoll()
	}
	return e.fill(o, payload)
}

func (e *Endpoint) fits(o *op, n int) bool {
	return o.kind == opRecv && o.buf.Holds(n) && !e.partial.arriving()
}

func (e *Endpoint) matched(o *op, tag uint64, n int) {
	o.ep, o.tag, o.size, o.done, o.clean = e, tag, n, true, true
	e.arrivals++
	e.route.countReceived(n)
}

// satisfiedBy reports whether the poller has nothing to gain from frames after o's.
func (w *Worker) satisfiedBy(o *op) bool {
	a := w.awaited
	return a != nil && a.done && (!a.patient || w.posted.Newest(o.place))
}

// fill ends the short path.
func (e *Endpoint) fill(o *op, payload []byte) (more bool) {
	copy(o.buf.Buffer().Run(), payload)
	if o.observed {
		e.w.notify(o)
	}
	if e.account.Due() {
		e.topUp()
	}
	return !e.w.halt
}

func (e *Endpoint) receiveSlowly(h transport.Header, payload []byte) (more bool) {
	e.dispatch(h, payload)
	return !e.w.halt
}

func (e *Endpoint) dispatch(h transport.Header, payload []byte) {
	switch {
	case e.doomed:
		return
	case h.Op == wire.Bye:
		e.onBye(h.A)
		return
	case h.Op == wire.ByeAck:
		e.onByeAck()
		return
	case e.err != nil:
		return
	}
	switch h.Op {
	case wire.Tag:
		e.onTag(h.A, h.B, payload)
	case wire.Active:
		e.onActive(h, payload)
	case wire.More:
		e.onMore(h.B, payload)
	case wire.Abandon:
		e.losePartial(transport.ErrCanceled)

	case wire.Offer:
		e.onOffer(h, payload)
	case wire.Pull:
		e.onPull(h.A, payload)
	case wire.Data:
		e.onData(h.A, h.B, payload)
	case wire.Pushed:
		e.onPushed(h.A, h.B)
	case wire.Finish:
		e.onFinish(h)
	case wire.Withdraw:
		e.onWithdraw(h.A)
	case wire.Segment:
		e.onSegment(h.A, h.B)

	case wire.Grant:
		e.onGrant(h)
	case wire.Want:
		e.onWant(h.A)
	case wire.Recall:
		e.onRecall()
	case wire.Return:
		e.onReturn(h.A)

	case wire.Open:
		e.onOpen(h.A, payload)
	case wire.Put:
		e.onPut(h, payload)
	case wire.Get:
		e.onGet(h, payload)
	case wire.GetData:
		e.onGetData(h.A, h.B, payload)
	case wire.Atomic:
		e.onAtomic(h, payload)
	case wire.Probe:
		e.onProbe(h.A, h.B)
	case wire.Reply:
		e.onReply(h, payload)
	case wire.Fault:
		e.onFault(wire.Result(h.Aux))
	case wire.Cancel:
		e.onCancel(h.A)
	case wire.Forget:
		e.onForget(h.A)
	case wire.Revoke:
		e.onRevoke(h.A, h.B)
	case wire.Revoked:
		e.onRevoked(h.A)
	case wire.Side:
		e.onSide(h.A, payload)

	case wire.Stream:
		e.onStream(payload)
	case wire.StreamWindow:
		e.onStreamWindow(h.A)
	case wire.StreamEnd:
		e.onStreamEnd()

	case wire.Keepalive:
	default:
		e.broke(fmt.Sprintf("unknown frame %#x", h.Op))
	}
}

// Place implements [transport.Receiver].
func (e *Endpoint) Place(h transport.Header, n int) []byte {
	if e.err != nil {
		return nil
	}
	cpu.RaceAcquire()
	switch h.Op {
	case wire.More:
		return e.placeMore(h.B, n)
	case wire.Data:
		return placePulled(e.fetching(h.A), h.B, n)
	case wire.GetData:
		return placePulled(e.getting(h.A), h.B, n)
	case wire.Put:
		if r, result := e.reach(h.A, Write, h.B, uint64(n)); result == wire.OK {
			return r.data[h.B:][:n]
		}
	}
	return nil
}

// minPiece is the least run of a scattered buffer that is worth a system call.
const minPiece = 4 << 10

// placeAt returns the run of o's buffer at off, if it is long enough to read into.
func (o *op) placeAt(off, n int) []byte {
	if p := o.buf.Piece(off, n); len(p) >= min(n, minPiece) {
		return p
	}
	return nil
}

// expects reports whether n bytes at off are the next that the peer owes.
func (s span) expects(off uint64, n int) bool { return off == uint64(s.off) && n <= s.end-s.off }

func placePulled(o *op, off uint64, n int) []byte {
	if o == nil || !o.pulled.expects(off, n) {
		return nil
	}
	return o.placeAt(o.pulled.off, n)
}

// store puts data at off in o's buffer, unless the link has read it to there.
func (o *op) store(off int, data []byte) {
	if len(data) == 0 {
		return
	}
	if p := o.buf.Piece(off, len(data)); len(p) == 0 || &p[0] != &data[0] {
		o.buf.Unpack(off, data)
	}
}
