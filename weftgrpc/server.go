package weftgrpc

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/weft-hpc/weft"
)

// A Server runs gRPC services for every endpoint of its worker, whichever side dialled.
// Register them before the worker listens. [weft.Worker.Shutdown] stops it gracefully,
// and [weft.Worker.Close] at once.
type Server struct {
	options
	worker    *weft.Worker
	intercept grpc.UnaryServerInterceptor // This is the whole chain, or nil.

	// RegisterService stores a new map, so that calls load it without a lock.
	methods atomic.Pointer[map[string]*method]

	mu       sync.Mutex
	services map[string]grpc.ServiceInfo
	conns    map[*weft.Endpoint]func() context.Context // This is kept only for stats handlers.
}

var _ grpc.ServiceRegistrar = (*Server)(nil)

// A method has a unary handler or a stream's.
type method struct {
	name   string // This has the form /package.Service/Method.
	impl   any    // gRPC's handlers take the service untyped.
	unary  grpc.MethodHandler
	stream grpc.StreamDesc
}

// NewServer returns the server of w. A worker has one, and a later one replaces it.
func NewServer(w *weft.Worker, opts ...Option) *Server {
	s := &Server{
		options:  newOptions(opts),
		worker:   w,
		services: make(map[string]grpc.ServiceInfo),
		conns:    make(map[*weft.Endpoint]func() context.Context),
	}
	s.methods.Store(&map[string]*method{})
	s.intercept = chainUnary(s.unaryServer)
	w.HandleInline(idToServer, onFrame)
	w.HandleCalls(idUnary, s.maxCalls, s.serveUnary)
	w.HandleCalls(idStream, unlimited, s.serveStream)
	return s
}

func chainUnary(all []grpc.UnaryServerInterceptor) grpc.UnaryServerInterceptor {
	if len(all) == 0 {
		return nil
	}
	rest := chainUnary(all[1:])
	if rest == nil {
		return all[0]
	}
	return func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
		return all[0](ctx, request, info, func(ctx context.Context, request any) (any, error) {
			return rest(ctx, request, info, handler)
		})
	}
}

// RegisterService is called by generated code. It panics if impl does not implement
// the service, or if that is registered already.
func (s *Server) RegisterService(desc *grpc.ServiceDesc, impl any) {
	if impl != nil && desc.HandlerType != nil {
		if want := reflect.TypeOf(desc.HandlerType).Elem(); !reflect.TypeOf(impl).Implements(want) {
			panic(fmt.Sprintf("weftgrpc: %T does not implement %v", impl, want))
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, ok := s.services[desc.ServiceName]; ok {
		panic(fmt.Sprintf("weftgrpc: the service %q is registered twice", desc.ServiceName))
	}
	methods, info := maps.Clone(*s.methods.Load()), grpc.ServiceInfo{Metadata: desc.Metadata}
	add := func(name string, m *method) {
		m.name, m.impl = "/"+desc.ServiceName+"/"+name, impl
		methods[m.name] = m
		info.Methods = append(info.Methods, grpc.MethodInfo{Name: name, IsClientStream: m.stream.ClientStreams, IsServerStream: m.stream.ServerStreams})
	}
	for _, m := range desc.Methods {
		add(m.MethodName, &method{unary: m.Handler})
	}
	for _, stream := range desc.Streams {
		add(stream.StreamName, &method{stream: stream})
	}
	s.services[desc.ServiceName] = info
	s.methods.Store(&methods)
}

// GetServiceInfo describes the registered services, by name. Reflection uses it.
func (s *Server) GetServiceInfo() map[string]grpc.ServiceInfo {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := maps.Clone(s.services)
	for name, info := range all {
		info.Methods = slices.Clone(info.Methods)
		all[name] = info
	}
	return all
}

// connContext returns what the stats handlers made of an endpoint at its first RPC.
func (s *Server) connContext(ep *weft.Endpoint) context.Context {
	s.mu.Lock()
	get := s.conns[ep]
	if get == nil {
		get = sync.OnceValue(func() context.Context {
			ctx, ended := s.stats.connected(ep, false)
			go func() {
				<-ep.Done()
				ended()
				s.mu.Lock()
				defer s.mu.Unlock()
				delete(s.conns, ep)
			}()
			return ctx
		})
		s.conns[ep] = get
	}
	s.mu.Unlock()
	return get()
}

type endpointKey struct{}

// Endpoint returns, given a handler's context, the caller's endpoint, for puts and gets
// beside the call. For any other context it returns nil.
func Endpoint(ctx context.Context) *weft.Endpoint {
	ep, _ := ctx.Value(endpointKey{}).(*weft.Endpoint)
	return ep
}
