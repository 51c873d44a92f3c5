//go:build unix

package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/pmi"
)

// Notify catches the signals that a launcher passes on, for Job.Signals. One
// that is ignored, as under nohup, stays ignored.
func Notify() (signals <-chan os.Signal, stop func()) {
	c := make(chan os.Signal, 16)
	for _, sig := range []os.Signal{
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGTSTP, syscall.SIGCONT,
	} {
		if !signal.Ignored(sig) {
			signal.Notify(c, sig)
		}
	}
	return c, func() { signal.Stop(c) }
}

// An event is the end of a rank's process, or its request to end the job.
type event struct {
	rank    int
	failure *Failure // nil for a clean exit
	abort   bool
}

// A run is a job under way.
type run struct {
	Job
	server         *pmi.Server
	stdout, stderr *sink
	procs          []*process
	events         chan event
	served         sync.WaitGroup // the goroutines that serve PMI and copy output
}

// Run returns when every process of the job is gone, and their output written.
// The error is a *Failure if a rank failed or aborted; an abort with status 0
// is no error. The end of ctx kills the job.
func Run(ctx context.Context, job Job) error {
	switch {
	case job.Size < 1 || job.Size > pmi.MaxSize:
		return fmt.Errorf("a job has 1 to %d processes, not %d", pmi.MaxSize, job.Size)
	case len(job.Args) == 0:
		return errors.New("no program to run")
	}
	// A process is killed when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	r := &run{Job: job, events: make(chan event)}
	r.Grace = cmp.Or(r.Grace, DefaultGrace)
	r.stdout, r.stderr = newSinks(job.Stdout, job.Stderr)
	over := make(chan struct{})
	r.server = pmi.NewServer(job.Size, func(rank, code int) {
		status := code
		if code < 0 || code > 255 {
			status = 255
		}
		select {
		case r.events <- event{rank, &Failure{rank, status, fmt.Sprintf("aborted the job with status %d", code)}, true}:
		case <-over:
		}
	})

	var err error
	for rank := 0; rank < job.Size && err == nil; rank++ {
		if err = r.start(rank); err != nil {
			err = fmt.Errorf("starting rank %d: %w", rank, err)
			r.signal(syscall.SIGKILL)
		}
	}
	err = cmp.Or(err, r.supervise(ctx))
	close(over)
	for _, p := range r.procs {
		p.close()
	}
	r.served.Wait()
	return cmp.Or(err, r.stdout.err, r.stderr.err)
}

// supervise waits for every process, and returns what first went wrong.
func (r *run) supervise(ctx context.Context) error {
	var (
		first    error
		deadline <-chan time.Time
		next     = syscall.SIGTERM // what the deadline brings
		done     = ctx.Done()
		asked    bool // by a signal, to end
	)
	for running := len(r.procs); running > 0; {
		select {
		case e := <-r.events:
			if e.abort {
				r.signal(syscall.SIGKILL)
			} else {
				running--
				r.procs[e.rank].ended()
				r.server.Leave(e.rank)
			}
			if e.failure != nil && first == nil {
				first, deadline = e.failure, time.After(r.Grace)
			}
		case <-deadline:
			r.signal(next)
			deadline, next = time.After(r.Grace), syscall.SIGKILL
		case <-done:
			first, done = cmp.Or(first, ctx.Err()), nil
			r.signal(syscall.SIGKILL)
		case sig := <-r.Signals:
			asked = r.forward(sig, asked)
		}
	}
	if f, ok := errors.AsType[*Failure](first); ok && f.Status == 0 {
		return nil
	}
	return first
}

// forward passes a signal on. The second that asks the job to end kills it.
func (r *run) forward(s os.Signal, asked bool) bool {
	sig, ok := s.(syscall.Signal)
	switch {
	case !ok:
	case sig == syscall.SIGTSTP:
		r.signal(syscall.SIGSTOP)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	case sig != syscall.SIGINT && sig != syscall.SIGTERM:
		r.signal(sig)
	case asked:
		r.signal(syscall.SIGKILL)
	default:
		r.signal(sig)
		return true
	}
	return asked
}

func (r *run) signal(sig syscall.Signal) {
	for _, p := range r.procs {
		p.signal(sig)
	}
}
