package weftgrpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/weft-hpc/weft"
)

// A serverStream is the grpc.ServerStream of a handler.
type serverStream struct {
	call   *serverCall
	pipe   *pipe
	cancel context.CancelFunc

	headerOnce sync.Once
	headerErr  error
	received   bool // Only RecvMsg uses this.
}

func (s *Server) serveStream(m *weft.Message) {
	ctx, cancel := context.WithCancel(m.Context())
	defer cancel()
	c := &serverCall{server: s}
	id, err := c.begin(ctx, m)
	c.request.free()
	c.request = nil
	var p *pipe
	if err == nil {
		p, err = openPipe(ctx, s.worker, m.From, idToServer, id, s.maxRecv)
	}
	if err != nil {
		c.answer(m, nil, 0, nil, err)
		return
	}
	defer p.close() // The handler may panic.
	c.stream = &serverStream{call: c, pipe: p, cancel: cancel}
	p.accept()
	err = c.stream.run()
	cancel()
	err = cmp.Or(p.failure(), err)
	p.close()
	// Shutdown closes the endpoint once the answer has arrived, so the messages go first.
	frames, sendErr := p.drain(m.Context())
	c.answer(m, c.closeHeader(false), frames, nil, cmp.Or(err, sendErr))
}

// run calls the handler. A unary method gets here from clients, such as proxies, that open a stream for every RPC.
func (s *serverStream) run() error {
	server, m := s.call.server, s.call.method
	if m.unary != nil {
		response, err := m.unary(m.impl, s.call.ctx, s.RecvMsg, server.intercept)
		if err != nil {
			return err
		}
		return s.SendMsg(response)
	}
	handler := m.stream.Handler
	info := &grpc.StreamServerInfo{FullMethod: m.name, IsClientStream: m.stream.ClientStreams, IsServerStream: m.stream.ServerStreams}
	for _, intercept := range slices.Backward(server.streamServer) {
		next := handler
		handler = func(impl any, stream grpc.ServerStream) error { return intercept(impl, stream, info, next) }
	}
	return handler(m.impl, s)
}

func (s *serverStream) Context() context.Context        { return s.call.ctx }
func (s *serverStream) SetHeader(md metadata.MD) error  { return s.call.SetHeader(md) }
func (s *serverStream) SendHeader(md metadata.MD) error { return s.call.SendHeader(md) }

func (s *serverStream) SetTrailer(md metadata.MD) {
	if err := s.call.SetTrailer(md); err != nil {
		grpclog.Error(err) // The interface has no result, and gRPC logs this too.
	}
}

func (s *serverStream) sendHeader() error {
	s.headerOnce.Do(func() {
		head := &buffer{appendMetadata(nil, fieldHeaderKey, s.call.closeHeader(true))}
		if len(head.b) > maxHead {
			s.headerErr = s.fail(errLongHead)
		} else {
			s.headerErr = s.pipe.send(frameHeader, head)
		}
	})
	return s.headerErr
}

// fail makes err the RPC's status whatever the handler returns, and ends the handler's context.
func (s *serverStream) fail(err error) error {
	s.pipe.fail(err)
	s.cancel()
	return err
}

func (s *serverStream) SendMsg(v any) error {
	message, size, err := s.call.encode(v)
	if err != nil {
		return s.fail(err)
	}
	wire := len(message.b)
	if err := s.sendHeader(); err != nil {
		return err
	}
	if err := s.pipe.send(frameMessage, message); err != nil {
		return err
	}
	s.call.server.stats.sent(s.call.ctx, false, v, size, wire)
	return nil
}

func (s *serverStream) RecvMsg(v any) error {
	single := !s.call.method.stream.ClientStreams && !s.received
	s.received = true
	message, err := s.pipe.receive()
	switch {
	case errors.Is(err, io.EOF) && single:
		return s.fail(status.Error(codes.Internal, "weftgrpc: the client sent no request"))
	case errors.Is(err, io.EOF):
		return io.EOF
	case err == nil:
		err = s.call.consume(message, v)
	}
	if err == nil && single {
		if _, err = s.pipe.receive(); errors.Is(err, io.EOF) {
			return nil
		}
		err = cmp.Or(err, status.Error(codes.Internal, "weftgrpc: the client sent several requests to a method that takes one"))
	}
	if err != nil {
		return s.fail(err)
	}
	return nil
}
