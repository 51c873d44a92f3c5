package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/engine"
	"github.com/weft-hpc/weft/internal/perf"
)

// sweepSizes lie on both sides of the usual thresholds, and are mostly not powers of two.
var sweepSizes = []int{
	1, 8, 40, 100, 250, 600, 1500, 4096, 6000, 10_000, 20_000, 40_000, 64 * kib, 150_000, 400_000, mib, 3_000_000, 16 * mib,
}

// sweep makes a row for the latency and the bandwidth at each size.
func sweep(transport string, sizes []int, makeRow func(work) row) []row {
	var rows []row
	for _, test := range []perf.Test{perf.Latency, perf.Bandwidth} {
		for _, size := range sizes {
			r := makeRow(at(test, size).on(transport))
			r.curve, r.size = fmt.Sprintf("%s %s", transport, test), size
			r.group = fmt.Sprintf("%s beside %s", r.curve, r.peer)
			rows = append(rows, r)
		}
	}
	return rows
}

// sizeSweep asks that no size on shm be slower than UCX.
func sizeSweep(sizes []int) []row {
	return sweep("shm", sizes, func(w work) row { return ucxRow(w, 1) })
}

// protocolSweep asks that the automatic choice be close to the best forced one,
// and closer once "weft tune" has saved a profile.
func protocolSweep(sizes []int) []row {
	slack := 1.25
	if s, err := config.Resolve(config.Settings{}); err == nil {
		if _, err := os.Stat(s.Profile); err == nil {
			slack = 1.1
		}
	}
	var rows []row
	for _, transport := range transports {
		rows = append(rows, sweep(transport, sizes, func(w work) row {
			r := row{name: w.name() + "/auto", peer: "the best forced protocol", unit: w.unit(), target: slack}
			if r.unit.moreIsBetter() {
				r.target = 1 / slack
			}
			r.prepare = func(ctx context.Context, l *lab) (trial, trial, error) { return prepareRivals(ctx, l, w) }
			return r
		})...)
	}
	return rows
}

// prepareRivals finds the automatic choice's strongest rival. The pairs then
// measure that one afresh, since the best of several noisy figures flatters its owner.
func prepareRivals(ctx context.Context, l *lab, w work) (automatic, rival trial, err error) {
	w.Duration = max(l.duration/3, time.Millisecond)
	auto, chosen, err := startChoice(ctx, l, w)
	if err != nil {
		return nil, nil, err
	}
	var best float64
	for _, w.protocol = range engine.ProtocolNames() {
		if w.protocol == chosen {
			continue
		}
		forced, used, err := startChoice(ctx, l, w)
		if err != nil {
			return nil, nil, err
		}
		if used != w.protocol {
			continue // It cannot carry this size.
		}
		speed, err := relativeSpeed(ctx, forced, auto)
		if err != nil {
			return nil, nil, err
		}
		if speed > best {
			best, rival, l.note = speed, forced.trial(w.figure), fmt.Sprintf("%s (auto: %s)", used, chosen)
		}
	}
	if rival == nil {
		w.protocol, l.note = chosen, chosen+", the only one"
		rival, err = w.trial(ctx, l, w.figure)
	}
	return auto.trial(w.figure), rival, err
}

// startChoice starts the work, and runs it once to learn which protocol carries it.
func startChoice(ctx context.Context, l *lab, w work) (runner, string, error) {
	run, err := w.start(ctx, l)
	if err != nil {
		return nil, "", err
	}
	result, err := run(ctx)
	if err == nil && result.Protocol() == "" {
		err = errors.New("weft counted the use of no protocol")
	}
	return run, result.Protocol(), err
}

func relativeSpeed(ctx context.Context, run, base runner) (float64, error) {
	var ratios []float64
	for range 3 {
		ours, err := run(ctx)
		if err != nil {
			return 0, err
		}
		theirs, err := base(ctx)
		if err != nil {
			return 0, err
		}
		ratios = append(ratios, ours.OpsPerSecond/theirs.OpsPerSecond)
	}
	return median(ratios), nil
}
