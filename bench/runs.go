package main

// A sender corrects its choice of protocol by trying. These rows ask what that costs a
// connection that carries only a few messages. Both its ends are in one process.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

const shortRunRole = "short-runs"

func init() {
	child.Register(shortRunRole, playShortRuns)
	sweeps["runs"] = shortRunRows
}

type shortRun struct {
	Size, Messages int
	Fresh          bool
	Duration       time.Duration
}

func shortRunRows(sizes []int) (rows []row) {
	if sizes == nil {
		sizes = []int{64 * kib, mib, 16 * mib}
	}
	for _, size := range sizes {
		for _, messages := range []int{25, 100, 500} {
			for _, suffix := range []string{"", "/fresh"} {
				w := shortRun{Size: size, Messages: messages, Fresh: suffix != ""}
				r := row{
					name: fmt.Sprintf("shm/run-of-%d/%s%s", messages, config.FormatSize(int64(size)), suffix),
					unit: bandwidth, target: 0.9, probed: true, weft: w.as(""),
				}
				// Where an eager protocol cannot carry the size, the tables take another.
				for _, protocol := range []string{"eager-buffered", "rndv-pipeline", "rndv-split"} {
					r.peers = append(r.peers, w.as(protocol))
				}
				rows = append(rows, r)
			}
		}
	}
	return grouped("Short runs on new connections", rows)
}

func (w shortRun) as(protocol string) contender {
	return contender{name: protocol, start: func(ctx context.Context, l *lab) (trial, error) {
		p, err := child.Start(shortRunRole, child.Options{CPU: child.AnyCPU, Env: []string{config.EnvProtocol + "=" + protocol}})
		if err != nil {
			return nil, err
		}
		l.cleanup(func() { p.Close() })
		w.Duration = l.duration
		return func(ctx context.Context) (bytesPerSecond float64, err error) {
			err = p.Call(ctx, struct{}{}, &bytesPerSecond)
			return bytesPerSecond, err
		}, p.Call(ctx, w, new(string))
	}}
}

func playShortRuns(ctx context.Context, parent *child.Link) (err error) {
	var w shortRun
	if err := parent.Recv(ctx, &w); err != nil {
		return err
	}
	var workers [2]*weft.Worker // They last as long as the process.
	for i := range workers {
		if workers[i], err = weft.NewWorker(weft.Config{Transports: []string{"shm"}}); err != nil {
			return err
		}
	}
	ln, err := workers[1].Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	src, dst := written(w.Size), written(w.Size)
	return answerParent(ctx, parent, "", func() (float64, error) {
		runs, total := 0, time.Duration(0)
		for ; total < w.Duration; runs++ {
			out, err := workers[0].Dial(ctx, ln.Addr().String())
			if err != nil {
				return 0, err
			}
			in, err := ln.Accept(ctx)
			if err != nil {
				return 0, err
			}
			start := time.Now()
			err = w.run(ctx, out, in, src, dst)
			total += time.Since(start)
			out.Abort()
			in.Abort()
			if err != nil {
				return 0, err
			}
		}
		return float64(runs) * float64(w.Messages) * float64(w.Size) / total.Seconds(), nil
	})
}

func (w shortRun) run(ctx context.Context, out, in *weft.Endpoint, src, dst []byte) (err error) {
	sent := make(chan error)
	go func() {
		var err error
		for i := 0; i < w.Messages && err == nil; i++ {
			if w.Fresh {
				clear(src)
			}
			err = out.Send(ctx, 0, src)
		}
		sent <- err
	}()
	for i := 0; i < w.Messages && err == nil; i++ {
		_, err = in.Recv(ctx, 0, dst)
	}
	return errors.Join(err, <-sent)
}
