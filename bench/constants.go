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

// A constant has the value that turns it off, as Go, and the row in which that shows.
type constant struct{ name, off, row string }

var constants = []constant{
	{"ArrivalSpin", "3", "shm/waiting/call-every-40us"},
	{"AnswerSpin", "50 * time.Microsecond", "shm/waiting/answer-after-100us"},
	{"MaxMisses", "9", "tcp/calls/100B/1000-a-second/server-cpu"},
	{"Seldom", "1 << 30", "shm/waiting/from-the-servers-core"},
	{"MinRounds", "256", "shm/waiting/on-one-core"},
	{"MaxRounds", "16", "shm/waiting/call-every-40us"},
	{"SharedYield", "time.Hour", "shm/waiting/on-one-core"},
	{"Memory", "0", "tcp/calls/100B/beside-a-busy-goroutine"},
	{"MaxDelay", "0", "shm/latency/8B"},
	{"Tick", "20 * time.Millisecond", "shm/waiting/call-after-40"},
	{"Streak", "0", "shm/waiting/call-after-1"},
	{"StandbyTurns", "1 << 40", "shm/waiting/beside-a-waiter"},
	{"Crowd", "1 << 40", "shm/calls/1000-endpoints/at-once/2-shards"},
	{"ReadAhead", "1 << 40", "tcp/rate/8B/unpinned/64-goroutines"},
	{"HotSockets", "0", "tcp/latency/8B"},
	{"UnwatchAfter", "1 << 40", "tcp/calls/100B/1-caller/p50"},
	{"CheckEvery", "16", "shm/latency/8B/1000-idle"},
	{"CoolAfter", "1 << 40", "shm/calls/100B/1-caller/beside-200-used"},
	{"Slice", "time.Second", "tcp/waiting/1ms-sleep-beside-1MiB"},
	{"SharingLasts", "0", "tcp/pages/alloc/get/16-at-once/call"},
	{"Heavy", "1 << 40", "shm/pages/alloc/get/16-at-once/call"},
	{"Untimed", "0", "tcp/active-rate/8B"},
}

const envWithout = "_WEFT_WITHOUT"

func constantRows([]int) (rows []row) {
	all := slices.Concat(allRows(nil), operationRows(nil))
	for _, c := range constants {
		r := all[slices.IndexFunc(all, func(r row) bool { return r.name == c.row })]
		r.name, r.target, r.curve, r.runs = c.name+"/"+c.row, 0, "", 0
		r.weft.needs = append(r.weft.needs, "go")
		r.peers = []contender{r.weft.builtAs("set to "+c.off, buildTunable, envWithout+"="+c.name)}
		r.weft = r.weft.builtAs("", buildTunable)
		rows = append(rows, r)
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
