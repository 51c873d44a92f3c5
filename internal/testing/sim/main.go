// Command sim runs the product in a deterministic simulator, under the workload
// and the checks of tests/model. docs/simulator.md describes it.
//
//	go run ./internal/testing/sim -seeds 1-1000
//	go run ./internal/testing/sim -seeds 77 -trace
package main

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/testing/sim/world"
)

var (
	seeds   = flag.String("seeds", "1-1000", "a seed, or the first and the last")
	only    = flag.String("only", "", "the kinds of operation and disturbance to draw from, instead of all")
	trace   = flag.Bool("trace", false, "print every event")
	cover   = flag.Float64("cover", 0, "fail if the seeds cover less than this `percentage` of the engine and of waiting")
	teeth   = flag.Bool("teeth", false, "afterwards put known faults back, one at a time, and fail unless the seeds find each")
	jobs    = flag.Int("jobs", runtime.GOMAXPROCS(0), "how many processes to run at once")
	most    = flag.Int("failures", 1, "stop after this many failures")
	keepDir = flag.String("dir", "", "build in this `folder` and keep it, such as for a debugger")
)

const (
	batchSize = 500 // seeds for one process
	lastLines = 60  // of the trace of a failure
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "sim:", err)
		os.Exit(1)
	}
}

func parseSeeds(text string) (first, last int, err error) {
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	first, err1 := strconv.Atoi(from)
	last, err2 := strconv.Atoi(to)
	if err1 != nil || err2 != nil || last < first {
		return 0, 0, fmt.Errorf("-seeds: %q is neither a number nor a range such as 1-1000", text)
	}
	return first, last, nil
}

func run() (err error) {
	first, last, err := parseSeeds(*seeds)
	switch {
	case err != nil:
		return err
	case runtime.GOOS != "linux":
		return errors.New("the simulator needs Linux")
	case flag.NArg() > 0 || *jobs < 1:
		return errors.New("it takes only flags, and at least one job; see -help")
	}
	s := simulator{dir: *keepDir, cover: *cover > 0}
	if s.dir == "" {
		if s.dir, err = os.MkdirTemp("", "weft-sim"); err != nil {
			return err
		}
		defer os.RemoveAll(s.dir)
	}
	var withFaults []fault
	if *teeth {
		withFaults = faults
	}
	if s.dir, err = filepath.Abs(s.dir); err != nil {
		return err
	}
	if s.program, err = build(s.dir, s.cover, withFaults); err != nil {
		return err
	}
	if *trace {
		cmd := s.command(first, last, "-trace")
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		return cmd.Run()
	}
	if err := s.check(first, last); err != nil || !*teeth {
		return err
	}
	return simulator{program: s.program}.bite(first, last)
}

// A simulator is a program that has been built.
type simulator struct {
	dir, program string
	cover        bool
	fault        string // the one that is put back, if any
}

func (s simulator) command(first, last int, args ...string) *exec.Cmd {
	cmd := exec.Command(s.program, append(args, "-test.run=^TestSimulation$", "-only="+*only,
		fmt.Sprint("-first=", first), fmt.Sprint("-rounds=", last-first+1))...)
	// The user's own settings would change what a seed does.
	cmd.Env = []string{"GOMAXPROCS=1", "GOGC=400", world.FaultVariable + "=" + s.fault}
	return cmd
}

// A result is what the program says about a seed that has passed.
type result struct {
	seed            int
	hash            string
	simulated, took time.Duration
}

// batch runs seeds in one process, and returns the results of those before the first failure.
func (s simulator) batch(first, last int) (passed []result) {
	var args []string
	if s.cover {
		args = append(args, fmt.Sprintf("-test.coverprofile=%s/%d.cover", s.dir, first))
	}
	out, _ := s.command(first, last, args...).Output() // The missing result tells of a failure.
	for line := range bytes.Lines(out) {
		var r result
		if _, err := fmt.Sscanf(string(line), "seed %d passed: %s %d %d", &r.seed, &r.hash, &r.simulated, &r.took); err == nil {
			passed = append(passed, r)
		}
	}
	return passed
}

// search runs seeds until enough have failed.
func (s simulator) search(first, last, enough int) (passed []result, failed []int) {
	var mu sync.Mutex
	var running sync.WaitGroup
	size := min(batchSize, (last-first) / *jobs + 1)
	for range *jobs {
		running.Go(func() {
			mu.Lock()
			defer mu.Unlock()
			for from, to := 0, -1; len(failed) < enough && (from <= to || first <= last); {
				if from > to {
					from, to, first = first, min(first+size-1, last), first+size
				}
				mu.Unlock()
				results := s.batch(from, to)
				mu.Lock()
				passed, from = append(passed, results...), from+len(results)
				if from <= to {
					failed, from = append(failed, from), from+1
				}
			}
		})
	}
	running.Wait()
	return passed, failed
}

func (s simulator) check(first, last int) error {
	passed, failed := s.search(first, last, *most)
	for _, seed := range failed {
		s.explain(seed)
	}
	if len(failed) > 0 {
		return fmt.Errorf("%d seeds passed, and these failed: %v", len(passed), failed)
	}
	var all, slow result
	for i, r := range passed {
		all.simulated, all.took = all.simulated+r.simulated, all.took+r.took
		if r.simulated > 5*time.Second {
			slow.simulated, slow.took = slow.simulated+r.simulated, slow.took+r.took
		}
		if i%100 != 99 {
			continue
		}
		alone := simulator{program: s.program}.batch(r.seed, r.seed)
		if len(alone) == 0 || alone[0].hash != r.hash {
			return fmt.Errorf("seed %d ran differently in a process of its own", r.seed)
		}
	}
	fmt.Printf("%d seeds passed: %v simulated in %v", len(passed), all.simulated.Round(time.Millisecond), all.took.Round(time.Millisecond))
	if slow.took > 0 {
		fmt.Printf("; those with timeouts ran at %d times real time", slow.simulated/slow.took)
	}
	fmt.Println()
	if s.cover {
		return checkCoverage(s.dir, *cover)
	}
	return nil
}

// idling matches what goes on while the nodes wait in vain.
var idling = regexp.MustCompile(`^$|Keepalive|goes cold|flushes|/lane\d|\(\*Loop\)\.watch|(sleeps|wakes|ends) +model\.`)

// explain runs a seed that has failed once more, and prints the end of its trace.
func (s simulator) explain(seed int) {
	out, err := s.command(seed, seed, "-trace").CombinedOutput()
	if err == nil {
		fmt.Printf("seed %d failed, but passes in a process of its own\n", seed)
		return
	}
	events, failure, found := strings.Cut(string(out), fmt.Sprintf("seed %d failed", seed))
	if !found {
		events, failure = "", ": the program crashed\n"+events[max(0, len(events)-8000):]
	}
	lines := strings.SplitAfter(events, "\n")
	end := len(lines)
	for end > 0 && idling.MatchString(lines[end-1]) {
		end--
	}
	fmt.Print(strings.Join(lines[max(0, end-lastLines):end], ""))
	fmt.Printf("(and %d lines of idling)\nseed %d failed%s", max(0, len(lines)-end-1), seed, failure)
	fmt.Printf("For the whole trace: go run ./internal/testing/sim -trace -seeds %d -only=%s\n\n", seed, *only)
}
