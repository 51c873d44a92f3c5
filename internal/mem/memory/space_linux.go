package memory

import (
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"unsafe" // mappings are placed at chosen addresses

	"golang.org/x/sys/unix"
)

// addressSpace recycles the spans of segments and views. A slice of one may be
// touched at any later time, so they are unmapped only when there are too many.
type addressSpace struct {
	mu         sync.Mutex
	retired    map[int][]retiredSpan // by capacity, oldest first
	kept       int64                 // bytes of those
	lastSerial uint64
	lingering  int64 // cost of the views that wait for the garbage collector
}

type retiredSpan struct {
	span   []byte
	serial uint64
}

var space = addressSpace{retired: make(map[int][]retiredSpan)}

const (
	// A span rests until this many of its size, or this many bytes of them, have
	// retired, so that a stale slice is unlikely to reach a new segment.
	restingSpans = 64
	restingBytes = 256 << 20

	// The address space that retired spans may take, without and with a limit on the process's.
	maxKept        = 1 << 40
	maxKeptLimited = 256 << 20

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
		if errors.Is(err, unix.ENOMEM) {
			a.shrink(0)
			p, err = unix.MmapPtr(-1, 0, nil, uintptr(capacity), readWrite, anonymous)
		}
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
	return a.popOldest(capacity)
}

func (a *addressSpace) popOldest(capacity int) []byte {
	spans := a.retired[capacity]
	if a.retired[capacity] = spans[1:]; len(spans) == 1 {
		delete(a.retired, capacity)
	}
	a.kept -= int64(capacity)
	return spans[0].span
}

func (a *addressSpace) retire(span []byte) {
	a.mu.Lock()
	a.lastSerial++
	a.kept += int64(cap(span))
	a.retired[cap(span)] = append(a.retired[cap(span)], retiredSpan{span, a.lastSerial})
	a.mu.Unlock()
	a.shrink(max(keepable(), int64(cap(span))))
}

// shrink unmaps the oldest retired spans until the rest take at most limit bytes.
func (a *addressSpace) shrink(limit int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.kept > limit {
		oldest := 0
		for capacity, spans := range a.retired {
			if oldest == 0 || spans[0].serial < a.retired[oldest][0].serial {
				oldest = capacity
			}
		}
		_ = unix.MunmapPtr(unsafe.Pointer(&a.popOldest(oldest)[0]), uintptr(oldest))
	}
}

// keepable is small under a limit, since the Go heap cannot ask for the room back.
func keepable() int64 {
	if min(limitOf(unix.RLIMIT_AS), limitOf(unix.RLIMIT_DATA)) < math.MaxInt64 {
		return maxKeptLimited
	}
	return maxKept
}

func limitOf(resource int) uint64 {
	limit := unix.Rlimit{Cur: math.MaxUint64}
	_ = unix.Getrlimit(resource, &limit)
	return limit.Cur
}

func lingerCost(span []byte) int64 { return int64(max(cap(span), minLinger)) }

func (a *addressSpace) linger(span []byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := a.lingering
	a.lingering += lingerCost(span)
	if step := min(maxLingering, keepable()); a.lingering/step > before/step {
		go runtime.GC()
	}
}

func (a *addressSpace) collected(span []byte) {
	a.mu.Lock()
	a.lingering -= lingerCost(span)
	a.mu.Unlock()
	a.retire(span)
}
