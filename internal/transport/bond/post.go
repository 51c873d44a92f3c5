package bond

import (
	"fmt"
	"slices"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

// poster is the state of giving operations to lanes.
type poster struct {
	waiting     fifo.Queue[*task]
	keys        keyCache
	unpushed    []*lane // those with acked puts
	sparePushes []*push

	// A put or atomic on a failed lane may still be on its way. Nothing is posted,
	// nor that operation retired, until the peer has destroyed its end of the lane.
	unfenced []*lane // to be named to the peer
	fencing  int     // named, and not yet confirmed

	eligible []*lane
	list     []transport.Piece
}

// A task is some pieces of an op, which one lane takes.
type task struct {
	device *device
	op     *op
	pieces []transport.Piece
	lane   *lane
	key    uint32 // of the peer's memory, on that lane
	lost   bool   // an atomic whose lane has failed
}

func (t *task) bytes() (n int) {
	for _, p := range t.pieces {
		n += len(p.Local)
	}
	return n
}

// start has o done by the devices, or through the stream if no lane can.
func (d *device) start(o *op) {
	o.first, o.pending = task{device: d, op: o, pieces: o.pieces}, 1
	d.lastPosted = o.number
	d.waiting.Push(&o.first)
	d.post()
}

// fenceOff has the peer destroy its end of a lane that has failed.
func (d *device) fenceOff(l *lane) {
	if !l.fenced {
		l.fenced = true
		d.unfenced = append(d.unfenced, l)
		d.bond.handle.Heat()
	}
}

// post gives the waiting tasks to lanes, in order, until one must wait.
func (d *device) post() {
	for len(d.unfenced) > 0 {
		l := d.unfenced[0]
		if !d.ask(kindFence, transport.Header{A: uint64(l.Slot), B: l.Generation}, nil, question{}) {
			return
		}
		d.unfenced = d.unfenced[1:]
		d.fencing++
	}
	for d.fencing == 0 && d.bond.err == nil && d.waiting.Len() > 0 {
		t := *d.waiting.At(0)
		if t.op.after > d.retired || !d.route(t) {
			return
		}
	}
}

var errNoAtomics = fmt.Errorf("%w: no lane reaches the adapter that serves the peer's atomics", transport.ErrInterrupted)

// route moves the first waiting task on, and reports whether it could.
func (d *device) route(t *task) bool {
	o := t.op
	if t.lost {
		return d.giveUp(t, transport.ErrInterrupted)
	}
	d.eligible = d.eligible[:0]
	var keys *remoteKeys
	if d.bond.deviceLanes() > 0 {
		if keys = d.keysFor(t.pieces[0].Remote.Key); keys == nil {
			return false
		}
		if !t.allowedBy(keys.grant) {
			d.bond.fail(errNoAccess)
			return false
		}
		d.eligible = t.nearestLanes(d.eligible, keys)
	}
	switch {
	case len(d.eligible) > 0:
		l := d.eligible[0]
		if n := t.bytes(); len(d.eligible) > 1 && n > maxStreamed {
			l = soonest(d.eligible, n, d.bond.now(), func(l *lane) *gauge { return &l.transfers })
		}
		return !l.blocked && d.postOn(l, t, keys.on(l).key)
	case o.right == transport.RemoteAtomic:
		return d.giveUp(t, errNoAtomics)
	case o.touchable():
		return d.stream(t)
	}
	return d.giveUp(t, transport.ErrUnreachable)
}

func (d *device) giveUp(t *task, err error) bool {
	d.waiting.Pop()
	t.op.err = err
	d.settle(t.op)
	return true
}

func (t *task) allowedBy(g grant) bool {
	return !slices.ContainsFunc(t.pieces, func(p transport.Piece) bool {
		n := len(p.Local)
		if t.op.right == transport.RemoteAtomic {
			n = 8
		}
		return !g.allows(p.Remote.Addr, n, t.op.right)
	})
}

// nearestLanes fills an empty list with the lanes that can do the task. Where its memory
// is a GPU's, those are only the ones whose adapters are nearest to that.
func (t *task) nearestLanes(lanes []*lane, keys *remoteKeys) []*lane {
	best := 0
	for _, l := range t.device.bond.carriers {
		if !t.fits(l, keys) {
			continue
		}
		nearness := int(keys.on(l).nearness)
		if local := t.op.local; local != nil {
			nearness += local.nearness(l.rdma.Fabric())
		}
		switch {
		case nearness > best:
			best, lanes = nearness, append(lanes[:0], l)
		case nearness == best:
			lanes = append(lanes, l)
		}
	}
	return lanes
}

// fits reports whether both ends of a lane know the task's memory, and its devices can do the task.
func (t *task) fits(l *lane, keys *remoteKeys) bool {
	o, key := t.op, keys.on(l)
	if l.rdma == nil || key == nil || o.local != nil && o.local.on(l.rdma.Fabric()) == nil {
		return false
	}
	if o.right == transport.RemoteAtomic {
		return key.atomics && l.caps.Atomics
	}
	limit := l.caps.MaxTransfer
	if o.local == nil {
		limit = l.caps.MaxBounce
	}
	return !slices.ContainsFunc(t.pieces, func(p transport.Piece) bool {
		return len(p.Local) > limit || o.right == transport.RemoteRead && p.Remote.Addr%uint64(l.caps.GetAlign) != 0
	})
}

func (d *device) postOn(l *lane, t *task, key uint32) bool {
	o, taken := t.op, 0
	d.list = append(d.list[:0], t.pieces...)
	for i := range d.list {
		d.list[i].Remote = transport.Target{Addr: d.list[i].Remote.Addr, Key: key} // A push sees to a device's memory.
	}
	var local transport.Registration
	if o.local != nil {
		p := o.local.on(l.rdma.Fabric())
		if p == nil { // Another goroutine has changed the ports just now.
			d.bond.handle.Heat()
			return false
		}
		local = p.Registration
	}
	switch o.right {
	case transport.RemoteRead:
		taken = l.rdma.GetList(d.list, local, t)
	case transport.RemoteWrite:
		taken = l.rdma.PutList(d.list, local, t)
	default:
		if l.rdma.Atomic(o.atomic, d.list[0].Remote, o.operand, o.compare, t) {
			taken = 1
		}
	}
	clear(d.list)
	if l.blocked = taken < len(t.pieces); taken == 0 {
		return false
	}
	if d.waiting.Pop(); l.blocked {
		o.pending++
		d.waiting.PushFront(&task{device: d, op: o, pieces: t.pieces[taken:]})
	}
	t.pieces, t.lane, t.key = t.pieces[:taken], l, key
	l.transfers.start(t.bytes(), d.bond.now)
	l.tasks.start(o.right)
	return true
}

// Complete implements [transport.Completion].
func (t *task) Complete(old uint64, err error) {
	d, l, o := t.device, t.lane, t.op
	if err != nil {
		l.Fail(err)
		t.redo()
		return
	}
	n := t.bytes()
	l.transfers.finish(n, d.bond.now())
	l.tasks.finish(o.right)
	if o.right == transport.RemoteWrite {
		l.slot.Sent += uint64(n)
		d.awaitPush(t)
		return
	}
	l.slot.Received += uint64(n)
	o.old = old
	d.settle(o)
}

// redo has a task of a lane that has failed wait for another.
func (t *task) redo() {
	d := t.device
	if t.op.right != transport.RemoteRead {
		d.fenceOff(t.lane)
	}
	t.lost = t.op.right == transport.RemoteAtomic
	d.waiting.PushFront(t)
	if d.bond.err == nil {
		d.bond.count(func(c *Counts) { c.ResentBytes.Add(uint64(t.bytes())) })
	}
}

// stream has the peer's processor do the task.
func (d *device) stream(t *task) bool {
	o := t.op
	for ; len(t.pieces) > 0; t.pieces = t.pieces[1:] {
		p := t.pieces[0]
		var asked bool
		if o.right == transport.RemoteWrite {
			asked = d.ask(kindPut, targetHeader(p.Remote), p.Local, question{op: o})
		} else {
			h := transport.Header{A: uint64(len(p.Local))<<32 | uint64(p.Remote.Key), B: p.Remote.Addr}
			asked = d.ask(kindGet, h, nil, question{op: o, into: p.Local})
		}
		if !asked {
			return false
		}
		o.pending++
	}
	d.waiting.Pop()
	d.settle(o)
	return true
}

func (b *Bond) deviceLanes() (n int) {
	for _, l := range b.carriers {
		if l.rdma != nil {
			n++
		}
	}
	return n
}
