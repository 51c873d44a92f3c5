package rc

import (
	"encoding/binary"
	"unsafe" // devices name memory by address

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// Buffers start on cache lines, which also aligns the replies of atomics.
	bufferStride  = (maxMessage + 63) &^ 63
	constantsSize = 64

	// orderProbe reads differently in the two byte orders.
	orderProbe = 0x0102030405060708
)

// buffers is the memory that a fabric keeps registered. Peers have no right to
// any of it but the probe.
type buffers struct {
	memory Memory
	key    uint32

	receives  []byte
	unposted  []Receive // handled, and not yet back with the device
	repostAt  int
	fragments [][]byte // the free ones
	pureGrant []byte   // the whole message, which never changes

	probe       *registration // holds orderProbe for peers' atomics; nil if there are none
	probeTarget transport.Target
}

func (b *buffers) open(dev Device, lim Limits, fragments int) (err error) {
	// Go aligns an allocation of this size to a page.
	all := make([]byte, max((lim.Receives+fragments)*bufferStride+constantsSize, 64<<10))
	if b.memory, err = dev.Register(all, transport.LocalWrite); err != nil {
		return err
	}
	b.key, _ = b.memory.Keys()
	b.receives, all = all[:lim.Receives*bufferStride], all[lim.Receives*bufferStride:]
	for range fragments {
		b.fragments, all = append(b.fragments, all[:maxMessage:maxMessage]), all[bufferStride:]
	}
	b.pureGrant = append(all[:0], pureGrant)

	if lim.Atomics {
		word := binary.NativeEndian.AppendUint64(make([]byte, 0, 64), orderProbe)
		if b.probe, err = register(dev, word, transport.RemoteAtomic); err != nil {
			return err
		}
		b.probeTarget = b.probe.Target(word)
	}

	b.repostAt = min(repostBatch, max(lim.Receives/4, 1))
	for id := range lim.Receives {
		b.recycle(uint16(id))
	}
	return b.repost(dev)
}

func (b *buffers) release() {
	if b.probe != nil {
		b.probe.Close()
	}
	if b.memory != nil {
		b.memory.Close()
	}
}

func (b *buffers) receive(id uint16) []byte {
	return b.receives[int(id)*bufferStride:][:maxMessage:maxMessage]
}

// salvage takes back the receive buffer that a destroyed queue pair was filling.
// A device need not complete that one, and Soft-RoCE does not, so each such end
// would shrink the shared queue for good. The first packet has left the link's
// mark in it. Every completion of the queue pair must have been handled.
//
// A device may be writing the other buffers meanwhile, but never with this mark.
//
//go:norace
func (b *buffers) salvage(mark uint32) {
	for id := range len(b.receives) / bufferStride {
		m := b.receives[id*bufferStride+markOffset:]
		if uint32(m[0])|uint32(m[1])<<8|uint32(m[2])<<16|uint32(m[3])<<24 == mark {
			b.recycle(uint16(id))
		}
	}
}

func (b *buffers) recycle(id uint16) {
	binary.LittleEndian.PutUint32(b.receive(id)[markOffset:], 0)
	b.unposted = append(b.unposted, Receive{Buf: b.receive(id), Key: b.key, ID: id})
}

func (b *buffers) repost(dev Device) error {
	err := dev.PostReceives(b.unposted)
	b.unposted = b.unposted[:0]
	return err
}

// takeFragment gives l a fragment, or refuses it and arranges for Writable. A
// link never holds more than it leaves free, so a stalled peer cannot stop the rest.
func (l *link) takeFragment() []byte {
	f := l.f
	free := len(f.fragments)
	switch {
	case l.fragments > 0 && l.fragments >= free:
		l.refused = true
		l.settle()
	case free == 0 || f.starved.Len() > 0 && f.fed != l:
		f.starved.join(l)
		f.reclaim()
	default:
		b := f.fragments[free-1]
		f.fragments = f.fragments[:free-1]
		l.fragments++
		return b
	}
	f.counters[noFragment]++
	f.dispatch()
	return nil
}

func (l *link) returnFragment(b []byte) {
	l.fragments--
	l.f.fragments = append(l.f.fragments, b[:maxMessage])
}

type registration struct {
	Memory
	local, remote uint32
}

// Register implements [transport.Fabric].
func (f *Fabric) Register(b []byte, rights transport.Rights) (transport.Registration, error) {
	r, err := register(f.dev, b, rights)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func register(dev Device, b []byte, rights transport.Rights) (*registration, error) {
	if rights&(transport.RemoteWrite|transport.RemoteAtomic) != 0 {
		rights |= transport.LocalWrite
	}
	m, err := dev.Register(b, rights)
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
