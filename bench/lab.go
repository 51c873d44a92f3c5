package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// A lab is what rows may use: programs, cores and a place for files.
type lab struct {
	peers    string // where UCX and Open MPI are installed
	dir      string // temporary
	cpus     []int  // two cores
	duration time.Duration
	profile  string // see perf.Setup.CPUProfile

	things            map[string]any // see shared; each key has a type of its own
	cleanups, closers []func()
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
	l := &lab{cpus: cpus[:2], duration: o.duration, profile: o.profile, things: map[string]any{}}
	if l.peers, err = filepath.Abs(o.peers); err != nil {
		return nil, err
	}
	var missing []string
	for _, r := range rows {
		for _, name := range r.needs() {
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

func (l *lab) close() {
	unwind(&l.closers)
	os.RemoveAll(l.dir)
}

// startAfresh ends what the rows share, which one that failed may have left in any state.
func (l *lab) startAfresh() {
	unwind(&l.closers)
	clear(l.things)
}

// atClose has f called when the last row has ended.
func (l *lab) atClose(f func()) { l.closers = append(l.closers, f) }

func unwind(stack *[]func()) {
	for _, f := range slices.Backward(*stack) {
		f()
	}
	*stack = nil
}

// shared makes a thing when a row first asks for it, and keeps it for later rows.
func shared[T any](l *lab, key string, build func() (T, error)) (T, error) {
	if thing, ok := l.things[key].(T); ok {
		return thing, nil
	}
	thing, err := build()
	if err == nil {
		l.things[key] = thing
	}
	return thing, err
}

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
