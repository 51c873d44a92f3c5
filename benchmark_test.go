package weft_test

import (
	"context"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// These drive both ends from one goroutine, so they show what a small message
// costs in instructions alone. bench/ measures it between processes.

func BenchmarkSendRecv(b *testing.B) {
	from, to := testbed.Pair(b, testbed.Shm)
	ctx, src, dst := from.Ctx, make([]byte, 8), make([]byte, 8)
	for b.Loop() {
		if err := from.E.Send(ctx, 1, src); err != nil {
			b.Fatal(err)
		}
		if _, err := to.E.Recv(ctx, 1, dst); err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkWindowOf32(b *testing.B) {
	from, to := testbed.Pair(b, testbed.Shm)
	ctx, src, dst := from.Ctx, make([]byte, 8), make([]byte, 8)
	var reqs [64]weft.Request
	for b.Loop() {
		for i := range 32 {
			reqs[32+i] = to.W.StartRecv(weft.Match{Tag: 1, From: to.E}, weft.Bytes(dst))
			reqs[i] = from.E.StartSend(1, weft.Bytes(src))
		}
		for _, r := range &reqs {
			if _, err := r.Wait(ctx); err != nil {
				b.Fatal(err)
			}
		}
	}
}

func BenchmarkActiveMessage(b *testing.B) {
	from, to := testbed.Pair(b, testbed.Shm)
	ctx, cancel := context.WithCancel(from.Ctx)
	defer cancel()
	region, src, dst := to.Alloc(0, 0), make([]byte, 8), make([]byte, 8)
	left := b.N
	to.W.Handle(1, func(m *weft.Message) {
		_, err := m.Recv(ctx, dst)
		if left--; err == nil && left > 0 {
			err = from.E.SendActive(ctx, 1, nil, src)
		}
		if err != nil || left == 0 {
			cancel()
		}
	})
	b.ResetTimer()
	testbed.Check(b, from.E.SendActive(ctx, 1, nil, src))
	testbed.Want(b, region.Wait(ctx, func() bool { return false }), context.Canceled)
	if left != 0 {
		b.Fatalf("%d messages were not handled", left)
	}
}
