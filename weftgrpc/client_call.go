package weftgrpc

import (
	"cmp"
	"context"
	"math"
	"reflect"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
)

// A clientCall is the client's side of an RPC of any kind.
type clientCall struct {
	client *Client
	ctx    context.Context
	method string
	opts   []grpc.CallOption

	// The options set these.
	format
	subtype, authority string
	maxRecv, maxSend   int
	waitForReady       bool
	credentials        credentials.PerRPCCredentials

	began           time.Time // It is zero unless the stats handlers have been told.
	ep              *weft.Endpoint
	header, trailer metadata.MD
}

func (c *clientCall) begin(desc *grpc.StreamDesc) error {
	if err := c.applyOptions(); err != nil {
		return err
	}
	if c.client.ctx.Err() != nil {
		return errClientClosed
	}
	if o := c.client.stats; o != nil {
		c.ctx, c.began = o.tag(c.ctx, &stats.RPCTagInfo{FullMethodName: c.method, FailFast: !c.waitForReady}), time.Now()
		o.report(c.ctx, &stats.Begin{
			Client: true, BeginTime: c.began, FailFast: !c.waitForReady, IsClientStream: desc.ClientStreams, IsServerStream: desc.ServerStreams,
		})
	}
	return nil
}

func (c *clientCall) applyOptions() error {
	c.maxRecv, c.maxSend = c.client.maxRecv, math.MaxInt32
	var compressor string
	for _, opt := range c.opts {
		switch o := opt.(type) {
		case grpc.StaticMethodCallOption, grpc.MaxRetryRPCBufferSizeCallOption: // Nothing is buffered for retries.
		case grpc.HeaderCallOption, grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption: // See finish.
		case grpc.FailFastCallOption:
			c.waitForReady = !o.FailFast
		case grpc.MaxRecvMsgSizeCallOption:
			c.maxRecv = o.MaxRecvMsgSize
		case grpc.MaxSendMsgSizeCallOption:
			c.maxSend = o.MaxSendMsgSize
		case grpc.PerRPCCredsCallOption:
			c.credentials = o.Creds
		case grpc.AuthorityOverrideCallOption:
			c.authority = o.Authority
		case grpc.CompressorCallOption:
			compressor = o.CompressorType
		case grpc.ContentSubtypeCallOption:
			c.subtype = o.ContentSubtype
		case grpc.ForceCodecV2CallOption:
			c.codec = o.CodecV2
		case grpc.ForceCodecCallOption:
			c.codec = oldCodec{o.Codec, o.Codec.Name()}
		case grpc.CustomCodecCallOption:
			c.codec = oldCodec{codec: o.Codec}
		default:
			// An option from outside gRPC can only embed EmptyCallOption, and is for an interceptor to read.
			if _, empty := opt.(grpc.EmptyCallOption); !empty && reflect.TypeOf(opt).PkgPath() == "google.golang.org/grpc" {
				return status.Errorf(codes.Internal, "weftgrpc: the call option %T is not supported", opt)
			}
		}
	}
	if c.codec != nil {
		c.subtype = cmp.Or(c.subtype, strings.ToLower(c.codec.Name()))
	} else {
		c.codec = codecNamed(c.subtype)
	}
	if c.codec == nil {
		return status.Errorf(codes.Internal, "weftgrpc: no codec is registered for the content subtype %q", c.subtype)
	}
	if compressor != "" && compressor != encoding.Identity {
		c.compressor = encoding.GetCompressor(compressor)
		if c.compressor == nil {
			return status.Errorf(codes.Internal, "weftgrpc: no compressor is registered for %q", compressor)
		}
	}
	return nil
}

// appendHead writes the head of the call for one server.
func (c *clientCall) appendHead(b []byte, to attempt, stream uint64) ([]byte, error) {
	md, _ := metadata.FromOutgoingContext(c.ctx)
	if c.credentials != nil {
		proof, err := c.prove(to)
		if err != nil {
			return nil, err
		}
		md = metadata.Join(md, proof)
	}
	if err := checkMetadata(md); err != nil {
		return nil, err
	}
	method := c.method
	if !strings.HasPrefix(method, "/") {
		method = "/" + method
	}
	b = appendMetadata(appendNumber(appendText(b, fieldMethod, method), fieldStream, stream), fieldHeaderKey, md)
	if c.subtype != "" {
		b = appendText(b, fieldCodec, c.subtype)
	}
	if c.compressor != nil {
		b = appendText(b, fieldCompressor, c.compressor.Name())
	}
	if c.authority != "" {
		b = appendText(appendText(b, fieldHeaderKey, ":authority"), fieldValue, c.authority)
	}
	if len(b) > maxHead {
		return nil, errLongHead
	}
	c.ep = to.ep
	if !c.began.IsZero() {
		p := peerOf(to.ep)
		c.client.stats.report(c.ctx, &stats.OutHeader{
			Client: true, FullMethod: c.method, Header: orEmpty(md), Compression: c.compressorName(),
			Authority: cmp.Or(c.authority, to.backend.addr), RemoteAddr: p.Addr, LocalAddr: p.LocalAddr,
		})
	}
	return b, nil
}

// prove returns the metadata of the RPC's credentials.
func (c *clientCall) prove(to attempt) (metadata.MD, error) {
	info := peerOf(to.ep).AuthInfo
	if c.credentials.RequireTransportSecurity() && credentials.CheckSecurityLevel(info, credentials.PrivacyAndIntegrity) != nil {
		return nil, status.Errorf(codes.Unauthenticated,
			"weftgrpc: the credentials need a private connection, and this one over %s is not encrypted", to.ep.Transport())
	}
	ctx := credentials.NewContextWithRequestInfo(c.ctx, credentials.RequestInfo{Method: c.method, AuthInfo: info})
	service := c.method[:max(strings.LastIndexByte(c.method, '/'), 0)]
	pairs, err := c.credentials.GetRequestMetadata(ctx, "https://"+strings.TrimSuffix(cmp.Or(c.authority, to.backend.addr), ":443")+service)
	if _, ok := status.FromError(err); !ok {
		err = status.Errorf(codes.Internal, "weftgrpc: the RPC's credentials failed: %v", err)
	}
	return metadata.New(pairs), err
}

// encodeRequest is encode within the limit on what is sent.
func (c *clientCall) encodeRequest(v any) (*buffer, int, error) {
	message, size, err := c.encode(v)
	if err == nil && len(message.b) > c.maxSend {
		return nil, 0, status.Errorf(codes.ResourceExhausted, "weftgrpc: trying to send message larger than max (%d vs. %d)", len(message.b), c.maxSend)
	}
	return message, size, err
}

// exchange makes a unary call, at one server after another until one runs it.
func (c *clientCall) exchange(request, response any) error {
	message, size, err := c.encodeRequest(request)
	if err != nil {
		return err
	}
	defer message.free()
	head := newBuffer(0)
	defer head.free()
	var refused refusals
	for {
		to, err := c.client.backends.pick(c.ctx, &refused, c.waitForReady)
		if err == nil {
			head.b, err = c.appendHead(head.b[:0], to, 0)
		}
		if err != nil {
			return err
		}
		c.client.stats.sent(c.ctx, true, request, size, len(message.b))
		header, data := envelop(head.b, message.b)
		answer, err := to.ep.CallMessage(c.ctx, idUnary, header, data)
		if err == nil {
			return c.takeAnswer(answer, response)
		}
		if !refused.add(to, err) {
			return transportError(err)
		}
	}
}

func (c *clientCall) takeAnswer(answer *weft.Message, response any) error {
	var h head
	message, err := h.unwrap(c.ctx, answer, c.maxRecv)
	if h.header != nil || h.status == nil {
		c.gotHeader(h.header, len(answer.Header))
	}
	if err != nil {
		answer.Discard()
		return err
	}
	if h.status == nil {
		err = c.consume(message, response)
	} else {
		message.free()
	}
	c.gotTrailer(h.trailer)
	return cmp.Or(h.status.Err(), err)
}

// consume decodes a message, and frees it.
func (c *clientCall) consume(message *buffer, v any) error {
	defer message.free()
	size, err := c.decode(message.b, v, c.maxRecv)
	if err == nil {
		c.client.stats.received(c.ctx, true, v, size, len(message.b))
	}
	return err
}

// noHeader stands for a header that came and was empty. Users get copies.
var noHeader = metadata.MD{}

func (c *clientCall) gotHeader(md metadata.MD, wire int) {
	c.header = md
	if md == nil {
		c.header = noHeader
	}
	if !c.began.IsZero() {
		c.client.stats.report(c.ctx, &stats.InHeader{Client: true, Header: c.copyHeader(), Compression: c.compressorName(), WireLength: wire})
	}
}

// copyHeader returns nil if the RPC ended without a header.
func (c *clientCall) copyHeader() metadata.MD {
	if c.header == nil {
		return nil
	}
	md := c.header.Copy()
	md.Set("content-type", contentType(c.subtype))
	return md
}

func (c *clientCall) gotTrailer(md metadata.MD) {
	c.trailer = md
	if !c.began.IsZero() {
		c.client.stats.report(c.ctx, &stats.InTrailer{Client: true, Trailer: md.Copy()})
	}
}

// finish tells the options and the stats handlers how the RPC ended.
func (c *clientCall) finish(err error) {
	for _, opt := range c.opts {
		switch o := opt.(type) {
		case grpc.HeaderCallOption:
			*o.HeaderAddr = c.copyHeader()
		case grpc.TrailerCallOption:
			*o.TrailerAddr = c.trailer.Copy()
		case grpc.PeerCallOption:
			if c.ep != nil {
				*o.PeerAddr = *peerOf(c.ep)
			}
		case grpc.OnFinishCallOption:
			o.OnFinish(err)
		}
	}
	if !c.began.IsZero() {
		c.client.stats.report(c.ctx, &stats.End{Client: true, BeginTime: c.began, EndTime: time.Now(), Trailer: c.trailer.Copy(), Error: err})
	}
}
