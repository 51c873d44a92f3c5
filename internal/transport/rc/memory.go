package rc

import (
	"encoding/binary"
	"unsafe" // devices name memory by address

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// Buffers start on cache lines, which also aligns the replies of atomics.
	lineSize     = 64
	bufferStride = (maxMessage + lineSize - 1) &^ (lineSize - 1)

	// reserveSize lets a link fill one message while another is on its way.
	reserveSize = 2 * bufferStride

	// orderProbe reads differently in the two byte orders.
	orderProbe = 0x0102030405060708
)

// A slab is registered memory to which peers have no right.
type slab struct {
	Memory
	key  uint32
	rest []byte // not yet handed out
}

func newSlab(dev Device, size int) (*slab, error) {
	// Go aligns an allocation of whole pages to more than a cache line.
	const page = 4096
	s := &slab{rest: make([]byte, (size+page-1)&^(page-1))}
	var err error
	if s.Memory, err = dev.Register(s.rest, transport.LocalWrite); err != nil {
		return nil, err
	}
	s.key, _ = s.Keys()
	return s, nil
}

func (s *slab) take(n int) (b []byte) {
	b, s.rest = s.rest[:n:n], s.rest[n:]
	return b
}

// buffers is the registered memory that a fabric's links share.
type buffers struct {
	key       uint32
	fragments [][]byte // the free ones
	pureGrant []byte   // the whole message, which never changes
	receives  receivePool

	// probe holds orderProbe. Peers read it to flush their writes, and to learn the
	// byte order of atomics.
	probe transport.Target

	paged *registration // stands for any local memory, on a device with Paging
}

// anyMemory is the device's own registration, which ends with it.
type anyMemory uint32

func (key anyMemory) Keys() (local, remote uint32) { return uint32(key), 0 }
func (anyMemory) Close()                           {}

func (f *Fabric) openBuffers() error {
	if f.limits.Paging {
		f.paged, _ = registered(anyMemory(f.limits.PagingKey), nil)
	}
	receives := 0
	if f.limits.PairReceives == 0 {
		receives = f.receiveStep()
	}
	s, err := newSlab(f.dev, (receives+f.cfg.Fragments)*bufferStride+lineSize)
	if err != nil {
		return err
	}
	f.setup.keep(s.Memory)
	f.key, f.setup.receives = s.key, receives
	f.receives.add(s, receives)
	for range f.cfg.Fragments {
		f.fragments = append(f.fragments, s.take(bufferStride))
	}
	f.pureGrant = append(s.take(lineSize)[:0], pureGrant)

	word := binary.NativeEndian.AppendUint64(make([]byte, 0, lineSize), orderProbe)
	rights := transport.RemoteRead
	if f.limits.Atomics {
		rights |= transport.RemoteAtomic
	}
	probe, err := registered(f.dev.Register(word, implied(rights)))
	if err != nil {
		return err
	}
	f.setup.keep(probe)
	f.probe = probe.Target(word)
	return f.receives.post(f.dev)
}

// A reserve is a link's own room for what it sends, so that stalled peers, which
// can hold every shared fragment, stop nobody else. It is a ring: a link's
// operations end in the order they began.
type reserve struct {
	ring       []byte
	next, used int
}

// take returns n bytes and what they cost, or nil.
func (r *reserve) take(n int) (b []byte, cost int) {
	size := (n + lineSize - 1) &^ (lineSize - 1)
	at, cost := r.next, size
	if at+size > len(r.ring) {
		at, cost = 0, size+len(r.ring)-at
	}
	if r.used+cost > len(r.ring) {
		return nil, 0
	}
	r.next, r.used = at+size, r.used+cost
	return r.ring[at : at+n], cost
}

func (r *reserve) give(cost int) {
	if r.used -= cost; r.used == 0 {
		r.next = 0
	}
}

// store gives o room for size bytes, or refuses it and arranges for Writable. A
// link never holds more fragments than it leaves free.
func (l *link) store(o *op, size int) bool {
	f := l.f
	free := len(f.fragments)
	if l.fragments < free {
		o.local, o.key, o.fragment = f.fragments[free-1][:size], f.key, true
		f.fragments = f.fragments[:free-1]
		l.fragments++
		return true
	}
	if o.local, o.reserved = l.reserve.take(size); o.local != nil {
		o.key = l.memory.key
		return true
	}
	l.refused = true
	f.counters[noFragment]++
	if l.settle(); free == 0 {
		f.reclaim()
	}
	f.dispatch()
	return false
}

// unstore takes back what store gave.
func (l *link) unstore(o *op) {
	if o.fragment {
		l.fragments--
		l.f.fragments = append(l.f.fragments, o.local[:bufferStride])
	} else if o.reserved > 0 {
		l.reserve.give(o.reserved)
	}
}

type registration struct {
	Memory
	local, remote uint32
}

// Register implements [transport.Fabric].
func (f *Fabric) Register(b []byte, rights transport.Rights) (transport.Registration, error) {
	if f.paged != nil && rights&^transport.LocalWrite == 0 {
		return f.paged, nil
	}
	return f.register(func() (Memory, error) { return f.dev.Register(b, implied(rights)) })
}

// RegisterDMABuf implements [transport.Fabric].
func (f *Fabric) RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights) (transport.Registration, error) {
	return f.register(func() (Memory, error) { return f.dev.RegisterDMABuf(b, fd, offset, implied(rights)) })
}

func (f *Fabric) register(pin func() (Memory, error)) (transport.Registration, error) {
	if !f.setup.enter() {
		return nil, transport.ErrClosed
	}
	defer f.setup.leave()
	r, err := registered(pin())
	if err != nil {
		return nil, err
	}
	return r, nil
}

func implied(rights transport.Rights) transport.Rights {
	if rights&(transport.RemoteWrite|transport.RemoteAtomic) != 0 {
		rights |= transport.LocalWrite
	}
	return rights
}

func registered(m Memory, err error) (*registration, error) {
	if err != nil {
		return nil, err
	}
	r := &registration{Memory: m}
	r.local, r.remote = m.Keys()
	return r, nil
}

func (r *registration) Target(b []byte) transport.Target {
	return transport.Target{Addr: Address(b), Key: r.remote}
}

// Address returns what a device calls the start of b.
func Address(b []byte) uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }
