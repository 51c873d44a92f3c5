package main

import (
	"context"
	"encoding/binary"
	"fmt"

	"github.com/weft-hpc/weft"
)

// A block is the cache of a few tokens. It has one page in each layer.
const (
	pageSize   = 16 << 10
	layers     = 8
	poolBlocks = 256
	maxBlocks  = 48 // of one request
)

// A pool is a region of pages, layer after layer. Peers have no rights to it, only to its leases.
type pool struct {
	region *weft.Region
	free   chan int
	turn   chan struct{} // so that two requests never each hold half of what they need
}

func newPool(w *weft.Worker) (*pool, error) {
	region, err := w.Alloc(layers*poolBlocks*pageSize, 0)
	if err != nil {
		return nil, err
	}
	p := &pool{region: region, free: make(chan int, poolBlocks), turn: make(chan struct{}, 1)}
	for i := range poolBlocks {
		p.free <- i * 101 % poolBlocks // scattered, as after long use
	}
	return p, nil
}

// take waits for n free blocks.
func (p *pool) take(ctx context.Context, n int) (blocks []int, _ error) {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for len(blocks) < n {
		select {
		case block := <-p.free:
			blocks = append(blocks, block)
		case <-ctx.Done():
			p.give(blocks)
			return nil, ctx.Err()
		}
	}
	return blocks, nil
}

func (p *pool) give(blocks []int) {
	for _, block := range blocks {
		p.free <- block
	}
}

// pages returns those of the blocks, from layer first up to end.
func pages(blocks []int, first, end int) (spans []weft.Span) {
	for layer := first; layer < end; layer++ {
		for _, block := range blocks {
			spans = append(spans, weft.Span{Off: (layer*poolBlocks + block) * pageSize, Len: pageSize})
		}
	}
	return spans
}

// A content gives word i of some pages. It stands in for the model.
type content func(i int) uint64

func cacheOf(request uint32, layer int) content {
	return func(i int) uint64 { return uint64(request+1)<<32 | uint64(layer)<<24 | uint64(i) }
}

func unused(int) uint64 { return 0 }

const pageWords = pageSize / 8

func (p *pool) fill(spans []weft.Span, c content) {
	for n, s := range spans {
		page := p.region.Bytes()[s.Off:][:s.Len]
		for i := range pageWords {
			binary.LittleEndian.PutUint64(page[8*i:], c(n*pageWords+i))
		}
	}
}

func (p *pool) check(spans []weft.Span, c content) error {
	for n, s := range spans {
		page := p.region.Bytes()[s.Off:][:s.Len]
		for i := range pageWords {
			if got, want := binary.LittleEndian.Uint64(page[8*i:]), c(n*pageWords+i); got != want {
				return fmt.Errorf("%w: the word at %d is %#x, want %#x", errCorrupt, s.Off+8*i, got, want)
			}
		}
	}
	return nil
}
