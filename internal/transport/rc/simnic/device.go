package simnic

import (
	"unsafe" // for atomics on registered bytes

	"github.com/weft-hpc/weft/internal/poll"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
	"github.com/weft-hpc/weft/internal/transport/rc/fifo"
)

type device struct {
	net    *Network
	limits rc.Limits

	memory   map[uint32]*memory
	pairs    int
	receives fifo.Queue[rc.Receive]
	posted   []bool // by receive, until its completion is polled
	cq       fifo.Queue[entry]
	reserved int // entries that sends would take if all failed now

	wake  func()
	armed bool
}

// An entry is a completion with what polling it frees.
type entry struct {
	rc.Completion
	pair         *queuePair
	posts, slots int
}

// NewDevice adds a device to the network.
func (n *Network) NewDevice(s rc.Sizes) rc.Device {
	return &device{
		net: n,
		limits: rc.Limits{
			Name:      "rc",
			SendSlots: s.SendQueue * max(n.opt.SlotScale, 1), Completions: s.Completions, Receives: s.Receives,
			Inline: s.Inline, MaxMessage: n.opt.MaxMessage, Atomics: !n.opt.NoAtomics,
			Latency: 1000, Post: 100, Byte: 0.08,
		},
		memory: make(map[uint32]*memory),
		posted: make([]bool, s.Receives),
	}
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
			d.posted[e.ID] = false
		}
		d.reserved -= e.posts
		e.pair.slots -= e.slots
	}
	return n, nil
}

func (d *device) PostReceives(bufs []rc.Receive) error {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	for _, r := range bufs {
		if int(r.ID) >= len(d.posted) || d.posted[r.ID] {
			d.net.violate("receive %d is out of range or posted twice", r.ID)
			continue
		}
		d.checkLocal(r.Buf, r.Key, transport.LocalWrite)
		d.posted[r.ID] = true
		d.receives.Push(r)
	}
	d.net.advance(d, false)
	return nil
}

func (d *device) Close() {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	if d.pairs > 0 {
		d.net.violate("a device was closed with %d queue pairs", d.pairs)
	}
	if len(d.memory) > 0 {
		d.net.violate("a device was closed with %d registrations", len(d.memory))
	}
}

// memory has an even local key, and a remote key one higher.
type memory struct {
	dev    *device
	b      []byte
	key    uint32
	rights transport.Rights
}

func (d *device) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	d.net.mu.Lock()
	defer d.net.mu.Unlock()
	if len(b) == 0 {
		d.net.violate("no bytes were registered")
	}
	d.net.lastID++
	m := &memory{dev: d, b: b, key: d.net.lastID << 1, rights: rights}
	d.memory[m.key] = m
	return m, nil
}

func (m *memory) Keys() (local, remote uint32) { return m.key, m.key + 1 }

func (m *memory) Close() {
	n := m.dev.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if m.dev.memory[m.key] == nil {
		n.violate("key %d was released twice", m.key)
	}
	delete(m.dev.memory, m.key)
}

// find returns the n bytes at addr, if the local key covers them with that right.
func (d *device) find(key uint32, addr uint64, n int, right transport.Rights) []byte {
	m := d.memory[key]
	if m == nil || m.rights&right != right {
		return nil
	}
	if off := addr - rc.Address(m.b); off <= uint64(len(m.b)) && n <= len(m.b)-int(off) {
		return m.b[off:][:n]
	}
	return nil
}

func (d *device) checkLocal(b []byte, key uint32, right transport.Rights) bool {
	if len(b) > 0 && d.find(key, rc.Address(b), len(b), right) == nil {
		d.net.violate("local key %d does not cover %d bytes with rights %#x", key, len(b), right)
		return false
	}
	return true
}

func word(b []byte) *uint64 { return (*uint64)(unsafe.Pointer(&b[0])) }
