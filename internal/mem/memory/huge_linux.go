package memory

// Shared memory comes in small pages on most systems, each of which costs a fault when it is first
// touched. Asking for huge ones commits the memory, so a segment gets them only once it is being
// filled: one goroutine looks at new segments, ever more rarely, and works ahead of whoever fills one.

import (
	"errors"
	"slices"
	"sync"
	"time"
	"unsafe" // mincore has no wrapper

	"golang.org/x/sys/unix"
)

const (
	// The first block counts as being filled once firstFilled bytes of it have been touched, and a later one sooner.
	firstFilled, laterFilled = block / 4, block / 32
	// The blocks that are committed ahead are so many times those that lie behind, within these bounds.
	aheadFactor, minAhead, maxAhead = 3, 2, 32

	// The pause between looks grows by half while nothing is being filled.
	firstLook, lastLook = 50 * time.Microsecond, 2 * time.Second
	// maxWatched bounds the work of a look. The oldest segment gives way.
	maxWatched = 16
)

// A filling is a segment that is being watched.
type filling struct {
	mu   sync.Mutex // is held while blocks are made huge, so that the segment stays mapped
	rest []byte     // the whole blocks that have not been seen to; empty once the segment has been released
	done int        // how many blocks come before those
}

var watched struct {
	sync.Mutex
	all     []*filling
	running bool
	news    chan struct{}
}

// watchFilling returns nil if the span is too short to gain.
func watchFilling(s span) *filling {
	if len(s.bytes) < 2*block {
		return nil
	}
	f := &filling{rest: s.bytes[:len(s.bytes)&^(block-1)]}
	watched.Lock()
	defer watched.Unlock()
	if len(watched.all) == maxWatched {
		watched.all = slices.Delete(watched.all, 0, 1)
	}
	watched.all = append(watched.all, f)
	if !watched.running {
		watched.running, watched.news = true, make(chan struct{}, 1)
		go watch(watched.news)
	} else {
		tellWatcher()
	}
	return f
}

func tellWatcher() {
	select {
	case watched.news <- struct{}{}:
	default:
	}
}

// stop returns once nothing more is done to the segment. The filling may be nil.
func (f *filling) stop() {
	if f == nil {
		return
	}
	f.mu.Lock()
	f.rest = nil
	f.mu.Unlock()
	watched.Lock()
	defer watched.Unlock()
	watched.all = slices.DeleteFunc(watched.all, func(other *filling) bool { return other == f })
	if len(watched.all) == 0 {
		tellWatcher()
	}
}

func watch(news <-chan struct{}) {
	for pause := firstLook; ; pause += pause / 2 {
		if sleep(pause, news) {
			pause = firstLook * 2 / 3
		}
		watched.Lock()
		all := slices.Clone(watched.all)
		if len(all) == 0 || pause > lastLook {
			watched.all, watched.running = nil, false
			watched.Unlock()
			return
		}
		watched.Unlock()
		for _, f := range all {
			if f.advance() {
				pause = firstLook * 2 / 3
			}
		}
	}
}

// sleep reports whether there was news. Go's timers would make a short pause last a millisecond.
func sleep(d time.Duration, news <-chan struct{}) bool {
	if d < time.Millisecond {
		pause := unix.NsecToTimespec(int64(d))
		_ = unix.Nanosleep(&pause, nil) // A signal only makes it shorter.
		d = 0
	}
	select {
	case <-news:
		return true
	case <-time.After(d):
		return false
	}
}

// advance reports whether the next block is being filled, and then makes those ahead of it huge.
func (f *filling) advance() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	enough := laterFilled
	if f.done == 0 {
		enough = firstFilled
	}
	if len(f.rest) == 0 || resident(f.rest[:block]) < enough {
		return false
	}
	// The block that the filler is in stays as it is, since the filler would have to wait for its copy.
	blocks := min(1+min(max(aheadFactor*f.done, minAhead), maxAhead), len(f.rest)/block)
	if blocks == 1 || !makeHuge(f.rest[block:blocks*block]) {
		f.rest = nil
		return false
	}
	f.rest, f.done = f.rest[blocks*block:], f.done+blocks
	return true
}

// makeHuge reports whether it is worth trying for other blocks. It needs Linux 6.1. One call
// does all the blocks, since each call first waits for the processor of the filler.
func makeHuge(blocks []byte) bool {
	// The system leaves a block alone that has no page at all.
	for at := 0; at < len(blocks); at += block {
		if unix.Madvise(blocks[at:][:page], unix.MADV_POPULATE_READ) != nil {
			return false
		}
	}
	err := unix.Madvise(blocks, unix.MADV_COLLAPSE)
	return err == nil || errors.Is(err, unix.EAGAIN) // A fault in a block leaves that one as it is.
}

// resident returns how many bytes of a block have pages.
func resident(b []byte) (n int) {
	var pages [block / (4 << 10)]byte
	_, _, _ = unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&b[0])), block, uintptr(unsafe.Pointer(&pages))) // If it fails, none has.
	for _, state := range pages {
		n += int(state&1) * page
	}
	return n
}
