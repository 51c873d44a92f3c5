package perf

// The tests on a GPU's memory, which has no slices and so needs loops of its own.

import (
	"context"
	"errors"
	"slices"

	"github.com/weft-hpc/weft"
)

// A GPU describes one. Its JSON is part of the command's output.
type GPU struct {
	Index  int    `json:"index"`
	Name   string `json:"name"`
	BusID  string `json:"bus_id"`
	Memory int64  `json:"memory"`
}

// GPUTests lists the tests that can use a GPU's memory.
func GPUTests() []Test { return []Test{Bandwidth, PutBandwidth, GetBandwidth, Pages} }

func (s Spec) checkGPU() error {
	if !slices.Contains(GPUTests(), s.Test) {
		return errors.New("only bandwidth, put-bandwidth, get-bandwidth and pages can use cuda memory")
	}
	if s.Fresh || s.Read || s.Verify || s.Bulk > 0 || s.Size == 0 {
		return errors.New("cuda memory cannot be empty, rewritten, verified or used beside a bulk transfer")
	}
	return nil
}

// workload returns what the run does.
func (s Spec) workload() workload {
	w := s.Test.workload()
	if s.Memory != CUDA {
		return w
	}
	switch s.Test {
	case Bandwidth:
		w.drive = repeating(func(l *lane) weft.Request { return l.ep.StartSend(l.tag, l.onGPU, l.flags...) })
		w.respond = repeating(func(l *lane) weft.Request { return l.worker.StartRecv(weft.Match{Tag: l.tag, From: l.ep}, l.onGPU) })
	case PutBandwidth:
		puts := repeating(func(l *lane) weft.Request { return l.remote.StartPut(l.offsets[0], l.onGPU, l.flags...) })
		w.drive = func(l *lane, ctx context.Context, n int) error {
			if err := puts(l, ctx, n); err != nil {
				return err
			}
			return l.ep.Flush(ctx)
		}
	case GetBandwidth:
		w.drive = repeating(func(l *lane) weft.Request { return l.remote.StartGet(l.offsets[0], l.onGPU) })
	default: // Pages needs only regions.
	}
	return w
}

// repeating keeps a window of the same operation unfinished.
func repeating(start func(*lane) weft.Request) half {
	return func(l *lane, ctx context.Context, n int) error {
		for i, slot := 0, 0; i < n; i, slot = i+1, l.after(slot) {
			if i >= len(l.requests) {
				if _, err := l.requests[slot].Wait(ctx); err != nil {
					return l.abandon(err)
				}
			}
			l.requests[slot] = start(l)
		}
		return l.drain(ctx, n, nil)
	}
}
