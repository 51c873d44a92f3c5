package bond

// The peer's adapter acknowledges a put before it is in memory, and may die with it. What follows
// the put may also come through another adapter. So a put completes only after a push: a read on
// the same lane, which drives earlier writes ahead of it. Until then the put can be made again.
// One push covers many puts, and later ones do not wait for it.

import (
	"slices"

	"github.com/weft-hpc/weft/internal/transport"
)

// pushEvery is how many puts get a push of their own although the lane has one under way.
const pushEvery = 32

// A push is the reads that cover some puts of one lane.
type push struct {
	device *device
	lane   *lane
	tasks  []*task
	reads  int // under way
	failed bool
}

func (d *device) awaitPush(t *task) {
	l := t.lane
	if len(l.acked) == 0 {
		d.unpushed = append(d.unpushed, l)
	}
	l.acked = append(l.acked, t)
	d.bond.handle.Heat()
}

// pushAcked starts the pushes that are due, and has the puts of lanes that have failed made again.
func (d *device) pushAcked() {
	d.unpushed = slices.DeleteFunc(d.unpushed, func(l *lane) bool {
		switch {
		case l.dead:
			for _, t := range l.acked {
				t.redo()
			}
			l.acked = nil
		case l.pushes == 0 || len(l.acked) >= pushEvery:
			d.push(l)
		}
		return len(l.acked) == 0
	})
}

// push reads once for each way over the peer's bus that a lane's acked puts have taken.
func (d *device) push(l *lane) {
	var p *push
	if last := len(d.sparePushes) - 1; last >= 0 {
		p, d.sparePushes = d.sparePushes[last], d.sparePushes[:last]
	} else {
		p = &push{device: d}
	}
	p.lane, p.tasks, l.acked = l, l.acked, p.tasks
	l.pushes++
	l.tasks.start(transport.RemoteRead)
	for i, t := range p.tasks {
		if !slices.ContainsFunc(p.tasks[:i], t.sharesWay) {
			p.reads++
			at := t.pieces[0].Remote
			l.rdma.Push(transport.Target{Addr: at.Addr, Key: t.key, OnDevice: at.OnDevice}, p)
		}
	}
}

// sharesWay reports whether two puts of a lane both go to the host's memory, or to one device's.
func (t *task) sharesWay(other *task) bool {
	onDevice := t.pieces[0].Remote.OnDevice
	return onDevice == other.pieces[0].Remote.OnDevice && (!onDevice || t.key == other.key)
}

// Complete implements [transport.Completion].
func (p *push) Complete(_ uint64, err error) {
	d, l := p.device, p.lane
	if err != nil {
		p.failed = true
		l.Fail(err)
	}
	if p.reads--; p.reads > 0 {
		return
	}
	l.pushes--
	l.tasks.finish(transport.RemoteRead)
	for _, t := range p.tasks {
		if p.failed {
			t.redo()
		} else {
			d.settle(t.op)
		}
	}
	clear(p.tasks)
	*p = push{device: d, tasks: p.tasks[:0]}
	d.sparePushes = append(d.sparePushes, p)
	d.bond.handle.Heat() // Further puts may have waited for this push to end.
}
