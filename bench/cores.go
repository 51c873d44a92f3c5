package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/tools/perf"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// The rows here ask whether a worker serves two cores at once. So that two cores are
// enough, each goroutine plays both ends of a connection, within one process.

const coresRole = "cores"

func init() { child.Register(coresRole, playCores) }

type coresWork struct {
	Goroutines int
	OwnWorkers bool // each has workers of its own
	Puts       bool // in place of messages
	Duration   time.Duration
}

func coresRows() []row {
	return []row{
		{
			name: "shm/rate/8B/2-endpoints-on-2-cores", unit: rate, target: 0.85, probed: true,
			weft: coresWork{Goroutines: 2}.as(""), peers: []contender{coresWork{Goroutines: 2, OwnWorkers: true}.as("2 workers")},
		},
		{
			name: "shm/put-rate/8B/each-of-2-cores", unit: rate, target: 0.85, probed: true,
			weft: coresWork{Goroutines: 2, Puts: true}.as(""), peers: []contender{coresWork{Goroutines: 1, Puts: true}.as("1 core")},
		},
	}
}

// as returns a contender whose figure is the rate of each goroutine.
func (w coresWork) as(name string) contender {
	return contender{name: name, start: func(ctx context.Context, l *lab) (trial, error) {
		p, err := child.Start(coresRole, child.Options{CPU: child.AnyCPU})
		if err != nil {
			return nil, err
		}
		l.cleanup(func() { p.Close() })
		w.Duration = l.duration
		return func(ctx context.Context) (perSecond float64, err error) {
			err = p.Call(ctx, struct{}{}, &perSecond)
			return perSecond, err
		}, p.Call(ctx, w, new(string))
	}}
}

// coresBatch is how many operations a step does.
const coresBatch = 32

func playCores(ctx context.Context, parent *child.Link) error {
	var w coresWork
	if err := parent.Recv(ctx, &w); err != nil {
		return err
	}
	var workers [2]*weft.Worker // They last as long as the process.
	steps := make([]func() error, w.Goroutines)
	for i := range steps {
		var err error
		for side := range workers {
			if i > 0 && !w.OwnWorkers {
				break
			}
			if workers[side], err = weft.NewWorker(weft.Config{Transports: []string{"shm"}}); err != nil {
				return err
			}
		}
		if steps[i], err = w.connect(ctx, workers[0], workers[1]); err != nil {
			return err
		}
	}
	round := func(n int) (time.Duration, error) {
		var wg sync.WaitGroup
		errs, start := make([]error, len(steps)), time.Now()
		for i, step := range steps {
			wg.Go(func() {
				var err error
				for left := n; left > 0 && err == nil; left-- {
					err = step()
				}
				errs[i] = err
			})
		}
		wg.Wait()
		return time.Since(start), errors.Join(errs...)
	}
	return answerParent(ctx, parent, "", func() (float64, error) {
		timing, err := perf.Measure(w.Duration, round)
		return coresBatch * 1e9 / timing.Nanos(), err
	})
}

func (w coresWork) connect(ctx context.Context, sender, receiver *weft.Worker) (step func() error, err error) {
	ln, err := receiver.Listen("127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	defer ln.Close()
	out, err := sender.Dial(ctx, ln.Addr().String())
	if err != nil {
		return nil, err
	}
	in, err := ln.Accept(ctx)
	if err != nil {
		return nil, err
	}
	value := make([]byte, 8, 256) // on cache lines of its own
	if !w.Puts {
		return func() (err error) {
			for i := 0; i < coresBatch && err == nil; i++ {
				err = out.Send(ctx, 0, value)
			}
			for i := 0; i < coresBatch && err == nil; i++ {
				_, err = in.Recv(ctx, 0, value)
			}
			return err
		}, nil
	}
	region, err := receiver.Alloc(len(value), weft.RemoteAll)
	if err != nil {
		return nil, err
	}
	remote, err := out.Open(ctx, region.Key())
	return func() (err error) {
		for i := 0; i < coresBatch && err == nil; i++ {
			_, err = remote.StartPut(0, weft.Bytes(value)).Wait(ctx)
		}
		return err
	}, err
}
