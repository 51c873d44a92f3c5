//go:build unix

package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/job/pmi"
)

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

	terminal    *terminal      // while rank 0 may use it
	relayed     syscall.Signal // on its way to the launcher, and rank 0 has had it
	lastAsked   syscall.Signal // the last that asked the job to end
	askedAt     time.Time      // when it came
	interrupted bool           // SIGINT or SIGTERM has been passed on
}

// Run returns when every process of the job is gone, and their output written.
// The error is a *Failure if a rank failed or aborted; an abort with status 0
// is no error. The end of ctx kills the job. Output that cannot be written does
// not keep a job that was told to end.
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

	err := r.startAll()
	err = cmp.Or(err, r.supervise(ctx))
	close(over)
	r.awaitStragglers(ctx)
	r.signal(syscall.SIGKILL)
	for _, p := range r.procs {
		p.release()
		p.close()
	}
	return cmp.Or(err, r.awaitOutput(ctx, err))
}

func (r *run) startAll() error {
	if r.Stdin != nil {
		defer defaultTerminalSignals()()
	}
	places, err := findPlaces(r.BindTo)
	if err != nil {
		return fmt.Errorf("binding ranks: %w", err)
	}
	for rank := range r.Size {
		if err := places.within(rank, func() error { return r.start(rank) }); err != nil {
			r.signal(syscall.SIGKILL)
			return fmt.Errorf("starting rank %d: %w", rank, err)
		}
	}
	if r.Stdin != nil {
		r.terminal = watchTerminal(r.procs[0].pid)
	}
	return nil
}

// supervise waits for every rank, and returns what first went wrong.
func (r *run) supervise(ctx context.Context) error {
	var (
		first    error
		deadline <-chan time.Time
		next     = syscall.SIGTERM // what the deadline brings
		done     = ctx.Done()
		unforced = make(map[int]*Failure) // what came before the launcher began to end the job
		forcing  bool
	)
	for running := len(r.procs); running > 0; {
		select {
		case e := <-r.events:
			if e.failure != nil && !forcing {
				unforced[e.rank] = e.failure
			}
			if e.abort {
				r.signal(syscall.SIGKILL)
				forcing = true
			} else {
				running--
				r.server.Leave(e.rank)
			}
			if e.rank == 0 {
				r.returnTerminal()
			}
			if e.failure != nil && first == nil {
				first, deadline = e.failure, time.After(r.Grace)
			}
		case <-deadline:
			r.signal(next)
			deadline, next, forcing = time.After(r.Grace), syscall.SIGKILL, true
		case <-done:
			first, done, forcing = cmp.Or(first, ctx.Err()), nil, true
			r.signal(syscall.SIGKILL)
		case sig := <-r.Signals:
			r.forward(sig.(syscall.Signal))
		case sig, alive := <-r.terminal.signals():
			r.witnessed(sig, alive)
		}
	}
	f, ok := errors.AsType[*Failure](first)
	switch {
	case !ok:
		return first
	case f.Status == 0:
		return nil
	}
	return r.cause(f, unforced)
}

// cause traces a failure back through the failures of the ranks that it is blamed
// on. A process's connections end before its exit is reported, so those that have
// lost it can be seen to fail first.
func (r *run) cause(f *Failure, failures map[int]*Failure) *Failure {
	for {
		delete(failures, f.Rank) // Ranks may blame each other.
		other, ok := r.server.Blamed(f.Rank)
		if !ok || failures[other] == nil || failures[other].Status == 0 {
			return f
		}
		f = failures[other]
	}
}

// awaitStragglers gives what the ranks have started, such as a compressor of
// their output, the grace to end by itself, and as long again after SIGTERM.
func (r *run) awaitStragglers(ctx context.Context) {
	deadline, told := time.After(r.Grace), false
	for pause := time.Millisecond; r.hasStragglers(); pause = min(2*pause, 100*time.Millisecond) {
		select {
		case <-time.After(pause):
		case sig := <-r.Signals:
			r.forward(sig.(syscall.Signal))
		case <-ctx.Done():
			return
		case <-deadline:
			if told {
				return
			}
			r.served.Go(func() {
				r.stderr.write(nil, fmt.Appendf(nil, "weft run: ending processes that outlived the ranks by %v\n", r.Grace))
			})
			r.signal(syscall.SIGTERM)
			deadline, told = time.After(r.Grace), true
		}
	}
}

func (r *run) hasStragglers() bool {
	groups := make(map[int]*process)
	for _, p := range r.procs {
		groups[p.pid] = p
	}
	for pid, group := range living() {
		if p := groups[group]; p != nil && pid != p.keeper {
			return true
		}
	}
	return false
}

// lastWords is how long the output of a job that was told to end may still take.
const lastWords = time.Second

// awaitOutput waits until the output is written, unless the job is told to end.
func (r *run) awaitOutput(ctx context.Context, outcome error) error {
	written := make(chan struct{})
	go func() {
		r.served.Wait()
		close(written)
	}()
	var deadline <-chan time.Time
	f, failed := errors.AsType[*Failure](outcome)
	if r.interrupted || failed && f.Status == 128+int(r.lastAsked) {
		deadline = time.After(lastWords)
	}
	for done := ctx.Done(); ; {
		select {
		case <-written:
			return cmp.Or(r.stdout.err, r.stderr.err)
		case <-deadline:
			return cmp.Or[error](ctx.Err(), &Failure{Rank: -1, Status: 128 + int(r.lastAsked)})
		case <-done:
			deadline, done = time.After(lastWords), nil
		case s := <-r.Signals:
			if sig := s.(syscall.Signal); sig == syscall.SIGTSTP {
				_ = syscall.Kill(syscall.Getpid(), syscall.SIGSTOP)
			} else if asksToEnd(sig) && deadline == nil {
				r.lastAsked, deadline = sig, time.After(lastWords)
			}
		}
	}
}
