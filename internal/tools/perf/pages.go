package perf

// The test of pages. Each side has a pool, and a transfer moves a random half of
// one to a random half of the other, with a notice. Successive transfers take
// different halves, so that all forms of the test touch the same memory.

import (
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
)

// The first byte of the header of a message to the responder. A lane's number follows.
const (
	askLease byte = iota // and then the number of a list
	noticeOfPages
	askNothing
)

const (
	pageLists = 16
	callPause = time.Millisecond
)

// A pagePool is one side's memory for the test.
type pagePool struct {
	spec   Spec
	region *weft.Region
	lists  [pageLists][]weft.Span

	mu     sync.Mutex
	leases map[int]*weft.Region // the responder's, by lane
}

// poolSize is that of all lanes. They share their pages unless those are to be verified.
func (s Spec) poolSize() int {
	if s.Verify {
		return 2 * s.Pages * s.Size * s.Goroutines
	}
	return 2 * s.Pages * s.Size
}

func (s *side) newPagePool(seed uint64) (*pagePool, error) {
	memory, region, err := s.allocate(s.spec.targetMemory(), s.spec.poolSize())
	if err != nil {
		return nil, err
	}
	fillPattern(memory, 0)
	return &pagePool{spec: s.spec, region: region, lists: s.spec.drawLists(seed), leases: make(map[int]*weft.Region)}, nil
}

func (s Spec) drawLists(seed uint64) (lists [pageLists][]weft.Span) {
	rng := rand.New(rand.NewPCG(seed, 0)) //nolint:gosec // Both sides must draw the same.
	for i := 0; i < pageLists; i += 2 {
		spans := []weft.Span{{Len: s.Pages * s.Size}, {Off: s.Pages * s.Size, Len: s.Pages * s.Size}}
		if !s.Contiguous {
			spans = make([]weft.Span, 2*s.Pages)
			for j, page := range rng.Perm(len(spans)) {
				spans[j] = weft.Span{Off: page * s.Size, Len: s.Size}
			}
		}
		lists[i], lists[i+1] = spans[:len(spans)/2], spans[len(spans)/2:]
	}
	return lists
}

// of returns a list as a lane uses it.
func (p *pagePool) of(lane int, list []weft.Span) []weft.Span {
	if p.spec.Verify {
		list = slices.Clone(list)
		for i := range list {
			list[i].Off += lane * 2 * p.spec.Pages * p.spec.Size
		}
	}
	return list
}

// exposePages makes the responder's pool, and returns its key.
func (r responder) exposePages() ([]byte, error) {
	pool, err := r.newPagePool(0)
	if err != nil {
		return nil, err
	}
	r.worker.Handle(activeID, func(m *weft.Message) {
		if m.From != r.ep {
			return // left over from a driver that failed
		}
		if err := pool.serve(m); err != nil {
			r.fail(err)
		}
	})
	return pool.region.Key(), nil
}

func (p *pagePool) serve(m *weft.Message) error {
	if len(m.Header) != 4 || int(binary.LittleEndian.Uint16(m.Header[1:])) >= p.spec.Goroutines {
		return errors.New("a message names no lane of this run")
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch lane := int(binary.LittleEndian.Uint16(m.Header[1:])); m.Header[0] {
	case askLease:
		lease, err := p.region.Lease(p.of(lane, p.lists[m.Header[3]%pageLists]), weft.RemoteRead|weft.RemoteWrite)
		if err != nil {
			return err
		}
		p.leases[lane] = lease
		m.StartReply(weft.Bytes(lease.Key()))
	case noticeOfPages:
		if lease := p.leases[lane]; lease != nil {
			delete(p.leases, lane)
			return lease.Close()
		}
	default:
		m.StartReply(weft.Buffer{})
	}
	return nil
}

// A pager is the driver's side of the test.
type pager struct {
	*pagePool
	theirs [pageLists][]weft.Span
	remote *weft.Remote
}

func (d *driver) measurePages(key []byte, result *Result) error {
	pool, err := d.newPagePool(1)
	if err != nil {
		return err
	}
	p := &pager{pagePool: pool, theirs: d.spec.drawLists(0)}
	if p.remote, err = d.ep.Open(d.ctx, key); err != nil {
		return err
	}
	defer p.remote.Close()
	for i := range d.spec.Goroutines {
		d.lanes = append(d.lanes, &lane{ep: d.ep, tag: laneTag(i), pager: p})
	}
	for list := range 2 { // These two have every page, and so take the page faults.
		if err := d.lanes[0].transferPages(d.ctx, 0, list, d.spec.Get); err != nil {
			return err
		}
	}
	result.Pages = d.spec.Pages
	if !d.spec.Calls {
		return d.timeUnderLoad(result)
	}
	var times []float64
	var caller sync.WaitGroup
	ctx, stop := context.WithCancel(d.ctx)
	caller.Go(func() { times = d.timeCalls(ctx) })
	err = d.timeUnderLoad(result)
	stop()
	if caller.Wait(); err == nil {
		result.P50Nanos, result.P99Nanos, result.P999Nanos = percentile(times, 0.5), percentile(times, 0.99), percentile(times, 0.999)
	}
	return err
}

// timeCalls makes at least one call, unless the run fails, and returns the sorted times of all.
func (d *driver) timeCalls(ctx context.Context) (times []float64) {
	for len(times) == 0 || ctx.Err() == nil {
		time.Sleep(callPause)
		start := time.Now()
		_, err := d.ep.Call(d.ctx, activeID, []byte{askNothing, 0, 0, 0}, nil, nil)
		if times = append(times, float64(time.Since(start))); err != nil {
			d.fail(err)
		}
	}
	slices.Sort(times)
	return times
}

func (l *lane) movePages(ctx context.Context, n int) error {
	p, lane := l.pager, int(l.tag-tagFirstLane)
	for range n {
		l.produced++
		var err error
		if list := (lane + int(l.produced%pageLists)) % pageLists; p.spec.Verify {
			err = l.verifyPages(ctx, lane, list)
		} else {
			err = l.transferPages(ctx, lane, list, p.spec.Get)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// verifyPages puts pages, and gets them back.
func (l *lane) verifyPages(ctx context.Context, lane, list int) error {
	memory, spans := l.pager.region.Bytes(), l.pager.of(lane, l.pager.lists[list])
	seed := func(i int) uint64 { return l.seed(l.produced*uint64(len(spans)) + uint64(i)) }
	for i, s := range spans {
		fillPattern(memory[s.Off:][:s.Len], seed(i))
	}
	err := l.transferPages(ctx, lane, list, false)
	if err != nil {
		return err
	}
	for _, s := range spans {
		clear(memory[s.Off:][:s.Len])
	}
	err = l.transferPages(ctx, lane, list, true)
	for i := 0; i < len(spans) && err == nil; i++ {
		err = checkPattern(memory[spans[i].Off:][:spans[i].Len], seed(i))
	}
	return err
}

// transferPages moves one list. Making, opening and closing a lease are part of that.
func (l *lane) transferPages(ctx context.Context, lane, list int, get bool) error {
	p := l.pager
	remote, spans, header := p.remote, p.of(lane, p.theirs[list]), []byte{askLease, byte(lane), byte(lane >> 8), byte(list)}
	if p.spec.Lease {
		key, err := l.ep.Call(ctx, activeID, header, nil, nil)
		if err != nil {
			return err
		}
		if remote, err = l.ep.Open(ctx, key); err != nil {
			return err
		}
		defer remote.Close()
		spans = []weft.Span{{Len: remote.Len()}}
	}
	start := remote.StartPutSpans
	if header[0] = noticeOfPages; get {
		start = remote.StartGetSpans
	}
	_, err := start(spans, p.region.Spans(p.of(lane, p.lists[list])...), &weft.Notice{ID: activeID, Header: header}).Wait(ctx)
	return err
}
