package memory

import (
	"fmt"
	"runtime"
	"sync"
	"unsafe" // mappings are placed at chosen addresses

	"golang.org/x/sys/unix"
)

// addressSpace recycles the spans of segments and views. They are never
// unmapped, because a slice of one may be touched at any later time.
type addressSpace struct {
	mu        sync.Mutex
	retired   map[int][][]byte // by capacity, oldest first
	lingering int64            // cost of the views that wait for the garbage collector
}

var space = addressSpace{retired: make(map[int][][]byte)}

const (
	// A span rests until this many of its size, or this many bytes of them, have
	// retired, so that a stale slice is unlikely to reach a new segment.
	restingSpans = 64
	restingBytes = 256 << 20

	// A program that closes views but makes little garbage gets a collection
	// after this much address space, each view counting as at least minLinger.
	maxLingering = 4 << 30
	minLinger    = 256 << 10

	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
)

// take maps size bytes of a file, or of zeros if fd is negative.
func (a *addressSpace) take(size, fd, sharing int) ([]byte, error) {
	capacity := Rounded(size/page*16) / 16 * page
	span := a.rested(capacity)
	if span == nil {
		p, err := unix.MmapPtr(-1, 0, nil, uintptr(capacity), readWrite, anonymous)
		if err != nil {
			return nil, fmt.Errorf("mmap: %w", err)
		}
		span = unsafe.Slice((*byte)(p), capacity)
	}
	span = span[:size]
	if fd < 0 {
		sharing = anonymous
	}
	if err := mapOver(span, fd, sharing); err != nil {
		if blank(span) {
			a.retire(span)
		}
		return nil, fmt.Errorf("mmap: %w", err)
	}
	return span, nil
}

func mapOver(span []byte, fd, flags int) error {
	_, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&span[0]), uintptr(len(span)), readWrite, flags|unix.MAP_FIXED)
	return err
}

// blank replaces a span by zeros in one step, and reports whether it could.
func blank(span []byte) bool { return mapOver(span, -1, anonymous) == nil }

func (a *addressSpace) rested(capacity int) []byte {
	a.mu.Lock()
	defer a.mu.Unlock()
	spans := a.retired[capacity]
	if len(spans) < restingSpans && (len(spans) < 2 || len(spans)*capacity < restingBytes) {
		return nil
	}
	a.retired[capacity] = spans[1:]
	return spans[0]
}

func (a *addressSpace) retire(span []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.retired[cap(span)] = append(a.retired[cap(span)], span)
}

func lingerCost(span []byte) int64 { return int64(max(cap(span), minLinger)) }

func (a *addressSpace) linger(span []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.lingering
	a.lingering += lingerCost(span)
	if a.lingering/maxLingering > before/maxLingering {
		go runtime.GC()
	}
}

func (a *addressSpace) collected(span []byte) {
	a.mu.Lock()
	a.lingering -= lingerCost(span)
	a.mu.Unlock()
	a.retire(span)
}
