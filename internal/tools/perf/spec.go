// Package perf measures weft between two processes, through its public API.
//
// A driver process starts each operation and keeps the time; a responder plays
// the other side. Each test does the work of its namesake in UCX's
// ucx_perftest, so that the figures can be compared. A program that uses this
// package must call child.Main first.
package perf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

// A Test names a kind of work.
type Test string

// The tests. Their names are part of the command's output.
const (
	Latency       Test = "latency"
	ActiveLatency Test = "active-latency"
	Rate          Test = "rate"
	Bandwidth     Test = "bandwidth"
	PutRate       Test = "put-rate"
	PutBandwidth  Test = "put-bandwidth"
	GetBandwidth  Test = "get-bandwidth"
	Pages         Test = "pages"
	FetchAdd      Test = "fetch-add"
	Call          Test = "call"
	Idle          Test = "idle"
)

// Memory says where a test's buffers live.
type Memory string

// The kinds of memory. The target of a one-sided test comes from Alloc unless
// the kind is Registered or CUDA.
const (
	Heap       Memory = "heap"
	Registered Memory = "registered" // heap memory passed to Register
	Shared     Memory = "shared"     // from Alloc
	CUDA       Memory = "cuda"       // on a GPU
)

// The values of what a Spec leaves out.
const (
	DefaultDuration      = 150 * time.Millisecond
	DefaultIdleDuration  = 2 * time.Second
	DefaultIdleEndpoints = 100
	DefaultPages         = 2000 // or fewer, if they are longer than the usual
	defaultPageSize      = 16 << 10
)

// Limits on what one run may ask of either process.
const (
	maxWindow        = 1024
	maxGoroutines    = 4096
	maxIdleEndpoints = 10_000
	maxPages         = 1 << 20
	maxBufferBytes   = 8 << 30
)

const (
	// streamWindow is how many operations a streaming test keeps unfinished.
	streamWindow = 32
	// verifyBytes bounds the buffers that verifying gives to a window.
	verifyBytes = 64 << 20
	// maxInline is the longest message that arrives whole on every transport, as an inline handler needs.
	maxInline = 1 << 10
	cacheLine = 64
)

// A Spec describes one run. Only Test and Size have no default.
type Spec struct {
	Test          Test
	Size          int           // bytes an operation; see Test.Sized
	Duration      time.Duration // of measuring, without the warm-up
	Memory        Memory
	Fresh         bool // rewrite the buffer before each send or put
	Read          bool // read every cache line of each message of a stream, once it has arrived
	Window        int  // how many operations a stream keeps unfinished; default 32
	Verify        bool // check every byte that arrives
	DeviceAtomics bool // FetchAdd has the RDMA device do it
	WaitAll       bool // A stream of messages starts a whole window, and ends it with WaitAll.
	NoMore        bool // stream without the More flag
	Inline        bool // give the handlers of ActiveLatency and Call to HandleInline
	Goroutines    int  // on each side, all on one endpoint; for Call, the callers
	IdleEndpoints int  // further endpoints between the two workers
	Bulk          int  // if positive, messages of this size flow on the endpoint meanwhile

	// These are for Pages, whose operation is one page.
	Pages      int  // in each transfer
	Get        bool // instead of put
	Lease      bool // each transfer has one
	Contiguous bool // the pages lie together, on both sides
	Calls      bool // small calls are made meanwhile, and give the percentiles

	// Pause, if positive, is the least time between the round trips of Latency.
	// Without one they crowd out other work, and few of them ever meet it.
	Pause time.Duration
}

// A Result holds the figures of one run. Its JSON is the command's output: add
// to it, but change nothing. Figures that do not apply are zero.
type Result struct {
	Test          Test   `json:"test"`
	Transport     string `json:"transport"`
	Size          int    `json:"size"`
	Memory        Memory `json:"memory"`
	Goroutines    int    `json:"goroutines"`
	IdleEndpoints int    `json:"idle_endpoints"`
	Pages         int    `json:"pages,omitempty"` // in each transfer
	TLS           bool   `json:"tls,omitempty"`   // the traffic was encrypted, and not only the handshake

	Operations     int64   `json:"operations"` // a round trip counts as two messages
	Seconds        float64 `json:"seconds"`
	MeanNanos      float64 `json:"mean_nanos"` // for one operation of one goroutine
	OpsPerSecond   float64 `json:"ops_per_second"`
	BytesPerSecond float64 `json:"bytes_per_second"`

	P50Nanos  float64 `json:"p50_nanos,omitempty"`
	P99Nanos  float64 `json:"p99_nanos,omitempty"`
	P999Nanos float64 `json:"p999_nanos,omitempty"`

	// These count what the driver did, warm-up included.
	AllocationsPerOp float64           `json:"allocations_per_op"`
	Protocols        map[string]uint64 `json:"protocols,omitempty"` // uses of each

	BulkBytesPerSecond float64 `json:"bulk_bytes_per_second,omitempty"`

	// CUDA memory gives these, for the driver's own copies of as many bytes.
	PinnedBytesPerSecond float64 `json:"pinned_bytes_per_second,omitempty"` // to or from pinned memory, whichever is slower
	DeviceBytesPerSecond float64 `json:"device_bytes_per_second,omitempty"` // within the GPU

	// An endpoint with several lanes or Reconnect gives these, warm-up included.
	Lanes        []weft.Lane `json:"lanes,omitempty"`
	LaneFailures uint64      `json:"lane_failures,omitempty"`

	// Idle gives these, each for whichever process did worse.
	CoreShare     float64 `json:"core_share,omitempty"`     // 1 is a whole core
	ResidentBytes float64 `json:"resident_bytes,omitempty"` // for each idle endpoint
}

// Protocol returns the protocol that was used most, or "" if none was counted.
func (r Result) Protocol() string {
	var most string
	for name, uses := range r.Protocols {
		if uses > r.Protocols[most] || uses == r.Protocols[most] && name < most {
			most = name
		}
	}
	return most
}

// Tests lists every test, in the order in which to show them.
func Tests() []Test {
	tests := make([]Test, len(workloads))
	for i, w := range workloads {
		tests[i] = w.test
	}
	return tests
}

// ParseTest finds a test by its name, in any letter case.
func ParseTest(name string) (Test, error) {
	return parseName(name, "a test", Tests())
}

// ParseMemory finds a kind of memory by its name, in any letter case.
func ParseMemory(name string) (Memory, error) {
	return parseName(name, "a kind of memory", []Memory{Heap, Registered, Shared, CUDA})
}

func parseName[T ~string](name, what string, known []T) (T, error) {
	if v := T(strings.ToLower(strings.TrimSpace(name))); slices.Contains(known, v) {
		return v, nil
	}
	names := make([]string, len(known))
	for i, v := range known {
		names[i] = string(v)
	}
	return "", fmt.Errorf("%q is not %s; want one of %s", name, what, strings.Join(names, ", "))
}

// workload returns what t does, or the zero workload if t is not a test.
func (t Test) workload() workload {
	for _, w := range workloads {
		if w.test == t {
			return w
		}
	}
	return workload{}
}

// Summary says in a few words what the test does.
func (t Test) Summary() string { return t.workload().summary }

// DefaultSize returns the size at which the test is usually quoted.
func (t Test) DefaultSize() int { return t.workload().size }

// Sized reports whether the test heeds Spec.Size.
func (t Test) Sized() bool { return !t.workload().fixedSize }

// Timed reports whether the test times single operations, and so gives percentiles.
func (t Test) Timed() bool { return t.workload().timed }

// Handled reports whether the test's messages go to a handler.
func (t Test) Handled() bool { return t.workload().handle != nil }

// Check returns an error if s cannot be run.
func (s Spec) Check() error {
	_, err := s.resolve()
	return err
}

// resolve fills in the defaults and checks the result.
func (s Spec) resolve() (Spec, error) {
	var err error
	if s.Test, err = ParseTest(string(s.Test)); err != nil {
		return s, err
	}
	if s.Memory, err = ParseMemory(string(cmp.Or(s.Memory, Heap))); err != nil {
		return s, err
	}
	if !s.Test.Sized() {
		s.Size = s.Test.DefaultSize()
	}
	if s.Test == Idle {
		s.Duration = cmp.Or(s.Duration, DefaultIdleDuration)
		s.IdleEndpoints = cmp.Or(s.IdleEndpoints, DefaultIdleEndpoints)
	}
	if s.Test == Pages {
		s.Pages = cmp.Or(s.Pages, max(1, DefaultPages*defaultPageSize/max(s.Size, defaultPageSize)))
	}
	s.Duration = cmp.Or(s.Duration, DefaultDuration)
	s.Goroutines = cmp.Or(s.Goroutines, 1)
	limit := config.FormatSize(maxBufferBytes)
	switch {
	case s.Duration < 0:
		return s, fmt.Errorf("a duration of %v is negative", s.Duration)
	case s.Goroutines < 1 || s.Goroutines > maxGoroutines:
		return s, fmt.Errorf("cannot run %d goroutines; want 1 to %d", s.Goroutines, maxGoroutines)
	case s.Window < 0 || s.Window > maxWindow:
		return s, fmt.Errorf("cannot keep a window of %d operations; want 1 to %d", s.Window, maxWindow)
	case s.Goroutines > 1 && s.Test == ActiveLatency:
		return s, errors.New("active-latency takes one goroutine, since an endpoint's handlers run one at a time")
	case s.Inline && (!s.Test.Handled() || s.Size > maxInline):
		return s, fmt.Errorf("only active-latency and call have handlers to run inline, for sizes up to %s", config.FormatSize(maxInline))
	case s.IdleEndpoints < 0 || s.IdleEndpoints > maxIdleEndpoints:
		return s, fmt.Errorf("cannot open %d idle endpoints; want 0 to %d", s.IdleEndpoints, maxIdleEndpoints)
	case s.Size < 0 || int64(s.Size) > maxBufferBytes/int64(s.Goroutines):
		return s, fmt.Errorf("cannot use %d buffers of %d bytes; want at most %s in all", s.Goroutines, s.Size, limit)
	case s.Test != Pages && (s.Pages != 0 || s.Get || s.Lease):
		return s, errors.New("only pages takes a number of pages, gets them or uses a lease")
	case s.Pages < 0 || s.Pages > maxPages:
		return s, fmt.Errorf("cannot move %d pages at once; want 1 to %d", s.Pages, maxPages)
	case int64(s.poolSize()) > maxBufferBytes:
		return s, fmt.Errorf("cannot use a pool for %d pages of %d bytes; want at most %s", s.Pages, s.Size, limit)
	case s.Bulk < 0 || int64(s.Bulk) > maxBufferBytes:
		return s, fmt.Errorf("cannot send bulk messages of %d bytes; want at most %s", s.Bulk, limit)
	case s.Pause != 0 && (s.Pause < 0 || s.Test != Latency || s.Goroutines > 1):
		return s, errors.New("only latency with one goroutine takes a pause, which must be positive")
	case s.Bulk > 0 && s.Test == Idle:
		return s, errors.New("idle cannot run beside a bulk transfer")
	case s.Memory == CUDA:
		return s, s.checkGPU()
	}
	return s, nil
}

// targetMemory is the kind that one-sided operations reach.
func (s Spec) targetMemory() Memory {
	if s.Memory == Registered || s.Memory == CUDA {
		return s.Memory
	}
	return Shared
}

// stride is the distance between buffers, which share no cache line.
func (s Spec) stride() int { return (max(s.Size, 1) + cacheLine - 1) &^ (cacheLine - 1) }

// window returns how many operations a goroutine keeps unfinished, and how many
// buffers they share.
func (s Spec) window() (operations, buffers int) {
	window := cmp.Or(s.Window, streamWindow)
	switch {
	case s.Test == ActiveLatency:
		return 1, 2 // see lane.driveActive
	case !s.Test.workload().streams:
		return 1, 1
	case s.Verify:
		n := min(window, max(1, verifyBytes/s.Goroutines/s.stride()))
		return n, n
	case s.Fresh || s.Read:
		return 1, 1 // The buffer may be used only once weft has given it back.
	}
	return window, 1
}
