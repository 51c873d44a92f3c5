package weftgrpc

import (
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/stats"
)

// An Option configures a [Server] or a [Client]. Each ignores those that are for the
// other, so one list can serve both.
type Option struct{ apply func(*options) }

type options struct {
	unaryServer  []grpc.UnaryServerInterceptor
	streamServer []grpc.StreamServerInterceptor
	unaryClient  []grpc.UnaryClientInterceptor
	streamClient []grpc.StreamClientInterceptor
	callOptions  []grpc.CallOption
	stats        observers
	maxRecv      int
	maxCalls     int
}

// unlimited is a number of calls that no server reaches.
const unlimited = 1 << 30

func newOptions(opts []Option) options {
	o := options{maxRecv: 4 << 20, maxCalls: unlimited}
	for _, opt := range opts {
		if opt.apply != nil {
			opt.apply(&o)
		}
	}
	return o
}

// UnaryServerInterceptor adds an interceptor. The first to be added is the outermost.
func UnaryServerInterceptor(i grpc.UnaryServerInterceptor) Option {
	return Option{func(o *options) { o.unaryServer = append(o.unaryServer, i) }}
}

// StreamServerInterceptor adds an interceptor. The first to be added is the outermost.
func StreamServerInterceptor(i grpc.StreamServerInterceptor) Option {
	return Option{func(o *options) { o.streamServer = append(o.streamServer, i) }}
}

// UnaryClientInterceptor adds an interceptor. The first to be added is the outermost.
// The grpc.ClientConn that it is given knows its Target, and never connects.
func UnaryClientInterceptor(i grpc.UnaryClientInterceptor) Option {
	return Option{func(o *options) { o.unaryClient = append(o.unaryClient, i) }}
}

// StreamClientInterceptor is [UnaryClientInterceptor] for streams.
func StreamClientInterceptor(i grpc.StreamClientInterceptor) Option {
	return Option{func(o *options) { o.streamClient = append(o.streamClient, i) }}
}

// StatsHandler adds a handler, such as otelgrpc's, for the events of RPCs and connections.
func StatsHandler(h stats.Handler) Option {
	return Option{func(o *options) { o.stats = append(o.stats, h) }}
}

// MaxRecvMsgSize sets the length of the longest message that may be received, which is
// 4 MiB by default. A longer one fails its RPC with ResourceExhausted, and is not read.
func MaxRecvMsgSize(n int) Option { return Option{func(o *options) { o.maxRecv = n }} }

// MaxConcurrentCalls lets a server run at most n unary handlers at once, where n is at
// least 1. Other calls wait, and under overload are refused so that their clients go
// elsewhere, as with [weft.Worker.HandleCalls]. By default there is no limit, as in gRPC.
func MaxConcurrentCalls(n int) Option { return Option{func(o *options) { o.maxCalls = n }} }

// DefaultCallOptions gives a client options for every RPC, which those of the RPC override.
func DefaultCallOptions(opts ...grpc.CallOption) Option {
	return Option{func(o *options) { o.callOptions = slices.Concat(o.callOptions, opts) }}
}
