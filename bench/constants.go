package main

// The sweep of constants shows what each number in package tuning gains. Both sides of a row
// run a build in which they are variables, and the peer has one set so that it has no effect.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// A constant has the value that turns it off, as Go, and the rows in which that shows.
type constant struct {
	name, off string
	rows      string
}

var constants = []constant{
	{"Tick", "20 * time.Millisecond", "shm/calls/1ms-handler/64-callers tcp/rate/8B/unpinned/64-goroutines"},
	{"Slice", "time.Second", "shm/calls/100B/p99-beside-1MiB tcp/calls/100B/p99-beside-1MiB"},
	{"Untimed", "0", "shm/active-latency/8B shm/calls/100B/64-callers"},
	{"SharingLasts", "0", "shm/calls/100B/p99-beside-1MiB tcp/calls/100B/p99-beside-1MiB"},
	{"Heavy", "1 << 40", "shm/latency/1MiB tcp/latency/1MiB shm/calls/100B/p99-beside-1MiB"},
	{"ShortStreak", "0", "shm/calls/100B/1000-a-second/p50 tcp/calls/100B/1000-a-second/p50 tcp/calls/100B/10000-a-second/p50"},
	{"LongStreak", "0", "tcp/streams/100B/64-callers tcp/grpc/100B/64-callers shm/grpc/100B/64-callers tcp/weftgrpc/ping-pong/100B/1-caller"},
	{"StandbyTurns", "1 << 40", "shm/rate/8B/unpinned/64-goroutines tcp/streams/100B/64-callers tcp/calls/1000-endpoints/at-once/2-shards"},
	{"FairTurns", "1 << 40", "shm/rate/8B/64-goroutines shm/calls/100B/p99-beside-1MiB shm/streams/100B/64-callers"},
	{"Crowd", "1 << 40", "shm/calls/100B/64-callers shm/streams/100B/64-callers"},
	{"ReadAhead", "1 << 40", "shm/rate/8B/64-goroutines tcp/rate/8B/64-goroutines"},
	{"MinRounds", "1", "shm/latency/8B shm/any-of-8-endpoints/Recv/8-shards"},
	{"MaxRounds", "16", "shm/latency/8B shm/latency/6000B tcp/latency/8B"},
	{"SharedYield", "time.Hour", "shm/calls/100B/64-callers tcp/calls/100B/beside-a-busy-goroutine shm/calls/100B/beside-a-busy-goroutine"},
	{"ArrivalSpin", "3", "tcp/latency/8B"},
	{"AnswerSpin", "50 * time.Microsecond", "tcp/calls/100B/1000-a-second/p50 shm/calls/100B/1000-a-second/p50 shm/calls/100B/10000-a-second/p50"},
	{"HeavySpin", "150 * time.Microsecond", "tcp/latency/1MiB shm/latency/5000000B"},
	{"HogMemory", "0", "tcp/calls/100B/beside-a-busy-goroutine shm/calls/100B/beside-a-busy-goroutine"},
	{"BusyMemory", "0", "tcp/calls/1000-endpoints/at-once/8-shards shm/calls/1000-endpoints/at-once/2-shards"},
	{"MaxMisses", "9", "tcp/calls/100B/1000-a-second/server-cpu tcp/calls/100B/10000-a-second/server-cpu"},
	{"Seldom", "1 << 30", "tcp/calls/1000-endpoints/in-turn/8-shards tcp/streams/100B/1-caller/p50"},
	{"MoveOdds", "1 << 40", "shm/calls/100B/1-caller/p50 tcp/calls/100B/1-caller/p50 shm/Send/72B"},
	{"LockSpins", "0", "shm/rate/8B/unpinned/64-goroutines shm/calls/100B/64-callers"},
	{"HotSockets", "0", "tcp/latency/8B tcp/any-of-8-endpoints/Recv/8-shards"},
	{"CheckEvery", "16", "shm/latency/8B/1000-idle"},
	{"CoolAfter", "1 << 40", "shm/latency/8B/1000-idle shm/calls/1000-endpoints/in-turn/2-shards shm/calls/1000-endpoints/at-once/2-shards"},
	{"UnwatchAfter", "1 << 40", "tcp/latency/8B tcp/calls/100B/1-caller/p50"},
	{"MaxDelay", "0", "shm/latency/8B shm/latency/100B shm/active-latency/8B"},
	{"GiveWay", "0", "shm/calls/100B/p99-beside-1MiB shm/pages/alloc/get/16-at-once/call"},
	{"YieldsFirst", "0", "shm/grpc/100B/64-callers tcp/grpc/100B/64-callers"},
	{"Resuming", "0", "tcp/calls/100B/64-callers tcp/streams/100B/64-callers"},
}

const envWithout = "_WEFT_WITHOUT"

func constantRows([]int) (rows []row) {
	all := slices.Concat(allRows(nil), operationRows(nil))
	for _, c := range constants {
		for name := range strings.FieldsSeq(c.rows) {
			r := all[slices.IndexFunc(all, func(r row) bool { return r.name == name })]
			r.name, r.target, r.curve, r.runs = c.name+"/"+name, 0, "", 0
			r.weft.needs = append(r.weft.needs, "go")
			r.peers = []contender{r.weft.builtAs("set to "+c.off, buildTunable, envWithout+"="+c.name)}
			r.weft = r.weft.builtAs("", buildTunable)
			rows = append(rows, r)
		}
	}
	return grouped("Constants", rows)
}

// buildTunable builds this program with variables in place of the constants, once.
func buildTunable(ctx context.Context, l *lab) (string, error) {
	binary := filepath.Join(l.dir, "tunable")
	return shared(l, binary, func() (string, error) {
		root, err := l.source(ctx)
		if err != nil {
			return "", err
		}
		original, changed, overlay := filepath.Join(root, "internal/sched/tuning/tuning.go"), binary+".go", binary+".json"
		source, err := os.ReadFile(original)
		if err != nil {
			return "", err
		}
		text := strings.NewReplacer("const (", "var (", `import "time"`, `import ("os"; "time")`).Replace(string(source))
		for _, c := range constants {
			text += fmt.Sprintf("func init() { if os.Getenv(%q) == %q { %s = %s } }\n", envWithout, c.name, c.name, c.off)
		}
		replace, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
		if err := errors.Join(err, os.WriteFile(changed, []byte(text), 0o666), os.WriteFile(overlay, replace, 0o666)); err != nil {
			return "", err
		}
		_, err = output(exec.CommandContext(ctx, "go", "build", "-C", filepath.Join(root, "bench"), "-overlay", overlay, "-o", binary, "."))
		return binary, err
	})
}
