package shmem

import (
	"slices"
	"sync"
	"sync/atomic"
	"unsafe" // a window's memory is addressed without bounds checks

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/mem/memory"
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

	addresses  [][]byte // by rank; each is a segmentAddress
	deviceKeys [][]byte // by rank, or nil unless devices do the atomics here

	opening sync.Mutex               // held while a window is stored
	windows []atomic.Pointer[window] // by rank; opened on first use
}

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
	_, err := pe.addSegment(max(grain+size, min(max(pe.heap.size, minSegment), maxSegment)), noFile)
	return err
}

const noFile = -1

// addSegment is collective. A file becomes the segment's memory, as [memory.Substitute] describes.
func (pe *PE) addSegment(size, file int) (*segment, error) {
	h := &pe.heap
	s := &segment{free: []extent{{grain, size - grain}}, used: grain, windows: make([]atomic.Pointer[window], pe.size)}
	var address segmentAddress
	region, err := pe.worker.Alloc(size, weft.RemoteAll)
	if err == nil {
		s.region, s.memory = region, region.Bytes()
		if file != noFile {
			err = memory.Substitute(s.memory, file)
		}
		address = segmentAddress{memory.Locate(s.memory), region.Key()}
		own := &window{base: unsafe.Pointer(&s.memory[0])}
		own.bell().Store(bellQuiet)
		s.windows[pe.rank].Store(own)
	}
	if err = pe.world.agree(call{op: opGrow}, err); err == nil {
		s.addresses, err = pe.world.gatherParts(call{op: opGrow}, address.encode())
	}
	if err == nil {
		err = pe.shareWithDevices(s)
	}
	if err != nil {
		s.close()
		return nil, err
	}
	h.segments, h.size = append(h.segments, s), h.size+size
	return s, nil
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

// close may be called again.
func (s *segment) close() {
	s.opening.Lock()
	defer s.opening.Unlock()
	if s.region == nil {
		return
	}
	for rank := range s.windows {
		if w := s.windows[rank].Load(); w != nil {
			w.close()
		}
	}
	_ = s.region.Close() // It fails only if the worker has closed it already.
	s.region = nil
}

// closeHeap unmaps the other PEs' segments once the job is over.
func (pe *PE) closeHeap() {
	if pe.world == nil {
		return
	}
	pe.world.mu.Lock()
	defer pe.world.mu.Unlock()
	for _, s := range pe.heap.segments {
		s.close()
	}
}
