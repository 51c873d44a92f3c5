package bond

import (
	"slices"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

const (
	// maxTransfer bounds one operation, which takes one lane, so that a large transfer takes many.
	maxTransfer = 256 << 10
	maxPieces   = 64
	maxOps      = 256 // for each unit of Width
	// A put of up to this many bytes may be a signal that its target resets. It
	// travels in the stream, where no failure can make it happen twice.
	maxStreamed = transport.MinFrame
	// With more than burst requests unanswered, later ones leave together when the next answer comes.
	burst = 32
	// maxHeld bounds the bytes of records that wait for earlier operations.
	maxHeld = 512 << 10
)

// A device is the [transport.RDMA] of a bond. Operations take any lane and end in
// any order, so it numbers them, completes them in order, and holds back whatever
// must follow some number until that has been retired.
type device struct {
	bond   *Bond
	fabric *Fabric

	ops             fifo.Queue[*op] // accepted and not retired, oldest first
	spare           []*op
	issued, retired uint64
	lastPosted      uint64 // the newest that does not travel in the stream
	lastPut         uint64 // the newest put among those
	fenced          uint64 // what later posts wait for
	holdUntil       uint64 // what later frames and streamed puts wait for
	corked          bool   // requests in the stream wait for a Flush

	held      fifo.Queue[heldRecord]
	heldBytes int

	poster
	server
}

// An op is one call of Put, Get, a list, Atomic or Drain.
type op struct {
	number  uint64
	after   uint64 // it is not posted until this one has been retired
	pending int    // tasks and answers
	done    transport.Completion
	old     uint64
	err     error

	right  transport.Rights // what it does to the peer's memory
	local  *registration
	pieces []transport.Piece
	first  task

	atomic           transport.AtomicOp
	operand, compare uint64
}

// A heldRecord waits for its turn in the stream.
type heldRecord struct {
	kind    kind
	header  transport.Header
	payload []byte
	after   uint64
	op      *op // waits for its answer, unless nil
}

func (d *device) Fabric() transport.Fabric { return d.fabric }

// Width counts each lane twice, since a put takes a second round trip for its push.
func (d *device) Width() int { return 2 * max(len(d.bond.carriers), 1) }

func (d *device) Fence() {
	d.fenced, d.holdUntil = d.issued, max(d.holdUntil, d.lastPosted)
}

func (d *device) full() bool {
	return d.ops.Len() >= maxOps*d.Width() || d.heldBytes >= maxHeld
}

// admits reports whether there is room for another operation.
func (d *device) admits() bool {
	if d.bond.err != nil || d.full() {
		d.bond.refused = true
		return false
	}
	return true
}

func (d *device) newOp(right transport.Rights, done transport.Completion) *op {
	var o *op
	if last := len(d.spare) - 1; last >= 0 {
		o, d.spare = d.spare[last], d.spare[:last]
	} else {
		o = new(op)
	}
	d.issued++
	o.number, o.after, o.right, o.done = d.issued, d.fenced, right, done
	d.ops.Push(o)
	return o
}

// holds reports whether a frame sent now would overtake something that it must follow.
func (d *device) holds() bool { return d.retired < d.lastPut || d.holdsRequests() }

// holdsRequests is holds for a put in the stream, which may pass puts that no fence parts it from.
func (d *device) holdsRequests() bool { return d.retired < d.holdUntil || d.held.Len() > 0 }

// hold keeps a record, which owns its payload, until its turn.
func (d *device) hold(r heldRecord) {
	if r.op == nil {
		d.holdUntil = max(d.holdUntil, d.lastPut)
	}
	r.after = d.holdUntil
	d.held.Push(r)
	d.heldBytes += headerSize + len(r.payload)
}

// request puts a record in the stream as a frame would go there, and has o wait for the answer.
func (d *device) request(o *op, k kind, h transport.Header, payload []byte) {
	o.pending++
	if d.holdsRequests() || !d.ask(k, h, payload, question{op: o}) {
		d.hold(heldRecord{kind: k, header: h, payload: slices.Clone(payload), op: o})
	}
}

// release writes the held records whose turn has come.
func (d *device) release() {
	for ; d.held.Len() > 0 && d.held.At(0).after <= d.retired; d.held.Pop() {
		r := d.held.At(0)
		if r.op == nil && !d.bond.write(r.kind, r.header, r.payload) ||
			r.op != nil && !d.ask(r.kind, r.header, r.payload, question{op: r.op}) {
			return
		}
		d.heldBytes -= headerSize + len(r.payload)
	}
}

func (d *device) Put(src []byte, local transport.Registration, to transport.Target, done transport.Completion) bool {
	return d.PutList([]transport.Piece{{Local: src, Remote: to}}, local, done) == 1
}

func (d *device) Get(dst []byte, local transport.Registration, from transport.Target, done transport.Completion) bool {
	return d.GetList([]transport.Piece{{Local: dst, Remote: from}}, local, done) == 1
}

func (d *device) PutList(list []transport.Piece, local transport.Registration, done transport.Completion) int {
	return d.transfer(transport.RemoteWrite, list, local, done)
}

func (d *device) GetList(list []transport.Piece, local transport.Registration, done transport.Completion) int {
	return d.transfer(transport.RemoteRead, list, local, done)
}

// transfer takes as much of a list as makes one operation.
func (d *device) transfer(right transport.Rights, list []transport.Piece, local transport.Registration, done transport.Completion) int {
	if len(list) == 0 || !d.admits() {
		return 0
	}
	n, bytes, key := 1, len(list[0].Local), list[0].Remote.Key
	for ; n < min(len(list), maxPieces) && list[n].Remote.Key == key && bytes+len(list[n].Local) <= maxTransfer; n++ {
		bytes += len(list[n].Local)
	}
	o := d.newOp(right, done)
	o.local, _ = local.(*registration)
	o.pieces = append(o.pieces, list[:n]...)
	switch put := right == transport.RemoteWrite; {
	case put && o.touchable() && (local == nil || bytes <= maxStreamed):
		for _, p := range o.pieces {
			d.request(o, kindPut, targetHeader(p.Remote), p.Local)
		}
	case put && local == nil:
		for i := range o.pieces {
			o.pieces[i].Local = slices.Clone(o.pieces[i].Local)
		}
		fallthrough
	default:
		if put {
			d.lastPut = o.number
		}
		d.start(o)
	}
	if d.corked = d.asked.Len() > burst; !d.corked {
		d.bond.Flush()
	}
	if n < len(list) {
		d.bond.refused = true
		d.bond.handle.Heat()
	}
	return n
}

// touchable reports whether the processors can reach both ends of o.
func (o *op) touchable() bool {
	return o.pieces[0].Remote.Key&deviceOnly == 0 && (o.local == nil || o.local.key&deviceOnly == 0)
}

func (d *device) Atomic(kind transport.AtomicOp, at transport.Target, operand, compare uint64, done transport.Completion) bool {
	if !d.admits() {
		return false
	}
	o := d.newOp(transport.RemoteAtomic, done)
	o.atomic, o.operand, o.compare = kind, operand, compare
	o.pieces = append(o.pieces, transport.Piece{Remote: at})
	d.start(o)
	d.bond.Flush()
	return true
}

// Drain covers frames too, so that a link may be closed after it.
func (d *device) Drain(done transport.Completion) {
	b := d.bond
	if b.closed {
		done.Complete(0, b.err)
		return
	}
	o := d.newOp(0, done)
	if b.err == nil && (b.outbox.live().len() > 0 || d.held.Len() > 0) {
		d.request(o, kindPing, transport.Header{}, nil)
		b.Flush()
	}
	b.handle.Heat()
}

// Push has nothing of its own to do, since a bond's puts complete only once they have taken effect.
func (d *device) Push(_ transport.Target, done transport.Completion) { d.Drain(done) }

// settle ends one of the things that o waits for.
func (d *device) settle(o *op) {
	if o.pending--; o.pending == 0 {
		d.bond.handle.Heat()
	}
}

// advance is the device's share of a poll, and reports whether it completed anything.
func (d *device) advance() (worked bool) {
	end := d.bond.outbox.end
	d.answer()
	d.pushAcked()
	d.post()
	for d.ops.Len() > 0 && (*d.ops.At(0)).pending == 0 {
		d.retire(nil)
		worked = true
	}
	d.post() // what waited for those
	d.release()
	if d.bond.outbox.end != end || d.corked {
		d.corked = false
		d.bond.Flush()
	}
	return worked
}

func (d *device) retire(failure error) {
	o := d.ops.Pop()
	done, old, err := o.done, o.old, o.err
	if failure != nil {
		err = failure
	}
	d.retired = o.number
	clear(o.pieces)
	*o = op{pieces: o.pieces[:0]}
	d.spare = append(d.spare, o)
	if done != nil {
		done.Complete(old, err)
	}
}

// abort fails every operation, once no lane can touch their memory, and reports whether there were any.
func (d *device) abort(err error) (worked bool) {
	d.poster, d.server, d.held = poster{}, server{}, fifo.Queue[heldRecord]{}
	for worked = d.ops.Len() > 0; d.ops.Len() > 0; {
		d.retire(err)
	}
	return worked
}
