package shmem

import (
	"slices"
	"sync"
	"sync/atomic"
	"unsafe" // a window's memory is addressed without bounds checks

	"github.com/weft-hpc/weft"
)

// The heap is a list of segments. Every PE makes the same calls on its own, so an
// array has the same segment and offset everywhere.
type heap struct {
	segments []*segment
	size     int // of all segments
	arrays   int // allocated so far, freed or not
}

const (
	// grain keeps arrays, and a segment's bell, on cache lines of their own.
	grain = 128

	// A new segment is as large as the heap, within these bounds, unless its
	// first array needs more. Pages cost nothing until they are touched.
	minSegment = 1 << 20
	maxSegment = 256 << 20
)

// An extent is a range of a segment, in bytes.
type extent struct{ off, len int }

// A segment is one region on each PE. Its first grain holds the header.
type segment struct {
	region *weft.Region
	memory []byte
	free   []extent // in order, and never adjacent
	used   int      // beyond this, the memory has never been handed out

	keys    [][]byte
	opening sync.Mutex               // held while a window is stored
	windows []atomic.Pointer[window] // by rank; opened on first use
}

// A window is the way to one PE's copy of a segment.
type window struct {
	base   unsafe.Pointer // nil unless it is mapped here
	remote *weft.Remote   // nil for this PE's own, like ep
	ep     *weft.Endpoint
}

// A header is the start of a segment.
type header struct {
	bell bell

	// unrung is set once some PE may write to the segment without ringing its bell.
	unrung atomic.Uint32
}

func (w *window) header() *header { return (*header)(w.base) }

func (w *window) bell() *bell { return &w.header().bell }

// take finds the first room for size bytes, and zeroes them. It returns nil if there is none.
func (h *heap) take(size int) (*segment, extent) {
	for _, s := range h.segments {
		i := slices.IndexFunc(s.free, func(e extent) bool { return e.len >= size })
		if i < 0 {
			continue
		}
		e := extent{s.free[i].off, size}
		if s.free[i] = (extent{e.off + size, s.free[i].len - size}); s.free[i].len == 0 {
			s.free = slices.Delete(s.free, i, i+1)
		}
		clear(s.memory[e.off:min(e.off+size, s.used)])
		s.used = max(s.used, e.off+size)
		return s, e
	}
	return nil, extent{}
}

// give undoes take.
func (s *segment) give(e extent) {
	i, _ := slices.BinarySearchFunc(s.free, e.off, func(f extent, off int) int { return f.off - off })
	if i < len(s.free) && e.off+e.len == s.free[i].off {
		e.len += s.free[i].len
		s.free = slices.Delete(s.free, i, i+1)
	}
	if i > 0 && s.free[i-1].off+s.free[i-1].len == e.off {
		s.free[i-1].len += e.len
	} else {
		s.free = slices.Insert(s.free, i, e)
	}
}

// grow adds a segment with room for size bytes, on every PE or on none.
func (pe *PE) grow(size int) error {
	h := &pe.heap
	size = max(grain+size, min(max(h.size, minSegment), maxSegment))
	s := &segment{free: []extent{{grain, size - grain}}, used: grain, windows: make([]atomic.Pointer[window], pe.size)}
	var key []byte
	region, err := pe.worker.Alloc(size, weft.RemoteAll)
	if err == nil {
		s.region, s.memory, key = region, region.Bytes(), region.Key()
		own := &window{base: unsafe.Pointer(&s.memory[0])}
		own.bell().Store(bellQuiet)
		s.windows[pe.rank].Store(own)
	}
	if err = pe.world.agree(call{op: opGrow}, err); err == nil {
		s.keys, err = pe.world.gatherParts(call{op: opGrow}, key)
	}
	if err != nil {
		s.close()
		return err
	}
	h.segments, h.size = append(h.segments, s), h.size+size
	return nil
}

// shrink releases s if it is empty, but keeps the smallest kind for the next array.
func (h *heap) shrink(s *segment) {
	empty := len(s.free) == 1 && s.free[0].len == len(s.memory)-grain
	if empty && len(s.memory) > minSegment {
		h.segments = slices.DeleteFunc(h.segments, func(other *segment) bool { return other == s })
		h.size -= len(s.memory)
		s.close()
	}
}

// close fails only where the worker has closed all of this already.
func (s *segment) close() {
	s.opening.Lock()
	defer s.opening.Unlock()
	for rank := range s.windows {
		if w := s.windows[rank].Load(); w != nil && w.remote != nil {
			_ = w.remote.Close()
		}
	}
	if s.region != nil {
		_ = s.region.Close()
		s.region = nil
	}
}

// open returns the window on a rank's copy of s.
func (pe *PE) open(s *segment, rank int) (*window, error) {
	if w := s.windows[rank].Load(); w != nil {
		return w, nil
	}
	ep, err := pe.dial(rank)
	if err != nil {
		return nil, err
	}
	remote, err := ep.Open(pe.ctx, s.keys[rank])
	if err != nil {
		return nil, err
	}
	w := &window{remote: remote, ep: ep}
	if memory, ok := remote.Bytes(); ok && len(memory) == len(s.memory) {
		w.base = unsafe.Pointer(&memory[0])
	} else if pe.waiter.allMapped {
		// The owner would count on a ring, which operations that travel as messages do not give.
		if err := remote.Put(pe.ctx, int(unsafe.Offsetof(header{}.unrung)), bytesOf([]uint32{1})); err != nil {
			return nil, err
		}
		ep.Fence()
		ep.StartActive(activeRecheck, nil, weft.Bytes(nil))
	}
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.region == nil {
		_ = remote.Close()
		return nil, errFreed
	}
	if !s.windows[rank].CompareAndSwap(nil, w) {
		_ = remote.Close() // Another goroutine was faster.
	}
	return s.windows[rank].Load(), nil
}
