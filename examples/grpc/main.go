// This program runs a grpc-go service over weft. Only the listener and the
// dialler differ from gRPC over TCP. The service then goes a step further: its
// calls carry keys, and bulk data moves one-sidedly on the same endpoint.
//
// For brevity, the server and the client are two workers of one process.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/examples/grpc/blobpb"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

// serve starts the service on w, and returns its address.
func serve(w *weft.Worker, s *grpc.Server, addr string) (string, error) {
	l, err := w.ListenConn(addr) // in place of net.Listen
	if err != nil {
		return "", err
	}
	blobpb.RegisterBlobsServer(s, &service{worker: w})
	go func() {
		if err := s.Serve(l); err != nil {
			log.Print(err)
		}
	}()
	return l.Addr().String(), nil
}

// connect leaves authentication to weft's Secret or TLS. With "passthrough",
// gRPC hands addr to the dialler as it is.
func connect(w *weft.Worker, addr string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+addr,
		grpc.WithContextDialer(w.DialConn),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
}

func run() error {
	serverWorker, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer serverWorker.Close()
	s := grpc.NewServer()
	defer s.GracefulStop()
	addr, err := serve(serverWorker, s, "127.0.0.1:0")
	if err != nil {
		return err
	}

	clientWorker, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer clientWorker.Close()
	conn, err := connect(clientWorker, addr)
	if err != nil {
		return err
	}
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
	return nil
}
