package rc

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/weft-hpc/weft/internal/transport"
)

// An event is something for a poll to act on. Completions wait as events when a
// Receiver asks for a pause, or when the device's queue had to be emptied
// outside a poll, where nothing may be called back.
type event struct {
	link *link // nil if the queue pair is unknown
	done transport.Completion
	c    Completion
	kind eventKind
}

type eventKind uint8

const (
	eventCompletion eventKind = iota
	eventEarly                // deliver the link's next early message
	eventDone                 // complete a drain that had nothing to wait for
	eventSalvage              // the destroyed queue pair has no later completion
	eventEnd                  // all that the broken link received came before this
)

// maxEarlyBytes bounds what a peer without a window can make an unstarted link keep.
const maxEarlyBytes = 64 << 20

// source is a Fabric as its set sees it.
type source Fabric

func (s *source) Arm()    { s.dev.Arm() }
func (s *source) Notify() { s.dev.Notify() }

func (s *source) Poll() bool {
	f := (*Fabric)(s)
	if f.inbox.any.Load() {
		f.readInbox()
	}
	if f.backlog.Len() == 0 {
		f.reap()
	}
	worked, more := f.backlog.Len() > 0, true
	for n := min(f.backlog.Len(), pollBatch); n > 0 && more && f.backlog.Len() > 0; n-- {
		more = f.act(f.backlog.Pop())
	}
	if f.doomed.Len() > 0 {
		l := f.doomed.next()
		l.fail(l.doomedBy)
	}
	if f.receives.due() && f.err == nil {
		if err := f.receives.post(f.dev); err != nil {
			f.fail(fmt.Errorf("posting receives to the RDMA device: %w", err))
		}
	}
	if f.ready.Len() > 0 {
		worked = f.dispatch() || worked
	}
	if more && f.writable.Len() > 0 {
		worked = f.callWritable() || worked
	}
	f.ring()
	return worked || f.backlog.Len() > 0
}

func (f *Fabric) later(ev event) {
	f.backlog.Push(ev)
	f.handle.Heat()
}

// reap moves one batch of completions to the backlog, and reports whether there may be more.
func (f *Fabric) reap() bool {
	f.ring()
	if f.err != nil {
		return false
	}
	n, err := f.dev.Poll(f.polled[:])
	var l *link
	for i, c := range f.polled[:n] {
		if i == 0 || c.QueuePair != f.polled[i-1].QueuePair {
			l = f.links[c.QueuePair]
		}
		f.backlog.Push(event{link: l, c: c})
	}
	if err != nil {
		f.fail(fmt.Errorf("polling the RDMA device: %w", err))
	}
	return n == len(f.polled)
}

// reapAll empties the completion queue. That ends, since only acting on a
// completion lets the device make another.
func (f *Fabric) reapAll() {
	for more := true; more; {
		more = f.reap()
	}
	if f.backlog.Len() > 0 {
		f.handle.Heat()
	}
}

// act handles one event, and reports whether the poll may go on.
func (f *Fabric) act(ev event) (more bool) {
	l, c := ev.link, ev.c
	switch {
	case ev.kind == eventDone:
		if ev.done != nil {
			ev.done.Complete(0, l.err)
		}
	case ev.kind == eventSalvage:
		f.receives.salvage(l.mark)
	case ev.kind == eventEnd:
		l.end()
	case ev.kind == eventEarly:
		if len(l.early) > 0 {
			msg := l.early[0]
			l.early[0], l.early = nil, l.early[1:]
			return l.deliver(msg)
		}
	case c.Received:
		return f.received(l, c)
	case l == nil || l.ended:
	case c.Status != Success:
		l.doom(lost(c.Status.err()))
	default:
		l.retire(c.ID)
	}
	return true
}

func (f *Fabric) received(l *link, c Completion) (more bool) {
	pool := &f.receives
	if f.limits.PairReceives > 0 {
		if l == nil {
			return true // its buffers went with its link
		}
		pool = l.receives
	}
	more = true
	switch {
	case l == nil || l.deaf:
	case c.Status != Success:
		l.doom(lost(c.Status.err()))
	case c.Len == 0 || c.Len > maxMessage:
		l.violated("a message of %d bytes", c.Len)
	case l.r != nil:
		more = l.deliver(pool.all[c.ID].Buf[:c.Len])
	case l.earlyBytes > maxEarlyBytes:
		l.violated("over %d bytes before the link was started", maxEarlyBytes)
	default:
		l.early = append(l.early, bytes.Clone(pool.all[c.ID].Buf[:c.Len]))
		l.earlyBytes += max(int(c.Len), 64)
	}
	pool.recycle(c.ID)
	if pool != &f.receives && pool.due() && l.err == nil {
		if err := pool.post(l.qp); err != nil {
			l.fail(fmt.Errorf("posting receives to the RDMA device: %w", err))
		}
	}
	return more
}

func (l *link) deliver(msg []byte) (more bool) {
	control := msg[0]
	switch {
	case l.deaf:
	case control == pureGrant && len(msg) != 1, control != pureGrant && len(msg) < headerSize:
		l.violated("a message of %d bytes with control byte %#x", len(msg), control)
	case control != 0 && !l.window.receive(control, &l.f.counters):
		l.violated("an unexpected control byte %#x", control)
	default:
		if control != 0 {
			l.schedule()
		}
		if control != pureGrant {
			return l.r.Receive(header(msg), msg[headerSize:])
		}
	}
	return true
}

// retire ends the signalled post seq and all before it.
func (l *link) retire(seq uint16) {
	f := l.f
	var over opList
	for l.posted.n > 0 && int16(l.posted.head.seq-seq) <= 0 {
		over.push(l.posted.pop())
	}
	if over.n == 0 || over.tail.seq != seq {
		for l.posted.n > 0 {
			over.push(l.posted.pop())
		}
		l.posted = over
		l.fail(fmt.Errorf("the RDMA device completed request %d, which asked for no completion", seq))
		return
	}
	last := over.tail
	f.credits += int(last.posts - l.retiredPosts)
	l.retiredSeq, l.retiredPosts, l.acked = last.end, last.posts, true
	l.unacked = l.unacked && int32(last.posts-l.lastWrite) < 0
	l.schedule()
	if l.refused && l.pending.n <= f.cfg.Pending/2 {
		l.unrefuse()
	}
	var err error
	for over.n > 0 {
		o := over.pop()
		if o.code == Read {
			f.readCredits += o.size()
		}
		if o.kind == opProbe {
			err = l.learnOrder(binary.NativeEndian.Uint64(o.local))
		}
		l.finish(o, err)
	}
}

func (l *link) learnOrder(reply uint64) error {
	l.swappedReplies = reply == bits.ReverseBytes64(orderProbe)
	if reply == orderProbe || l.swappedReplies {
		return nil
	}
	l.violated("a reply of %#x to an atomic on its probe word", reply)
	l.purge()
	return l.err
}

// finish frees o and tells its owner.
func (l *link) finish(o *op, err error) {
	var old uint64
	switch {
	case err != nil:
	case o.kind == opAtomic:
		if old = binary.NativeEndian.Uint64(o.local); l.swappedReplies {
			old = bits.ReverseBytes64(old)
		}
	case o.dst != nil:
		copy(o.dst, o.local)
	}
	l.unstore(o)
	done := o.done
	l.f.freeOp(o)
	if done != nil {
		done.Complete(old, err)
	}
}

// callWritable tells refused links to try again.
func (f *Fabric) callWritable() (worked bool) {
	for n := f.writable.Len(); n > 0 && f.writable.Len() > 0; n-- {
		worked = true
		f.writable.next().callWritable()
	}
	return worked
}

func (l *link) callWritable() {
	if l.r != nil && l.err == nil {
		l.r.Writable()
	}
}
