package rig

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"testing"
	"time"
)

// Usage is what a process holds. Outside Linux only Goroutines and Heap are filled.
type Usage struct {
	Goroutines  int
	Descriptors int
	Mappings    int // all of them; the Go runtime adds a few as it grows
	Shared      int // mappings of memory that other processes can map too

	Heap     int64 // bytes of live Go objects
	Resident int64 // bytes in memory, shared ones too
	Virtual  int64 // bytes of address space
}

// Measure collects garbage, returns free memory to the system, and counts.
func Measure() Usage {
	runtime.GC() // The first cycle only moves what pools hold to their victim caches.
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	u := count()
	u.Heap = int64(stats.HeapAlloc)
	return u
}

// count fills all but Heap. It leaves the collector alone, whose finalizers
// would close what was leaked.
func count() Usage {
	u := Usage{Goroutines: runtime.NumGoroutine()}
	if fds, err := os.ReadDir("/proc/self/fd"); err == nil {
		u.Descriptors = len(fds)
	}
	if maps, err := os.ReadFile("/proc/self/maps"); err == nil {
		for line := range strings.Lines(string(maps)) {
			u.Mappings++
			if fields := strings.Fields(line); strings.HasSuffix(fields[1], "s") {
				u.Shared++
			}
		}
	}
	if statm, err := os.ReadFile("/proc/self/statm"); err == nil {
		if _, err := fmt.Sscan(string(statm), &u.Virtual, &u.Resident); err == nil {
			u.Virtual *= int64(os.Getpagesize())
			u.Resident *= int64(os.Getpagesize())
		}
	}
	return u
}

// CheckLeaks fails the test if it ends with more goroutines, descriptors or
// shared mappings than there are now. Call it first, in a test that is not parallel.
func CheckLeaks(t testing.TB) {
	t.Helper()
	// The runtime's poller keeps descriptors from the first socket on.
	if l, err := net.Listen("tcp", "127.0.0.1:0"); err == nil {
		l.Close()
	}
	before := count()
	t.Cleanup(func() {
		var after Usage
		if t.Failed() || Eventually(10*time.Second, func() bool {
			after = count()
			return after.Goroutines <= before.Goroutines && after.Descriptors <= before.Descriptors && after.Shared <= before.Shared
		}) {
			return
		}
		t.Errorf("leak:\nbefore %+v\nafter  %+v\n%s", before, after, Stacks())
	})
}

// quiet reports whether no goroutine starts for a while. Those of a timer that
// sets itself again live too briefly for a count to see them.
func quiet() bool {
	started := []metrics.Sample{{Name: "/sched/goroutines-created:goroutines"}}
	metrics.Read(started)
	before := started[0].Value.Uint64()
	time.Sleep(50 * time.Millisecond)
	metrics.Read(started)
	return started[0].Value.Uint64() == before
}

// Stacks returns the stacks of all goroutines.
func Stacks() []byte {
	buf := make([]byte, 256<<10)
	return buf[:runtime.Stack(buf, true)]
}
