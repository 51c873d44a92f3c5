package region

// A region on a GPU has no Data. Like a lease it is reached through a selection,
// whose memory only names the device's addresses.

import (
	"errors"
	"sync"

	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
)

var errGPUAtomics = errors.New("GPU memory cannot have RemoteAtomic or DeviceAtomics")

// onGPU is the part of a region that only one on a GPU uses.
type onGPU struct {
	GPU     *gpu.Memory  // nil on the host; a lease has its parent's
	copying sync.RWMutex // is held for reading while the driver uses the region
}

// AddGPU returns a region of m, which it closes even if it fails.
func (t *Table) AddGPU(m *gpu.Memory, access Access) (*Region, error) {
	r := &Region{table: t, Access: access, Leased: &layout.Selection{Memory: m.Names}}
	r.GPU, r.Leased.GPU = m, r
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
	if r.parent == nil {
		r.GPU.Close()
	}
}

// Exportable reports whether a peer on this host may have the handle, with which it
// can read and write the whole allocation. Either the region's rights allow both,
// or the system lets that peer write to this process anyway.
func (r *Region) Exportable(peerWrites bool) bool {
	return r.GPU.Handle != nil && (r.Access.readsAndWrites() || peerWrites)
}

func (r *Region) registerGPU(fabric transport.Fabric, rights transport.Rights) (registration transport.Registration, err error) {
	if r.GPU.Info.NeedsFlush {
		rights &^= transport.RemoteWrite // nothing here would learn of a write that is to be flushed
	}
	err = r.UseGPU(func(m *gpu.Memory) error {
		fd, offset, err := m.DMABuf()
		if err == nil {
			defer memory.CloseFD(fd)
			registration, err = fabric.RegisterDMABuf(m.Names, fd, offset, rights, m.Info.BusID)
		}
		return err
	})
	return registration, err
}
