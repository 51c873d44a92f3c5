package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/perf/child"
)

// settleTime lets one run's processes stop spinning and tidy up before the next starts.
const settleTime = 10 * time.Millisecond

// A row compares weft with a peer at one kind of work.
type row struct {
	name   string
	peer   string // "" if weft is measured alone
	unit   unit
	target float64  // for weft's figure over the peer's, or for its figure alone; 0: none
	needs  []string // programs
	runs   int      // if positive, the most pairs that are worth their time
	group  string   // the heading over it; default targetsGroup
	curve  string   // in a sweep, the chart on which it is a point at size
	size   int

	// prepare starts what the runs share. If there is no peer, its trial is nil.
	prepare func(context.Context, *lab) (weft, peer trial, err error)
}

// A trial makes one short run and returns its figure.
type trial func(context.Context) (float64, error)

// A lab is what rows may use: programs, cores and a place for files.
type lab struct {
	peers    string // where UCX and Open MPI are installed
	dir      string // temporary
	cpus     []int  // two cores
	duration time.Duration
	profile  string // see perf.Setup.CPUProfile

	note     string // a remark on the current row
	cleanups []func()
}

func defaultPeers() string {
	cache, _ := os.UserCacheDir() // Without one, the path is relative and the advice still holds.
	return filepath.Join(cache, "weft", "peers")
}

// newLab checks that the rows can run here. It installs nothing.
func newLab(o options, rows []row) (*lab, error) {
	cpus, err := child.CPUs()
	if err != nil {
		return nil, err
	}
	if len(cpus) < 2 {
		return nil, fmt.Errorf("the benchmarks need two cores, and this process may use only %v", cpus)
	}
	l := &lab{cpus: cpus[:2], duration: o.duration, profile: o.profile}
	if l.peers, err = filepath.Abs(o.peers); err != nil {
		return nil, err
	}
	var missing []string
	for _, r := range rows {
		for _, name := range r.needs {
			if _, err := exec.LookPath(l.tool(name)); err != nil && !slices.Contains(missing, name) {
				missing = append(missing, name)
			}
		}
	}
	if missing != nil {
		return nil, fmt.Errorf(`cannot find %s. To install UCX and Open MPI, run

	micromamba create -y -p %s -c conda-forge ucx=1.22.0 openmpi=5.0.11

Other programs must be on PATH. -peers names another installation, and -rows and -skip choose rows`,
			strings.Join(missing, ", "), l.peers)
	}
	l.dir, err = os.MkdirTemp("", "weft-bench-")
	return l, err
}

func (l *lab) close() { os.RemoveAll(l.dir) }

// tool returns the path of a peer's program, or its bare name if PATH must supply it.
func (l *lab) tool(name string) string {
	if path, err := exec.LookPath(filepath.Join(l.peers, "bin", name)); err == nil {
		return path
	}
	return name
}

// cleanup has f called when the current row ends.
func (l *lab) cleanup(f func()) { l.cleanups = append(l.cleanups, f) }

// cores returns where the side that keeps the time runs, and where the other does.
func (l *lab) cores(unpinned bool) (driver, responder int) {
	if unpinned {
		return child.AnyCPU, child.AnyCPU
	}
	return l.cpus[1], l.cpus[0]
}

// measure alternates runs of weft and the peer. A virtual machine moves its
// cores within seconds, so only runs that are neighbours in time can be compared.
func (l *lab) measure(ctx context.Context, r row, pairs int) (result, error) {
	defer func() {
		for _, f := range slices.Backward(l.cleanups) {
			f()
		}
		l.cleanups, l.note = nil, ""
	}()
	res := newResult(r)
	weft, peer, err := r.prepare(ctx, l)
	if err != nil {
		return res, err
	}
	if r.runs > 0 {
		pairs = min(pairs, r.runs)
	}
	var ours, theirs []float64
	for range pairs {
		if ours, err = addRun(ctx, ours, weft); err != nil {
			return res, fmt.Errorf("weft: %w", err)
		}
		if theirs, err = addRun(ctx, theirs, peer); err != nil {
			return res, fmt.Errorf("%s: %w", r.peer, err)
		}
	}
	res.Note = l.note
	return res, res.summarize(ours, theirs)
}

func addRun(ctx context.Context, figures []float64, run trial) ([]float64, error) {
	if run == nil {
		return nil, nil
	}
	time.Sleep(settleTime)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	figure, err := run(ctx)
	return append(figures, figure), err
}
