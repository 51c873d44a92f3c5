package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/examples/grpc/blobpb"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftgrpc"
)

func Example() {
	main()
	// Output: fetched 16 MiB, starting with "hello"
}

// A site serves the example's service over weftgrpc, and the same one with grpc-go over
// weft's streams, beside two of grpc-go's own services, which have never heard of weft.
type site struct {
	client             // This goes through grpc-go.
	direct      client // This goes through weftgrpc.
	ctx         context.Context
	tr          testbed.Transport
	server      *grpc.Server
	conn        *grpc.ClientConn
	streamEnded chan error // what each streaming handler returned
}

func forEachSite(t *testing.T, f func(*testing.T, *site)) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		front, back := testbed.NewSide(t, tr.Config()), testbed.NewSide(t, tr.Config())
		s := &site{ctx: front.Ctx, tr: tr, streamEnded: make(chan error, 8)}
		s.server = grpc.NewServer(grpc.StreamInterceptor(
			func(srv any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
				err := handle(srv, stream)
				s.streamEnded <- err
				return err
			}))
		defer s.server.Stop()
		healthpb.RegisterHealthServer(s.server, health.NewServer())
		reflection.Register(s.server)
		blobs := &service{worker: back.W}
		blobpb.RegisterBlobsServer(s.server, blobs)
		blobpb.RegisterBlobsServer(weftgrpc.NewServer(back.W), blobs)
		l, err := back.W.Listen("127.0.0.1:0")
		testbed.Check(t, err)
		direct := weftgrpc.NewClient(front.W, []string{l.Addr().String()})
		defer direct.Close()
		s.direct = client{front.W, blobpb.NewBlobsClient(direct)}
		streams, err := back.W.ListenConn("127.0.0.1:0")
		testbed.Check(t, err)
		go func() { _ = s.server.Serve(streams) }() // Stop ends it.
		s.conn, err = grpc.NewClient("passthrough:///"+streams.Addr().String(),
			grpc.WithContextDialer(front.W.DialConn), grpc.WithTransportCredentials(insecure.NewCredentials()))
		testbed.Check(t, err)
		defer s.conn.Close()
		s.client = client{front.W, blobpb.NewBlobsClient(s.conn)}
		f(t, s)
	})
}

func wantCode(t *testing.T, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got %v, want %v", err, code)
	}
}

func (s *site) check() error {
	_, err := healthpb.NewHealthClient(s.conn).Check(s.ctx, &healthpb.HealthCheckRequest{})
	return err
}

// startRead stores a blob that is larger than gRPC's windows, and starts to stream it.
func (s *site) startRead(t *testing.T) (rest []byte, stream grpc.ServerStreamingClient[blobpb.Chunk]) {
	blob := testbed.Pattern(4<<20, 1)
	testbed.Check(t, s.direct.store(s.ctx, "blob", blob))
	stream, err := s.Read(s.ctx, &blobpb.BlobName{Name: "blob"})
	testbed.Check(t, err)
	first, err := stream.Recv()
	testbed.Check(t, err)
	testbed.CheckPattern(t, first.GetData(), 1)
	return blob[len(first.GetData()):], stream
}

func expectRest(t *testing.T, want []byte, stream grpc.ServerStreamingClient[blobpb.Chunk]) {
	var got []byte
	for chunk, err := stream.Recv(); !errors.Is(err, io.EOF); chunk, err = stream.Recv() {
		testbed.Check(t, err)
		got = append(got, chunk.GetData()...)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("streamed %d bytes, which are not the %d that were stored", len(got), len(want))
	}
}

func TestUnary(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				for range 20 {
					wantCode(t, s.check(), codes.OK)
				}
			})
		}
		all.Wait()
		var server peer.Peer
		_, err := s.Locate(s.ctx, &blobpb.BlobName{Name: "missing"}, grpc.Peer(&server))
		wantCode(t, err, codes.NotFound)
		if got := weft.EndpointOf(server.Addr).Transport(); got != s.tr.Link {
			t.Errorf("the call went over %s", got)
		}
	})
}

func TestBulkDataMovesOneSidedly(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		blob := testbed.Pattern(5<<20, 1) // more than a gRPC message may hold
		testbed.Check(t, s.direct.store(s.ctx, "blob", blob))
		for _, c := range []client{s.direct, s.client} {
			if got, err := c.fetch(s.ctx, "blob"); err != nil || !bytes.Equal(got, blob) {
				t.Errorf("fetched %d bytes, %v", len(got), err)
			}
		}
		stream, err := s.direct.Read(s.ctx, &blobpb.BlobName{Name: "blob"})
		testbed.Check(t, err)
		expectRest(t, blob, stream)
		wantCode(t, s.direct.store(s.ctx, "blob", blob[:1]), codes.AlreadyExists)
		_, err = s.direct.Store(s.ctx, &blobpb.StoreRequest{Key: []byte("no key")})
		wantCode(t, err, codes.InvalidArgument)
	})
}

func TestServerStreaming(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		rest, stream := s.startRead(t)
		wantCode(t, s.check(), codes.OK)
		expectRest(t, rest, stream)
	})
}

func TestBidirectionalStreaming(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		stream, err := reflectionpb.NewServerReflectionClient(s.conn).ServerReflectionInfo(s.ctx)
		testbed.Check(t, err)
		for _, host := range []string{"one", "two", "three"} {
			list := &reflectionpb.ServerReflectionRequest_ListServices{}
			testbed.Check(t, stream.Send(&reflectionpb.ServerReflectionRequest{Host: host, MessageRequest: list}))
			if answer, err := stream.Recv(); err != nil || answer.GetValidHost() != host {
				t.Fatalf("got %v, %v", answer, err)
			}
		}
		testbed.Check(t, stream.CloseSend())
		_, err = stream.Recv()
		testbed.Want(t, err, io.EOF)
	})
}

func TestCancellation(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		watch := func(ctx context.Context, end func()) error {
			stream, err := healthpb.NewHealthClient(s.conn).Watch(ctx, &healthpb.HealthCheckRequest{})
			for err == nil {
				_, err = stream.Recv()
				end()
			}
			return err
		}
		ctx, cancel := context.WithCancel(s.ctx)
		wantCode(t, watch(ctx, cancel), codes.Canceled)
		wantCode(t, <-s.streamEnded, codes.Canceled)

		ctx, cancel = context.WithTimeout(s.ctx, 20*time.Millisecond)
		defer cancel()
		if err := watch(ctx, func() {}); status.Code(err) != codes.Canceled { // The server's deadline may strike first.
			wantCode(t, err, codes.DeadlineExceeded)
		}
		wantCode(t, s.check(), codes.OK)
	})
}

func TestGracefulStop(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		rest, stream := s.startRead(t)
		stopped := make(chan struct{})
		go func() {
			s.server.GracefulStop()
			close(stopped)
		}()
		if !s.conn.WaitForStateChange(s.ctx, connectivity.Ready) {
			t.Fatal("the client did not hear of the stop")
		}
		select {
		case <-stopped:
			t.Error("the server stopped with a call under way")
		default:
		}
		expectRest(t, rest, stream)
		testbed.Check(t, <-s.streamEnded)
		<-stopped
	})
}

func TestStopFailsCalls(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		_, stream := s.startRead(t)
		s.server.Stop()
		var err error
		for err == nil {
			_, err = stream.Recv()
		}
		wantCode(t, err, codes.Unavailable)
	})
}

// One server can take callers over weft and over plain TCP at once.
func TestPlainTCPBeside(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		testbed.Check(t, err)
		go func() { _ = s.server.Serve(l) }() // Stop ends it.
		conn, err := grpc.NewClient("passthrough:///"+l.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
		testbed.Check(t, err)
		defer conn.Close()
		plain := client{s.worker, blobpb.NewBlobsClient(conn)}
		blob := testbed.Pattern(100<<10, 1)
		wantCode(t, plain.store(s.ctx, "blob", blob), codes.FailedPrecondition)
		testbed.Check(t, s.direct.store(s.ctx, "blob", blob))
		stream, err := plain.Read(s.ctx, &blobpb.BlobName{Name: "blob"})
		testbed.Check(t, err)
		expectRest(t, blob, stream)
	})
}
