package main

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

// scalingRows compare weft under load with weft at ease, and measure what it costs when idle.
func scalingRows() []row {
	rows := coresRows()
	for _, transport := range transports {
		latency, stream := at(perf.Latency, 8).on(transport), at(perf.Rate, 8).on(transport)
		rows = append(rows,
			endpointsRow(latency, 1000),
			goroutinesRow(stream, 64), goroutinesRow(stream.unpin(), 64))
		rows = append(rows, costRows(transport)...)
	}
	return grouped("Scaling and idle cost", rows)
}

func endpointsRow(base work, n int) row {
	loaded := base
	base.IdleEndpoints, loaded.IdleEndpoints = 1, n
	return row{
		name: fmt.Sprintf("%s/%d-idle", base.name(), n), unit: nanos, target: 0.67, probed: true,
		weft: loaded.as("", base.figure), peers: []contender{base.as("1 idle endpoint", base.figure)},
	}
}

func goroutinesRow(base work, n int) row {
	loaded := base
	loaded.Goroutines = n
	return row{
		name: fmt.Sprintf("%s/%d-goroutines", base.name(), n), unit: rate, target: 0.5, probed: true,
		weft: loaded.as("", base.figure), peers: []contender{base.as("1 goroutine", base.figure)},
	}
}

func costRows(transport string) []row {
	latency := at(perf.Latency, 8).on(transport)
	long := at(perf.Idle, 0).on(transport).unpin()
	brief := long
	// The longer run takes in two rounds of keepalives.
	long.Duration, brief.Duration = config.DefaultPeerTimeout/8+time.Second/4, time.Millisecond
	return []row{
		{
			name: transport + "/idle/100-endpoints/cpu", unit: coreShare, target: 0.005, runs: 1,
			weft: long.as("", func(r perf.Result) float64 { return r.CoreShare }),
		},
		{
			// Only the first run counts, since later ones reuse its memory.
			name: transport + "/idle/memory-per-endpoint", unit: memory, target: 256 * kib, runs: 1,
			weft: brief.as("", func(r perf.Result) float64 { return r.ResidentBytes }),
		},
		{
			// The limit leaves room for what the runtime and the first operations allocate.
			name: transport + "/allocations-per-message", unit: count, target: 0.01, runs: 3,
			weft: latency.as("", func(r perf.Result) float64 { return r.AllocationsPerOp }),
		},
	}
}
