package shmem

import (
	"sync/atomic"
	"unsafe" // a window's memory is addressed without bounds checks

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/mem/memory"
)

// A window is the way to one PE's copy of a segment.
type window struct {
	base unsafe.Pointer // nil unless it is mapped here

	// A window on another PE has a view, or else a remote and its endpoint.
	view   *memory.View
	remote *weft.Remote
	ep     *weft.Endpoint

	device atomic.Pointer[weft.Remote] // for the device's atomics; opened on first use
}

// A header is the start of a segment.
type header struct {
	bell bell

	// unrung is set once some PE may write to the segment without ringing its bell.
	unrung atomic.Uint32
}

func (w *window) header() *header { return (*header)(w.base) }

func (w *window) bell() *bell { return &w.header().bell }

// A segmentAddress is what each PE tells the others of its copy of a segment.
type segmentAddress struct {
	locator memory.Locator
	key     []byte
}

func (a segmentAddress) encode() []byte {
	return append(bytesOf([]memory.Locator{a.locator}), a.key...)
}

func decodeSegmentAddress(b []byte) segmentAddress {
	locator := make([]memory.Locator, 1)
	key := b[copy(bytesOf(locator), b):]
	return segmentAddress{locator[0], key}
}

// open returns the window on a rank's copy of s.
func (pe *PE) open(s *segment, rank int) (*window, error) {
	if w := s.windows[rank].Load(); w != nil {
		return w, nil
	}
	w, err := pe.newWindow(s, rank)
	if err != nil {
		return nil, err
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.region == nil {
		w.close()
		return nil, errFreed
	}
	if !s.windows[rank].CompareAndSwap(nil, w) {
		w.close() // Another goroutine was faster.
	}
	return s.windows[rank].Load(), nil
}

func (pe *PE) newWindow(s *segment, rank int) (*window, error) {
	address := decodeSegmentAddress(s.addresses[rank])
	// On one host a connection would serve only to hand over the descriptor, and
	// takes far longer. It is still needed across users and PID namespaces.
	if pe.hosts[rank] == pe.hosts[pe.rank] {
		if view, err := address.locator.Map(len(s.memory)); err == nil {
			return &window{base: unsafe.Pointer(&view.Data[0]), view: view}, nil
		}
	}
	ep, err := pe.dial(rank)
	if err != nil {
		return nil, err
	}
	remote, err := ep.Open(pe.ctx, address.key)
	if err != nil {
		return nil, err
	}
	w := &window{remote: remote, ep: ep}
	if mapped, ok := remote.Bytes(); ok && len(mapped) == len(s.memory) {
		w.base = unsafe.Pointer(&mapped[0])
	} else if pe.waiter.allMapped {
		// The owner would count on a ring, which operations that travel as messages do not give.
		if err := remote.Put(pe.ctx, int(unsafe.Offsetof(header{}.unrung)), bytesOf([]uint32{1})); err != nil {
			return nil, err
		}
		ep.Fence()
		ep.StartActive(activeRecheck, nil, weft.Bytes(nil))
	}
	return w, nil
}

// close ignores errors, which only say that the worker has closed the remotes already.
func (w *window) close() {
	if w.view != nil {
		w.view.Release()
	}
	for _, remote := range []*weft.Remote{w.remote, w.device.Load()} {
		if remote != nil {
			_ = remote.Close()
		}
	}
}
