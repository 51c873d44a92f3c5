package main

// The operations of one-sided access.

import (
	"context"
	"sync/atomic"
	"unsafe" // A word of a region is loaded atomically.

	"github.com/weft-hpc/weft"
)

// An access moves one value to or from a remote region that has twice its size.
type access func(ctx context.Context, ep *weft.Endpoint, r *weft.Remote, value []byte) error

// A memoryKind makes a region.
type memoryKind struct {
	name string
	make func(w *weft.Worker, size int) (*weft.Region, error)
}

var memoryKinds = []memoryKind{
	{"Register", func(w *weft.Worker, size int) (*weft.Region, error) { return w.Register(written(size), weft.RemoteAll) }},
	{"Alloc", func(w *weft.Worker, size int) (*weft.Region, error) { return w.Alloc(size, weft.RemoteAll) }},
}

// offer serves by sending the key of a region, and then goes on with next, unless that is nil.
func (k memoryKind) offer(next func(context.Context, *weft.Endpoint, *weft.Region) error) func(context.Context, end, *weft.Endpoint) error {
	return func(ctx context.Context, e end, ep *weft.Endpoint) error {
		region, err := k.make(e.worker, 2*e.Size)
		if err != nil {
			return err
		}
		e.worker.HandleInline(0, func(m *weft.Message) { m.From.StartSend(0, weft.Buffer{}) })
		if err := ep.Send(ctx, 0, region.Key()); err != nil || next == nil {
			return err
		}
		return next(ctx, ep, region)
	}
}

func openOffered(ctx context.Context, ep *weft.Endpoint) (*weft.Remote, error) {
	var key [128]byte
	n, err := ep.Recv(ctx, 0, key[:])
	if err != nil {
		return nil, err
	}
	return ep.Open(ctx, key[:n])
}

func accessing(do access) func(context.Context, end, *weft.Endpoint) (caller, error) {
	return func(ctx context.Context, _ end, ep *weft.Endpoint) (caller, error) {
		r, err := openOffered(ctx, ep)
		return func(value []byte, _ bool) error { return do(ctx, ep, r, value) }, err
	}
}

// pagesOf returns spans of at most 4 KiB with gaps between them, which add up to size.
func pagesOf(spans []weft.Span, size int) []weft.Span {
	const page = 4 * kib
	for off := len(spans) * page; off < size; off += page {
		spans = append(spans, weft.Span{Off: 2 * off, Len: min(page, size-off)})
	}
	return spans
}

func accessOperations() (all []operation) {
	var spans []weft.Span
	var flag uint64
	put := func(ctx context.Context, ep *weft.Endpoint, r *weft.Remote, value []byte) error {
		if err := r.Put(ctx, 0, value); err != nil {
			return err
		}
		return ep.Flush(ctx)
	}
	accesses := []struct {
		name    string
		oneWord bool
		do      access
	}{
		{"Put", false, put},
		{"StartPut-Sync", false, func(ctx context.Context, _ *weft.Endpoint, r *weft.Remote, value []byte) error {
			return errOf(r.StartPut(0, weft.Bytes(value), weft.Sync).Wait(ctx))
		}},
		{"Get", false, func(ctx context.Context, _ *weft.Endpoint, r *weft.Remote, value []byte) error {
			return r.Get(ctx, 0, value)
		}},
		{"StartPutSpans", false, func(ctx context.Context, ep *weft.Endpoint, r *weft.Remote, value []byte) error {
			spans = pagesOf(spans, len(value))
			if _, err := r.StartPutSpans(spans, weft.Bytes(value), nil).Wait(ctx); err != nil {
				return err
			}
			return ep.Flush(ctx)
		}},
		{"StartGetSpans", false, func(ctx context.Context, _ *weft.Endpoint, r *weft.Remote, value []byte) error {
			spans = pagesOf(spans, len(value))
			return errOf(r.StartGetSpans(spans, weft.Bytes(value), nil).Wait(ctx))
		}},
		{"Notice", false, func(ctx context.Context, ep *weft.Endpoint, r *weft.Remote, value []byte) error {
			spans = pagesOf(spans, len(value))
			if _, err := r.StartPutSpans(spans, weft.Bytes(value), &weft.Notice{}).Wait(ctx); err != nil {
				return err
			}
			return errOf(ep.Recv(ctx, 0, nil))
		}},
		{"Fetch", true, func(ctx context.Context, _ *weft.Endpoint, r *weft.Remote, _ []byte) error {
			return errOf(weft.Fetch[uint64](ctx, r, 0, weft.Add, 1))
		}},
		{"CompareAndSwap", true, func(ctx context.Context, _ *weft.Endpoint, r *weft.Remote, _ []byte) error {
			return errOf(weft.CompareAndSwap[uint64](ctx, r, 0, 0, 0))
		}},
		{"Load", true, func(ctx context.Context, _ *weft.Endpoint, r *weft.Remote, _ []byte) error {
			return errOf(weft.Load[uint64](ctx, r, 0))
		}},
		{"Update", true, func(ctx context.Context, ep *weft.Endpoint, r *weft.Remote, _ []byte) error {
			if err := weft.Update[uint64](ctx, r, 0, weft.Add, 1); err != nil {
				return err
			}
			return ep.Flush(ctx)
		}},
	}
	raiseFlag := func(ctx context.Context, ep *weft.Endpoint, r *weft.Remote, _ []byte) error {
		flag++
		if err := weft.Update(ctx, r, 0, weft.Swap, flag); err != nil {
			return err
		}
		return errOf(ep.Recv(ctx, 0, nil))
	}
	for _, kind := range memoryKinds {
		for _, a := range accesses {
			all = append(all, operation{name: a.name + "-" + kind.name, beside: "Send", oneWord: a.oneWord, serve: kind.offer(nil), use: accessing(a.do)})
		}
		all = append(all, operation{name: "Region.Wait-" + kind.name, beside: "Send", oneWord: true, serve: kind.offer(answerFlags), use: accessing(raiseFlag)})
	}
	return all
}

// answerFlags sends an empty message each time that the region's first word changes.
func answerFlags(ctx context.Context, ep *weft.Endpoint, region *weft.Region) error {
	word := (*atomic.Uint64)(unsafe.Pointer(&region.Bytes()[0]))
	for next := uint64(1); ; next++ {
		if err := region.Wait(ctx, func() bool { return word.Load() == next }); err != nil {
			return err
		}
		if err := ep.Send(ctx, 0, nil); err != nil {
			return err
		}
	}
}
