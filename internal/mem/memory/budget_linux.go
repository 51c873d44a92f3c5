package memory

// The Go runtime ends the program when it cannot map memory. So whatever weft maps
// is counted against the system's limits on a process, and leaves room under them.

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// ErrNoRoom is why something is not mapped. There is always a slower way to the same bytes.
var ErrNoRoom = errors.New("it would take too many of the process's mappings, or too much of its address space")

// A span in the middle of an area cuts that in two.
const mappingsPerSpan = 2

// shares says for each use how many sixteenths of the system's limit on mappings it may
// take, and what part of the free address space. A segment fails if it finds none of that.
var shares = [...]struct{ sixteenths, spaceDivisor int64 }{
	forSegment: {6, 0},
	ForAccess:  {4, 2},
	ForMessage: {1, 8},
	ForRing:    {10, 2},
}

// allSixteenths bounds the mappings of all uses together.
const allSixteenths = 14

var budget struct {
	sync.Mutex
	mappings int64
	taken    [len(shares)]struct{ mappings, bytes int64 }
}

// Claim counts a mapping of size bytes that is about to be made, or returns [ErrNoRoom].
func (u Use) Claim(size int) error {
	free, share := freeSpace(), shares[u]
	budget.Lock()
	defer budget.Unlock()
	t := &budget.taken[u]
	if t.mappings+u.mappings() > maxMappings()/16*share.sixteenths ||
		budget.mappings+u.mappings() > maxMappings()/16*allSixteenths ||
		share.spaceDivisor > 0 && t.bytes+int64(size) > (free+t.bytes)/share.spaceDivisor {
		return ErrNoRoom
	}
	budget.mappings += u.mappings()
	t.mappings += u.mappings()
	t.bytes += int64(size)
	return nil
}

// Return undoes Claim.
func (u Use) Return(size int) {
	budget.Lock()
	defer budget.Unlock()
	budget.mappings -= u.mappings()
	budget.taken[u].mappings -= u.mappings()
	budget.taken[u].bytes -= int64(size)
}

func (u Use) mappings() int64 {
	if u == ForRing {
		return 1
	}
	return mappingsPerSpan
}

// scanFile leaves the values as they are if the file cannot be read.
func scanFile(path string, values ...any) { // any is what fmt.Sscan takes
	if text, err := os.ReadFile(path); err == nil {
		_, _ = fmt.Sscan(string(text), values...)
	}
}

var maxMappings = sync.OnceValue(func() int64 {
	limit := int64(65530)
	scanFile("/proc/sys/vm/max_map_count", &limit)
	return limit
})

// strictCommit reports whether the system counts even untouched zeros as memory.
var strictCommit = sync.OnceValue(func() bool {
	var mode int
	scanFile("/proc/sys/vm/overcommit_memory", &mode)
	return mode == 2
})

// reachableSpace is the address space below the place where the system starts to map.
var reachableSpace = sync.OnceValue(func() int64 {
	probe, err := reserve(page)
	if err != nil {
		return maxKept
	}
	defer unmap(probe)
	return int64(Address(probe))
})

func limitOf(resource int) int64 {
	limit := unix.Rlimit{Cur: math.MaxInt64}
	_ = unix.Getrlimit(resource, &limit)
	return int64(min(limit.Cur, math.MaxInt64))
}

func spaceIsScarce() bool {
	return min(limitOf(unix.RLIMIT_AS), limitOf(unix.RLIMIT_DATA)) < math.MaxInt64 || strictCommit()
}

// freeSpace returns how much more the process can map. Without a limit, that is half of all.
func freeSpace() int64 {
	free, all, data := reachableSpace()/2, limitOf(unix.RLIMIT_AS), limitOf(unix.RLIMIT_DATA)
	if min(all, data) >= free {
		return free
	}
	var mapped, private, other int64 // in pages
	scanFile("/proc/self/statm", &mapped, &other, &other, &other, &other, &private)
	return min(all-mapped*int64(page), data-private*int64(page))
}
