package shmem

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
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

	// The collectives of other teams read these without the world's lock.
	listed atomic.Pointer[[]*segment] // a copy of segments
	made   atomic.Int64               // the id of the last segment, stored after listed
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
	id     int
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
	s.id = int(h.made.Load()) + 1
	h.segments, h.size = append(h.segments, s), h.size+size
	h.list()
	h.made.Store(int64(s.id))
	return s, nil
}

func (h *heap) list() { h.listed.Store(new(slices.Clone(h.segments))) }

func (h *heap) all() []*segment {
	if listed := h.listed.Load(); listed != nil {
		return *listed
	}
	return nil
}

// locate returns the id of the segment in which data lies, or 0, and the offset there.
func (h *heap) locate(data []byte) (id, offset int) {
	for _, s := range h.all() {
		if memory.Contains(s.memory, data) {
			return s.id, int(memory.Address(data) - memory.Address(s.memory))
		}
	}
	return 0, 0
}

// awaitSegment returns a segment that another PE has, or nil if it has been freed.
// Another goroutine of this PE may be at the last step of adding it.
func (pe *PE) awaitSegment(id int) *segment {
	for pe.heap.made.Load() < int64(id) && pe.err() == nil {
		time.Sleep(firstSleep)
	}
	for _, s := range pe.heap.all() {
		if s.id == id {
			return s
		}
	}
	return nil
}

// shrink releases s if it is empty, but keeps the smallest kind for the next array.
func (h *heap) shrink(s *segment) {
	empty := len(s.free) == 1 && s.free[0].len == len(s.memory)-grain
	if empty && len(s.memory) > minSegment {
		h.segments = slices.DeleteFunc(h.segments, func(other *segment) bool { return other == s })
		h.size -= len(s.memory)
		h.list()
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
