// This program runs a service that protoc generated over weftgrpc. The service then goes
// a step further: its calls carry keys, and bulk data moves one-sidedly on the same endpoint.
//
// For brevity, the server and the client are two workers of one process.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/examples/grpc/blobpb"
	"github.com/weft-hpc/weft/weftgrpc"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// serve starts the service on w, and returns its address.
func serve(w *weft.Worker, addr string) (string, error) {
	blobpb.RegisterBlobsServer(weftgrpc.NewServer(w), &service{worker: w}) // in place of grpc.NewServer
	l, err := w.Listen(addr)
	if err != nil {
		return "", err
	}
	return l.Addr().String(), nil
}

func run() error {
	serverWorker, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer serverWorker.Close()
	addr, err := serve(serverWorker, "127.0.0.1:0")
	if err != nil {
		return err
	}

	clientWorker, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer clientWorker.Close()
	conn := weftgrpc.NewClient(clientWorker, []string{addr}) // in place of grpc.NewClient
	defer conn.Close()
	c := client{clientWorker, blobpb.NewBlobsClient(conn)}

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	blob := make([]byte, 16<<20) // four times what a gRPC message may hold by default
	copy(blob, "hello")
	if err := c.store(ctx, "large", blob); err != nil {
		return err
	}
	if blob, err = c.fetch(ctx, "large"); err != nil {
		return err
	}
	fmt.Printf("fetched %d MiB, starting with %q\n", len(blob)>>20, blob[:5])
	return serverWorker.Shutdown(ctx) // in place of GracefulStop
}
