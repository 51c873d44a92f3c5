package main

import (
	"context"
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/perf"
)

// scalingRows compare weft under load with weft at ease, and measure what it costs when idle.
func scalingRows() []row {
	var rows []row
	for _, transport := range transports {
		latency, stream := at(perf.Latency, 8).on(transport), at(perf.Rate, 8).on(transport)
		rows = append(rows,
			endpointsRow(latency, 100), endpointsRow(latency, 1000),
			goroutinesRow(stream, 8), goroutinesRow(stream, 64), goroutinesRow(stream.unpin(), 64),
			bulkRow(latency))
		rows = append(rows, costRows(transport)...)
	}
	for i := range rows {
		rows[i].group = scalingGroup
	}
	return rows
}

func endpointsRow(base work, n int) row {
	loaded := base
	base.IdleEndpoints, loaded.IdleEndpoints = 1, n
	return row{
		name: fmt.Sprintf("%s/%d-idle", base.name(), n), peer: "1 idle endpoint", unit: nanos, target: 1.5,
		prepare: versus(loaded, base, base.figure),
	}
}

func goroutinesRow(base work, n int) row {
	loaded := base
	loaded.Goroutines = n
	return row{
		name: fmt.Sprintf("%s/%d-goroutines", base.name(), n), peer: "1 goroutine", unit: rate, target: 0.5,
		prepare: versus(loaded, base, base.figure),
	}
}

func bulkRow(base work) row {
	base.Pause, base.Duration = 200*time.Microsecond, 400*time.Millisecond
	loaded := base
	loaded.Bulk = 16 * mib
	return row{
		name: base.name() + "/p99-beside-bulk", peer: "no bulk transfer", unit: nanos, runs: 5,
		prepare: versus(loaded, base, func(r perf.Result) float64 { return r.P99Nanos }),
	}
}

// versus prepares a row in which the peer is weft too.
func versus(subject, base work, pick func(perf.Result) float64) func(context.Context, *lab) (trial, trial, error) {
	return func(ctx context.Context, l *lab) (weft, peer trial, err error) {
		if weft, err = subject.trial(ctx, l, pick); err == nil {
			peer, err = base.trial(ctx, l, pick)
		}
		return weft, peer, err
	}
}

func costRows(transport string) []row {
	alone := func(w work, pick func(perf.Result) float64) func(context.Context, *lab) (trial, trial, error) {
		return func(ctx context.Context, l *lab) (weft, peer trial, err error) {
			weft, err = w.trial(ctx, l, pick)
			return weft, nil, err
		}
	}
	long := at(perf.Idle, 0).on(transport).unpin()
	brief := long
	// The longer run takes in a round of keepalives.
	long.Duration, brief.Duration = config.DefaultPeerTimeout/4+time.Second/2, time.Millisecond
	return []row{
		{
			name: transport + "/idle/100-endpoints/cpu", unit: coreShare, target: 0.005, runs: 1,
			prepare: alone(long, func(r perf.Result) float64 { return r.CoreShare }),
		},
		{
			// Only the first run counts, since later ones reuse its memory.
			name: transport + "/idle/memory-per-endpoint", unit: memory, target: 256 * kib, runs: 1,
			prepare: alone(brief, func(r perf.Result) float64 { return r.ResidentBytes }),
		},
		{
			// The limit leaves room for what the runtime and the first operations allocate.
			name: transport + "/allocations-per-message", unit: count, target: 0.01, runs: 3,
			prepare: alone(at(perf.Latency, 8).on(transport), func(r perf.Result) float64 { return r.AllocationsPerOp }),
		},
	}
}
