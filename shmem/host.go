package shmem

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"math"
	"math/bits"
	"os"
	"path"
	"strings"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
)

// This file fits a PE to what Linux says of its processes. Elsewhere the files are missing.

// fitToHost changes the settings of the PE's worker.
func (pe *PE) fitToHost(cfg *weft.Config, p plan) {
	// Silence cannot tell a PE at a breakpoint from one that is frozen for good.
	timeout, chosen := config.PeerTimeoutOf(cfg.PeerTimeout)
	switch {
	case timeout > 0 && p.InSight:
		cfg.PeerTimeout, pe.stopLimit = -1, timeout
	case timeout > 0 && p.Debugged && !chosen:
		cfg.PeerTimeout = -1
	}

	// Under a quota that is less than a core each, a PE that spins uses up the time of one that works.
	neighbours := 0
	for _, host := range p.Hosts {
		if host == p.Hosts[pe.rank] {
			neighbours++
		}
	}
	if config.SpinOf(cfg.Spin) == 0 && cpuQuota(system) < float64(neighbours) {
		cfg.Spin = -1
	}
}

// perCore pools the masks of each machine's PEs, which differ if they are pinned.
// PEs that are goroutines have no mask, and count as having a core each.
func perCore(situations []situation) []int {
	type machine struct {
		pes   int
		cores [16]uint64
	}
	byName, of := make(map[string]*machine), make([]*machine, len(situations))
	for rank, s := range situations {
		name, _, _ := strings.Cut(s.Place, "\n")
		if byName[name] == nil {
			byName[name] = new(machine)
		}
		m := byName[name]
		BitOr(m.cores[:min(len(s.Cores), len(m.cores))], s.Cores)
		m.pes++
		of[rank] = m
	}
	most := make([]int, len(of))
	for rank, m := range of {
		cores := 0
		for _, word := range m.cores {
			cores += bits.OnesCount64(word)
		}
		cores = cmp.Or(cores, m.pes)
		most[rank] = (m.pes + cores - 1) / cores
	}
	return most
}

// system is the root of the file system. Tests replace it.
var system = os.DirFS("/")

// cpuQuota returns how many cores' worth of time this process's control groups allow.
func cpuQuota(root fs.FS) float64 {
	read := func(dir, name string) string {
		text, _ := fs.ReadFile(root, path.Join("sys/fs/cgroup", dir, name)) // A missing file sets no limit.
		return string(text)
	}
	quota := math.Inf(1)
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, line, _ = strings.Cut(strings.TrimSpace(line), ":")
		controllers, dir, _ := strings.Cut(line, ":")
		if controllers != "" && !strings.Contains(","+controllers+",", ",cpu,") {
			continue
		}
		// A container sees its own group at the top, whatever its path.
		for dir, below := path.Join("/", dir), ""; dir != below; dir, below = path.Dir(dir), dir {
			limit := read(dir, "cpu.max")
			if controllers != "" {
				limit = read("cpu"+dir, "cpu.cfs_quota_us") + read("cpu"+dir, "cpu.cfs_period_us")
			}
			var allowed, period float64
			if _, err := fmt.Sscan(limit, &allowed, &period); err == nil && allowed > 0 {
				quota = min(quota, allowed/period)
			}
		}
	}
	return quota
}

// statusOf returns a field of a process's status, or nothing if it is unknown.
func statusOf(process, field string) string {
	text, _ := os.ReadFile("/proc/" + process + "/status")
	_, value, _ := bytes.Cut(text, []byte("\n"+field+":\t"))
	value, _, _ = bytes.Cut(value, []byte("\n"))
	return string(value)
}

func debugged() bool { return strings.Trim(statusOf("self", "TracerPid"), "0") != "" }

// watchForStops takes the place of the worker's PeerTimeout where the PEs can see each
// other's processes. A neighbour in the tree that a signal has stopped for so long is
// lost, but one that a debugger holds is waited for.
func (pe *PE) watchForStops() {
	if pe.stopLimit == 0 {
		return
	}
	// Counting looks rather than time spares a job that was stopped and continued as a whole.
	const looks = 6
	stopped := make(map[int]int)
	for i := range pe.tree.children {
		stopped[pe.rank*fanOut+1+i] = 0
	}
	if pe.rank > 0 {
		stopped[parentOf(pe.rank)] = 0
	}
	pe.every(pe.stopLimit/looks, func() {
		for rank := range stopped {
			stopped[rank]++
			if !strings.HasPrefix(statusOf(fmt.Sprint(pe.peers[rank].contact.PID), "State"), "T") {
				stopped[rank] = 0
			} else if stopped[rank] > looks {
				pe.fail(rank, fmt.Sprint("its process has been stopped for ", pe.stopLimit))
			}
		}
	})
}

// every calls f in the background until the job ends.
func (pe *PE) every(period time.Duration, f func()) {
	pe.background.Go(func() {
		for {
			select {
			case <-time.After(period):
				f()
			case <-pe.ctx.Done():
				return
			}
		}
	})
}
