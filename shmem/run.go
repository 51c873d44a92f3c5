package shmem

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/job/pmi"
)

// Run runs a job of n PEs inside this process, each in a goroutine that calls f,
// and returns when all have ended. They connect as separate processes would. Run
// closes each PE after f, unless f has.
//
// If f returns an error or ends its goroutine, as testing.T.Fatal does, the other
// PEs count that one as lost. Run returns the first error, with its rank.
func Run(ctx context.Context, n int, cfg weft.Config, f func(*PE) error) error {
	switch {
	case n < 1 || n > pmi.MaxSize:
		return named("Run", fmt.Errorf("a job has 1 to %d PEs, not %d", pmi.MaxSize, n))
	case f == nil:
		return named("Run", errNoFunction)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	job := &localJob{cfg: cfg, f: f}
	job.server = pmi.NewServer(n, func(rank, code int) {
		err := errorOf(weft.ErrPeerLost, "rank %d aborted the job with status %d", rank, code)
		job.ended.Do(func() {
			if code != 0 {
				job.err = named("Run", err)
			}
		})
		cancel(err)
	})
	var pes sync.WaitGroup
	for rank := range n {
		pes.Go(func() { job.play(ctx, rank) })
	}
	pes.Wait()
	job.ended.Do(func() {})
	return job.err
}

// A localJob is a job whose launcher and PEs are all in this process.
type localJob struct {
	cfg    weft.Config
	f      func(*PE) error
	server *pmi.Server

	ended sync.Once // by the first failure or abort
	err   error
}

var errGoexit = errors.New("its goroutine ended without returning")

func (j *localJob) report(rank int, err error) {
	if err != nil {
		j.ended.Do(func() { j.err = fmt.Errorf("rank %d: %w", rank, err) })
	}
}

func (j *localJob) play(ctx context.Context, rank int) {
	var pe *PE
	launcher, err := j.server.Connect(ctx, rank)
	if err == nil {
		pe, err = join(ctx, j.cfg, launcher, "", nil, func(int) { runtime.Goexit() })
	}
	if err != nil {
		j.report(rank, named("Run", err))
		return
	}
	err = errGoexit
	defer func() {
		if err != nil {
			j.report(rank, err)
			pe.fail(rank, err.Error())
		}
		// If f has begun to close the PE, this only waits for that.
		if err := pe.Close(); !errors.Is(err, errClosed) {
			j.report(rank, err)
		}
	}()
	err = j.f(pe)
}
