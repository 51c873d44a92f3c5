package main

import (
	"context"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

//go:embed peers/oshmem.c
var oshmemSource string

// wholeJob is the work that is timed from outside: starting the PEs and seeing them end.
const wholeJob = "job"

func shmemRows() []row {
	return []row{
		shmemRow("fetch-add", 2, nanos, 0.5),
		shmemRow("put-rate", 2, rate, 2),
		shmemRow("barrier", 2, nanos, 0.6),
		shmemRow("reduce", 2, nanos, 0.6),
		shmemRow("barrier", 8, nanos, 1),
		shmemRow(wholeJob, 8, nanos, 0.2),
	}
}

// shmemRow starts a new job for each run, because the PEs of one that waited for
// its next turn would spin through the other's.
func shmemRow(work string, pes int, u unit, target float64) row {
	r := row{name: fmt.Sprint("shmem/", work, "/", pes), peer: "OSHMEM", unit: u, target: target}
	r.needs = []string{"oshcc", "oshrun", "cc", "go", "taskset", "unshare", "ip"}
	r.prepare = func(ctx context.Context, l *lab) (weft, peer trial, err error) {
		if err := l.buildPEs(ctx); err != nil {
			return nil, nil, err
		}
		n := strconv.Itoa(pes)
		job := func(program string, launcher ...string) trial {
			return func(ctx context.Context) (float64, error) {
				mean, err := l.runJob(ctx, launcher, pes, filepath.Join(l.dir, program), work)
				return u.of(mean, 8), err
			}
		}
		return job("shmempe", filepath.Join(l.dir, "weft"), "run", "-n", n),
			job("oshmem", l.tool("oshrun"), "-np", n, "--allow-run-as-root", "--map-by", ":oversubscribe", "--bind-to", "none",
				"--mca", "opal_common_ucx_tls", "any", "--mca", "opal_common_ucx_devices", "any",
				"--mca", "mtl", "^ofi", "--mca", "btl", "sm,self", "-x", "UCX_TLS=sm,self"), nil
	}
	return r
}

// buildPEs builds the weft command and both sides' programs, once.
func (l *lab) buildPEs(ctx context.Context) error {
	binary := filepath.Join(l.dir, "oshmem")
	if _, err := os.Stat(binary); err == nil {
		return nil
	}
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/weft-hpc/weft").Output()
	if err != nil {
		return fmt.Errorf("find weft's source, which needs bench as the working directory: %w", err)
	}
	source := strings.TrimSpace(string(root))
	for _, args := range [][]string{
		{"go", "build", "-C", source, "-o", l.dir, "./cmd/weft"},
		{"go", "build", "-C", filepath.Join(source, "bench"), "-o", l.dir, "./shmempe"},
		{l.tool("oshcc"), "-O2", "-o", binary, "-x", "c", "-"},
	} {
		cmd := exec.CommandContext(ctx, args[0], args[1:]...)
		cmd.Env, cmd.Stdin = append(os.Environ(), "OSHMEM_CC=cc"), strings.NewReader(oshmemSource)
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", cmd, err, out)
		}
	}
	return nil
}

// runJob returns the mean time of the work in nanoseconds. The job has two cores,
// and a network namespace, since Open MPI would listen on every interface.
func (l *lab) runJob(ctx context.Context, launcher []string, pes int, program, work string) (float64, error) {
	pe := []string{program, work, strconv.Itoa(int(l.duration / 2))}
	if pes == len(l.cpus) {
		pin := fmt.Sprintf(`exec taskset -c $((${PMI_RANK:-$OMPI_COMM_WORLD_RANK} ? %d : %d)) "$@"`, l.cpus[0], l.cpus[1])
		pe = append([]string{"sh", "-c", pin, "sh"}, pe...)
	}
	cmd := exec.CommandContext(ctx, "taskset", slices.Concat([]string{
		"-c", fmt.Sprint(l.cpus[0], ",", l.cpus[1]),
		"unshare", "--map-root-user", "--net", "sh", "-c", `ip link set lo up && exec "$@"`, "sh",
	}, launcher, pe)...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // so that the launcher ends its PEs
	cmd.WaitDelay = 5 * time.Second
	start := time.Now()
	out, err := cmd.CombinedOutput()
	mean := float64(time.Since(start))
	if err == nil && work != wholeJob {
		_, figure, _ := strings.Cut(string(out), "nanos ")
		_, err = fmt.Sscan(figure, &mean)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", filepath.Base(launcher[0]), err, out)
	}
	return mean, nil
}
