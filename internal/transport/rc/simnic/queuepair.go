package simnic

import (
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

type queuePair struct {
	dev          *device
	number, peer uint32
	broken, busy bool
	parked       bool
	finishing    bool // it is broken, and still holds a shared receive
	receives     *receiveQueue

	queue       fifo.Queue[request] // posted and not complete
	begun, rung int                 // how many of those, from the oldest
	replies     int                 // reads and atomics among the begun
	stopped     bool                // a begun request has failed
	spare       [][]byte            // for inline data

	seq   uint16
	slots int   // in use, until a completion that covers them is polled
	quiet entry // counts the posts that ended without a completion
}

type request struct {
	rc.Request
	slots  int
	status rc.Status
	late   bool // a write that has begun and not landed
	early  bool // a read that has its data
}

func (r *request) hasReply() bool { return r.Op >= rc.Read }

func (d *device) NewQueuePair() (rc.QueuePair, error) {
	n := d.net
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastID++
	q := &queuePair{dev: d, number: n.lastID, receives: &d.receives}
	if own := d.limits.PairReceives; own > 0 {
		q.receives = &receiveQueue{posted: make([]bool, own)}
	}
	n.pairs[q.number] = q
	d.pairs++
	return q, nil
}

func (q *queuePair) Number() uint32 { return q.number }

func (q *queuePair) Address() []byte {
	return binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint64(nil, q.dev.net.id), q.number)
}

func (q *queuePair) Connect(peer []byte, _ int) error {
	n := q.dev.net
	n.enterKernel(0)
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(peer) != 12 || binary.LittleEndian.Uint64(peer) != n.id {
		return errors.New("the peer is not on this simulated network")
	}
	q.peer = binary.LittleEndian.Uint32(peer[8:])
	return nil
}

func (q *queuePair) PostReceives(bufs []rc.Receive) error {
	if q.dev.limits.PairReceives == 0 {
		return errors.New("this queue pair receives from the shared queue")
	}
	return q.dev.postReceives(q.receives, bufs)
}

func (q *queuePair) Post(r *rc.Request) {
	d := q.dev
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	req := request{Request: *r, slots: d.Slots(r.Op, 0)}
	req.More = slices.Clone(r.More)
	if r.Flags&rc.Inline != 0 {
		var b []byte
		if last := len(q.spare) - 1; last >= 0 {
			b, q.spare = q.spare[last], q.spare[:last]
		} else {
			b = make([]byte, 0, d.limits.Inline)
		}
		req.Local, req.slots = append(b[:0], r.Local...), d.Slots(r.Op, len(r.Local))
	}
	q.slots += req.slots
	d.reserved++
	q.check(&req)
	q.seq += uint16(req.slots)
	q.queue.Push(req)
}

func (q *queuePair) check(r *request) {
	d, n, size := q.dev, q.dev.net, r.Len()
	switch {
	case q.peer == 0 || n.pairs[q.number] != q:
		n.violate("a post to a queue pair that is closed or not connected")
	case q.slots > d.limits.SendSlots:
		n.violate("the send queue overflowed: %d slots of %d", q.slots, d.limits.SendSlots)
	case d.reserved > d.limits.Completions:
		n.violate("%d posts could fail at once, with room for %d completions", d.reserved, d.limits.Completions)
	case r.Seq != q.seq:
		n.violate("request %d claims to be %d", q.seq, r.Seq)
	case size > d.limits.MaxMessage:
		n.violate("a request of %d bytes, over the limit of %d", size, d.limits.MaxMessage)
	case r.Flags&rc.Inline != 0 && (size == 0 || size > d.limits.Inline || r.hasReply()):
		n.violate("%d bytes inline in opcode %d, with a limit of %d", size, r.Op, d.limits.Inline)
	case r.Op > rc.Read && (!d.limits.Atomics || size != 8 || rc.Address(r.Local)%8 != 0):
		n.violate("an atomic that is unsupported, or has no aligned word for its reply")
	case len(r.More) > d.limits.MaxMore, len(r.More) > 0 && (r.Flags&rc.Inline != 0 || r.Op != rc.Write && r.Op != rc.Read):
		n.violate("%d further pieces in opcode %d, with a limit of %d", len(r.More), r.Op, d.limits.MaxMore)
	case size == 0 && r.Op != rc.Write:
		n.violate("opcode %d without data", r.Op)
	default:
		q.checkLocal(r)
	}
}

// checkLocal runs when a request is posted and again whenever its memory may be used.
func (q *queuePair) checkLocal(r *request) bool {
	var right transport.Rights
	if r.hasReply() {
		right = transport.LocalWrite
	}
	uncovered := func(b []byte) bool { return !q.dev.checkLocal(b, r.LocalKey, right) }
	return r.Flags&rc.Inline != 0 || !uncovered(r.Local) && !slices.ContainsFunc(r.More, uncovered)
}

func (q *queuePair) Ring() error {
	n := q.dev.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if q.rung == q.queue.Len() {
		n.violate("a doorbell without a post")
	}
	q.rung = q.queue.Len()
	n.track(q, true)
	n.advance(q.dev, false)
	return nil
}

// begin puts the next request on the wire, if it can go.
func (q *queuePair) begin() bool {
	if q.begun == q.rung || q.broken || q.stopped {
		return false
	}
	r := q.queue.At(q.begun)
	if r.Flags&rc.Fenced != 0 && q.replies > 0 {
		return false
	}
	switch peer := q.reach(); {
	case peer == nil:
		r.status = rc.RetryExceeded
	case r.Op == rc.Read && q.dev.net.reorders():
		r.status, r.early = q.access(r, peer), true
	case r.hasReply():
	case r.Op == rc.Write && q.dev.net.reorders() && q.target(r, peer) != nil:
		r.late = true
	case r.Op == rc.Write:
		r.status = q.access(r, peer)
	case peer.receives.Len() == 0:
		return false
	default:
		q.landWrites(peer)
		r.status = q.send(r, peer)
	}
	if r.hasReply() {
		q.replies++
	}
	q.stopped = r.status != rc.Success
	q.begun++
	return true
}

func (n *Network) reorders() bool { return n.opt.Reorders && n.opt.Rand.IntN(2) == 0 }

// landWrites lets every earlier write take effect, as it must before a message does.
func (q *queuePair) landWrites(peer *queuePair) {
	for i := 0; i < q.begun && q.dev.net.opt.Reorders; i++ {
		if r := q.queue.At(i); r.late {
			r.status, r.late = q.access(r, peer), false
		}
	}
	peer.dev.reveal(toHost)
}

// reach returns the other end if it answers.
func (q *queuePair) reach() *queuePair {
	n := q.dev.net
	peer := n.pairs[q.peer]
	if peer == nil || peer.broken || n.cut || !q.dev.reaches(peer.dev) {
		return nil
	}
	if peer.peer != q.number {
		n.violate("a request reached a queue pair that is not connected to its sender")
		return nil
	}
	return peer
}

func (q *queuePair) send(r *request, peer *queuePair) rc.Status {
	if !q.checkLocal(r) {
		return rc.LocalFault
	}
	buf := peer.receives.Pop()
	c := rc.Completion{QueuePair: peer.number, ID: buf.ID, Received: true, Len: uint32(len(r.Local))}
	status := rc.Success
	if len(r.Local) > len(buf.Buf) {
		q.dev.net.violate("a message of %d bytes met a buffer of %d", len(r.Local), len(buf.Buf))
		c.Status, status, peer.broken = rc.LocalFault, rc.RemoteFault, true
	}
	copy(buf.Buf, q.local(r))
	peer.dev.add(entry{Completion: c, pair: peer})
	return status
}

var errBadAccess = errors.New("the peer asked for memory that it may not use")

var remoteRights = [...]transport.Rights{
	rc.Write: transport.RemoteWrite, rc.Read: transport.RemoteRead,
	rc.FetchAdd: transport.RemoteAtomic, rc.CompareSwap: transport.RemoteAtomic,
}

// local returns the memory behind a request's addresses, which checkLocal has passed.
func (q *queuePair) local(r *request) []byte {
	if r.Flags&rc.Inline != 0 || q.dev.pages(r.LocalKey) {
		return r.Local
	}
	return q.dev.find(r.LocalKey, rc.Address(r.Local), len(r.Local), 0)
}

func (q *queuePair) target(r *request, peer *queuePair) []byte {
	return peer.dev.find(r.Remote.Key-1, r.Remote.Addr, r.Len(), remoteRights[r.Op])
}

// access carries out a one-sided request.
func (q *queuePair) access(r *request, peer *queuePair) rc.Status {
	piece := *r
	piece.More = nil
	status := q.accessPiece(&piece, peer)
	for i := 0; i < len(r.More) && status == rc.Success; i++ {
		piece.Remote.Addr += uint64(len(piece.Local))
		piece.Local = r.More[i]
		status = q.accessPiece(&piece, peer)
	}
	return status
}

func (q *queuePair) accessPiece(r *request, peer *queuePair) rc.Status {
	n := q.dev.net
	if len(r.Local) == 0 {
		return rc.Success
	}
	if !q.checkLocal(r) || q.dev.pages(r.LocalKey) && !fault.Readable(r.Local) {
		return rc.LocalFault
	}
	b := q.target(r, peer)
	if b == nil || r.Op > rc.Read && r.Remote.Addr%8 != 0 {
		if !n.opt.AllowBadAccess {
			n.violate("remote key %d does not allow opcode %d on %d bytes at %#x", r.Remote.Key, r.Op, len(r.Local), r.Remote.Addr)
		}
		peer.broken = true
		n.unparkAll()
		peer.dev.report(rc.Event{Kind: rc.PairFailed, QueuePair: peer.number, Err: errBadAccess})
		return rc.RemoteAccess
	}
	way := peer.dev.way(r.Remote.Key - 1)
	if r.Op == rc.Write {
		peer.dev.write(b, q.local(r), way)
		return rc.Success
	}
	peer.dev.reveal(way)
	var old uint64
	switch r.Op {
	case rc.Read:
		n.carry(q.local(r), b)
		return rc.Success
	case rc.FetchAdd:
		old = atomic.AddUint64(word(b), r.Operand) - r.Operand
	default:
		for old = atomic.LoadUint64(word(b)); old == r.Compare && !atomic.CompareAndSwapUint64(word(b), old, r.Operand); {
			old = atomic.LoadUint64(word(b))
		}
	}
	if n.opt.BigEndianReplies {
		binary.BigEndian.PutUint64(r.Local, old)
	} else {
		binary.NativeEndian.PutUint64(r.Local, old)
	}
	return rc.Success
}

// complete ends the oldest request, if it has begun or must be flushed.
func (q *queuePair) complete() bool {
	if q.begun == 0 && (!q.broken || q.rung == 0) {
		return false
	}
	r := q.queue.Pop()
	q.rung--
	if q.begun > 0 {
		q.begun--
		if r.hasReply() {
			q.replies--
		}
	}
	switch peer := q.reach(); {
	case q.broken:
		r.status = rc.Flushed
	case r.status != rc.Success:
	case r.early, !r.hasReply() && !r.late:
		q.checkLocal(&r) // it could have been resent until now
	case peer == nil:
		r.status = rc.RetryExceeded
	default:
		r.status = q.access(&r, peer)
	}
	if r.Flags&rc.Inline != 0 {
		q.spare = append(q.spare, r.Local)
	}
	q.quiet.posts++
	q.quiet.slots += r.slots
	if r.status != rc.Success && !q.broken {
		q.broken = true
		q.dev.net.unparkAll()
	}
	if q.broken || r.Flags&rc.Signaled != 0 {
		e := q.quiet
		e.Completion, e.pair = rc.Completion{QueuePair: q.number, ID: r.Seq, Status: r.status}, q
		q.quiet = entry{}
		q.dev.add(e)
	}
	return true
}

func (q *queuePair) Break() {
	n := q.dev.net
	n.mu.Lock()
	defer n.mu.Unlock()
	q.broken = true
	n.unparkAll()
	switch after := n.opt.LastRequestAfter; {
	case q.dev.limits.PairReceives > 0, after < 0:
	case after == 0:
		q.finish()
	default:
		q.finishing = true
		time.AfterFunc(after, func() {
			n.mu.Lock()
			defer n.mu.Unlock()
			q.finish()
		})
	}
}

func (q *queuePair) finish() {
	q.finishing = false
	q.dev.report(rc.Event{Kind: rc.LastRequest, QueuePair: q.number})
}

func (q *queuePair) Close() {
	d, n := q.dev, q.dev.net
	n.enterKernel(Destroying)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.pairs[q.number] != q {
		n.violate("queue pair %d was closed twice", q.number)
		return
	}
	delete(n.pairs, q.number)
	d.revealAll() // A command to the adapter takes far longer than the bus does.
	d.pairs--
	d.reserved -= q.quiet.posts + q.queue.Len()
	q.rung = 0
	n.track(q, false)
	n.unparkAll()
	if q.finishing && !d.failed {
		n.violate("queue pair %d was closed before its last request, and took a receive with it", q.number)
	}
	if n.opt.ErasesOnClose {
		q.erase()
	}
	if n.opt.LosesOnClose {
		q.lose()
	}
	n.advance(d, true) // sends that waited for a buffer here now fail
}

// lose lets the start of the peer's next message arrive, if that is a long one.
func (q *queuePair) lose() {
	const packet = 32
	peer := q.dev.net.pairs[q.peer]
	if peer == nil || peer.begun == peer.rung || q.receives.Len() == 0 {
		return
	}
	if r := peer.queue.At(peer.begun); r.Op == rc.Send && len(r.Local) > packet {
		buf := q.receives.Pop()
		copy(buf.Buf, r.Local[:packet])
		q.receives.posted[buf.ID] = false
	}
}

func (q *queuePair) erase() {
	d := q.dev
	for range d.cq.Len() {
		switch e := d.cq.Pop(); {
		case e.pair != q:
			d.cq.Push(e)
		case e.Received && d.limits.PairReceives == 0:
			d.net.violate("receive buffer %d was lost with its queue pair", e.ID)
		default:
			d.reserved -= e.posts
		}
	}
}
