// Package instructions holds the short paths to the instruction counts in
// counts.json, which may exceed the release's only by an allowance. Unlike times, counts do
// not depend on what else the machine is doing.
//
//	go test -v ./tests/instructions -callgrind   # check
//	go test -v ./tests/instructions -record      # after a change that was meant
package instructions

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/testing/testbed/released"
)

var (
	callgrind = flag.Bool("callgrind", false, "count instructions, which needs valgrind")
	record    = flag.Bool("record", false, "count instructions and rewrite "+countsFile)
)

const (
	clockFile  = "../../internal/sched/progress/clock.go"
	countsFile = "counts.json"
	tolerance  = 0.03
	batches    = 60
	operations = 256 // in a batch
)

// allowance is how many times the release's count a path may take. A handler pays for
// surviving a panic and for sharing its wait loop with other conditions, and a call for being counted by id.
var allowance = map[string]float64{"tagged": 1.05, "active": 1.15, "call": 1.1, "put": 1.05, "fetch-add": 1.05}

// counts are the instructions of one operation, at both of its ends. Those of "active" come out
// about 40 higher in some runs than in others, in the release too, so record the middle of the two.
type counts struct {
	Today   float64 `json:"today"`
	Release float64 `json:"release"`
}

func TestShortPaths(t *testing.T) {
	if !*callgrind && !*record {
		t.Skip("runs with -callgrind")
	}
	rig.NeedLinux(t)
	rig.NeedTool(t, "valgrind")
	released.Need(t)
	t.Setenv("CGO_ENABLED", "0")
	dir := t.TempDir()
	release, err := released.Build(dir, "paths", []string{"paths/main.go"}, "build", "-overlay", slowClock(t, filepath.Join(dir, "internal/progress/clock.go")))
	testbed.Check(t, err)
	today := filepath.Join(t.TempDir(), "paths")
	run(t, exec.Command("go", "build", "-trimpath", "-overlay", slowClock(t, clockFile), "-o", today, "./paths"))

	var recorded map[string]counts
	text, err := os.ReadFile(countsFile)
	testbed.Check(t, err)
	testbed.Check(t, json.Unmarshal(text, &recorded))
	scale := 1.0
	for _, path := range []string{"tagged", "active", "call", "put", "fetch-add"} {
		got := counts{count(t, today, path), count(t, release, path)}
		t.Logf("%-9s %6.0f instructions; the release takes %.0f", path, got.Today, got.Release)
		if *record {
			recorded[path] = got
		}
		was := recorded[path]
		if was.Today > allowance[path]*was.Release || was.Today == 0 {
			t.Errorf("%s: %.0f instructions are not a count within the release's %.0f", path, was.Today, was.Release)
		}
		// Another compiler or processor changes the release's count as well. Its first is the steadiest.
		if path == "tagged" {
			scale = got.Release / was.Release
		}
		if want := was.Today * scale; math.Abs(got.Today-want) > tolerance*want {
			t.Errorf("%s takes %.0f instructions, not %.0f. If that is meant, run this test with -record.", path, got.Today, want)
		}
	}
	if *record && !t.Failed() {
		text, err := json.MarshalIndent(recorded, "", "\t")
		testbed.Check(t, err)
		testbed.Check(t, os.WriteFile(countsFile, append(text, '\n'), 0o644))
	}
}

// slowClock returns an overlay that slows the engine's clock by more than callgrind
// slows the program. Otherwise every message would outlast a time slice, and be
// charged with the work that is due once in a thousand.
func slowClock(t *testing.T, replaced string) string {
	const file, normal = clockFile, "const slowdown = 1"
	source, err := os.ReadFile(file)
	testbed.Check(t, err)
	if !bytes.Contains(source, []byte(normal)) {
		t.Fatalf("%s lacks %q", file, normal)
	}
	slowed, overlay := filepath.Join(t.TempDir(), "clock.go"), filepath.Join(t.TempDir(), "overlay.json")
	testbed.Check(t, os.WriteFile(slowed, bytes.Replace(source, []byte(normal), []byte("const slowdown = 1000"), 1), 0o644))
	text, err := json.Marshal(map[string]map[string]string{"Replace": {replaced: slowed}})
	testbed.Check(t, err)
	testbed.Check(t, os.WriteFile(overlay, text, 0o644))
	return overlay
}

// count returns the instructions, on all threads, of one operation in a batch
// that nothing disturbed. Timers and the scheduler only ever add to a batch.
func count(t *testing.T, program, path string) float64 {
	out := filepath.Join(t.TempDir(), "counts")
	cmd := exec.Command("valgrind", "--tool=callgrind", "--dump-before=main.endBatch", "--combine-dumps=yes",
		"--callgrind-out-file="+out, program, path, strconv.Itoa(batches), strconv.Itoa(operations))
	// Callgrind cannot follow Go's preemption signals. No setting or profile of the user's may count.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GOMAXPROCS=1", "GOGC=off", "GODEBUG=asyncpreemptoff=1"}
	run(t, cmd)
	text, err := os.ReadFile(out)
	testbed.Check(t, err)
	var totals []int
	for line := range strings.Lines(string(text)) {
		var n int
		if strings.HasPrefix(line, "totals:") {
			_, err := fmt.Sscanf(line, "totals: %d", &n)
			testbed.Check(t, err)
			totals = append(totals, n)
		}
	}
	if len(totals) != batches+1 {
		t.Fatalf("callgrind wrote %d counts for %d batches", len(totals), batches)
	}
	totals = totals[1:batches] // without the program's start and end
	slices.Sort(totals)
	return math.Round(float64(totals[len(totals)/10]) / operations)
}

func run(t *testing.T, cmd *exec.Cmd) {
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}
