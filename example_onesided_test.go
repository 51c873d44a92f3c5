package weft_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe" // to load a flag in a region atomically

	"github.com/weft-hpc/weft"
)

func ExampleWorker_Alloc() {
	ctx := context.Background()
	owner, peer, closeBoth := connected()
	defer closeBoth()

	region := must(owner.worker.Alloc(4096, weft.RemoteRead|weft.RemoteWrite))
	defer region.Close()
	copy(region.Bytes(), "hello, ")
	check(owner.endpoint.Send(ctx, 1, region.Key())) // The owner takes no further part.

	key := make([]byte, 64)
	n := must(peer.endpoint.Recv(ctx, 1, key))
	remote := must(peer.endpoint.Open(ctx, key[:n]))
	defer remote.Close()
	check(remote.Put(ctx, 7, []byte("world")))
	check(peer.endpoint.Flush(ctx))
	text := make([]byte, 12)
	check(remote.Get(ctx, 0, text))
	fmt.Printf("%s\n", text)
	// Output: hello, world
}

func ExampleWorker_Register() {
	ctx := context.Background()
	owner, peer, closeBoth := connected()
	defer closeBoth()

	// The key gives access to this part of the memory alone, until Close.
	memory := []byte("private public private")
	region := must(owner.worker.Register(memory[8:14], weft.RemoteRead))
	remote := must(peer.endpoint.Open(ctx, region.Key()))
	text := make([]byte, remote.Len())
	check(remote.Get(ctx, 0, text))
	fmt.Printf("%s\n", text)

	fmt.Println("past the end:", errors.Is(remote.Get(ctx, 1, text), weft.ErrAccess))
	check(region.Close())
	fmt.Println("after Close:", errors.Is(remote.Get(ctx, 0, text), weft.ErrAccess))
	// Output:
	// public
	// past the end: true
	// after Close: true
}

func ExampleEndpoint_Fence() {
	ctx := context.Background()
	owner, peer, closeBoth := connected()
	defer closeBoth()

	const flagAt, dataAt = 0, 8
	region := must(owner.worker.Alloc(4096, weft.RemoteAll))
	remote := must(peer.endpoint.Open(ctx, region.Key()))

	check(remote.Put(ctx, dataAt, []byte("payload")))
	peer.endpoint.Fence() // Whoever sees the flag sees the data.
	check(weft.Update(ctx, remote, flagAt, weft.Swap, uint64(1)))

	flag := (*atomic.Uint64)(unsafe.Pointer(&region.Bytes()[flagAt]))
	check(region.Wait(ctx, func() bool { return flag.Load() == 1 }))
	fmt.Printf("%s\n", region.Bytes()[dataAt:][:7])
	// Output: payload
}

func ExampleFetch() {
	ctx := context.Background()
	owner, peer, closeBoth := connected()
	defer closeBoth()

	counter := must(owner.worker.Alloc(8, weft.RemoteAtomic))
	remote := must(peer.endpoint.Open(ctx, counter.Key()))
	for range 2 {
		fmt.Println("ticket", must(weft.Fetch(ctx, remote, 0, weft.Add, uint64(1))))
	}
	fmt.Println("next", must(weft.Load[uint64](ctx, remote, 0)))
	// Output:
	// ticket 0
	// ticket 1
	// next 2
}

func ExampleCompareAndSwap() {
	ctx := context.Background()
	owner, peer, closeBoth := connected()
	defer closeBoth()

	leader := must(owner.worker.Alloc(4, weft.RemoteAtomic))
	remote := must(peer.endpoint.Open(ctx, leader.Key()))
	for _, candidate := range []uint32{7, 9} {
		if old := must(weft.CompareAndSwap(ctx, remote, 0, 0, candidate)); old == 0 {
			fmt.Println(candidate, "leads")
		} else {
			fmt.Println(candidate, "follows", old)
		}
	}
	// Output:
	// 7 leads
	// 9 follows 7
}

func ExampleRemote_Bytes() {
	ctx := context.Background()
	owner, peer, closeBoth := connected()
	defer closeBoth()

	region := must(owner.worker.Alloc(5, weft.RemoteRead|weft.RemoteWrite))
	copy(region.Bytes(), "table")
	remote := must(peer.endpoint.Open(ctx, region.Key()))

	view, mapped := remote.Bytes() // On the same host, this is the memory itself.
	if !mapped {
		view = make([]byte, remote.Len())
		check(remote.Get(ctx, 0, view))
	}
	fmt.Printf("%s\n", view)
	// Output: table
}
