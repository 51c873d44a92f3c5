package main

import (
	"context"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/examples/grpc/blobpb"
	"github.com/weft-hpc/weft/weftgrpc"
)

const (
	maxBlob   = 1 << 30
	chunkSize = 64 << 10
)

// A service keeps each blob in a region that clients may read.
type service struct {
	blobpb.UnimplementedBlobsServer
	worker *weft.Worker
	blobs  sync.Map // name to *weft.Region
}

func (s *service) Store(ctx context.Context, req *blobpb.StoreRequest) (*blobpb.StoreReply, error) {
	e := weftgrpc.Endpoint(ctx)
	if e == nil {
		return nil, status.Error(codes.FailedPrecondition, "Store needs a call over weftgrpc")
	}
	source, err := e.Open(ctx, req.GetKey())
	if err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	defer source.Close()
	if source.Len() > maxBlob {
		return nil, status.Errorf(codes.InvalidArgument, "a blob may have at most %d bytes", maxBlob)
	}
	blob, err := s.worker.Alloc(source.Len(), weft.RemoteRead)
	if err != nil {
		return nil, status.Error(codes.ResourceExhausted, err.Error())
	}
	if err := source.Get(ctx, 0, blob.Bytes()); err != nil {
		blob.Close()
		return nil, status.Error(codes.Aborted, err.Error())
	}
	if _, taken := s.blobs.LoadOrStore(req.GetName(), blob); taken {
		blob.Close()
		return nil, status.Errorf(codes.AlreadyExists, "blob %q exists", req.GetName())
	}
	return &blobpb.StoreReply{}, nil
}

func (s *service) Locate(_ context.Context, req *blobpb.BlobName) (*blobpb.Location, error) {
	blob, err := s.find(req.GetName())
	if err != nil {
		return nil, err
	}
	return &blobpb.Location{Key: blob.Key()}, nil
}

func (s *service) Read(req *blobpb.BlobName, stream grpc.ServerStreamingServer[blobpb.Chunk]) error {
	blob, err := s.find(req.GetName())
	if err != nil {
		return err
	}
	for data := range slices.Chunk(blob.Bytes(), chunkSize) {
		if err := stream.Send(&blobpb.Chunk{Data: data}); err != nil {
			return err
		}
	}
	return nil
}

func (s *service) find(name string) (*weft.Region, error) {
	if blob, ok := s.blobs.Load(name); ok {
		return blob.(*weft.Region), nil
	}
	return nil, status.Errorf(codes.NotFound, "no blob %q", name)
}
