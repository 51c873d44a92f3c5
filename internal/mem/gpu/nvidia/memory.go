package nvidia

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"

	"github.com/weft-hpc/weft/internal/mem/gpu"
)

// block is what the driver packs small allocations into. A handle opens all of a
// block, so Alloc takes whole ones.
const block = 2 << 20

type allocation struct {
	device     *Device
	addr, size uint64
	buffer     uint64 // the driver's id of what lay at addr
	owned      bool
}

// Alloc returns size zeroed bytes.
func (d *Device) Alloc(size int) (m *gpu.Memory, err error) {
	if size < 0 {
		return nil, errors.New("the size is negative")
	}
	if int64(size) > d.Memory {
		return nil, fmt.Errorf("it has %d bytes of memory", d.Memory)
	}
	a := &allocation{device: d, size: uint64(size), owned: true}
	whole := (max(a.size, 1) + block - 1) &^ (block - 1)
	err = d.within(func() error {
		if err := cu.alloc(&a.addr, whole).of("cuMemAlloc"); err != nil {
			return err
		}
		err := d.onStream(func(s stream) error { return cu.fill(a.addr, 0, whole, s).of("cuMemsetD8Async") })
		if err = cmp.Or(err, a.finishCopies()); err != nil {
			cu.free(a.addr)
			return err
		}
		m = a.memory(a.addr)
		return nil
	})
	return m, err
}

// about returns an attribute of the allocation at addr, or zero if there is none.
// The driver writes at most a word, and both processors are little-endian.
func about(addr uint64, attribute int32) (value uint64) {
	if cu.pointer(&value, attribute, addr) != 0 {
		return 0
	}
	return value
}

// Adopt returns the size bytes at addr, which another library has allocated and will free.
func Adopt(addr uint64, size int) (m *gpu.Memory, err error) {
	if _, err := devices(); err != nil {
		return nil, err
	}
	switch {
	case size < 0:
		return nil, errors.New("the size is negative")
	case about(addr, pointerIsManaged) != 0:
		return nil, errors.New("that is managed memory, which the processor can touch: give it to Worker.Register")
	case about(addr, pointerMemoryType) != memoryTypeDevice:
		return nil, errors.New("that is not GPU memory: it is a host pointer, which is for Worker.Register, or it has been freed")
	}
	d, err := Numbered(int(int32(about(addr, pointerDevice))))
	if err != nil {
		return nil, err
	}
	a, base := &allocation{device: d, addr: addr, size: uint64(size)}, about(addr, pointerRangeStart)
	err = d.within(func() error {
		if n := a.mapped(base + about(addr, pointerRangeSize)); n < a.size {
			return fmt.Errorf("the range goes past its allocation, which ends after %d bytes", n)
		}
		// Copies that were made before the region have to end as well.
		if err := cmp.Or(a.finishCopies(), cu.synchronize(defaultStream).of("cuStreamSynchronize")); err != nil {
			return err
		}
		m = a.memory(base)
		return nil
	})
	return m, err
}

// finishCopies has the application's blocking copies and fills of the memory end before
// they return. Otherwise they are only queued, on a stream that neither weft's copies nor an
// adapter waits for. Memory of the virtual-memory interface has this only through its context.
func (a *allocation) finishCopies() error {
	var flags uint32
	yes := uint32(1)
	refusal := cu.setPointer(&yes, pointerSyncMemops, a.addr).of("cuPointerSetAttribute")
	switch {
	case refusal == nil:
		return nil
	case cu.setContextFlags == nil:
		return fmt.Errorf("a driver before CUDA 12.1 cannot have copies to this memory end before it is sent (%w): %w", refusal, errors.ErrUnsupported)
	}
	// Setting the flags takes a lock that the launch of a kernel may hold.
	if err := cu.contextFlags(&flags).of("cuCtxGetFlags"); err != nil || flags&contextSyncMemops != 0 {
		return err
	}
	return cu.setContextFlags(flags | contextSyncMemops).of("cuCtxSetFlags")
}

// mapped returns how many bytes from addr on have this device's memory behind them.
// A range of the virtual-memory interface may have many parts, and holes.
func (a *allocation) mapped(rangeEnd uint64) uint64 {
	at := a.addr
	for at < rangeEnd && at-a.addr < a.size && int(about(at, pointerDevice)) == a.device.Index {
		var base, size uint64
		if cu.addressRange(&base, &size, at) != 0 {
			break
		}
		at = base + size
	}
	return at - a.addr
}

// memory needs the context. Base is where the whole allocation starts.
func (a *allocation) memory(base uint64) *gpu.Memory {
	a.buffer = about(a.addr, pointerBufferID)
	m := &gpu.Memory{Allocation: a, Device: a.device, Info: &a.device.Info, Names: gpu.Names(a.addr, int(a.size)), Owned: a.owned}
	m.Alone = a.owned || a.size%block == 0 && a.size == about(a.addr, pointerRangeSize)
	if h := new(ipcHandle); cu.getHandle(h, base) == 0 {
		m.Handle = &gpu.Handle{Opaque: h.opaque, Buffer: a.buffer, Offset: a.addr - base, Len: a.size}
	}
	return m
}

// use calls f in the context, unless the address has passed to another allocation.
func (a *allocation) use(f func() error) error {
	return a.device.within(func() error {
		if !a.owned && about(a.addr, pointerBufferID) != a.buffer {
			return gpu.ErrFreed
		}
		return f()
	})
}

// Copy implements [gpu.Allocation].
func (a *allocation) Copy(copies []gpu.Copy) error {
	return a.use(func() error {
		return a.device.onStream(func(s stream) error { return startCopies(copies, s) })
	})
}

func startCopies(copies []gpu.Copy, s stream) error {
	if n := len(copies); n > 1 && cu.copyBatch12 != nil {
		words := make([]uint64, 3*n)
		dsts, srcs, sizes := words, words[n:], words[2*n:]
		for i, c := range copies {
			dsts[i], srcs[i], sizes[i] = c.Dst, c.Src, uint64(c.Len)
		}
		attributes := copyAttributes{sourceOrder: sourceInStreamOrder}
		if cu.copyBatch == nil {
			return cu.copyBatch12(&dsts[0], &srcs[0], &sizes[0], uint64(n), &attributes, new(uint64), 1, new(uint64), s).of("cuMemcpyBatchAsync")
		}
		return cu.copyBatch(&dsts[0], &srcs[0], &sizes[0], uint64(n), &attributes, new(uint64), 1, s).of("cuMemcpyBatchAsync")
	}
	for _, c := range copies {
		if err := cu.copy(c.Dst, c.Src, uint64(c.Len), s).of("cuMemcpyAsync"); err != nil {
			return err
		}
	}
	return nil
}

// DMABuf implements [gpu.Allocation]. The driver exports only whole pages.
func (a *allocation) DMABuf() (_ int, offset uint64, err error) {
	page, fd := uint64(os.Getpagesize()), int32(-1)
	offset = a.addr % page
	err = a.use(func() error {
		if !a.device.dmaBuf {
			return fmt.Errorf("GPU %d or its driver has no dma-buf: %w", a.device.Index, errors.ErrUnsupported)
		}
		return cu.dmaBuf(&fd, a.addr-offset, (offset+a.size+page-1)&^(page-1), handleTypeDMABuf, 0).of("cuMemGetHandleForAddressRange")
	})
	return int(fd), offset, err
}

// Close implements [gpu.Allocation].
func (a *allocation) Close() {
	if a.owned {
		_ = a.device.within(func() error { return cu.free(a.addr).of("cuMemFree") }) // fails only with the context
	}
}

// An importKey has no address in it, since the exporter uses those again.
type importKey struct {
	handle ipcHandle
	buffer uint64
}

// opened is another process's allocation, which all imports of its parts share.
type opened struct {
	device     *Device
	key        importKey
	base, size uint64
	users      int
}

type imported struct {
	*opened
	names []byte
}

// Import implements [gpu.Device].
func (d *Device) Import(h gpu.Handle) (gpu.Import, error) {
	o, err := d.open(importKey{ipcHandle{h.Opaque}, h.Buffer})
	if err != nil {
		return nil, err
	}
	if h.Offset > o.size || h.Len > min(o.size-h.Offset, math.MaxInt) {
		o.Close()
		return nil, fmt.Errorf("%d bytes at offset %d are outside an allocation of %d", h.Len, h.Offset, o.size)
	}
	return imported{o, gpu.Names(o.base+h.Offset, int(h.Len))}, nil
}

func (d *Device) open(key importKey) (*opened, error) {
	d.importing.Lock()
	defer d.importing.Unlock()
	o := d.imports[key]
	if o == nil {
		o = &opened{device: d, key: key}
		if err := d.within(o.open); err != nil {
			return nil, err
		}
		d.imports[key] = o
	}
	o.users++
	return o, nil
}

func (o *opened) open() error {
	if err := cu.openHandle(&o.base, o.key.handle, lazyPeerAccess).of("cuIpcOpenMemHandle"); err != nil {
		return err
	}
	err := cu.addressRange(new(uint64), &o.size, o.base).of("cuMemGetAddressRange")
	if err != nil {
		cu.closeHandle(o.base)
	}
	return err
}

func (i imported) Names() []byte { return i.names }

func (o *opened) Close() {
	d := o.device
	d.importing.Lock()
	defer d.importing.Unlock()
	if o.users--; o.users == 0 {
		delete(d.imports, o.key)
		_ = d.within(func() error { return cu.closeHandle(o.base).of("cuIpcCloseMemHandle") }) // fails only with the context
	}
}
