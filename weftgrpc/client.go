package weftgrpc

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/weft-hpc/weft"
)

// A Client takes the place of a grpc.ClientConn in generated code. Any number of
// goroutines may use it, and any number of clients may share a worker.
type Client struct {
	options
	worker   *weft.Worker
	ctx      context.Context // Close ends this.
	cancel   context.CancelFunc
	backends *backends

	// These are the chains of interceptors, and the connection that their signatures ask for.
	invoker  grpc.UnaryInvoker
	streamer grpc.Streamer
	standIn  *grpc.ClientConn
}

var _ grpc.ClientConnInterface = (*Client)(nil)

// NewClient returns a client of the servers at addrs, which it dials in the background
// through [weft.Worker.Peer]. It spreads RPCs over those that are up, in turn.
//
// It repeats an RPC elsewhere only after [weft.ErrNotRun], so a handler never runs twice.
// If no server takes it, the error has the code Unavailable and matches weft.ErrNotRun.
func NewClient(w *weft.Worker, addrs []string, opts ...Option) *Client {
	c := &Client{options: newOptions(opts), worker: w}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	w.HandleInline(idToClient, onFrame)
	c.backends = startBackends(c.ctx, w, addrs, c.stats)
	c.invoker, c.streamer = c.invoke, c.newStream
	for _, intercept := range slices.Backward(c.unaryClient) {
		next := c.invoker
		c.invoker = func(ctx context.Context, method string, request, response any, cc *grpc.ClientConn, opts ...grpc.CallOption) error {
			return intercept(ctx, method, request, response, cc, next, opts...)
		}
	}
	for _, intercept := range slices.Backward(c.streamClient) {
		next := c.streamer
		c.streamer = func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			return intercept(ctx, desc, cc, method, next, opts...)
		}
	}
	if c.unaryClient != nil || c.streamClient != nil {
		c.standIn = newStandIn(addrs)
	}
	return c
}

func newStandIn(addrs []string) *grpc.ClientConn {
	refuse := func(context.Context, string) (net.Conn, error) {
		return nil, errors.New("weftgrpc: an interceptor's ClientConn makes no RPCs; use its invoker, or the weftgrpc.Client")
	}
	// It fails only for a target that is no URL, and the percent sign of an IPv6 zone would make it so.
	target := "passthrough:///weft:" + strings.ReplaceAll(strings.Join(addrs, ","), "%", "%25")
	cc, _ := grpc.NewClient(target, grpc.WithContextDialer(refuse), grpc.WithTransportCredentials(insecure.NewCredentials()))
	return cc
}

// Close cancels the client's streams, and fails later RPCs with Canceled. Unary RPCs
// that have been sent go on. The endpoints are the worker's, and close with it.
func (c *Client) Close() error {
	c.cancel()
	if c.standIn != nil {
		_ = c.standIn.Close() // It fails only if it is closed already.
	}
	return nil
}

// Invoke makes a unary RPC. Generated code calls it.
func (c *Client) Invoke(ctx context.Context, method string, request, response any, opts ...grpc.CallOption) error {
	return c.invoker(ctx, method, request, response, c.standIn, c.withDefaults(opts)...)
}

// NewStream opens a stream, and returns once a server has taken it. Generated code calls
// it. As in gRPC, the stream lasts until RecvMsg has returned an error or ctx has ended.
func (c *Client) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.streamer(ctx, desc, c.standIn, method, c.withDefaults(opts)...)
}

func (c *Client) withDefaults(opts []grpc.CallOption) []grpc.CallOption {
	if c.callOptions == nil {
		return opts
	}
	return slices.Concat(c.callOptions, opts)
}

func (c *Client) invoke(ctx context.Context, method string, request, response any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
	call := clientCall{client: c, ctx: ctx, method: method, opts: opts}
	err := call.begin(&grpc.StreamDesc{})
	if err == nil {
		err = call.exchange(request, response)
	}
	call.finish(err)
	return err
}
