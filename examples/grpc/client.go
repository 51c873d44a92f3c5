package main

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/examples/grpc/blobpb"
)

// A client pairs the generated stub with the worker that dialled for it.
type client struct {
	worker *weft.Worker
	blobpb.BlobsClient
}

// store lets the server read data for the length of one call.
func (c client) store(ctx context.Context, name string, data []byte) error {
	region, err := c.worker.Register(data, weft.RemoteRead)
	if err != nil {
		return err
	}
	defer region.Close()
	_, err = c.Store(ctx, &blobpb.StoreRequest{Name: name, Key: region.Key()})
	return err
}

// fetch reads a blob out of the server's memory, on the endpoint that answered the call.
func (c client) fetch(ctx context.Context, name string) ([]byte, error) {
	var server peer.Peer
	location, err := c.Locate(ctx, &blobpb.BlobName{Name: name}, grpc.Peer(&server))
	if err != nil {
		return nil, err
	}
	e := weft.EndpointOf(server.Addr)
	if e == nil {
		return nil, errors.New("fetch needs a connection over weft")
	}
	blob, err := e.Open(ctx, location.GetKey())
	if err != nil {
		return nil, err
	}
	defer blob.Close()
	data := make([]byte, blob.Len())
	if err := blob.Get(ctx, 0, data); err != nil {
		return nil, err
	}
	return data, nil
}
