package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// A service is a Go client and its server, as a rule unpinned, since pinning triples the latency of net.Conn.
type service struct {
	Protocol  string   // a key of protocols
	Transport string   // weft's, or "" for plain TCP
	TLS       bool     // Encrypt for weft, and crypto/tls for plain TCP
	Shards    int      // zero for weft's default
	Pinned    []string // These roles are confined to the first core.
	Secret    []byte
	Address   string
	load
}

// A load is what the client does.
type load struct {
	Callers, Size int
	Connections   int // in all, for the protocols that use them in turn
	BulkCallers   int // these fetch maxValue bytes meanwhile, and do not count
	Hogs          int // These goroutines only compute meanwhile.
	PerSecond     int // if positive, each caller keeps to this pace
	Timed         bool
	Duration      time.Duration // at least
}

// An outcome is what one run of a load measured.
type outcome struct {
	PerSecond, P50Nanos, P99Nanos float64
	ServerCores                   float64
}

// A view picks a row's figure from an outcome.
type view struct {
	unit unit
	pick func(outcome, load) float64
}

var (
	byRate      = view{rate, func(o outcome, _ load) float64 { return o.PerSecond }}
	byBandwidth = view{bandwidth, func(o outcome, l load) float64 { return o.PerSecond * float64(l.Size) }}
	byP50       = view{nanos, func(o outcome, _ load) float64 { return o.P50Nanos }}
	byP99       = view{nanos, func(o outcome, _ load) float64 { return o.P99Nanos }}
	byServerCPU = view{coreShare, func(o outcome, _ load) float64 { return o.ServerCores }}
)

// A rivalry is a row in which weft runs one protocol, and plain TCP the same or another.
type rivalry struct {
	name         string
	ours, theirs string
	load         load
	view         view
	shm, tcp     float64 // targets
}

var plainNames = map[string]string{"conn": "plain", "dials": "plain", "upload": "plain", "pipelined": "pipelined", "grpc": "grpc-go"}

func (v rivalry) row(transport string, target float64, on route) row {
	ours := service{Protocol: v.ours, Transport: transport, load: v.load}
	theirs := service{Protocol: v.theirs, load: v.load}
	return row{
		name: transport + "/" + v.name, unit: v.view.unit, target: target,
		weft: ours.as("", v.view, on), peers: []contender{theirs.as(plainNames[v.theirs], v.view, on)},
	}
}

func serviceRows() []row {
	const long = 60 * time.Millisecond // for runs of few operations
	small, large := load{Callers: 64, Size: 100}, load{Callers: 64, Size: mib, Duration: long}
	lone := load{Callers: 1, Size: 100, Timed: true}
	crowded := load{Callers: 1, Size: 100, Timed: true, BulkCallers: 4, Duration: long}
	slow, brisk := lone, lone
	slow.PerSecond, slow.Duration, brisk.PerSecond = 1000, long, 10_000
	rivalries := []rivalry{
		{"calls/100B/64-callers", "calls", "pipelined", small, byRate, 3, 1},
		{"calls/100B/64-callers/beside-grpc", "calls", "grpc", small, byRate, 0, 0},
		{"calls/1MiB/64-callers", "calls", "conn", large, byBandwidth, 2.5, 1},
		{"calls/1MiB/64-callers/beside-grpc", "calls", "grpc", large, byBandwidth, 0, 0},
		{"calls/100B/1-caller/p50", "calls", "conn", lone, byP50, 0, 0},
		{"calls/100B/1-caller/p50/beside-grpc", "calls", "grpc", lone, byP50, 0, 0},
		{"calls/100B/p99-beside-1MiB", "calls", "conn", crowded, byP99, 4, 2},
		{"calls/100B/beside-a-busy-goroutine", "calls", "conn", load{Callers: 1, Size: 100, Hogs: 1, Duration: long}, byRate, 0, 0},
		{"calls/100B/1000-a-second/server-cpu", "calls", "conn", slow, byServerCPU, 0.8, 0.8},
		{"calls/100B/1000-a-second/p50", "calls", "conn", slow, byP50, 1, 1},
		{"calls/100B/10000-a-second/server-cpu", "calls", "conn", brisk, byServerCPU, 0.8, 0.8},
		{"calls/100B/10000-a-second/p50", "calls", "conn", brisk, byP50, 1, 1},
		{"streams/100B/64-callers", "conn", "conn", small, byRate, 3, 0.9},
		{"streams/1MiB/64-callers", "conn", "conn", large, byBandwidth, 2, 0.9},
		{"streams/100B/1-caller/p50", "conn", "conn", lone, byP50, 0, 0},
		{"streams/100B/new-connection/p50", "dials", "dials", lone, byP50, 0, 0},
		{"grpc/100B/64-callers", "grpc", "grpc", small, byRate, 1.1, 0.95},
	}
	var rows []row
	for _, v := range rivalries {
		rows = append(rows, v.row("shm", v.shm, loopback{}), v.row("tcp", v.tcp, loopback{}))
	}
	return append(grouped("Services", rows), tlsRows()...)
}

func networkRows() []row {
	var rows []row
	add := func(protocol, name string, size int, on link, target float64) {
		name = fmt.Sprintf("%s/%s/%s", name, config.FormatSize(int64(size)), on)
		work := load{Callers: 1, Size: size, Duration: max(60*time.Millisecond, 12*on.roundTrip)}
		rows = append(rows, rivalry{name: name, ours: protocol, theirs: "upload", load: work, view: byBandwidth}.row("tcp", target, on))
	}
	add("sends", "sends", mib, link{}, 0.9)
	add("puts", "puts", mib, link{}, 0.9)
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, 20 * time.Millisecond} {
		add("upload", "stream", mib, link{roundTrip}, 0.8)
		add("sends", "sends", 2*mib, link{roundTrip}, 0.8)
	}
	return grouped("Between network namespaces", rows)
}

func (s service) as(name string, v view, on route) contender {
	return contender{name: name, needs: on.needs(), start: func(ctx context.Context, l *lab) (trial, error) {
		run, err := s.start(ctx, l, on)
		return func(ctx context.Context) (float64, error) {
			o, err := run(ctx)
			return v.pick(o, s.load), err
		}, err
	}}
}

func (s service) start(ctx context.Context, l *lab, on route) (func(context.Context) (outcome, error), error) {
	ends, err := on.open(ctx, l)
	if err != nil {
		return nil, err
	}
	s.Secret, s.Address = []byte(rand.Text()), ends.serverIP+":0"
	if ends.everyAddress {
		s.Address = ":0"
	}
	s.Duration = cmp.Or(s.Duration, defaultDuration) * (l.duration / time.Microsecond) / (defaultDuration / time.Microsecond)
	start := func(role string, launcher []string, profileSuffix string) (*child.Process, error) {
		opts := child.Options{CPU: child.AnyCPU, Launcher: launcher}
		if slices.Contains(s.Pinned, role) {
			opts.CPU = l.cpus[0]
		}
		if l.profile != "" && s.Transport != "" {
			opts.CPUProfile = l.profile + profileSuffix
		}
		p, err := child.Start(role, opts)
		if err != nil {
			return nil, err
		}
		l.cleanup(func() { p.Close() })
		return p, p.Call(ctx, s, &s.Address)
	}
	server, err := start(serverRole, ends.server, ".responder")
	if err != nil {
		return nil, err
	}
	s.Address = ends.serverIP + s.Address[strings.LastIndex(s.Address, ":"):]
	client, err := start(clientRole, ends.client, ".driver")
	if err != nil {
		return nil, err
	}
	run := func(ctx context.Context) (o outcome, err error) {
		var before, after int64
		if err := server.Call(ctx, struct{}{}, &before); err != nil {
			return o, err
		}
		start := time.Now()
		if err := client.Call(ctx, struct{}{}, &o); err != nil {
			return o, err
		}
		elapsed := time.Since(start)
		err = server.Call(ctx, struct{}{}, &after)
		o.ServerCores = float64(after-before) / float64(elapsed)
		return o, err
	}
	// Buffers and windows grow during the first runs.
	if _, err = run(ctx); err == nil {
		_, err = run(ctx)
	}
	return run, err
}
