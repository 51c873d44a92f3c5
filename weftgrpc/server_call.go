package weftgrpc

import (
	"cmp"
	"context"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
)

// A serverCall is the server's side of an RPC of any kind, and its grpc.ServerTransportStream.
type serverCall struct {
	format
	server *Server
	method *method
	base   callContext
	ctx    context.Context // This is base, with what the stats handlers have added.
	began  time.Time       // It is zero unless the stats handlers have been told.
	stream *serverStream   // This is nil in a unary call.

	mu              sync.Mutex
	request         *buffer // This is a unary call's message, until the handler decodes it.
	header, trailer metadata.MD
	headerFixed     bool // SendHeader has been called.
	headerSent      bool
}

// A callContext is a handler's context. Few handlers look at its values, so they are made on first use.
type callContext struct {
	context.Context
	call     *serverCall
	ep       *weft.Endpoint
	incoming metadata.MD
	codec    string

	once   sync.Once
	values context.Context
}

func (c *callContext) Value(key any) any {
	if v := c.Context.Value(key); v != nil {
		return v
	}
	c.once.Do(c.makeValues)
	return c.values.Value(key)
}

// AfterFunc spares each derived context a goroutine.
func (c *callContext) AfterFunc(f func()) (stop func() bool) { return context.AfterFunc(c.Context, f) }

func (c *callContext) makeValues() {
	ctx, p := context.Background(), peerOf(c.ep)
	if s := c.call.server; s.stats != nil {
		ctx = s.connContext(c.ep)
	}
	c.incoming = orEmpty(c.incoming)
	if c.incoming[":authority"] == nil {
		c.incoming.Set(":authority", p.LocalAddr.String())
	}
	c.incoming.Set("content-type", contentType(c.codec))
	c.incoming.Set("user-agent", "weftgrpc")
	ctx = metadata.NewIncomingContext(peer.NewContext(ctx, p), c.incoming)
	c.values = grpc.NewContextWithServerTransportStream(context.WithValue(ctx, endpointKey{}, c.ep), c.call)
}

func contentType(codec string) string {
	if codec == "" {
		return "application/grpc"
	}
	return "application/grpc+" + codec
}

// begin reads a call, and finds its method and format. It returns the id of its stream, if any.
func (c *serverCall) begin(ctx context.Context, m *weft.Message) (stream uint64, err error) {
	var h head
	s := c.server
	c.request, err = h.unwrap(ctx, m, s.maxRecv)
	c.base.Context, c.base.call, c.base.ep, c.base.incoming, c.base.codec = ctx, c, m.From, h.header, h.codec
	c.ctx, c.method, c.codec = &c.base, (*s.methods.Load())[string(h.method)], codecNamed(h.codec)
	if h.compressor != "" {
		c.compressor = encoding.GetCompressor(h.compressor)
	}
	switch {
	case c.method == nil:
		return 0, cmp.Or(err, status.Errorf(codes.Unimplemented, "weftgrpc: unknown method %.200q", h.method))
	case c.codec == nil:
		err = status.Errorf(codes.Internal, "weftgrpc: the server has no codec registered for %.200q", h.codec)
	case c.compressor == nil && h.compressor != "":
		err = status.Errorf(codes.Unimplemented, "weftgrpc: the server has no compressor registered for %.200q", h.compressor)
	}
	if s.stats != nil {
		c.ctx, c.began = s.stats.tag(c.ctx, &stats.RPCTagInfo{FullMethodName: c.method.name}), time.Now()
		md, _ := metadata.FromIncomingContext(&c.base)
		p := peerOf(m.From)
		s.stats.report(c.ctx, &stats.InHeader{
			FullMethod: c.method.name, Header: md, Compression: h.compressor, WireLength: len(m.Header), RemoteAddr: p.Addr, LocalAddr: p.LocalAddr,
		})
		s.stats.report(c.ctx, &stats.Begin{BeginTime: c.began, IsClientStream: c.method.stream.ClientStreams, IsServerStream: c.method.stream.ServerStreams})
	}
	return h.stream, err
}

func (s *Server) serveUnary(m *weft.Message) {
	c := &serverCall{server: s}
	_, err := c.begin(m.Context(), m)
	if err == nil && c.method.unary == nil {
		err = status.Errorf(codes.Unimplemented, "weftgrpc: %s is a stream, and was called with Invoke", c.method.name)
	}
	var response any
	if err == nil {
		response, err = c.method.unary(c.method.impl, c.ctx, c.decodeRequest, s.intercept)
	}
	var message *buffer
	var size int
	if err == nil {
		message, size, err = c.encode(response)
	}
	header := c.closeHeader(err == nil)
	if err == nil {
		s.stats.sent(c.ctx, false, response, size, len(message.b))
	}
	c.answer(m, header, 0, message, err)
}

func (c *serverCall) decodeRequest(v any) error {
	c.mu.Lock()
	request := c.request
	c.request = nil
	c.mu.Unlock()
	if request == nil {
		return status.Error(codes.Internal, "weftgrpc: the request was decoded twice")
	}
	return c.consume(request, v)
}

// consume decodes a message, and frees it.
func (c *serverCall) consume(message *buffer, v any) error {
	defer message.free()
	size, err := c.decode(message.b, v, c.server.maxRecv)
	if err == nil {
		c.server.stats.received(c.ctx, false, v, size, len(message.b))
	}
	return err
}

// closeHeader returns the header, unless it has been sent, and refuses later changes.
// An RPC that fails has a header only if one was set.
func (c *serverCall) closeHeader(always bool) metadata.MD {
	c.mu.Lock()
	header, sent := c.header, c.headerSent
	c.header, c.headerSent = nil, true
	c.mu.Unlock()
	if !sent && !c.began.IsZero() && (always || header != nil) {
		c.server.stats.report(c.ctx, &stats.OutHeader{Header: header.Copy(), Compression: c.compressorName()})
	}
	return header
}

// answer ends the RPC, and frees the message.
func (c *serverCall) answer(m *weft.Message, header metadata.MD, frames uint64, message *buffer, err error) {
	c.mu.Lock()
	trailer := c.trailer
	c.mu.Unlock()
	result := handlerStatus(err)
	head := appendNumber(nil, fieldFrames, frames)
	head = appendStatus(appendMetadata(appendMetadata(head, fieldHeaderKey, header), fieldTrailerKey, trailer), result)
	if len(head) > maxHead {
		result, message = handlerStatus(errLongHead), nil
		head = appendStatus(appendNumber(nil, fieldFrames, frames), result)
	}
	if !c.began.IsZero() {
		c.server.stats.report(c.ctx, &stats.OutTrailer{Trailer: trailer.Copy()})
	}
	// The answer leaves, or is dropped with its caller, whatever the context does.
	_, _ = m.StartReplyHeader(envelop(head, message.bytes())).Wait(context.Background())
	message.free()
	if !c.began.IsZero() {
		c.server.stats.report(c.ctx, &stats.End{BeginTime: c.began, EndTime: time.Now(), Error: result.Err()})
	}
}

// Method implements grpc.ServerTransportStream.
func (c *serverCall) Method() string { return c.method.name }

var errHeaderSent = status.Error(codes.Internal, "weftgrpc: the header has been sent already")

// SetHeader implements grpc.ServerTransportStream.
func (c *serverCall) SetHeader(md metadata.MD) error {
	if md.Len() == 0 {
		return nil
	}
	if err := checkMetadata(md); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.headerSent || c.headerFixed {
		return errHeaderSent
	}
	c.header = metadata.Join(c.header, md)
	return nil
}

// SendHeader implements grpc.ServerTransportStream. The header of a unary call goes with
// its answer, since its client cannot look earlier.
func (c *serverCall) SendHeader(md metadata.MD) error {
	if err := c.SetHeader(md); err != nil {
		return err
	}
	c.mu.Lock()
	again := c.headerSent || c.headerFixed
	c.headerFixed = true
	c.mu.Unlock()
	switch {
	case again:
		return errHeaderSent
	case c.stream != nil:
		return c.stream.sendHeader()
	}
	return nil
}

// SetTrailer implements grpc.ServerTransportStream.
func (c *serverCall) SetTrailer(md metadata.MD) error {
	if md.Len() == 0 {
		return nil
	}
	if err := checkMetadata(md); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.trailer = metadata.Join(c.trailer, md)
	return nil
}
