package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/weft-hpc/weft"
)

// servePrefill prints its dial string, and serves until ctx ends.
func servePrefill(ctx context.Context, addr string) error {
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()
	p, err := newPool(w)
	if err != nil {
		return err
	}
	w.Handle(prefillID, func(m *weft.Message) {
		call := m.Keep() // A handler delays its endpoint's next one.
		go func() {
			if err := prefill(call.Context(), p, call.From, call.Header); err != nil {
				call.Fail(err)
			} else {
				call.StartReply(weft.Buffer{})
			}
		}()
	})
	l, err := w.Listen(addr)
	if err != nil {
		return err
	}
	fmt.Println(l.DialString())
	for {
		e, err := l.Accept(ctx)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		go func() {
			<-e.Done()
			e.Close()
		}()
	}
}

// prefill computes a request's cache, and sends each layer while it computes the
// next. The context has the caller's deadline, and ends if the caller is lost.
func prefill(ctx context.Context, p *pool, decode *weft.Endpoint, call []byte) error {
	request, key, ok := parseHeader(call)
	if !ok {
		return errors.New("the request is malformed")
	}
	lease, err := decode.Open(ctx, key)
	if err != nil {
		return err
	}
	defer lease.Close()
	n := lease.Len() / (layers * pageSize)
	if n > maxBlocks {
		return fmt.Errorf("%d blocks are over the limit of %d", n, maxBlocks)
	}
	blocks, err := p.take(ctx, n)
	if err != nil {
		return err
	}
	defer p.give(blocks) // WaitAll has ended every put by then, whatever it returns.
	puts := make([]weft.Request, layers)
	for layer := range layers {
		src, dst := pages(blocks, layer, layer+1), []weft.Span{{Off: layer * n * pageSize, Len: n * pageSize}}
		p.fill(src, cacheOf(request, layer))
		puts[layer] = lease.StartPutSpans(dst, p.region.Spans(src...), &weft.Notice{ID: layerID, Header: header(request, byte(layer))})
	}
	return weft.WaitAll(ctx, puts...)
}
