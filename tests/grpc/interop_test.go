package grpc

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/reflection"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftgrpc"
)

func TestMain(m *testing.M) { rig.Main(m) }

var (
	check      = testbed.Check
	transports = []testbed.Transport{testbed.Shm, testbed.TCP}
)

// serverRole serves gRPC's own services in another process. When told, it turns unhealthy.
var serverRole = testbed.NewBareRole("server", func(p *testbed.Peer) {
	s, checker := weftgrpc.NewServer(p.W), health.NewServer()
	testpb.RegisterTestServiceServer(s, interop.NewTestServer())
	healthpb.RegisterHealthServer(s, checker)
	reflection.Register(s)
	l, err := p.W.Listen("127.0.0.1:0")
	check(p.T, err)
	p.Say(l.DialString())
	for range p.Lines() {
		checker.Shutdown()
	}
})

func connect(t *testing.T, tr testbed.Transport, addr string, opts ...weftgrpc.Option) (context.Context, *weftgrpc.Client) {
	side := testbed.NewSide(t, tr.Config())
	c := weftgrpc.NewClient(side.W, []string{addr}, opts...)
	t.Cleanup(func() { c.Close() })
	return side.Ctx, c
}

func forEachServer(t *testing.T, f func(context.Context, *testing.T, *weftgrpc.Client, *rig.Child)) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		server := serverRole.Launch(t, tr, "", rig.Options{})
		ctx, c := connect(t, tr, server.Hear())
		f(ctx, t, c, server)
	})
}

// A case that fails ends the process with its reason. Those left out need cloud credentials,
// load reports or a *grpc.ClientConn.
func TestInterop(t *testing.T) {
	forEachServer(t, func(ctx context.Context, t *testing.T, c *weftgrpc.Client, _ *rig.Child) {
		for name, run := range map[string]func(context.Context, testpb.TestServiceClient, ...grpc.CallOption){
			"empty_unary":                 interop.DoEmptyUnaryCall,
			"large_unary":                 interop.DoLargeUnaryCall,
			"client_streaming":            interop.DoClientStreaming,
			"server_streaming":            interop.DoServerStreaming,
			"ping_pong":                   interop.DoPingPong,
			"empty_stream":                interop.DoEmptyStream,
			"timeout_on_sleeping_server":  interop.DoTimeoutOnSleepingServer,
			"cancel_after_begin":          interop.DoCancelAfterBegin,
			"cancel_after_first_response": interop.DoCancelAfterFirstResponse,
			"custom_metadata":             interop.DoCustomMetadata,
			"status_code_and_message":     interop.DoStatusCodeAndMessage,
			"special_status_message":      interop.DoSpecialStatusMessage,
		} {
			t.Run(name, func(*testing.T) {
				run(ctx, testpb.NewTestServiceClient(c))
				run(ctx, testpb.NewTestServiceClient(c), grpc.UseCompressor(gzip.Name))
			})
		}
		t.Run("unimplemented_service", func(*testing.T) { interop.DoUnimplementedService(ctx, testpb.NewUnimplementedServiceClient(c)) })
	})
}

// pick_first_unary wants a server that gives its name, which the one of package interop does not.
type namedServer struct {
	testpb.UnimplementedTestServiceServer
}

func (namedServer) UnaryCall(ctx context.Context, _ *testpb.SimpleRequest) (*testpb.SimpleResponse, error) {
	return &testpb.SimpleResponse{ServerId: fmt.Sprintf("%p", weftgrpc.Endpoint(ctx))}, nil
}

func TestInteropPickFirstUnary(t *testing.T) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		server := testbed.Listen(t, tr)
		testpb.RegisterTestServiceServer(weftgrpc.NewServer(server.W), namedServer{})
		ctx, c := connect(t, tr, server.L.DialString())
		interop.DoPickFirstUnary(ctx, testpb.NewTestServiceClient(c))
	})
}

func TestHealth(t *testing.T) {
	forEachServer(t, func(ctx context.Context, t *testing.T, c *weftgrpc.Client, server *rig.Child) {
		checker := healthpb.NewHealthClient(c)
		if _, err := checker.Check(ctx, &healthpb.HealthCheckRequest{Service: "other"}); status.Code(err) != codes.NotFound {
			t.Errorf("an unknown service gives %v", err)
		}
		watch, err := checker.Watch(ctx, &healthpb.HealthCheckRequest{})
		check(t, err)
		for _, want := range []healthpb.HealthCheckResponse_ServingStatus{healthpb.HealthCheckResponse_SERVING, healthpb.HealthCheckResponse_NOT_SERVING} {
			if got, err := watch.Recv(); got.GetStatus() != want {
				t.Fatalf("got %v, %v; want %v", got, err, want)
			}
			server.Say("fail")
		}
		server.Kill()
		for err == nil {
			_, err = watch.Recv()
		}
		if status.Code(err) != codes.Unavailable {
			t.Errorf("the server's death gives %v", err)
		}
	})
}

func TestReflection(t *testing.T) {
	forEachServer(t, func(ctx context.Context, t *testing.T, c *weftgrpc.Client, _ *rig.Child) {
		stream, err := reflectionpb.NewServerReflectionClient(c).ServerReflectionInfo(ctx)
		check(t, err)
		ask := func(request *reflectionpb.ServerReflectionRequest) *reflectionpb.ServerReflectionResponse {
			check(t, stream.Send(request))
			response, err := stream.Recv()
			check(t, err)
			return response
		}
		const name = "grpc.testing.TestService"
		list := ask(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_ListServices{}})
		if !slices.ContainsFunc(list.GetListServicesResponse().GetService(), func(s *reflectionpb.ServiceResponse) bool { return s.GetName() == name }) {
			t.Errorf("the services are %v", list)
		}
		file := ask(&reflectionpb.ServerReflectionRequest{MessageRequest: &reflectionpb.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: name}})
		if len(file.GetFileDescriptorResponse().GetFileDescriptorProto()) == 0 {
			t.Errorf("the service's file is %v", file)
		}
	})
}
