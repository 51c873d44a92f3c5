package main

import (
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

var transports = []string{"shm", "tcp"}

// sweeps gives the rows for each value of -sweep. The sizes are nil unless the user chose them.
var sweeps = map[string]func(sizes []int) []row{
	"":           allRows,
	"sizes":      sizeRows,
	"protocols":  protocolRows,
	"operations": operationRows,
	"constants":  constantRows,
	"bindings":   bindingsSweep,
	"openshmem":  openSHMEMSweep,
}

func allRows(sizes []int) []row {
	return slices.Concat(
		sizeRows(sizes),
		otherRows(),
		pagesRows(),
		shmemRows(),
		openSHMEMRows(),
		serviceRows(),
		grpcRows(),
		fileRows(),
		networkRows(),
		laneRows(),
		scalingRows(),
		crowdRows(),
		waitingRows(),
	)
}

// The sizes lie on both sides of the usual thresholds, and many are not powers of two.
var defaultSizes = map[string][]int{
	"shm": {1, 8, 100, 600, 2000, 6000, 16 * kib, 40_000, 64 * kib, 300_000, mib, 5_000_000, 16 * mib, 64 * mib},
	"tcp": {8, 600, 6000, 64 * kib, 300_000, mib, 16 * mib},
}

// sizeTargets holds the sizes at which weft should do more than keep up.
var sizeTargets = map[string]float64{
	"shm/latency/8B":     1.1,
	"tcp/latency/8B":     1.1,
	"tcp/latency/64KiB":  1.05,
	"tcp/bandwidth/1MiB": 1.1,
}

// sweep makes a row for each kind of message at each size.
func sweep(sizes []int, makeRow func(work) row) []row {
	var rows []row
	for _, transport := range transports {
		sizes := sizes
		if sizes == nil {
			sizes = defaultSizes[transport]
		}
		add := func(w work, curve string) {
			r := makeRow(w.on(transport))
			r.curve, r.size, r.group = transport+" "+curve, w.Size, "Messages on "+transport
			rows = append(rows, r)
		}
		for _, size := range sizes {
			add(at(perf.Latency, size), "latency")
		}
		for _, size := range sizes {
			// The row for the rate has 8 bytes. On tcp weft puts many short messages in
			// one write and UCX does not, so that their ratio would only show the window.
			if size != 8 && (transport == "shm" || size >= 64*kib) {
				add(at(perf.Bandwidth, size), "bandwidth")
			}
		}
		for _, size := range sizes {
			if transport == "shm" && size >= 16*kib {
				add(at(perf.Bandwidth, size).fresh(), "bandwidth, freshly written and read")
			}
		}
	}
	return rows
}

func sizeRows(sizes []int) []row {
	return sweep(sizes, func(w work) row { return w.row(max(sizeTargets[w.name()], 1)) })
}

func otherRows() []row {
	shm := func(w work, target float64) row { return w.on("shm").row(target) }
	tcp := func(w work, target float64) row { return w.on("tcp").row(target) }
	return grouped("Rates, active messages and one-sided access", []row{
		shm(at(perf.Rate, 8), 1.3),
		shm(at(perf.Rate, 8).waitAll(), 1.3),
		shm(at(perf.Rate, 200).waitAll(), 1.3),
		shm(at(perf.ActiveLatency, 8).inline(), 1.1),
		shm(at(perf.ActiveLatency, 8), 0),
		shm(at(perf.Bandwidth, mib).fromAlloc(), 1.2),
		shm(at(perf.PutRate, 8), 2),
		shm(at(perf.PutBandwidth, mib), 0.95),
		shm(at(perf.GetBandwidth, mib), 0.95),
		shm(at(perf.FetchAdd, 8), 2),
		tcp(at(perf.PutBandwidth, mib), 1.1),
		tcp(at(perf.GetBandwidth, mib), 1.1),
		tcp(at(perf.FetchAdd, 8), 1.1),
	})
}

// row sets the work beside every setting of UCX and Open MPI that could be the best at it.
func (w work) row(target float64) row {
	r := row{name: w.name(), unit: w.unit(), target: target, probed: true, weft: w.as("", w.figure)}
	tagged := w.Test == perf.Latency || w.Test == perf.Bandwidth
	mpi := order{work: string(w.Test), size: w.Size, window: w.Window}
	switch {
	case w.transport == "tcp" && w.Size < 8*kib:
		r.peers = []contender{ucxTCP.doing(w), ucxTCPLong.doing(w)}
	case w.transport == "tcp":
		r.peers = []contender{ucxTCP.doing(w), ucxTCPLong.doing(w), ucxTCPPut.doing(w)}
	case !tagged || w.Memory == perf.Shared:
		r.peers = []contender{ucxPosix.doing(w), ucxSM.doing(w)}
	case w.Fresh: // ucx_perftest cannot do this.
		mpi.work = "fresh"
		r.peers = []contender{mpiOneCopy.doing(mpi, 2, r.unit), mpiTwoCopies.doing(mpi, 2, r.unit)}
	default: // UCX with posix alone would map its buffers, which it cannot do with a program's heap.
		r.peers = []contender{mpiOneCopy.doing(mpi, 2, r.unit), mpiTwoCopies.doing(mpi, 2, r.unit), ucxSM.doing(w)}
		if w.Size <= 100 { // These are copied through its ring either way.
			r.peers = append(r.peers, ucxPosix.doing(w))
		}
	}
	return r
}

// protocolRows ask that the automatic choice be close to the best forced one, and
// closer once "weft tune" has saved a profile.
func protocolRows(sizes []int) []row {
	target := 0.8
	if s, err := config.Resolve(config.Settings{}); err == nil {
		if _, err := os.Stat(s.Profile); err == nil {
			target = 0.9
		}
	}
	return sweep(sizes, func(w work) row {
		r := row{name: w.name() + "/auto", unit: w.unit(), target: target, probed: true, weft: w.as("", w.figure)}
		for _, w.protocol = range choose.ProtocolNames() {
			r.peers = append(r.peers, contender{name: w.protocol, start: w.startForced})
		}
		return r
	})
}

// startForced returns no trial if the work's protocol cannot carry it.
func (w work) startForced(ctx context.Context, l *lab) (trial, error) {
	run, err := w.start(ctx, l)
	if err != nil {
		return nil, err
	}
	switch result, err := run(ctx); {
	case err != nil:
		return nil, err
	case result.Protocol() == "":
		return nil, fmt.Errorf("weft counted the use of no protocol in %s", w.name())
	case result.Protocol() != w.protocol:
		return nil, nil
	}
	return run.trial(w.figure), nil
}
