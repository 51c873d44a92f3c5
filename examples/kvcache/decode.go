package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
)

const concurrency = 8

// A workload is the requests that decode makes.
type workload struct {
	requests int
	timeout  time.Duration
	halfway  func() // may be nil
}

type decoder struct {
	worker   *weft.Worker
	pool     *pool
	prefills []string

	mu          sync.Mutex
	lastRequest uint32
	waiting     map[uint32]chan int // for the layers that have arrived

	complete, late, repeated, pages atomic.Int64
}

func runDecode(ctx context.Context, w workload, prefills []string) error {
	worker, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer worker.Close()
	d := &decoder{worker: worker, prefills: prefills, waiting: make(map[uint32]chan int)}
	if d.pool, err = newPool(worker); err != nil {
		return err
	}
	worker.Handle(layerID, d.onLayer)

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var next atomic.Int64
	var wg sync.WaitGroup
	for range concurrency {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= w.requests && ctx.Err() == nil; i = int(next.Add(1)) {
				if i == w.requests/2 && w.halfway != nil {
					w.halfway()
				}
				if err := d.serve(ctx, i, w.timeout); err != nil {
					fail(fmt.Errorf("request %d: %w", i, err))
				}
			}
		})
	}
	if wg.Wait(); ctx.Err() != nil {
		return context.Cause(ctx)
	}
	all, err := d.pool.take(ctx, poolBlocks)
	if err == nil {
		err = d.pool.check(pages(all, 0, layers), unused)
	}
	if err == nil {
		fmt.Printf("%d requests complete, %d late, %d sent to another peer; %d pages checked\n",
			d.complete.Load(), d.late.Load(), d.repeated.Load(), d.pages.Load())
	}
	return err
}

// serve tries request i on each prefill process in turn, until its deadline.
func (d *decoder) serve(ctx context.Context, i int, timeout time.Duration) (err error) {
	if i%5 == 0 {
		timeout = time.Duration(i*37%1000) * time.Microsecond
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for try := range d.prefills {
		if try > 0 {
			d.repeated.Add(1)
		}
		switch err = d.attempt(ctx, d.prefills[(i+try)%len(d.prefills)], 1+i*7%maxBlocks); {
		case err == nil:
			d.complete.Add(1)
			return nil
		case errors.Is(err, errCorrupt):
			return err
		case expired(ctx):
			d.late.Add(1)
			return nil
		}
	}
	return err
}

// expired asks the clock, since the peer may have seen the deadline pass before ctx has.
func expired(ctx context.Context) bool {
	deadline, _ := ctx.Deadline()
	return !time.Now().Before(deadline)
}

// attempt has one prefill process fill n blocks. Free pages are kept zero, so that
// a byte which landed after its request had ended would be found.
func (d *decoder) attempt(ctx context.Context, addr string, n int) error {
	prefill, err := d.worker.Peer(ctx, addr)
	if err != nil {
		return err
	}
	blocks, err := d.pool.take(ctx, n)
	if err != nil {
		return err
	}
	defer d.pool.give(blocks)
	all := pages(blocks, 0, layers)
	if err := d.pool.check(all, unused); err != nil {
		return err
	}
	defer d.pool.fill(all, unused)
	lease, err := d.pool.region.Lease(all, weft.RemoteWrite)
	if err != nil {
		return err
	}
	defer lease.Close() // From then on the pages are safe, even if puts are still on their way.

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	request, arrived := d.begin()
	defer d.end(request)
	go func() {
		if _, err := prefill.Call(ctx, prefillID, header(request, lease.Key()...), nil, nil); err != nil {
			fail(err)
		}
	}()
	for range layers {
		select {
		case layer := <-arrived:
			if err := d.pool.check(pages(blocks, layer, layer+1), cacheOf(request, layer)); err != nil {
				return err
			}
			d.pages.Add(int64(n))
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil // A real decoder would generate its tokens here.
}

// begin gives each attempt a number of its own, so that a late notice finds nothing.
func (d *decoder) begin() (request uint32, arrived chan int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lastRequest++
	arrived = make(chan int, layers)
	d.waiting[d.lastRequest] = arrived
	return d.lastRequest, arrived
}

func (d *decoder) end(request uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.waiting, request)
}

func (d *decoder) onLayer(m *weft.Message) {
	request, layer, ok := parseHeader(m.Header)
	if !ok || layer[0] >= layers {
		m.From.Abort()
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	select {
	case d.waiting[request] <- int(layer[0]):
	default:
	}
}
