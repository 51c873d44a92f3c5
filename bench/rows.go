package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/perf"
)

// The headings of the table.
const (
	targetsGroup    = "Targets"
	scalingGroup    = "Scaling and idle cost"
	variationsGroup = "The same targets at other sizes, with fresh data and unpinned"
	connGroup       = "Byte streams"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

var transports = []string{"shm", "tcp"}

// sweeps gives the rows for each value of -sweep.
var sweeps = map[string]func(sizes []int) []row{
	"":          func([]int) []row { return allRows() },
	"sizes":     sizeSweep,
	"protocols": protocolSweep,
}

func allRows() []row {
	return slices.Concat(
		ucxRows(targetsGroup, targets),
		shmemRows(),
		grpcRows(),
		scalingRows(),
		ucxRows(variationsGroup, variations),
		connRows(),
	)
}

// A goal is a kind of work and the ratio to UCX that weft should reach on each
// transport. Zero leaves a transport out.
type goal struct {
	work
	shm, tcp float64
}

var targets = []goal{
	{at(perf.Latency, 8), 0.9, 0.9},
	{at(perf.ActiveLatency, 8), 0.9, 0.9},
	{at(perf.Latency, kib), 0.9, 0.9},
	{at(perf.Latency, 64*kib), 0.9, 0.9},
	{at(perf.Rate, 8), 1.3, 10},
	{at(perf.Bandwidth, 64*kib), 1.4, 2},
	{at(perf.Bandwidth, mib), 1.4, 2},
	{at(perf.Bandwidth, 16*mib), 1.4, 2},
	{at(perf.Bandwidth, 64*kib).fromAlloc(), 2, 0},
	{at(perf.Bandwidth, mib).fromAlloc(), 2, 0},
	{at(perf.Bandwidth, 16*mib).fromAlloc(), 2, 0},
	{at(perf.PutRate, 8), 2, 10},
	{at(perf.PutBandwidth, mib), 1.5, 1},
	{at(perf.GetBandwidth, mib), 1.5, 2},
	{at(perf.FetchAdd, 8), 0.5, 0.9},
}

var variations = []goal{
	{at(perf.Latency, 200), 0.9, 0.9},
	{at(perf.Latency, 6000), 0.9, 0.9},
	{at(perf.Bandwidth, 300_000), 1.4, 2},
	{at(perf.Bandwidth, 5_000_000), 1.4, 2},
	{at(perf.Bandwidth, 64*kib).fresh(), 1.4, 2},
	{at(perf.Bandwidth, mib).fresh(), 1.4, 2},
	{at(perf.Bandwidth, mib).fromAlloc().fresh(), 2, 0},
	{at(perf.Latency, 8).unpin(), 0.9, 0.9},
	{at(perf.Rate, 8).unpin(), 1.3, 10},
	{at(perf.Bandwidth, mib).unpin(), 1.4, 2},
}

func ucxRows(group string, goals []goal) []row {
	var rows []row
	for i, transport := range transports {
		for _, g := range goals {
			if target := []float64{g.shm, g.tcp}[i]; target > 0 {
				r := ucxRow(g.on(transport), target)
				r.group = group
				rows = append(rows, r)
			}
		}
	}
	return rows
}

// A work is a run of weft perf, and how its processes are set up.
type work struct {
	perf.Spec
	transport, protocol string
	unpinned            bool
}

func at(test perf.Test, size int) work { return work{Spec: perf.Spec{Test: test, Size: size}} }

func (w work) on(transport string) work { w.transport = transport; return w }
func (w work) fromAlloc() work          { w.Memory = perf.Shared; return w }
func (w work) fresh() work              { w.Fresh = true; return w }
func (w work) unpin() work              { w.unpinned = true; return w }

func (w work) name() string {
	parts := []string{w.transport, string(w.Test), config.FormatSize(int64(w.Size))}
	if w.Memory == perf.Shared {
		parts = append(parts, "alloc")
	}
	if w.Fresh {
		parts = append(parts, "fresh")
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

// trial starts the work's processes, and returns a trial that picks its figure from their results.
func (w work) trial(ctx context.Context, l *lab, pick func(perf.Result) float64) (trial, error) {
	run, err := w.start(ctx, l)
	return run.trial(pick), err
}

func (run runner) trial(pick func(perf.Result) float64) trial {
	return func(ctx context.Context) (float64, error) {
		result, err := run(ctx)
		return pick(result), err
	}
}
