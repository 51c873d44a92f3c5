package main

// These are the fragments of docs/grpc.md and docs/streams.md that the program does not have. They are only compiled.

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/peer"

	"github.com/weft-hpc/weft"
	pb "github.com/weft-hpc/weft/examples/grpc/blobpb"
	"github.com/weft-hpc/weft/weftgrpc"
)

var _ = func(ctx context.Context, w *weft.Worker, service pb.BlobsServer, stop <-chan struct{}) error {
	pb.RegisterBlobsServer(weftgrpc.NewServer(w), service)
	if _, err := w.Listen(":7000"); err != nil {
		return err
	}
	<-stop
	return w.Shutdown(ctx)
}

var _ = func(ctx context.Context, w *weft.Worker) (*pb.Location, error) {
	conn := weftgrpc.NewClient(w, []string{"store1:7000", "store2:7000"})
	defer conn.Close()
	reply, err := pb.NewBlobsClient(conn).Locate(ctx, &pb.BlobName{Name: "greeting"})
	return reply, err
}

var _ = func(w *weft.Worker, addr string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+addr,
		grpc.WithContextDialer(w.DialConn),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
}

var _ = func(ctx context.Context) *weft.Endpoint {
	caller, _ := peer.FromContext(ctx)
	e := weft.EndpointOf(caller.Addr)
	return e
}
