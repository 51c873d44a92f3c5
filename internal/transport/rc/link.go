package rc

import (
	"net"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

// A link is one queue pair. It implements [transport.Link] and [transport.RDMA].
type link struct {
	f    *Fabric
	qp   QueuePair // nil once the link is broken
	r    transport.Receiver
	caps transport.Caps

	pending  opList // accepted, and waiting for resources
	posted   opList // those posts that are signalled, or hold something until they end
	reserved *op    // between Reserve and Commit

	seq, retiredSeq     uint16 // slots posted, and known to be free again
	posts, retiredPosts uint32
	tail                unsignaledTail
	fragments           int // held
	window              window
	order

	memory   *slab // for its reserve, its scratch and any receives of its own
	reserve  reserve
	receives *receivePool

	lines     uint8 // which of the fabric's it stands in
	wantEmpty bool  // it needs a signalled post, if only an empty write
	refused   bool  // Writable is owed, once its own resources come back
	acked     bool  // the peer's device has answered since the last Tick

	mark, peerMark uint32 // random and not zero; see salvage

	probe          transport.Target // the peer's orderProbe
	probed         bool
	swappedReplies bool // replies of atomics arrive in the other byte order

	early      [][]byte // messages that came before Start
	earlyBytes int

	control  net.Conn
	watched  bool  // control is the link's to close
	doomedBy error // why it is about to be broken
	err      error // why it is broken
	deaf     bool  // it delivers no more frames
	ended    bool  // every operation has been completed
	closed   bool
	teardown teardown
}

// unsignaledTail counts what a link has posted since it last asked for a completion.
type unsignaledTail struct{ posts, slots, fragments, reserved int }

func (l *link) Caps() transport.Caps                   { return l.caps }
func (l *link) PeerMemory() transport.PeerMemory       { return nil }
func (l *link) RDMA() transport.RDMA                   { return l }
func (l *link) Fabric() transport.Fabric               { return l.f }
func (l *link) Width() int                             { return 1 }
func (l *link) Gather(transport.Header, [][]byte) bool { return false }
func (l *link) Flush()                                 { l.f.ring() }

// Start has no use for the set, in which the fabric is already.
func (l *link) Start(_ *poll.Set, r transport.Receiver) error {
	if l.closed {
		return transport.ErrClosed
	}
	f := l.f
	l.r = r
	if l.ended {
		f.backlog.PushFront(event{link: l, kind: eventEnd})
	}
	for i := len(l.early) - 1; i >= 0; i-- {
		f.backlog.PushFront(event{link: l, kind: eventEarly})
	}
	f.handle.Heat()
	if l.control != nil {
		l.watched = true
		go l.watch(l.control)
	}
	return nil
}

// accept returns a new operation, or nil if there is no room. With a size, it
// has that much storage, which the device can read or, if needed, write.
func (l *link) accept(kind opKind, code Opcode, size int) *op {
	f := l.f
	if l.err != nil {
		return nil
	}
	if l.pending.n >= f.cfg.Pending {
		l.refused = true
		return nil
	}
	o := f.newOp(kind, code)
	switch {
	case size == 0:
	case code <= Write && size <= f.limits.Inline:
		o.local, o.flags = o.inline[:size], Inline
	case !l.store(o, size):
		f.freeOp(o)
		return nil
	}
	return o
}

func (l *link) unrefuse() {
	l.refused = false
	l.f.writable.join(l)
	l.f.handle.Heat()
}

func (l *link) Send(h transport.Header, payload []byte) bool {
	o := l.accept(opFrame, Send, headerSize+len(payload))
	if o == nil {
		return false
	}
	putHeader(o.local, h, l.peerMark)
	copy(o.local[headerSize:], payload)
	l.submit(o)
	return true
}

func (l *link) Reserve(n int) []byte {
	if l.reserved = l.accept(opFrame, Send, headerSize+n); l.reserved == nil {
		return nil
	}
	return l.reserved.local[headerSize : headerSize+n : headerSize+n]
}

func (l *link) Commit(h transport.Header) {
	o := l.reserved
	l.reserved = nil
	putHeader(o.local, h, l.peerMark)
	l.submit(o)
}

// transfer accepts a put or get of b, in place if it is registered.
func (l *link) transfer(kind opKind, code Opcode, b []byte, local transport.Registration) *op {
	size := len(b)
	if local != nil {
		size = 0
	}
	o := l.accept(kind, code, size)
	switch {
	case o == nil:
	case local != nil:
		o.local, o.key = b, local.(*registration).local
	case kind == opPut:
		copy(o.local, b)
	default:
		o.dst = b
	}
	return o
}

// start submits an operation that does not wait for Flush.
func (l *link) start(o *op, at transport.Target, done transport.Completion) {
	o.remote, o.done = at, done
	l.submit(o)
	l.f.ring()
}

func (l *link) Put(src []byte, local transport.Registration, to transport.Target, done transport.Completion) bool {
	o := l.transfer(opPut, Write, src, local)
	if o == nil {
		return false
	}
	l.start(o, to, done)
	return true
}

func (l *link) Get(dst []byte, local transport.Registration, from transport.Target, done transport.Completion) bool {
	o := l.transfer(opGet, Read, dst, local)
	if o == nil {
		return false
	}
	l.start(o, from, done)
	return true
}

func (l *link) PutList(list []transport.Piece, local transport.Registration, done transport.Completion) int {
	return l.chain(opPut, Write, list, local, done)
}

func (l *link) GetList(list []transport.Piece, local transport.Registration, done transport.Completion) int {
	return l.chain(opGet, Read, list, local, done)
}

// chain submits as many pieces as the pending queue has room for. Only the last
// needs a completion, and none is posted until it is known which that is.
func (l *link) chain(kind opKind, code Opcode, list []transport.Piece, local transport.Registration, done transport.Completion) int {
	var ops opList
	taken := 0
	for _, p := range list {
		if local != nil && ops.n > 0 && l.continues(ops.tail, p) {
			ops.tail.more = append(ops.tail.more, p.Local)
			taken++
			continue
		}
		if l.pending.n+ops.n >= l.f.cfg.Pending {
			l.refused = true
			break
		}
		o := l.transfer(kind, code, p.Local, local)
		if o == nil {
			break
		}
		o.remote = p.Remote
		ops.push(o)
		taken++
	}
	if taken == 0 {
		return 0
	}
	for ops.tail.done = done; ops.n > 0; {
		o := ops.pop()
		l.admit(o)
		l.pending.push(o)
	}
	l.schedule()
	l.f.dispatch()
	return taken
}

// continues reports whether the device can gather a registered piece into o, since it follows o at the peer.
func (l *link) continues(o *op, p transport.Piece) bool {
	size := o.size()
	return len(o.more) < l.f.limits.MaxMore && size+len(p.Local) <= l.caps.MaxTransfer &&
		p.Remote.Key == o.remote.Key && p.Remote.Addr == o.remote.Addr+uint64(size)
}

func (l *link) Atomic(op transport.AtomicOp, at transport.Target, operand, compare uint64, done transport.Completion) bool {
	// Verbs has no way to ask in which byte order a device replies. Reading a
	// known word first shows it, and completions come in order.
	if !l.probed {
		o := l.accept(opProbe, FetchAdd, 8)
		if o == nil {
			return false
		}
		l.probed = true
		l.start(o, l.probe, nil)
	}
	code := FetchAdd
	if op == transport.CompareSwap {
		code = CompareSwap
	}
	o := l.accept(opAtomic, code, 8)
	if o == nil {
		return false
	}
	o.operand, o.compare = operand, compare
	l.start(o, at, done)
	return true
}

// Tick sends a keepalive, since an idle queue pair never notices a dead peer. A
// signalled post that is under way, the last keepalive included, does as well.
func (l *link) Tick() {
	idle := !l.acked && !l.completionDue()
	l.acked = false
	if idle && l.err == nil {
		l.wantEmpty = true
		l.schedule()
		l.f.dispatch()
	}
}
