package perf

import (
	"context"
	"runtime"
	"sync"

	"github.com/weft-hpc/weft"
)

// A side is what one process holds for one run. The driver and the responder
// build theirs alike from the same Spec.
type side struct {
	spec   Spec
	worker *weft.Worker
	ep     *weft.Endpoint

	// ctx ends with the run, the endpoint or the first failure, which is its cause.
	ctx  context.Context
	fail context.CancelCauseFunc

	lanes    []*lane
	regions  []*weft.Region
	bulkDone sync.WaitGroup
}

func newSide(ctx context.Context, w *weft.Worker, ep *weft.Endpoint, spec Spec) *side {
	s := &side{spec: spec, worker: w, ep: ep}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	go func() {
		select {
		case <-ep.Done():
			s.fail(ep.Err())
		case <-s.ctx.Done():
		}
	}()
	return s
}

// close frees the side. It returns err, or the earlier failure that led to it.
func (s *side) close(err error) error {
	s.fail(err)
	s.bulkDone.Wait()
	if s.spec.Test.Handled() || s.spec.Test == Pages {
		s.worker.Handle(activeID, func(*weft.Message) {})
	}
	for _, r := range s.regions {
		r.Close()
	}
	if err != nil {
		return context.Cause(s.ctx)
	}
	return nil
}

// allocate returns memory of a kind unless it is a GPU's, and its region unless it is plain heap.
func (s *side) allocate(kind Memory, size int) ([]byte, *weft.Region, error) {
	var r *weft.Region
	var err error
	access := weft.RemoteAll
	if s.spec.DeviceAtomics && s.spec.Test == FetchAdd {
		access |= weft.DeviceAtomics
	}
	switch kind {
	case Heap:
		return make([]byte, size), nil, nil
	case Registered:
		r, err = s.worker.Register(make([]byte, size), access)
	case Shared:
		r, err = s.worker.Alloc(size, access)
	case CUDA:
		r, err = allocOnGPU(s.worker, size)
	}
	if err != nil {
		return nil, nil, err
	}
	s.regions = append(s.regions, r)
	return r.Bytes(), r, nil
}

// arenaSize is the memory that holds one direction's buffers for all lanes.
func (s *side) arenaSize() int {
	_, buffers := s.spec.window()
	return s.spec.Goroutines * buffers * s.spec.stride()
}

// makeLanes gives each goroutine its buffers. Only the directions asked for get
// memory of their own.
func (s *side) makeLanes(sends, receives bool) error {
	src, region, err := s.allocate(s.spec.Memory, s.arenaSize())
	dst := src
	if err == nil && sends && receives {
		dst, _, err = s.allocate(s.spec.Memory, s.arenaSize())
	}
	if err != nil {
		return err
	}
	// Memory that was never written would all be one page of zeros, always in cache.
	fillPattern(src, 0)
	operations, buffers := s.spec.window()
	for i := range s.spec.Goroutines {
		l := &lane{
			worker: s.worker, ep: s.ep, tag: laneTag(i), requests: make([]weft.Request, operations),
			rewrite: s.spec.Fresh || s.spec.Verify, waitAll: s.spec.WaitAll, verify: s.spec.Verify,
			read: s.spec.Verify || s.spec.Read && !s.spec.Test.workload().oneSided,
		}
		if !s.spec.NoMore && operations > 1 {
			l.flags = []weft.Flag{weft.More}
		}
		for slot := range max(operations, buffers) {
			off := (i*buffers + slot%buffers) * s.spec.stride()
			l.offsets = append(l.offsets, off)
			if s.spec.Memory == CUDA {
				l.onGPU = region.Spans(weft.Span{Off: off, Len: s.spec.Size})
				continue
			}
			l.src = append(l.src, src[off:off+s.spec.Size])
			l.dst = append(l.dst, dst[off:off+s.spec.Size])
		}
		s.lanes = append(s.lanes, l)
	}
	runtime.GC() // Otherwise the allocations above start a collection during the run.
	return nil
}

// handleActive gives the run's active messages to its workload.
func (s *side) handleActive(driver bool) error {
	_, region, err := s.allocate(Registered, cacheLine)
	if err != nil {
		return err
	}
	s.lanes[0].waitRegion = region
	register, handle := s.worker.Handle, s.spec.Test.workload().handle
	if s.spec.Inline {
		register = s.worker.HandleInline
	}
	register(activeID, func(m *weft.Message) {
		if m.From != s.ep {
			return // left over from a driver that failed
		}
		if err := handle(s, m, driver); err != nil {
			s.fail(err)
		}
	})
	return nil
}

// runLanes has every lane do n operations, and waits for them all.
func (s *side) runLanes(work half, n int) error {
	if len(s.lanes) == 1 {
		return work(s.lanes[0], s.ctx, n)
	}
	var wg sync.WaitGroup
	for _, l := range s.lanes {
		wg.Go(func() {
			if err := work(l, s.ctx, n); err != nil {
				s.fail(err)
			}
		})
	}
	wg.Wait()
	return context.Cause(s.ctx)
}

// startBulk calls step with the bulk transfer's buffer, in the background, until
// it returns false.
func (s *side) startBulk(step func(buf []byte) (more bool, err error)) error {
	buf, _, err := s.allocate(s.spec.Memory, s.spec.Bulk)
	if err != nil {
		return err
	}
	fillPattern(buf, 0)
	s.bulkDone.Go(func() {
		for more := true; more; {
			var err error
			if more, err = step(buf); err != nil {
				s.fail(err)
				return
			}
		}
	})
	return nil
}
