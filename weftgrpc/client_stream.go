package weftgrpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// lastStream is the id of the newest stream of any client.
var lastStream atomic.Uint64

// A clientStream is a grpc.ClientStream.
type clientStream struct {
	call   clientCall
	desc   *grpc.StreamDesc
	ctx    context.Context // This ends with the stream.
	cancel context.CancelFunc
	pipe   *pipe
	answer head // This is set before the pipe hears of it.

	sentLast bool // Only the sending goroutine uses this.
	received bool // Only the receiving goroutine uses this.

	headerOnce sync.Once
	headerErr  error

	mu      sync.Mutex // This guards what follows, and the call's header and trailer.
	outcome error      // Once the stream has ended, this is io.EOF or its status.
	endOnce sync.Once
}

func (c *Client) newStream(ctx context.Context, desc *grpc.StreamDesc, _ *grpc.ClientConn, method string, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	s := &clientStream{call: clientCall{client: c, ctx: ctx, method: method, opts: opts}, desc: desc}
	err := s.call.begin(desc)
	ctx, s.cancel = context.WithCancel(s.call.ctx)
	stop := context.AfterFunc(c.ctx, s.cancel)
	if err == nil {
		err = s.open(ctx)
	}
	if err != nil {
		stop()
		s.cancel()
		s.call.finish(err)
		return nil, err
	}
	s.ctx = peer.NewContext(ctx, peerOf(s.call.ep))
	context.AfterFunc(ctx, func() {
		stop()
		_ = s.end(transportError(ctx.Err()))
	})
	return s, nil
}

// open asks one server after another until one takes the stream.
func (s *clientStream) open(ctx context.Context) error {
	var refused refusals
	for {
		to, err := s.call.client.backends.pick(ctx, &refused, s.call.waitForReady)
		if err != nil {
			return err
		}
		id := lastStream.Add(1)
		head, err := s.call.appendHead(nil, to, id)
		if err != nil {
			return err
		}
		if s.pipe, err = openPipe(ctx, s.call.client.worker, to.ep, idToClient, id, s.call.maxRecv); err != nil {
			return err
		}
		go s.awaitAnswer(s.pipe, head)
		if err = s.pipe.awaitAccept(); err == nil {
			return nil
		}
		s.pipe.close()
		if !refused.add(to, err) {
			return err
		}
	}
}

// awaitAnswer makes the stream's call, which lasts until the handler has returned.
func (s *clientStream) awaitAnswer(p *pipe, head []byte) {
	defer close(p.answerDone)
	header, data := envelop(head, nil)
	m, err := p.ep.CallMessage(p.ctx, idStream, header, data)
	if err != nil {
		p.fail(transportError(err))
		return
	}
	nothing, err := s.answer.unwrap(p.ctx, m, 0)
	if err != nil {
		m.Discard()
		p.fail(err)
		return
	}
	nothing.free()
	p.answered(s.answer.frames)
}

// end finishes the stream, and returns how it first did so.
func (s *clientStream) end(outcome error) error {
	s.endOnce.Do(func() {
		s.mu.Lock()
		s.outcome = outcome
		call := s.call
		s.mu.Unlock()
		s.cancel()
		s.pipe.close()
		if errors.Is(outcome, io.EOF) {
			outcome = nil
		}
		call.finish(outcome)
	})
	return s.outcome
}

func (s *clientStream) ended() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.outcome
}

func (s *clientStream) Context() context.Context { return s.ctx }

// readHeader waits for the header, which is a frame or else part of the answer.
func (s *clientStream) readHeader() error {
	s.headerOnce.Do(func() {
		var h head
		frame, err := s.pipe.receiveHeader()
		if frame != nil {
			err = h.parse(frame.b)
		} else if err == nil {
			h = s.answer
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.headerErr = err; err == nil && s.outcome == nil && (frame != nil || h.header != nil) {
			s.call.gotHeader(h.header, len(frame.bytes()))
		}
	})
	return s.headerErr
}

// Header returns nil if the stream has ended without one, and RecvMsg then says why.
func (s *clientStream) Header() (metadata.MD, error) {
	if err := s.readHeader(); err != nil {
		_ = s.end(err)
	}
	return s.call.copyHeader(), nil
}

func (s *clientStream) Trailer() metadata.MD {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.call.trailer.Copy()
}

func (s *clientStream) CloseSend() error {
	if !s.sentLast {
		s.sentLast = true
		s.pipe.start(frameLast, false, 0, nil)
	}
	return nil
}

func (s *clientStream) SendMsg(v any) error {
	if s.sentLast {
		err := status.Error(codes.Internal, "weftgrpc: SendMsg was called after CloseSend")
		_ = s.end(err)
		return err
	}
	message, size, err := s.call.encodeRequest(v)
	if err != nil {
		_ = s.end(err)
		return err
	}
	wire := len(message.b)
	err = s.pipe.send(frameMessage, message)
	if err == nil {
		s.call.client.stats.sent(s.call.ctx, true, v, size, wire)
	}
	if !s.desc.ClientStreams {
		return s.CloseSend() // Generated code gives up on an error here, and would not learn the status.
	}
	if err != nil {
		return io.EOF // RecvMsg has the status.
	}
	return nil
}

func (s *clientStream) RecvMsg(v any) error {
	message, err := s.next()
	if errors.Is(err, io.EOF) && !s.desc.ServerStreams && !s.received {
		err = status.Error(codes.Internal, "weftgrpc: the server sent no response")
	}
	if err == nil {
		s.received, err = true, s.call.consume(message, v)
	}
	if err != nil {
		return s.end(err)
	}
	if s.desc.ServerStreams {
		return nil
	}
	_, err = s.next()
	err = s.end(cmp.Or(err, status.Error(codes.Internal, "weftgrpc: the server sent several responses from a method that gives one")))
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// next returns a message, or io.EOF or the status once there are no more.
func (s *clientStream) next() (*buffer, error) {
	if err := cmp.Or(s.ended(), s.readHeader()); err != nil {
		return nil, err
	}
	message, err := s.pipe.receive()
	if !errors.Is(err, io.EOF) {
		return message, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.outcome == nil {
		s.call.gotTrailer(s.answer.trailer)
	}
	return nil, cmp.Or(s.answer.status.Err(), io.EOF)
}
