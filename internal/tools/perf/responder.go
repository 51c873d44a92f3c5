package perf

import (
	"context"
	"errors"
	"time"

	"github.com/weft-hpc/weft"
)

// respond serves the runs that drivers ask for, one at a time, until ctx ends.
// A run that fails costs only its driver's endpoint.
func respond(ctx context.Context, w *weft.Worker, ln *weft.Listener) error {
	go func() {
		for {
			ep, err := ln.Accept(ctx)
			if err != nil {
				return
			}
			go func() {
				<-ep.Done()
				ep.Close()
			}()
		}
	}()
	buf := make([]byte, maxControl)
	for {
		status, err := w.Recv(ctx, weft.Match{Tag: tagBegin}, buf)
		if ctx.Err() != nil || errors.Is(err, weft.ErrClosed) && status.From == nil {
			return errors.Join(ctx.Err(), err)
		}
		if err == nil {
			err = respondToRun(ctx, w, status.From, buf[:status.Len])
		}
		if err != nil && status.From != nil {
			dismiss(ctx, status.From, err)
		}
	}
}

// dismiss tells a driver why its run failed, and hangs up.
func dismiss(ctx context.Context, ep *weft.Endpoint, why error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	text := why.Error()
	_ = ep.Send(ctx, tagFailure, []byte(text[:min(len(text), maxControl)])) // The driver may be what failed.
	ep.Close()
}

func respondToRun(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, request []byte) (err error) {
	spec, err := decodeControl[Spec](request)
	if err == nil {
		spec, err = spec.resolve()
	}
	if err != nil {
		return err
	}
	r := responder{newSide(ctx, w, ep, spec)}
	defer func() { err = r.close(err) }()
	key, err := r.prepare()
	if err != nil {
		return err
	}
	if err := r.reply(reply{Key: key}); err != nil {
		return err
	}
	for {
		o, err := recvControl[order](r.ctx, ep)
		if err == nil {
			err = r.obey(o)
		}
		if err != nil || o.End {
			return err
		}
	}
}

// A responder is the passive side of one run.
type responder struct{ *side }

func (r responder) reply(v reply) error { return sendControl(r.ctx, r.ep, tagControl, v) }

// prepare returns the key of the test's target, if it has one.
func (r responder) prepare() ([]byte, error) {
	if r.spec.Bulk > 0 {
		err := r.startBulk(func(buf []byte) (bool, error) {
			n, err := r.ep.Recv(r.ctx, tagBulk, buf)
			return n > 0, err
		})
		if err != nil {
			return nil, err
		}
	}
	if r.spec.Test == Pages {
		return r.exposePages()
	}
	work := r.spec.Test.workload()
	if work.oneSided {
		return r.exposeTarget()
	}
	if err := r.makeLanes(work.roundTrip, true); err != nil || !r.spec.Test.Handled() {
		return nil, err
	}
	return nil, r.handleActive(false)
}

func (r responder) exposeTarget() ([]byte, error) {
	target, region, err := r.allocate(r.spec.targetMemory(), r.arenaSize())
	if err != nil {
		return nil, err
	}
	if r.spec.Test == GetBandwidth && r.spec.Memory != CUDA {
		for i := range r.spec.Goroutines {
			l := lane{tag: laneTag(i)}
			fillPattern(target[i*r.spec.stride():][:r.spec.Size], l.seed(0))
		}
	}
	return region.Key(), nil
}

func (r responder) obey(o order) error {
	var answer reply
	var err error
	switch {
	case o.Round > 0:
		return r.round(o.Round)
	case o.Greet > 0:
		err = r.greet(o.Greet)
	case o.CPU || o.Resident:
		answer.Usage, err = o.usage()
	case o.End:
		r.bulkDone.Wait()
	default:
		err = errors.New("unknown order; run the same release of weft at both ends")
	}
	if err != nil {
		return err
	}
	return r.reply(answer)
}

func (r responder) round(n int) error {
	if err := r.reply(reply{}); err != nil {
		return err
	}
	if work := r.spec.workload().respond; work != nil {
		if err := r.runLanes(work, n); err != nil {
			return err
		}
	}
	return r.ep.Send(r.ctx, tagDone, nil)
}

func (r responder) greet(n int) error {
	var buf [8]byte
	for range n {
		status, err := r.worker.Recv(r.ctx, weft.Match{Tag: tagGreeting}, buf[:])
		if err == nil {
			err = status.From.Send(r.ctx, tagGreeting, buf[:])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
