package simnic

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unsafe" // for atomics on registered bytes

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rc"
)

const (
	pageSize  = 4096
	pagingKey = 1<<32 - 2
)

// memory has an even local key, and a remote key one higher.
type memory struct {
	dev    *device
	addr   uint64 // what requests call the start of b
	b      []byte
	key    uint32
	rights transport.Rights
	unmap  func() // of a dma-buf

	onDevice bool // the way to it over the bus is not the way to the host's memory
}

func (d *device) Register(b []byte, rights transport.Rights) (rc.Memory, error) {
	if rights&transport.LocalWrite != 0 && d.net.isReadOnly(b) {
		return nil, errors.New("the simulated device cannot register read-only memory for writing")
	}
	if !d.net.lock(len(b)) {
		return nil, errors.New("the simulated limit on locked memory has been reached")
	}
	return d.register(&memory{addr: rc.Address(b), b: b, rights: rights}), nil
}

func (n *Network) lock(bytes int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.opt.LockedMemory > 0 && n.locked+bytes > n.opt.LockedMemory {
		return false
	}
	n.locked += bytes
	return true
}

// ReadOnly has the devices take b, and nothing else, for a mapping that cannot be written.
func (n *Network) ReadOnly(b []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.readOnly = b
}

func (n *Network) isReadOnly(b []byte) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return rc.Address(b)-rc.Address(n.readOnly) < uint64(len(n.readOnly))
}

// pages reports whether a local key is the one for all memory.
func (d *device) pages(key uint32) bool { return d.limits.Paging && key == pagingKey }

// RegisterDMABuf takes any file that can be mapped.
func (d *device) RegisterDMABuf(b []byte, fd int, offset uint64, rights transport.Rights) (rc.Memory, error) {
	switch opt, addr := &d.net.opt, rc.Address(b); {
	case opt.TooFar != nil && opt.TooFar(d.port, addr):
		return nil, errors.New("the simulated port is too far from the device")
	case fd < 0 && opt.PeerMemory == nil:
		return nil, errors.New("the simulated device knows no such address")
	case fd < 0:
		return d.register(&memory{addr: addr, b: opt.PeerMemory(addr, len(b)), rights: rights, onDevice: true}), nil
	case opt.NoDMABuf:
		return nil, fmt.Errorf("the simulated device cannot register a dma-buf: %w", errors.ErrUnsupported)
	}
	if rc.Address(b)%pageSize != offset%pageSize {
		return nil, errors.New("a dma-buf's address and offset lie differently in their pages")
	}
	all, unmap, err := mapFile(fd, int(offset)+len(b))
	if err != nil {
		return nil, err
	}
	return d.register(&memory{addr: rc.Address(b), b: all[offset:], rights: rights, unmap: unmap, onDevice: true}), nil
}

func (d *device) register(m *memory) *memory {
	n := d.net
	n.enterKernel(len(m.b))
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(m.b) == 0 {
		n.violate("no bytes were registered")
	}
	n.lastID++
	m.dev, m.key = d, n.lastID<<1
	d.memory[m.key] = m
	return m
}

func (m *memory) Keys() (local, remote uint32) { return m.key, m.key + 1 }

func (m *memory) Close() {
	n := m.dev.net
	n.mu.Lock()
	defer n.mu.Unlock()
	if m.dev.memory[m.key] == nil {
		n.violate("key %d was released twice", m.key)
		return
	}
	m.dev.revealAll()
	delete(m.dev.memory, m.key)
	if !m.onDevice {
		n.locked -= len(m.b)
	}
	if m.unmap != nil {
		m.unmap()
	}
}

// find returns the n bytes at addr, if the local key covers them with that right.
func (d *device) find(key uint32, addr uint64, n int, right transport.Rights) []byte {
	m := d.memory[key]
	if m == nil || m.rights&right != right {
		return nil
	}
	if off := addr - m.addr; off <= uint64(len(m.b)) && n <= len(m.b)-int(off) {
		return m.b[off:][:n]
	}
	return nil
}

func (d *device) checkLocal(b []byte, key uint32, right transport.Rights) bool {
	if len(b) > 0 && !d.pages(key) && d.find(key, rc.Address(b), len(b), right) == nil {
		d.net.violate("local key %d does not cover %d bytes with rights %#x", key, len(b), right)
		return false
	}
	return true
}

func word(b []byte) *uint64 { return (*uint64)(unsafe.Pointer(&b[0])) }

// A hiddenWrite has been acknowledged, and is still on its way over the bus.
type hiddenWrite struct {
	dst, data []byte
	way       uint32
}

// toHost is the way over the bus to all of the host's memory.
const toHost = 0

// way names the way over the bus to the memory of a local key.
func (d *device) way(key uint32) uint32 {
	if d.memory[key].onDevice {
		return key
	}
	return toHost
}

func (n *Network) carry(dst, src []byte) {
	if copy(dst, src); n.opt.Corrupts && len(src) >= pageSize {
		dst[n.opt.Rand.IntN(len(src))] ^= 1
	}
}

func (d *device) write(dst, src []byte, way uint32) {
	n := d.net
	if !n.opt.LateVisibility {
		n.carry(dst, src)
		return
	}
	if len(d.hidden) == 0 {
		n.hiding = append(n.hiding, d)
	}
	d.hidden = append(d.hidden, hiddenWrite{dst, bytes.Clone(src), way})
}

// reveal puts the hidden writes of one way in memory, as a read or a message that takes it does.
func (d *device) reveal(way uint32) {
	d.hidden = slices.DeleteFunc(d.hidden, func(w hiddenWrite) bool {
		if w.way == way {
			d.net.carry(w.dst, w.data)
		}
		return w.way == way
	})
	d.forgetIfRevealed()
}

func (d *device) revealAll() {
	for len(d.hidden) > 0 {
		d.revealOne()
	}
}

func (n *Network) revealOne() bool {
	if len(n.hiding) == 0 {
		return false
	}
	n.hiding[n.opt.Rand.IntN(len(n.hiding))].revealOne()
	return true
}

func (d *device) revealOne() {
	n := d.net
	if n.opt.RelaxedOnly {
		i := n.opt.Rand.IntN(len(d.hidden))
		d.hidden[0], d.hidden[i] = d.hidden[i], d.hidden[0]
	}
	n.carry(d.hidden[0].dst, d.hidden[0].data)
	d.hidden[0], d.hidden = hiddenWrite{}, d.hidden[1:]
	d.forgetIfRevealed()
}

func (d *device) forgetIfRevealed() {
	if n := d.net; len(d.hidden) == 0 {
		n.hiding = slices.DeleteFunc(n.hiding, func(other *device) bool { return other == d })
	}
}
