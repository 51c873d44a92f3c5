package memory

// Nothing tells when the last slice of a segment or view has gone, so its addresses
// are never handed out again here. They stay mapped, as zeros, until a terabyte of
// later ones has followed, and only then go back to the system.

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"unsafe" // mappings are placed at chosen addresses

	"golang.org/x/sys/unix"
)

const (
	// A block is what one page table covers, and the size of a huge page. Areas are
	// whole blocks, so that one which has retired keeps no page table.
	block = 2 << 20
	// Spans of up to maxPacked bytes share an area.
	maxPacked = block / 4

	// maxKept is the address space that retired areas may take, unless that is scarce.
	maxKept       = 1 << 40
	maxKeptScarce = 256 << 20

	// A program that closes views but makes little garbage gets a collection
	// after this much address space, each view counting as at least minLinger.
	maxLingering = 4 << 30
	minLinger    = 256 << 10

	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
)

// An area is address space that retires as a whole, once its spans have been given back.
type area struct {
	all   []byte
	used  int // bytes that spans have taken
	users int // its spans, and the address space for as long as it packs more into it
}

// A span is the addresses of a segment or view.
type span struct {
	bytes []byte
	area  *area
}

type addressSpace struct {
	mu        sync.Mutex
	packing   *area
	retired   [][]byte // oldest first
	kept      int64    // bytes of those
	lingering int64    // cost of the views that wait for the garbage collector
}

var space addressSpace

// take returns size bytes of private zeros, at addresses that are new.
func (a *addressSpace) take(size int) (span, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	in := a.packing
	if size > maxPacked || in == nil || size > len(in.all)-in.used {
		var err error
		if in, err = a.newArea(size); err != nil {
			return span{}, fmt.Errorf("mmap: %w", err)
		}
	}
	in.users++
	in.used += size
	return span{in.all[in.used-size : in.used : in.used], in}, nil
}

// newArea returns an area with room for a span of this size.
func (a *addressSpace) newArea(size int) (*area, error) {
	capacity := (size + block - 1) &^ (block - 1)
	if size > maxPacked && spaceIsScarce() {
		capacity = size
	}
	all, err := reserve(capacity)
	if errors.Is(err, unix.ENOMEM) {
		a.shrink(0)
		all, err = reserve(capacity)
	}
	if err != nil {
		return nil, err
	}
	in := &area{all: all}
	if size <= maxPacked {
		if a.packing != nil {
			a.leave(a.packing)
		}
		a.packing, in.users = in, 1
	}
	return in, nil
}

// reserve maps zeros that start on a block. The system works downwards, so it keeps the
// highest such place: neighbouring areas then touch, and count as one mapping.
func reserve(size int) ([]byte, error) {
	slack := block - page
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(size+slack), readWrite, anonymous)
	if err != nil {
		return nil, err
	}
	all := unsafe.Slice((*byte)(p), size+slack)
	start := slack - int((Address(all)+uint64(slack))%block)
	unmap(all[:start])
	unmap(all[start+size:])
	return all[start : start+size : start+size], nil
}

func unmap(b []byte) {
	if len(b) > 0 {
		_ = unix.MunmapPtr(unsafe.Pointer(&b[0]), uintptr(len(b))) // on failure the addresses stay taken
	}
}

func mapOver(b []byte, fd, flags int) error {
	_, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&b[0]), uintptr(len(b)), readWrite, flags|unix.MAP_FIXED)
	return err
}

// blank replaces memory by zeros in one step, and reports whether it could.
func blank(b []byte) bool { return mapOver(b, -1, anonymous) == nil }

// takeFile is take for a mapping of a file.
func (a *addressSpace) takeFile(size, fd, sharing int) (span, error) {
	s, err := a.take(size)
	if err != nil {
		return s, err
	}
	if err := mapOver(s.bytes, fd, sharing); err != nil {
		if blank(s.bytes) {
			a.giveBack(s)
		}
		return span{}, fmt.Errorf("mmap: %w", err)
	}
	return s, nil
}

// giveBack ends a span that is private zeros again.
func (a *addressSpace) giveBack(s span) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leave(s.area)
}

func (a *addressSpace) leave(in *area) {
	if in.users--; in.users == 0 {
		blank(in.all) // which frees its page tables, and what stale slices have stored
		a.retired = append(a.retired, in.all)
		a.kept += int64(len(in.all))
	}
	if a.kept > maxKeptScarce {
		a.shrink(max(keepable(), int64(len(in.all))))
	}
}

// shrink unmaps the oldest retired areas until the rest take at most limit bytes.
func (a *addressSpace) shrink(limit int64) {
	for ; a.kept > limit; a.retired = a.retired[1:] {
		a.kept -= int64(len(a.retired[0]))
		unmap(a.retired[0])
	}
}

// keepable is small where address space is scarce, since the Go heap cannot ask for it back.
func keepable() int64 {
	if spaceIsScarce() {
		return maxKeptScarce
	}
	return min(maxKept, reachableSpace()/4)
}

func lingerCost(s span) int64 { return int64(max(len(s.bytes), minLinger)) }

func (a *addressSpace) linger(s span) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.lingering
	a.lingering += lingerCost(s)
	if step := min(maxLingering, keepable()); a.lingering/step > before/step {
		go runtime.GC()
	}
}

func (a *addressSpace) collected(s span) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lingering -= lingerCost(s)
	a.leave(s.area)
}
