// Paths runs one of the short paths in equal batches, for callgrind to count. It
// drives both ends of a shm connection from one goroutine, so that nothing waits.
// It is also built against the last release, and may use only what that had.
//
//	paths NAME BATCHES OPERATIONS
package main

import (
	"context"
	"log"
	"os"
	"strconv"

	"github.com/weft-hpc/weft"
)

var batches, operations int

// endBatch is where callgrind writes out its counts and starts again.
//
//go:noinline
func endBatch() { batches-- }

func main() {
	batches, operations = must(strconv.Atoi(os.Args[2])), must(strconv.Atoi(os.Args[3]))
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	// Without a timeout, a busy machine cannot make the two lose each other.
	cfg := weft.Config{Transports: []string{"shm"}, PeerTimeout: -1}
	sender, receiver := must(weft.NewWorker(cfg)), must(weft.NewWorker(cfg))
	l := must(receiver.Listen("127.0.0.1:0"))
	out := must(sender.Dial(ctx, l.Addr().String()))
	in := must(l.Accept(ctx))
	src, dst := make([]byte, 8), make([]byte, 8)
	open := func() *weft.Remote { return must(out.Open(ctx, must(receiver.Alloc(8, weft.RemoteAll)).Key())) }

	switch os.Args[1] {
	case "tagged":
		repeat(func() {
			check(out.Send(ctx, 1, src))
			must(in.Recv(ctx, 1, dst))
		})
	case "active":
		// Each handler sends the next message, and Region.Wait lends it this goroutine.
		left, done := operations, make(chan struct{})
		receiver.Handle(1, func(m *weft.Message) {
			must(m.Recv(context.Background(), dst))
			if left--; left == 0 {
				left = operations
				if endBatch(); batches == 0 {
					cancel()
					close(done)
					return
				}
			}
			check(out.SendActive(ctx, 1, nil, src))
		})
		region := must(receiver.Alloc(0, 0))
		check(out.SendActive(ctx, 1, nil, src))
		if err := region.Wait(ctx, func() bool { return false }); ctx.Err() == nil {
			log.Fatal(err)
		}
		<-done
	case "call":
		// TryClaim finds nothing, but its poll runs the handler.
		receiver.HandleInline(1, func(m *weft.Message) { m.StartReply(weft.Bytes(src)) })
		repeat(func() {
			r := out.StartCall(1, src[:4], weft.Buffer{}, weft.Bytes(dst))
			receiver.TryClaim(weft.Match{From: in})
			must(r.Wait(ctx))
		})
	case "put":
		remote := open()
		repeat(func() { check(remote.Put(ctx, 0, src)) })
	case "fetch-add":
		remote := open()
		repeat(func() { must(weft.Fetch(ctx, remote, 0, weft.Add, uint64(1))) })
	default:
		log.Fatalf("no path is named %q", os.Args[1])
	}
}

func repeat(operation func()) {
	for batches > 0 {
		for range operations {
			operation()
		}
		endBatch()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
