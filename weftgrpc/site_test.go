package weftgrpc_test

import (
	"context"
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftgrpc"
)

func TestMain(m *testing.M) { rig.Main(m) }

type value = wrapperspb.BytesValue

var check = testbed.Check

// A service has the unary method Call and the bidirectional stream Chat, and serves
// the same stream as Watch, which takes one request.
type service struct {
	call func(context.Context, *value) (*value, error)
	chat func(grpc.ServerStream) error
}

const (
	callMethod  = "/test.Service/Call"
	chatMethod  = "/test.Service/Chat"
	watchMethod = "/test.Service/Watch"
)

var bothWays = &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}

func echo(_ context.Context, v *value) (*value, error) { return v, nil }

// echoAll returns each message until the client has finished.
func echoAll(stream grpc.ServerStream) error {
	for v := new(value); stream.RecvMsg(v) == nil; {
		if err := stream.SendMsg(v); err != nil {
			return err
		}
	}
	return nil
}

func (s service) register(r grpc.ServiceRegistrar) {
	call := func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		request := new(value)
		if err := decode(request); err != nil {
			return nil, err
		}
		if intercept == nil {
			return s.call(ctx, request)
		}
		return intercept(ctx, request, &grpc.UnaryServerInfo{FullMethod: callMethod}, func(ctx context.Context, v any) (any, error) {
			return s.call(ctx, v.(*value))
		})
	}
	chat := func(_ any, stream grpc.ServerStream) error { return s.chat(stream) }
	r.RegisterService(&grpc.ServiceDesc{
		ServiceName: "test.Service",
		Methods:     []grpc.MethodDesc{{MethodName: "Call", Handler: call}},
		Streams: []grpc.StreamDesc{
			{StreamName: "Chat", Handler: chat, ClientStreams: true, ServerStreams: true},
			{StreamName: "Watch", Handler: chat, ServerStreams: true},
		},
	}, nil)
}

// A site is a client of a service.
type site struct {
	grpc.ClientConnInterface
	t      *testing.T
	ctx    context.Context
	server *weft.Worker
}

func (s service) listen(t *testing.T, cfg weft.Config, opts ...weftgrpc.Option) (*weft.Worker, string) {
	w := testbed.NewSide(t, cfg).W
	s.register(weftgrpc.NewServer(w, opts...))
	l, err := w.Listen("127.0.0.1:0")
	check(t, err)
	return w, l.Addr().String()
}

func dial(t *testing.T, cfg weft.Config, addrs []string, opts ...weftgrpc.Option) site {
	side := testbed.NewSide(t, cfg)
	c := weftgrpc.NewClient(side.W, addrs, opts...)
	t.Cleanup(func() { c.Close() })
	return site{ClientConnInterface: c, t: t, ctx: side.Ctx}
}

func (s service) overWeft(t *testing.T, tr testbed.Transport, opts ...weftgrpc.Option) site {
	w, addr := s.listen(t, tr.Config(), opts...)
	site := dial(t, tr.Config(), []string{addr}, opts...)
	site.server = w
	return site
}

func (s service) overGRPC(t *testing.T, handlers ...stats.Handler) site {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	serverOpts, dialOpts := []grpc.ServerOption{}, []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	for _, h := range handlers {
		serverOpts, dialOpts = append(serverOpts, grpc.StatsHandler(h)), append(dialOpts, grpc.WithStatsHandler(h))
	}
	server := grpc.NewServer(serverOpts...)
	s.register(server)
	go func() { _ = server.Serve(l) }() // Stop ends it.
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("passthrough:///"+l.Addr().String(), dialOpts...)
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
	t.Cleanup(func() { cancel(); conn.Close() })
	return site{ClientConnInterface: conn, t: t, ctx: ctx}
}

var transports = []testbed.Transport{testbed.Shm, testbed.TCP}

func (s service) onEach(t *testing.T, f func(*testing.T, site)) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) { f(t, s.overWeft(t, tr)) })
}

// likeGRPC also runs f on gRPC itself, which shows that it expects what gRPC does.
func (s service) likeGRPC(t *testing.T, f func(*testing.T, site)) {
	t.Run("grpc", func(t *testing.T) { f(t, s.overGRPC(t)) })
	s.onEach(t, f)
}

func (s site) call(ctx context.Context, request []byte, opts ...grpc.CallOption) ([]byte, error) {
	var response value
	err := s.Invoke(ctx, callMethod, wrapperspb.Bytes(request), &response, opts...)
	return response.GetValue(), err
}

func (s site) chat(ctx context.Context, opts ...grpc.CallOption) grpc.ClientStream {
	s.t.Helper()
	stream, err := s.NewStream(ctx, bothWays, chatMethod, opts...)
	check(s.t, err)
	return stream
}

// lastError receives until the stream ends.
func lastError(stream grpc.ClientStream) (err error) {
	for err == nil {
		err = stream.RecvMsg(new(value))
	}
	return err
}

func wantCode(t *testing.T, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("got %v, want %v", err, code)
	}
}
