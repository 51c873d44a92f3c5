package perf

import (
	"context"
	"errors"
	"math"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

const brief = 2 * time.Millisecond

func TestMain(m *testing.M) {
	child.Main()
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	os.Exit(m.Run())
}

func startPair(t *testing.T, s Setup) *Pair {
	t.Helper()
	p, err := Start(t.Context(), s)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := p.Close(); err != nil {
			t.Error(err)
		}
	})
	return p
}

func run(t *testing.T, p *Pair, spec Spec) Result {
	t.Helper()
	spec.Duration = brief
	result, err := p.Run(t.Context(), spec)
	if err != nil {
		t.Fatalf("%+v: %v", spec, err)
	}
	return result
}

func onEachTransport(t *testing.T, test func(*testing.T, *Pair, string)) {
	for _, transport := range []string{"shm", "tcp"} {
		if transport == "tcp" || runtime.GOOS == "linux" {
			t.Run(transport, func(t *testing.T) { test(t, startPair(t, Setup{Transport: transport}), transport) })
		}
	}
}

func TestEveryTestDeliversItsBytes(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *Pair, transport string) {
		for _, test := range Tests() {
			if test == Idle {
				continue
			}
			for _, spec := range []Spec{
				{Size: 8},
				{Size: 0, Verify: true},
				{Size: 13, Verify: true, Memory: Registered},
				{Size: 100_001, Verify: true},
				{Size: 100_001, Verify: true, Memory: Shared, Goroutines: 3},
				{Size: 5000, Fresh: true, NoMore: true},
			} {
				if spec.Test = test; test == ActiveLatency {
					spec.Goroutines = 1
				} else if test == Pages {
					spec.Pages = 5
				}
				r := run(t, p, spec)
				if r.Transport != transport || r.Test != test || test.Sized() && r.Size != spec.Size {
					t.Errorf("%+v gave a result for other work: %+v", spec, r)
				}
				busy := r.MeanNanos * float64(r.Operations) / float64(r.Goroutines) / 1e9
				if r.Operations <= 0 || math.Abs(busy/r.Seconds-1) > 1e-6 || r.BytesPerSecond != r.OpsPerSecond*float64(r.Size) {
					t.Errorf("%+v gave figures that disagree: %+v", spec, r)
				}
				if test.Timed() != (0 < r.P50Nanos && r.P50Nanos <= r.P99Nanos && r.P99Nanos <= r.P999Nanos) {
					t.Errorf("%+v gave wrong percentiles: %+v", spec, r)
				}
			}
		}
	})
}

func TestInlineHandlersDeliverTheirBytes(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *Pair, _ string) {
		for _, size := range []int{0, 8, maxInline} {
			run(t, p, Spec{Test: ActiveLatency, Size: size, Inline: true, Verify: true})
			run(t, p, Spec{Test: Call, Size: size, Inline: true, Verify: true, Goroutines: 64})
		}
	})
}

func TestPagesInEveryForm(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *Pair, _ string) {
		for _, spec := range []Spec{
			{Get: true}, {Contiguous: true, Verify: true}, {Lease: true, Verify: true, Goroutines: 3}, {Calls: true, Lease: true, Memory: Registered},
		} {
			spec.Test, spec.Size, spec.Pages = Pages, 5000, 40
			if r := run(t, p, spec); r.Pages != 40 || r.Operations%40 != 0 || spec.Calls != (r.P50Nanos > 0) {
				t.Errorf("%+v gave %+v", spec, r)
			}
		}
	})
}

func TestLoadBesideTheTest(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *Pair, _ string) {
		for _, n := range []int{3, 3, 5, 0} {
			if r := run(t, p, Spec{Test: Latency, Size: 8, Verify: true, IdleEndpoints: n}); r.IdleEndpoints != n {
				t.Errorf("got %d idle endpoints, want %d", r.IdleEndpoints, n)
			}
		}
		r, err := p.Run(t.Context(), Spec{Test: Latency, Size: 8, Verify: true, Bulk: 200_000, Pause: time.Millisecond})
		if paused := time.Duration(r.Operations/2) * time.Millisecond; paused > 2*DefaultDuration {
			t.Errorf("%d messages leave no room for their pauses", r.Operations)
		}
		if err != nil || r.BulkBytesPerSecond <= 0 || r.P99Nanos <= 0 {
			t.Errorf("the bulk transfer did not move: %+v, %v", r, err)
		}
	})
}

func TestIdleEndpointsTakeMemory(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("applies to Linux only")
	}
	if r := run(t, startPair(t, Setup{}), Spec{Test: Idle}); r.IdleEndpoints != DefaultIdleEndpoints || r.ResidentBytes <= 0 {
		t.Errorf("got %+v", r)
	}
}

func TestBadSpecsLeaveThePairUsable(t *testing.T) {
	p := startPair(t, Setup{})
	for want, spec := range map[string]Spec{
		"not a test":           {Test: "latent"},
		"not a kind of memory": {Test: Rate, Memory: "disk"},
		"only pages":           {Test: Rate, Lease: true},
		"cannot use a pool":    {Test: Pages, Size: 1 << 30, Pages: 5},
		"negative":             {Test: Rate, Duration: -1},
		"-1 goroutines":        {Test: Rate, Goroutines: -1},
		"takes one goroutine":  {Test: ActiveLatency, Goroutines: 2},
		"-1 idle endpoints":    {Test: Rate, IdleEndpoints: -1},
		"at most 8GiB in all":  {Test: Rate, Size: 1 << 30, Goroutines: 9},
		"handlers to run":      {Test: Rate, Inline: true},
		"for sizes up to":      {Test: Call, Inline: true, Size: maxInline + 1},
		"takes a pause":        {Test: Rate, Pause: 1},
		"beside a bulk":        {Test: Idle, Bulk: 1},
	} {
		if _, err := p.Run(t.Context(), spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", spec, err, want)
		}
	}
	run(t, p, Spec{Test: Latency})
}

// listen runs a responder until the test ends, and returns its address.
func listen(t *testing.T) string {
	address, ended := make(chan string, 1), make(chan error, 1)
	go func() { ended <- Listen(t.Context(), Setup{}, "127.0.0.1:0", func(a string) { address <- a }) }()
	select {
	case err := <-ended:
		t.Fatal(err)
		return ""
	case a := <-address:
		t.Cleanup(func() {
			if err := <-ended; !errors.Is(err, context.Canceled) {
				t.Errorf("the responder ended with %v", err)
			}
		})
		return a
	}
}

func TestResponderOutlivesItsDrivers(t *testing.T) {
	address := listen(t)

	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	ep, err := w.Dial(t.Context(), address)
	if err != nil {
		t.Fatal(err)
	}
	if err := ep.Send(t.Context(), tagBegin, []byte("hello")); err != nil {
		t.Fatal(err)
	}
	why := make([]byte, maxControl)
	if n, err := ep.Recv(t.Context(), tagFailure, why); err != nil || !strings.Contains(string(why[:n]), "not weft perf") {
		t.Fatalf("a stranger was told %q, %v", why[:n], err)
	}

	for _, test := range []Test{Bandwidth, ActiveLatency, PutRate} {
		quitter := startPair(t, Setup{Connect: address})
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		_, err := quitter.Run(ctx, Spec{Test: test, Size: test.DefaultSize(), Duration: time.Hour})
		cancel()
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a cancelled %s gave %v", test, err)
		}
		quitter.Close()
	}
	run(t, startPair(t, Setup{Connect: address}), Spec{Test: ActiveLatency, Size: 8, Verify: true})
}
