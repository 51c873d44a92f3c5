package simnic

import (
	"slices"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

type device struct {
	net    *Network
	limits rc.Limits

	memory    map[uint32]*memory
	pairs     int
	port      int
	partition uint16
	failed    bool
	parked    []*queuePair // of any device; they wait for this one
	hidden    []hiddenWrite
	receives  receiveQueue
	cq        fifo.Queue[entry]
	reserved  int // entries that sends would take if all failed now

	wake   func()
	report func(rc.Event)
	armed  bool
}

// An entry is a completion with what polling it frees.
type entry struct {
	rc.Completion
	pair         *queuePair
	posts, slots int
}

// A receiveQueue is a device's or a queue pair's.
type receiveQueue struct {
	fifo.Queue[rc.Receive]
	posted []bool // by receive, until its completion is polled
}

// NewDevice adds a device to the network, on the first port.
func (n *Network) NewDevice(s rc.Sizes) rc.Device {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.newDevice(0, s)
}

func (n *Network) newDevice(port int, s rc.Sizes) *device {
	o := n.opt
	d := &device{
		net: n, port: port,
		limits: rc.Limits{
			Name:      "rc",
			SendSlots: s.SendQueue * max(o.SlotScale, 1), Completions: s.Completions, Receives: s.Receives,
			Inline: s.Inline, MaxMessage: o.MaxMessage, Atomics: !o.NoAtomics, PairReceives: o.PairReceives,
			Ordered: o.Overpromises || !o.Reorders && !o.RelaxedOnly, Visible: o.Overpromises || !o.LateVisibility,
			MaxMore: 3, ClosesAside: true, Paging: o.Paging, PagingKey: pagingKey,
			Latency: 1000, Post: 100, Byte: 0.08,
		},
		memory: make(map[uint32]*memory),
		report: func(rc.Event) {},
	}
	if o.PairReceives == 0 {
		d.receives.posted = make([]bool, s.Receives)
	}
	if i := rc.ChoosePartition(o.Partitions, 0); i >= 0 {
		d.partition = o.Partitions[i]
	}
	n.devices = append(n.devices, d)
	return d
}

func (d *device) Report(report func(rc.Event)) {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	d.report = report
}

func (d *device) Limits() rc.Limits { return d.limits }
func (d *device) Notify()           {}

func (d *device) Slots(_ rc.Opcode, inline int) int {
	if scale := d.net.opt.SlotScale; scale > 0 && inline > 32 {
		return 2 * scale
	}
	return max(d.net.opt.SlotScale, 1)
}

func (d *device) Watch(wake func()) int {
	d.wake = wake
	return poll.NoFD
}

func (d *device) Arm() {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	d.net.advance(d, true)
	d.armed = true // as on hardware, completions that are there already give no notice
}

func (d *device) notice() {
	d.armed = false
	d.wake()
}

func (d *device) add(e entry) {
	if d.cq.Len() >= d.limits.Completions+d.limits.Receives {
		d.net.violate("the completion queue overflowed")
	}
	d.cq.Push(e)
	if d.armed {
		d.notice()
	}
}

func (d *device) Poll(into []rc.Completion) (n int, _ error) {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	d.net.advance(d, d.armed)
	for ; n < len(into) && d.cq.Len() > 0; n++ {
		e := d.cq.Pop()
		into[n] = e.Completion
		if e.Received {
			e.pair.receives.posted[e.ID] = false
		}
		d.reserved -= e.posts
		e.pair.slots -= e.slots
	}
	return n, nil
}

func (d *device) PostReceives(bufs []rc.Receive) error { return d.postReceives(&d.receives, bufs) }

func (d *device) postReceives(q *receiveQueue, bufs []rc.Receive) error {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	for _, r := range bufs {
		if int(r.ID) >= len(q.posted) || q.posted[r.ID] {
			d.net.violate("receive %d is out of range or posted twice", r.ID)
			continue
		}
		d.checkLocal(r.Buf, r.Key, transport.LocalWrite)
		q.posted[r.ID] = true
		q.Push(r)
	}
	d.net.unpark(d)
	d.net.advance(d, false)
	return nil
}

func (d *device) Close() {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	d.net.unpark(d)
	d.net.devices = slices.DeleteFunc(d.net.devices, func(other *device) bool { return other == d })
	d.report = func(rc.Event) {}
	if d.pairs > 0 {
		d.net.violate("a device was closed with %d queue pairs", d.pairs)
	}
	if len(d.memory) > 0 {
		d.net.violate("a device was closed with %d registrations", len(d.memory))
	}
}
