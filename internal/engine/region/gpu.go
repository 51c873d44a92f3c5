package region

// A region on a GPU has no Data. Like a lease it is reached through a selection,
// whose memory only names the device's addresses.

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

var (
	errGPUAtomics  = errors.New("GPU memory cannot have RemoteAtomic or DeviceAtomics")
	errNoGPUDirect = errors.New("the GPU has no GPUDirect RDMA")
)

// onGPU is the part of a region that only one on a GPU uses.
type onGPU struct {
	GPU     *gpu.Memory  // nil on the host; a lease has its parent's
	copying sync.RWMutex // is held for reading while the driver uses the region

	staged    func(why error) // is told when no adapter takes the memory
	importers atomic.Int32    // peers that may have it open, and one more until the region is closed
}

// AddGPU returns a region of m, which it closes even if it fails. It calls staged,
// without any shard's lock, when an RDMA adapter refuses the memory.
func (t *Table) AddGPU(m *gpu.Memory, access Access, staged func(why error)) (*Region, error) {
	r := &Region{table: t, Access: access, Leased: &layout.Selection{Memory: m.Names}}
	r.GPU, r.Leased.GPU, r.staged = m, r, staged
	r.importers.Store(1)
	_ = r.Leased.Set([]layout.Span{{Len: len(m.Names)}}, len(m.Names)) // which fits
	t.gpus.Store(m.Info.Index, m.Device)
	if err := t.add(r); err != nil {
		m.Close()
		return nil, err
	}
	return r, nil
}

// GPU returns a device on which the table has had a region, or nil.
func (t *Table) GPU(index int) gpu.Device {
	found, _ := t.gpus.Load(index)
	device, _ := found.(gpu.Device)
	return device
}

// OfGPU returns the region, and never a lease, that a buffer on a GPU lies in.
func OfGPU(buf layout.Buffer) *Region { return buf.GPU().(*Region) }

// UseGPU calls use, which may call the driver, unless the region is closed. Close waits for it.
func (r *Region) UseGPU(use func(*gpu.Memory) error) error {
	r.copying.RLock()
	defer r.copying.RUnlock()
	if r.closed.Load() {
		return errClosed
	}
	return use(r.GPU)
}

// freeGPU follows the close. An adapter's registration keeps the pages that it needs.
func (r *Region) freeGPU() {
	r.copying.Lock()
	defer r.copying.Unlock()
	if r.parent == nil && r.importers.Add(-1) == 0 {
		r.GPU.Close()
	}
}

// Exported keeps the memory from being freed, which the driver forbids while a peer
// has it open, until Unexported. The caller has a Hold that has not been told of the close.
func (r *Region) Exported() { r.importers.Add(1) }

// Unexported frees the memory, off the loop's lock, if only that peer has kept it.
func (r *Region) Unexported(loop *progress.Loop) {
	if r.importers.Add(-1) == 0 {
		loop.Offload(r.GPU.Close, nil)
	}
}

// Exportable reports whether a peer on this host may have the handle, with which it
// can read and write the whole allocation. Either the system lets that peer write to
// this process anyway, or it has opened a region that allows as much.
func (r *Region) Exportable(peerWrites, opened bool) bool {
	return r.GPU.Handle != nil && (peerWrites || opened && r.GPU.Alone && r.Access.readsAndWrites())
}

// StagesPuts reports whether the region is on a GPU that no peer's adapter may write to.
// Nothing here would learn of a write that the driver has to flush. And a peer
// flushes its writes by reading, for which it needs the right.
func (r *Region) StagesPuts() bool {
	return r.GPU != nil && (r.GPU.Info.NeedsFlush || r.Access&Read == 0)
}

// registerGPU tries a dma-buf, and then the memory's addresses.
func (r *Region) registerGPU(port transport.Fabric, rights transport.Rights) (registration transport.Registration, err error) {
	if !r.GPU.Info.Direct {
		return nil, errNoGPUDirect
	}
	err = r.UseGPU(func(m *gpu.Memory) error {
		fd, offset, first := m.DMABuf()
		if first == nil {
			defer memory.CloseFD(fd)
			registration, first = port.RegisterDMABuf(m.Names, fd, offset, rights)
		}
		if first == nil || errors.Is(first, gpu.ErrFreed) {
			return first
		}
		if registration, err = port.RegisterDMABuf(m.Names, -1, 0, rights); err != nil {
			return fmt.Errorf("%w; %w", first, err)
		}
		return nil
	})
	return registration, err
}
