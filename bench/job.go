package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// A library is a program that runs as a job of several processes, with one setting.
// Its processes take orders as peers/orders.h describes.
type library struct {
	name  string
	needs []string
	// command builds the program, and returns it and the launcher of so many processes.
	command func(ctx context.Context, l *lab, processes int) (launcher []string, program string, err error)
}

// An order is the work that a job's processes repeat.
type order struct {
	work         string
	size, window int
}

var weftLibrary = library{
	needs: []string{"go"},
	command: func(ctx context.Context, l *lab, processes int) ([]string, string, error) {
		launcher, err := l.buildGo(ctx, "", "./cmd/weft")
		if err != nil {
			return nil, "", err
		}
		program, err := l.buildGo(ctx, "bench", "./shmempe")
		return []string{launcher, "run", "-n", strconv.Itoa(processes)}, program, err
	},
}

// Open MPI copies long messages once with process_vm_readv, unless it is told to
// copy them twice through its ring.
var (
	mpiOneCopy   = openMPI("Open MPI", "mpicc", "mpi.c", "--mca pml ob1")
	mpiTwoCopies = openMPI("Open MPI, no CMA", "mpicc", "mpi.c", "--mca pml ob1 --mca smsc ^cma")
	oshmem       = openMPI("OSHMEM", "oshcc", "oshmem.c", "--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any -x UCX_TLS="+mappedOnly)
)

// mappedOnly is UCX's shared memory less process_vm_readv, with which a short get takes eight times as long.
const mappedOnly = "sysv,posix,self"

func openMPI(name, compiler, source, flags string) library {
	launcher := strings.TrimSuffix(compiler, "cc") + "run"
	return library{
		name: name, needs: []string{compiler, launcher, "cc"},
		command: func(ctx context.Context, l *lab, processes int) ([]string, string, error) {
			program, err := l.buildC(ctx, compiler, source)
			args := fmt.Sprint("-np ", processes, " --allow-run-as-root --map-by :oversubscribe --bind-to none --mca mtl ^ofi ", flags)
			if !strings.Contains(flags, "--mca btl ") {
				args += " --mca btl sm,self"
			}
			if processes > len(l.cpus) {
				args += " --mca mpi_yield_when_idle 1"
			}
			return append([]string{l.tool(launcher)}, strings.Fields(args)...), program, err
		},
	}
}

// job returns the command that runs the library on the two cores. Two processes
// have one each; more are left to the system.
func (lib library) job(ctx context.Context, l *lab, processes int, args ...string) (*exec.Cmd, error) {
	launcher, program, err := lib.command(ctx, l, processes)
	if processes == len(l.cpus) {
		driver, responder := l.cores(false)
		pin := fmt.Sprintf(`exec taskset -c $((${PMI_RANK:-$OMPI_COMM_WORLD_RANK} ? %d : %d)) "$@"`, responder, driver)
		launcher = append(launcher, "sh", "-c", pin, "sh")
	}
	cores := []string{"-c", fmt.Sprint(l.cpus[0], ",", l.cpus[1])}
	return exec.Command("taskset", slices.Concat(cores, launcher, []string{program}, args)...), err
}

// doing returns the library as a contender at the order, in a job that other rows share.
func (lib library) doing(o order, processes int, u unit) contender {
	start := func(ctx context.Context, l *lab) (trial, error) {
		j, err := shared(l, fmt.Sprint("job of ", processes, lib.name), func() (*job, error) { return lib.start(ctx, l, processes) })
		if err != nil {
			return nil, err
		}
		run := func(ctx context.Context, n int) (float64, error) { return j.run(ctx, o, n) }
		// The first runs grow from the fewest, since an operation may take nanoseconds or a tenth of a second.
		const fewest, growth = 2, 16
		mean, err := run(ctx, fewest)
		for n := fewest; err == nil && float64(n*growth)*mean < float64(l.duration); {
			n *= growth
			mean, err = run(ctx, n)
		}
		return pacedBy(mean, run, l.duration, u, o.size, fewest), err
	}
	return contender{name: lib.name, needs: append(lib.needs, "taskset"), start: start}
}

// starting returns the library as a contender at starting a job and seeing it end.
func (lib library) starting(processes int) contender {
	return lib.newJobs(processes, nil, func(_ string, took time.Duration) (float64, error) { return float64(took), nil })
}

// printing returns the library as a contender at a figure that a new job measures and prints.
func (lib library) printing(figure string, processes int) contender {
	return lib.newJobs(processes, []string{"once", figure}, func(out string, _ time.Duration) (float64, error) {
		return strconv.ParseFloat(strings.TrimSpace(out), 64)
	})
}

// newJobs returns a contender whose every run is a whole job.
func (lib library) newJobs(processes int, args []string, figure func(out string, took time.Duration) (float64, error)) contender {
	start := func(_ context.Context, l *lab) (trial, error) {
		return func(ctx context.Context) (float64, error) {
			cmd, err := lib.job(ctx, l, processes, args...)
			if err != nil {
				return 0, err
			}
			bounded := exec.CommandContext(ctx, cmd.Path, cmd.Args[1:]...)
			bounded.Cancel = func() error { return bounded.Process.Signal(syscall.SIGTERM) } // so that the launcher ends its job
			bounded.WaitDelay = 5 * time.Second
			start := time.Now()
			out, err := bounded.CombinedOutput()
			if err != nil {
				return 0, fmt.Errorf("%w\n%s", err, out)
			}
			return figure(string(out), time.Since(start))
		}, nil
	}
	return contender{name: lib.name, needs: append(lib.needs, "taskset"), start: start}
}

// A job is a launcher and the pipes to its processes.
type job struct {
	*program
	pipes []*os.File
}

func (lib library) start(ctx context.Context, l *lab, processes int) (*job, error) {
	dir, err := os.MkdirTemp(l.dir, "job")
	if err != nil {
		return nil, err
	}
	cmd, err := lib.job(ctx, l, processes, dir)
	if err != nil {
		return nil, err
	}
	j := new(job)
	for rank := range processes {
		path := filepath.Join(dir, strconv.Itoa(rank))
		if out, err := exec.CommandContext(ctx, "mkfifo", path).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("mkfifo: %w: %s", err, out)
		}
		pipe, err := os.OpenFile(path, os.O_RDWR, 0) // Opening only to write would wait for the reader.
		if err != nil {
			return nil, err
		}
		j.pipes = append(j.pipes, pipe)
	}
	j.program, err = l.startProgram(cmd, child.AnyCPU)
	l.atClose(func() {
		for _, pipe := range j.pipes {
			pipe.Close()
		}
	})
	return j, err
}

// run returns the mean time of n operations.
func (j *job) run(ctx context.Context, o order, n int) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	for _, pipe := range j.pipes {
		if _, err := fmt.Fprintln(pipe, o.work, o.size, o.window, n); err != nil {
			return 0, err
		}
	}
	line, err := j.hear(ctx, "nanos ")
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(line, 64)
}

// paced turns a function that times n operations into a trial that lasts about d,
// judging by the run before it.
func paced(ctx context.Context, run func(ctx context.Context, n int) (nanos float64, err error), d time.Duration, u unit, size, fewest int) (trial, error) {
	mean, err := run(ctx, min(max(4*mib/size, fewest), 2000))
	return pacedBy(mean, run, d, u, size, fewest), err
}

// pacedBy is paced for a function whose mean time is known.
func pacedBy(mean float64, run func(ctx context.Context, n int) (nanos float64, err error), d time.Duration, u unit, size, fewest int) trial {
	return func(ctx context.Context) (_ float64, err error) {
		mean, err = run(ctx, max(int(float64(d)/mean), fewest))
		return u.of(mean, size), err
	}
}
