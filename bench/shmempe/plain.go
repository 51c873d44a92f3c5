package main

// These works do the jobs of operations.go as a program would that had only package weft:
// with one endpoint between the two processes, and a region on each.

import (
	"context"
	"slices"
	"unsafe" // words are sent as their bytes

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

// A link is the endpoint to the other PE, and that PE's region.
type link struct {
	*weft.Endpoint
	worker *weft.Worker
	remote *weft.Remote
	region *weft.Region
	theirs []int64 // has room for what the other sends
}

var ctx = context.Background()

func must[T any](v T, err error) T {
	check(err)
	return v
}

// connect gives the link a region for the current size. Its first call makes the endpoint.
func (m *member) connect() {
	l := &m.link
	if l.worker == nil {
		l.worker = must(weft.NewWorker(weft.Config{Shards: 1}))
		listener := must(l.worker.Listen("127.0.0.1:0"))
		defer listener.Close()
		address := listener.Addr().String()
		both := must(shmem.Collect(m.World(), []byte(address)))
		if m.Rank() == 0 {
			l.Endpoint = must(l.worker.Dial(ctx, string(both[len(address):])))
		} else {
			l.Endpoint = must(listener.Accept(ctx))
		}
	} else {
		check(l.remote.Close())
		m.swap(nil, nil)
		check(l.region.Close())
	}
	l.region, l.theirs = must(l.worker.Alloc(2*m.size, weft.RemoteAll)), make([]int64, len(m.sums))
	key := make([]byte, 4096)
	l.remote = must(l.Open(ctx, key[:m.swap(l.region.Key(), key)]))
}

// swap trades messages with the other PE, and returns the length of that one's.
func (m *member) swap(out, in []byte) int {
	receive := m.link.worker.StartRecv(weft.Match{From: m.link.Endpoint}, weft.Bytes(in))
	check(m.link.Send(ctx, 0, out))
	return must(receive.Wait(ctx)).Len
}

// flushed returns a work whose step is so many operations and a Flush.
func flushed(count func(*member) int, write func(m *member, k int) error) func(*member, int64) {
	return onFirst(func(m *member, _ int64) error {
		for k := range count(m) {
			check(write(m, k))
		}
		return m.link.Flush(ctx)
	})
}

// awaited returns a work whose step is so many requests, and a wait for all.
func awaited(count func(*member) int, start func(m *member, k int) weft.Request) func(*member, int64) {
	var requests []weft.Request
	return onFirst(func(m *member, _ int64) error {
		requests = requests[:0]
		for k := range count(m) {
			requests = append(requests, start(m, k))
		}
		return weft.WaitAll(ctx, requests...)
	})
}

func one(*member) int           { return 1 }
func aWindow(*member) int       { return window }
func eachElement(m *member) int { return len(m.sums) }

func putAll(m *member, _ int) error { return m.link.remote.Put(ctx, 0, m.src[:m.size]) }

func send(m *member) error    { return m.link.Send(ctx, 0, m.src[:m.size]) }
func receive(m *member) error { return errorOf(m.link.Recv(ctx, 0, m.dst[:m.size])) }

var plainWorks = map[string]func(*member, int64){
	"Remote.Put+Flush": flushed(one, putAll),
	"Remote.Puts":      flushed(aWindow, putAll),
	"Remote.Put-each":  flushed(eachElement, func(m *member, k int) error { return m.link.remote.Put(ctx, 16*k, m.src[8*k:][:8]) }),
	"weft.Updates":     flushed(aWindow, func(m *member, _ int) error { return weft.Update[int64](ctx, m.link.remote, 0, weft.Add, 1) }),
	"Remote.Get":       onFirst(func(m *member, _ int64) error { return m.link.remote.Get(ctx, 0, m.dst[:m.size]) }),
	"Remote.StartGets": awaited(aWindow, func(m *member, _ int) weft.Request { return m.link.remote.StartGet(0, weft.Bytes(m.dst[:m.size])) }),
	"Remote.StartGet-each": awaited(eachElement, func(m *member, k int) weft.Request {
		return m.link.remote.StartGet(16*k, weft.Bytes(m.dst[8*k:][:8]))
	}),
	"weft.Load":  onFirst(func(m *member, _ int64) error { return errorOf(weft.Load[int64](ctx, m.link.remote, 0)) }),
	"weft.Fetch": onFirst(func(m *member, _ int64) error { return errorOf(weft.Fetch[int64](ctx, m.link.remote, 0, weft.Add, 1)) }),
	"weft.CompareAndSwap": onFirst(func(m *member, i int64) error {
		return errorOf(weft.CompareAndSwap(ctx, m.link.remote, 0, i-1, i))
	}),
	"spin-lock": onFirst(func(m *member, _ int64) error {
		must(weft.CompareAndSwap[int64](ctx, m.link.remote, 0, 0, 1))
		check(m.link.Flush(ctx))
		return errorOf(weft.Fetch[int64](ctx, m.link.remote, 0, weft.Swap, 0))
	}),

	"ping-pong": rally(send, receive),
	"one-way": onAll(func(m *member, _ int64) error {
		if m.Rank() == 0 {
			return send(m)
		}
		return receive(m)
	}),
	"swap-nothing": onAll(func(m *member, _ int64) error {
		m.swap(nil, nil)
		return nil
	}),
	"swap+copy": onAll(func(m *member, _ int64) error {
		mine, theirs := m.Rank()*m.size, (1-m.Rank())*m.size
		copy(m.dst[mine:][:m.size], m.src[mine:])
		m.swap(m.src[theirs:][:m.size], m.dst[theirs:][:m.size])
		return nil
	}),
	"swap+Sum": onAll(func(m *member, _ int64) error {
		m.swap(bytesOf(m.sums), bytesOf(m.link.theirs))
		shmem.Sum(m.sums, m.link.theirs)
		return nil
	}),
	"swap+Concat": onAll(func(m *member, _ int64) error {
		m.kept = slices.Concat(m.src[:m.size], m.dst[:m.swap(m.src[:m.size], m.dst[:m.size])])
		return nil
	}),
	"Worker.Alloc+Open": onAll(func(m *member, _ int64) error {
		m.connect()
		return nil
	}),
}

func bytesOf(words []int64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), 8*len(words))
}
