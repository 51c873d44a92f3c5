package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

// A work is a run of weft perf, and how its processes are set up.
type work struct {
	perf.Spec
	transport, protocol string
	unpinned            bool
}

// at gives a window of one to the longest messages, since a library that
// interleaves many sends of one buffer would never leave the cache.
func at(test perf.Test, size int) work {
	w := work{Spec: perf.Spec{Test: test, Size: size, Window: 1}}
	if streams := []perf.Test{perf.Rate, perf.Bandwidth, perf.PutRate, perf.PutBandwidth}; slices.Contains(streams, test) && size <= mib {
		w.Window = 32
	}
	return w
}

func (w work) on(transport string) work { w.transport = transport; return w }
func (w work) fromAlloc() work          { w.Memory = perf.Shared; return w }
func (w work) fresh() work              { w.Fresh, w.Read = true, true; return w }
func (w work) waitAll() work            { w.WaitAll = true; return w }
func (w work) inline() work             { w.Inline = true; return w }
func (w work) unpin() work              { w.unpinned = true; return w }

func (w work) name() string {
	parts := []string{w.transport, string(w.Test), config.FormatSize(int64(w.Size))}
	if w.Memory == perf.Shared {
		parts = append(parts, "alloc")
	}
	if w.Fresh {
		parts = append(parts, "fresh")
	}
	if w.WaitAll {
		parts = append(parts, "wait-all")
	}
	if w.Inline {
		parts = append(parts, "inline")
	}
	if w.unpinned {
		parts = append(parts, "unpinned")
	}
	return strings.Join(parts, "/")
}

func (w work) unit() unit {
	switch {
	case w.Test.Timed():
		return nanos
	case w.Test == perf.Rate || w.Test == perf.PutRate:
		return rate
	}
	return bandwidth
}

// figure picks from a result what the work is usually quoted by.
func (w work) figure(r perf.Result) float64 { return w.unit().of(1e9/r.OpsPerSecond, w.Size) }

// A runner makes one run in processes that are already connected.
type runner func(context.Context) (perf.Result, error)

// start connects two weft processes, which last as long as the row.
func (w work) start(ctx context.Context, l *lab) (runner, error) {
	setup := perf.Setup{Transport: w.transport, Protocol: w.protocol, CPUProfile: l.profile}
	l.profile = "" // A peer that is weft too would overwrite it.
	if !w.unpinned {
		driver, responder := l.cores(false)
		setup.CPUs = []int{driver, responder}
	}
	pair, err := perf.Start(ctx, setup)
	if err != nil {
		return nil, err
	}
	l.cleanup(func() { pair.Close() })
	w.Duration = cmp.Or(w.Duration, l.duration)
	return func(ctx context.Context) (perf.Result, error) { return pair.Run(ctx, w.Spec) }, nil
}

// as returns the work as a contender that picks its figure from each result.
func (w work) as(name string, pick func(perf.Result) float64) contender {
	return contender{name: name, start: func(ctx context.Context, l *lab) (trial, error) {
		run, err := w.start(ctx, l)
		return run.trial(pick), err
	}}
}

func (run runner) trial(pick func(perf.Result) float64) trial {
	return func(ctx context.Context) (float64, error) {
		result, err := run(ctx)
		return pick(result), err
	}
}
