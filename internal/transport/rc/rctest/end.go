package rctest

import (
	"bytes"
	"encoding/binary"
	"errors"

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	maxTransfer = 16 << 10
	maxCell     = 96 // most bytes of a put or get; each has memory of its own
	wordSize    = 8
)

// pattern is where all data comes from. No stretch of it is zero or repeats soon.
var pattern = func() []byte {
	b := make([]byte, 256+transport.MinFrame)
	for i := range b {
		b[i] = byte(i%251 + 1)
	}
	return b
}()

func data(id, size int) []byte { return pattern[id%251:][:size] }

type opKind uint8

const (
	frame opKind = iota
	put
	get
	atomic
	drain
	swapCell  // a get, a fence, and a put to the same memory
	refill    // that put
	overwrite // a put, a fence, and a refill
	list      // a put or get in pieces
)

// An end is the application on one link. It is the link's Receiver.
type end struct {
	w    *world
	node *node
	peer *end
	link transport.Link
	pair *tappedPair

	shared, local   []byte // for the peer's operations, and for its own
	exposed, pinned transport.Registration

	left    int // operations still to start
	next    *operation
	started []*operation
	waiting int // the first of those that may not be over
	drained int // those that a drain has shown to be in place
	adds    uint64
	frames  []*operation

	received int
	checked  int // the peer's operations that a frame has shown to be in place

	running, refused, faulted, closed, busy bool
	err                                     error
}

// An operation is one that an end has chosen. It is its Completion.
type operation struct {
	e        *end
	kind     opKind
	id, size int
	cell     int
	inPlace  bool // from registered memory
	awaited  bool // it has a Completion
	over     bool
	old      uint64
	before   bool              // a refill follows
	pieces   []transport.Piece // of a list, still to be taken
	parts    int               // calls that took some and have not completed
}

func (w *world) connect(m, n *node) {
	a, b := w.newEnd(m), w.newEnd(n)
	a.peer, b.peer = b, a
	var pending [2]transport.Pending
	for i, e := range []*end{a, b} {
		var err error
		pending[i], err = e.node.fabric.PreparePath(0)
		w.check(err)
		e.pair = e.node.tap.newest
		e.pair.end = e
	}
	for i, e := range []*end{a, b} {
		var err error
		e.link, err = pending[i].Connect(pending[1-i].Address(), nil)
		w.check(err)
	}
}

func (w *world) newEnd(n *node) *end {
	most := w.opt.Operations
	// Ends that fall silent after a few posts are those that strand credits.
	e := &end{w: w, node: n, left: pick(w, 0, 1, 2, 3, w.rand.IntN(most), most)}
	size := wordSize + (most+1)*maxCell
	e.shared, e.local = make([]byte, size), make([]byte, size)
	var err error
	e.exposed, err = n.fabric.Register(e.shared, transport.RemoteRead|transport.RemoteWrite|transport.RemoteAtomic)
	w.check(err)
	e.pinned, err = n.fabric.Register(e.local, transport.LocalWrite)
	w.check(err)
	w.ends = append(w.ends, e)
	return e
}

func (e *end) doomed() bool { return e.faulted || e.peer.faulted }

// act starts the link or a burst of operations, and reports whether it could.
func (e *end) act() bool {
	switch {
	case e.closed, e.busy:
		return false
	case !e.running:
		e.running = true
		e.w.check(e.link.Start(&e.node.set, e))
		return true
	case e.err != nil, e.refused, e.left == 0 && e.next == nil:
		return false
	}
	e.busy = true
	for n := pick(e.w, 1, 1, 3, 20); n > 0 && !e.refused && (e.left > 0 || e.next != nil); n-- {
		if e.next == nil {
			e.left--
			e.next = e.choose(pick(e.w, e.w.mix...))
		}
		e.refused = !e.start(e.next)
	}
	e.link.Flush()
	e.busy = false
	return true
}

// react acts from within a callback, as the engine does, on this link or another of its node.
func (e *end) react() {
	if other := pick(e.w, e, e, pick(e.w, e.w.ends...)); other.node == e.node && other.running && e.w.oneIn(3) {
		other.act()
	}
}

func (e *end) choose(kind opKind) *operation {
	w := e.w
	o := &operation{
		e: e, kind: kind, id: len(e.started), size: 1 + w.rand.IntN(maxCell), cell: wordSize + e.left*maxCell,
		inPlace: w.oneIn(2), awaited: true,
	}
	switch {
	case kind == frame, kind == atomic && !e.link.Caps().Atomics:
		o.kind, o.awaited, o.size = frame, false, pick(w, 0, 4, 4, o.size, o.size)
		if w.oneIn(w.largeEvery) {
			o.size = e.link.Caps().MaxFrame
		}
	case kind == put, kind == overwrite:
		o.kind, o.before = put, kind == overwrite
		o.awaited = o.inPlace || w.oneIn(3)
	case kind == get, kind == swapCell:
		o.kind, o.before = get, kind == swapCell
		copy(o.remote(), o.data())
	case kind == list:
		o.cut(pick(w, put, get))
	}
	return o
}

// cut makes o a list.
func (o *operation) cut(kind opKind) {
	if o.kind = kind; kind == get {
		copy(o.remote(), o.data())
	} else {
		copy(o.local(), o.data())
	}
	for off, n := 0, 0; off < o.size; off += n {
		n = min(1+o.e.w.rand.IntN(40), o.size-off)
		o.pieces = append(o.pieces, transport.Piece{Local: o.local()[off:][:n], Remote: o.e.peer.exposed.Target(o.remote()[off:])})
	}
}

// offerList reports whether the link has taken the last piece.
func (o *operation) offerList(key transport.Registration) bool {
	start := o.e.link.RDMA().PutList
	if o.kind == get {
		start = o.e.link.RDMA().GetList
	}
	if n := start(o.pieces, key, o); n > 0 {
		o.pieces = o.pieces[n:]
		o.parts++
	}
	return len(o.pieces) == 0
}

func (o *operation) data() []byte   { return data(o.id, o.size) }
func (o *operation) remote() []byte { return o.e.peer.shared[o.cell:][:o.size] }
func (o *operation) local() []byte  { return o.e.local[o.cell:][:o.size] }

func (o *operation) header() transport.Header {
	return transport.Header{Op: transport.Op(o.id), Aux: uint16(o.size), A: uint64(o.id), B: ^uint64(o.id)}
}

// start reports whether the link took o.
func (e *end) start(o *operation) bool {
	if !o.offer() {
		return false
	}
	e.started, e.next = append(e.started, o), nil
	switch {
	case o.kind == frame:
		e.frames = append(e.frames, o)
	case o.kind == atomic:
		o.old = e.adds
		e.adds++
	case o.before:
		e.link.RDMA().Fence()
		e.next = &operation{e: e, kind: refill, id: len(e.started), size: o.size, cell: o.cell}
	}
	return true
}

func (o *operation) offer() bool {
	var (
		e, rdma = o.e, o.e.link.RDMA()
		key     transport.Registration
		done    transport.Completion
	)
	if o.inPlace {
		key = e.pinned
	}
	if o.awaited {
		done = o
	}
	if len(o.pieces) > 0 {
		return o.offerList(key)
	}
	switch o.kind {
	case frame:
		if o.size == 0 || !o.inPlace {
			return e.link.Send(o.header(), o.data())
		}
		room := e.link.Reserve(o.size)
		if room != nil {
			copy(room, o.data())
			e.link.Commit(o.header())
		}
		return room != nil
	case put, refill:
		src := o.data()
		if o.inPlace {
			src = append(o.local()[:0], src...)
		}
		return rdma.Put(src, key, e.peer.exposed.Target(o.remote()), done)
	case get:
		return rdma.Get(o.local(), key, e.peer.exposed.Target(o.remote()), done)
	case atomic:
		word := e.peer.exposed.Target(e.peer.shared)
		if o.inPlace {
			return rdma.Atomic(transport.CompareSwap, word, e.adds+1, e.adds, done)
		}
		return rdma.Atomic(transport.FetchAdd, word, 1, 0, done)
	}
	rdma.Drain(done)
	return true
}

func (o *operation) Complete(old uint64, err error) {
	e, w := o.e, o.e.w
	e.calledBack("Complete")
	if o.parts--; o.parts > 0 || len(o.pieces) > 0 {
		return
	}
	if o.over {
		w.failf("operation %d completed twice", o.id)
	}
	o.over = true
	for ; e.waiting < min(o.id, len(e.started)); e.waiting++ {
		switch earlier := e.started[e.waiting]; {
		case earlier.awaited && !earlier.over:
			w.failf("order: operation %d completed before %d", o.id, earlier.id)
		case err == nil && !w.hides:
			earlier.checkLanded()
		}
	}
	switch {
	case err != nil && !e.doomed():
		w.failf("operation %d failed without a fault: %v", o.id, err)
	case err != nil:
		return
	case o.kind == get && !bytes.Equal(o.local(), o.data()):
		w.failf("get %d brought the wrong bytes", o.id)
	case o.kind == atomic && old != o.old:
		w.failf("atomic %d found %d, not %d", o.id, old, o.old)
	}
	if !w.hides {
		o.checkLanded()
	}
	for ; o.kind == drain && e.drained < o.id; e.drained++ {
		e.started[e.drained].checkLanded()
	}
	e.react()
}

func (o *operation) checkLanded() {
	if (o.kind == put && !o.before || o.kind == refill) && !bytes.Equal(o.remote(), o.data()) {
		o.e.w.failf("order: put %d is not in place", o.id)
	}
}

func (e *end) calledBack(method string) {
	if !e.node.inPoll {
		e.w.failf("%s was called outside a poll", method)
	}
	if method != "Complete" && (e.err != nil || e.closed) {
		e.w.failf("%s was called on a link that has ended", method)
	}
}

func (e *end) Receive(h transport.Header, payload []byte) bool {
	e.calledBack("Receive")
	if e.received == len(e.peer.frames) {
		e.w.failf("frame %+v was never sent", h)
	}
	want := e.peer.frames[e.received]
	if h != want.header() || !bytes.Equal(payload, want.data()) {
		e.w.failf("order: got frame %+v of %d bytes, want %+v", h, len(payload), want.header())
	}
	for e.received++; e.checked < want.id; e.checked++ {
		e.peer.started[e.checked].checkLanded()
	}
	e.react()
	return !e.w.oneIn(5)
}

func (e *end) Place(transport.Header, int) []byte { return nil }

func (e *end) Writable() {
	e.calledBack("Writable")
	if e.refused = false; !e.w.oneIn(4) {
		e.act()
	}
}

func (e *end) Fail(err error) {
	e.calledBack("Fail")
	if !e.doomed() || !errors.Is(err, transport.ErrPeerLost) && !e.pair.failRing {
		e.w.failf("a link failed, with a fault %v: %v", e.doomed(), err)
	}
	e.err = err
}

func (e *end) tick() {
	if e.running && !e.closed {
		e.link.Tick()
	}
}

func (e *end) drain() {
	if !e.closed {
		e.next = nil
		e.start(e.choose(drain))
	}
}

func (e *end) injectFault() {
	e.faulted = true
	switch n := e.w.rand.IntN(4); {
	case n == 0:
		e.close()
	case n == 1 && e.w.opt.Wrap == nil: // a wire has no such failure
		e.pair.failRing = true
	default:
		e.pair.Break()
	}
}

// close is the cancelling flush: whatever an operation waits for, it ends.
func (e *end) close() {
	e.closed, e.node.inPoll = true, true
	e.link.Close()
	e.node.inPoll = false
	e.checkOver()
}

func (e *end) checkOver() {
	for _, o := range e.started {
		if o.awaited && !o.over {
			e.w.failf("deadlock: operation %d never completed", o.id)
		}
	}
}

func (e *end) checkFinished() {
	e.checkOver()
	switch {
	case e.doomed() && !e.closed && e.err == nil:
		e.w.failf("a broken link was never reported")
	case e.doomed():
	case e.left > 0 || e.next != nil:
		e.w.failf("deadlock: operation %d is refused for good", len(e.started))
	case e.peer.received < len(e.frames):
		e.w.failf("deadlock: %d frames of %d arrived", e.peer.received, len(e.frames))
	case binary.NativeEndian.Uint64(e.peer.shared) != e.adds:
		e.w.failf("%d additions left %d", e.adds, binary.NativeEndian.Uint64(e.peer.shared))
	default:
		for _, o := range e.started {
			o.checkLanded()
		}
	}
}
