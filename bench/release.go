package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf"
)

// firstRelease is the commit that the rows here compare weft with.
const firstRelease = "f8a59ac"

// releaseRows ask that short messages pass long ones sooner than they did, at no cost to the long ones alone.
func releaseRows(transport string) []row {
	both := func(r row, pick func(perf.Result) float64, runs time.Duration, args string) row {
		args += " --transport " + transport
		today := func(ctx context.Context, l *lab) (string, error) { return l.buildGo(ctx, "", "./cmd/weft") }
		r.weft = perfCommand("", today, pick, runs, args)
		r.peers = []contender{perfCommand("the first release", buildRelease, pick, runs, args)}
		return r
	}
	return []row{
		both(row{name: transport + "/latency/8B/p99-beside-16MiB", unit: nanos, target: 5},
			func(r perf.Result) float64 { return r.P99Nanos }, 6, "latency --bulk 16MiB --pause 200us"),
		both(row{name: transport + "/bandwidth/16MiB/32-at-once", unit: bandwidth, target: 1},
			func(r perf.Result) float64 { return r.BytesPerSecond }, 2, "bandwidth --size 16MiB"),
	}
}

// perfCommand returns a contender that runs "weft perf" for as long as so many usual runs.
func perfCommand(name string, build func(context.Context, *lab) (string, error), pick func(perf.Result) float64, runs time.Duration, args string) contender {
	return contender{name: name, needs: []string{"go", "git", "tar"}, start: func(ctx context.Context, l *lab) (trial, error) {
		binary, err := build(ctx, l)
		driver, responder := l.cores(false)
		line := fmt.Sprintf("perf %s --json --duration %v --cpus %d,%d", args, runs*l.duration, driver, responder)
		return func(ctx context.Context) (float64, error) {
			out, err := output(exec.CommandContext(ctx, binary, strings.Fields(line)...))
			if err != nil {
				return 0, err
			}
			var printed struct{ Results [1]perf.Result }
			err = json.Unmarshal([]byte(out), &printed)
			return pick(printed.Results[0]), err
		}, err
	}}
}

func buildRelease(ctx context.Context, l *lab) (string, error) {
	dir := filepath.Join(l.dir, "release")
	return shared(l, dir, func() (string, error) {
		root, err := l.source(ctx)
		if err != nil {
			return "", err
		}
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return "", err
		}
		// With -trimpath, Go's cache serves a build in a new folder.
		const script = `git -C "$1" archive "$2" | tar -x --no-same-owner && go build -trimpath -buildvcs=false ./cmd/weft`
		cmd := exec.CommandContext(ctx, "sh", "-c", script, "sh", root, firstRelease)
		cmd.Dir = dir
		_, err = output(cmd)
		return filepath.Join(dir, "weft"), err
	})
}
