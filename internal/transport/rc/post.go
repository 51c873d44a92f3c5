package rc

import (
	"fmt"

	"github.com/weft-hpc/weft/internal/transport"
)

type opKind uint8

const (
	opFrame opKind = iota
	opGrant        // a pure one
	opPut
	opGet
	opAtomic
	opProbe // an atomic that learns the byte order of replies
	opFlush // makes earlier writes take effect; see order
	opDrain // an empty write, or nothing if a completion is due anyway
	opEmpty // an empty write for its completion's sake
)

// An op is an operation from when it is accepted until it is known to be over.
type op struct {
	next *op

	kind     opKind
	code     Opcode
	flags    Flags
	fragment bool // local is one
	reserved int  // what local costs in the link's reserve, if it lies there
	key      uint32
	local    []byte
	more     [][]byte // as in Request; its storage stays with the op
	remote   transport.Target
	operand  uint64
	compare  uint64
	dst      []byte // where a get through a fragment belongs
	done     transport.Completion

	seq, end uint16 // its first slot, and the one after its last
	posts    uint32 // the link's count, with this one

	inline []byte // storage for local, which stays with the op when it is reused
}

func (o *op) size() int { return length(o.local, o.more) }

type opList struct {
	head, tail *op
	n          int
}

func (q *opList) push(o *op) {
	if q.n++; q.head == nil {
		q.head = o
	} else {
		q.tail.next = o
	}
	q.tail = o
}

func (q *opList) pop() *op {
	o := q.head
	q.head, o.next = o.next, nil
	q.n--
	return o
}

func (f *Fabric) newOp(kind opKind, code Opcode) *op {
	o := f.spare
	if o == nil {
		o = &op{inline: make([]byte, f.limits.Inline)}
	}
	f.spare, o.next = o.next, nil
	o.kind, o.code = kind, code
	return o
}

func (f *Fabric) freeOp(o *op) {
	if len(o.more) > 0 {
		clear(o.more)
	}
	*o = op{next: f.spare, inline: o.inline, more: o.more[:0]}
	f.spare = o
}

// admit gives a caller's operation its place in the link's order.
func (l *link) admit(o *op) {
	if l.fence || l.barrier || len(l.aside) > 0 {
		l.sequence(o)
	}
	if o.kind == opPut || o.kind == opAtomic {
		l.wrote = true
		if o.remote.OnDevice && !l.visible {
			l.wroteAside(o.remote)
		}
	}
}

// submit takes on a caller's operation.
func (l *link) submit(o *op) {
	f := l.f
	l.admit(o)
	// With nobody in line, going first takes no other link's turn.
	if l.pending.n == 0 && f.ready.Len() == 0 && !l.window.owePure && f.hasShared() && l.hasOwn(o) {
		l.post(o)
		if f.ready.Len() > 0 {
			f.dispatch()
		}
		return
	}
	l.pending.push(o)
	f.ready.join(l)
	f.dispatch()
}

// hasShared reports whether the fabric has what any post needs.
func (f *Fabric) hasShared() bool { return f.credits > 0 && f.readCredits > 0 }

// hasOwn reports whether l has what posting o needs.
func (l *link) hasOwn(o *op) bool {
	if o.kind == opFrame && !l.window.open() || l.awaitsWrites(o) {
		return false
	}
	return l.freeSlots() >= l.f.slots.of(o) && l.withinShare()
}

// withinShare reports whether l may take another completion credit. A stalled peer
// returns none, so the fewer are left, the fewer a link may hold. One that expects
// no completion may always post, or it would never learn that its credits are free.
func (l *link) withinShare() bool {
	f := l.f
	return f.credits > f.halfCredits || !l.completionDue() || int(l.posts-l.retiredPosts) < f.share()
}

// share leaves one credit for each link, for its keepalives.
func (f *Fabric) share() int { return (f.credits - len(f.links)) / shareDivisor }

// completionDue reports whether a signalled post is under way.
func (l *link) completionDue() bool { return l.posts-l.retiredPosts != uint32(l.tail.posts) }

func (l *link) freeSlots() int { return l.f.limits.SendSlots - int(l.seq-l.retiredSeq) }

// dispatch is the arbiter. It serves the ready links in turn until the shared
// resources run out. A link that lacks its own drops out of the line, and the
// completion or grant that brings them puts it back.
func (f *Fabric) dispatch() (worked bool) {
	for f.ready.Len() > 0 && f.hasShared() {
		l := f.ready.next()
		turn := quantum
		for ; turn > 0 && f.hasShared() && l.step(); turn-- {
			worked = true
		}
		if l.err == nil && (turn == 0 || !f.hasShared()) && l.hasWork() {
			f.ready.join(l)
		}
	}
	if worked {
		f.ring()
	}
	return worked
}

func (l *link) hasWork() bool { return l.pending.n > 0 || l.window.owePure || l.wantEmpty }

// schedule puts l in the arbiter's line if it has anything to post.
func (l *link) schedule() {
	if l.err == nil && l.hasWork() {
		l.f.ready.join(l)
	}
}

// step posts l's next operation, and reports whether there was one that it could.
func (l *link) step() bool {
	f := l.f
	switch o := l.pending.head; {
	case l.err != nil:
		return false
	case l.window.owePure:
		return l.postOwn(f.pureGrantOp())
	case o != nil && l.hasOwn(o):
		l.post(l.pending.pop())
		if l.refused && l.pending.n <= f.cfg.Pending/2 {
			l.unrefuse()
		}
		return true
	case o == nil:
	case l.awaitsWrites(o):
		l.wantEmpty = l.wantEmpty || l.posts-l.lastWrite < uint32(l.tail.posts)
	case l.freeSlots() < f.slots.of(o):
		f.counters[queueFull]++
	case !l.withinShare():
		f.counters[noCompletionCredit]++
	default:
		f.counters[noWindow]++
	}
	// An empty write changes nothing, so it may pass frames that wait for the window.
	return l.wantEmpty && l.postOwn(f.newOp(opEmpty, Write))
}

func (f *Fabric) pureGrantOp() *op {
	o := f.newOp(opGrant, Send)
	o.local, o.key = f.pureGrant, f.key
	if f.limits.Inline > 0 {
		o.flags = Inline
	}
	return o
}

// postOwn posts an operation that the link made up, or drops it to make it up again later.
func (l *link) postOwn(o *op) bool {
	if !l.hasOwn(o) {
		l.f.counters[queueFull]++
		l.f.freeOp(o)
		return false
	}
	l.post(o)
	return true
}

// post hands o to the device. All that it needs is there.
func (l *link) post(o *op) {
	f := l.f
	switch o.kind {
	case opFrame:
		o.local[0] = l.window.send(&f.counters)
	case opGrant:
		l.window.owePure = false
		f.counters[pureGrantsSent]++
	case opPut:
		l.unacked, l.lastWrite = true, l.posts+1
	case opFlush:
		f.counters[flushes]++
	case opDrain, opEmpty:
		if o.kind == opDrain && l.tail.posts == 0 {
			l.follow(o)
			return
		}
		f.counters[emptyWrites]++
	}
	if o.code == Read {
		if f.readCredits -= o.size(); f.readCredits <= 0 {
			f.counters[noReadCredit]++
		}
	}
	if f.credits--; f.credits == 0 {
		f.counters[noCompletionCredit]++
	}
	slots := f.slots.of(o)
	l.moderate(o, slots)
	l.posts++
	o.seq, o.end, o.posts = l.seq, l.seq+uint16(slots), l.posts
	l.seq = o.end
	f.counters[posts]++

	if f.unrung != l {
		f.ring()
		f.unrung = l
	}
	r := &f.request
	r.Op, r.Flags, r.Seq, r.LocalKey, r.Local = o.code, o.flags, o.seq, o.key, o.local
	r.More, r.Remote, r.Operand, r.Compare = o.more, o.remote, o.operand, o.compare
	if l.qp != nil { // that doorbell may have ended the whole fabric
		l.qp.Post(r)
	}
	r.Local = nil

	frame := o.kind == opFrame
	if o.flags&Signaled != 0 || o.fragment || o.reserved > 0 || o.code == Read {
		l.posted.push(o)
	} else {
		f.freeOp(o)
	}
	if frame {
		if f.batched++; f.batched >= ringEvery {
			f.ring()
		}
	}
	if f.credits <= f.lowCredits || f.credits == f.halfCredits {
		f.reclaim()
	}
}

// follow ends a drain with the last post, which was signalled, or in the next poll if that is over.
func (l *link) follow(o *op) {
	if last := l.posted.tail; l.posted.n > 0 {
		o.seq, o.end, o.posts = last.seq, last.end, last.posts
		l.posted.push(o)
		return
	}
	l.f.later(event{link: l, kind: eventDone, done: o.done})
	l.f.freeOp(o)
}

// moderate decides whether o asks for a completion.
func (l *link) moderate(o *op, slots int) {
	f, t := l.f, &l.tail
	t.posts++
	t.slots += slots
	if o.fragment {
		t.fragments++
	}
	t.reserved += o.reserved
	needed := o.done != nil || o.kind > opGet || l.wantEmpty
	due := t.posts >= signalEvery || t.fragments >= signalFragments || t.slots > f.limits.SendSlots/2 ||
		t.reserved >= reserveSize/2
	// Whoever takes from a scarce resource sees to it that some comes back.
	forced := f.readCredits <= 0 || f.credits < f.halfCredits && t.posts >= f.share()/2
	if needed || due || forced {
		o.flags |= Signaled
		*t, l.wantEmpty = unsignaledTail{}, false
		f.counters[signaled]++
	} else if t.posts == 1 {
		f.unsignaled.join(l)
	}
}

// settle sees to it that a completion will retire all that l has posted.
func (l *link) settle() {
	if l.tail.posts > 0 {
		l.wantEmpty = true
		l.schedule()
	}
}

// reclaim gets back the credits and fragments of links that fell silent after unsignalled posts.
func (f *Fabric) reclaim() {
	for f.unsignaled.Len() > 0 {
		f.unsignaled.next().settle()
	}
}

// ring starts the posts that wait for a doorbell.
func (f *Fabric) ring() {
	l := f.unrung
	if l == nil {
		return
	}
	f.unrung, f.batched = nil, 0
	if l.qp == nil {
		return
	}
	f.counters[doorbells]++
	if err := l.qp.Ring(); err != nil {
		l.fail(fmt.Errorf("posting to the RDMA device: %w", err))
	}
}
