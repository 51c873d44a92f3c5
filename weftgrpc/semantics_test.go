package weftgrpc_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/stats"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftgrpc"
)

type jsonCodec struct{}

func (jsonCodec) Name() string                    { return "json" }
func (jsonCodec) Marshal(v any) ([]byte, error)   { return protojson.Marshal(v.(proto.Message)) }
func (jsonCodec) Unmarshal(b []byte, v any) error { return protojson.Unmarshal(b, v.(proto.Message)) }

func init() { encoding.RegisterCodec(jsonCodec{}) }

// garbageCodec passes for protobuf, and sends what is not.
type garbageCodec struct{ jsonCodec }

func (garbageCodec) Name() string                { return "proto" }
func (garbageCodec) Marshal(any) ([]byte, error) { return []byte{0xff, 0xff}, nil }

func TestMessagesOfEverySizeAndFormat(t *testing.T) {
	service{echo, echoAll}.likeGRPC(t, func(t *testing.T, s site) {
		for _, opt := range []grpc.CallOption{grpc.EmptyCallOption{}, grpc.UseCompressor(gzip.Name), grpc.CallContentSubtype("JSON")} {
			stream := s.chat(s.ctx, opt)
			for _, size := range []int{0, 1, 4 << 10, 64<<10 - 260, 64 << 10, 300_000, 100} {
				want, streamed := testbed.Pattern(size, size), new(value)
				called, err := s.call(s.ctx, want, opt)
				check(t, errors.Join(err, stream.SendMsg(wrapperspb.Bytes(want)), stream.RecvMsg(streamed)))
				if !bytes.Equal(called, want) || !bytes.Equal(streamed.GetValue(), want) {
					t.Errorf("%T: %d bytes came back as %d and %d others", opt, size, len(called), len(streamed.GetValue()))
				}
			}
			check(t, stream.CloseSend())
			testbed.Want(t, lastError(stream), io.EOF)
		}
	})
}

func TestBadMessagesFailOnlyTheirRPC(t *testing.T) {
	service{echo, echoAll}.likeGRPC(t, func(t *testing.T, s site) {
		for name, c := range map[string]struct {
			size int
			opt  grpc.CallOption
			want codes.Code
		}{
			"too long for the server":  {4 << 20, grpc.EmptyCallOption{}, codes.ResourceExhausted},
			"too long once unpacked":   {4 << 20, grpc.UseCompressor(gzip.Name), codes.ResourceExhausted},
			"too long for the client":  {100, grpc.MaxCallRecvMsgSize(99), codes.ResourceExhausted},
			"too long to send":         {100, grpc.MaxCallSendMsgSize(99), codes.ResourceExhausted},
			"malformed for the server": {1, grpc.ForceCodec(garbageCodec{}), codes.Internal},
		} {
			t.Log(name)
			_, err := s.call(s.ctx, make([]byte, c.size), c.opt)
			wantCode(t, err, c.want)
			stream := s.chat(s.ctx, c.opt)
			_ = stream.SendMsg(wrapperspb.Bytes(make([]byte, c.size))) // RecvMsg gives the status.
			wantCode(t, lastError(stream), c.want)
		}
		wantCode(t, s.Invoke(s.ctx, callMethod, wrapperspb.Bytes([]byte{0xff}), new(wrapperspb.StringValue)), codes.Internal)
		wantCode(t, s.Invoke(s.ctx, callMethod, "no message", new(value)), codes.Internal)
		wantCode(t, s.Invoke(s.ctx, "/test.Service/Other", new(value), new(value)), codes.Unimplemented)
		stream, err := s.NewStream(s.ctx, bothWays, "/other/Chat")
		check(t, err)
		wantCode(t, lastError(stream), codes.Unimplemented)
		_, err = s.call(s.ctx, nil, grpc.UseCompressor("unknown"))
		wantCode(t, err, codes.Internal)
		_, err = s.call(metadata.AppendToOutgoingContext(s.ctx, "key", "line\nbreak"), nil)
		wantCode(t, err, codes.Internal)
		_, err = s.call(s.ctx, nil)
		check(t, err)
	})
}

// mirror sends the request's metadata back as the header and the trailer, and fails if that asks it to.
func mirror(ctx context.Context) error {
	md, _ := metadata.FromIncomingContext(ctx)
	method, _ := grpc.Method(ctx)
	if p, ok := peer.FromContext(ctx); !ok || p.Addr == nil || !strings.HasPrefix(method, "/test.Service/") || md[":authority"] == nil {
		return fmt.Errorf("the context has the peer %v, the method %q and %v", p, method, md)
	}
	back := metadata.MD{"data-bin": md["data-bin"]}
	if err := errors.Join(grpc.SetHeader(ctx, back), grpc.SetTrailer(ctx, back), grpc.SetTrailer(ctx, metadata.Pairs("data-bin", "last"))); err != nil {
		return err
	}
	if md["fail"] == nil {
		return nil
	}
	s, _ := status.New(codes.NotFound, "no \x00 such\nthing ☃").WithDetails(wrapperspb.String("detail"))
	return fmt.Errorf("wrapped: %w", s.Err())
}

func TestMetadataAndStatus(t *testing.T) {
	service{
		func(ctx context.Context, v *value) (*value, error) { return v, mirror(ctx) },
		func(stream grpc.ServerStream) error { return mirror(stream.Context()) },
	}.likeGRPC(t, func(t *testing.T, s site) {
		for _, size := range []int{0, 10, 4<<10 - 20, 7000} {
			sent := []string{string(testbed.Pattern(size, 1)), "second"}
			ctx := metadata.AppendToOutgoingContext(s.ctx, "Data-Bin", sent[0], "data-bin", sent[1])
			wantBack := func(header, trailer metadata.MD) {
				t.Helper()
				if !slices.Equal(header["data-bin"], sent) || !slices.Equal(trailer["data-bin"], append(sent, "last")) {
					t.Errorf("%d bytes: got the header %.20q and the trailer %.20q", size, header["data-bin"], trailer["data-bin"])
				}
			}
			var header, trailer metadata.MD
			got, err := s.call(ctx, []byte("message"), grpc.Header(&header), grpc.Trailer(&trailer))
			if wantBack(header, trailer); err != nil || string(got) != "message" {
				t.Errorf("got %q, %v", got, err)
			}
			ctx = metadata.AppendToOutgoingContext(ctx, "fail", "")
			_, callErr := s.call(ctx, nil, grpc.Header(&header), grpc.Trailer(&trailer))
			wantBack(header, trailer)
			stream := s.chat(ctx)
			header, _ = stream.Header()
			streamErr := lastError(stream)
			wantBack(header, stream.Trailer())
			for _, err := range []error{callErr, streamErr} {
				got := status.Convert(err)
				if got.Code() != codes.NotFound || !strings.HasSuffix(got.Message(), "no \x00 such\nthing ☃") || fmt.Sprint(got.Details()) != fmt.Sprint([]any{wrapperspb.String("detail")}) {
					t.Errorf("got %v with %v", err, got.Details())
				}
			}
		}
	})
}

func TestDeadlinesAndCancellationReachTheHandler(t *testing.T) {
	started, ended := make(chan bool, 1), make(chan struct{}, 1)
	block := func(ctx context.Context) error {
		deadline, _ := ctx.Deadline()
		started <- time.Until(deadline) > time.Second && time.Until(deadline) <= testbed.Patience+time.Second
		<-ctx.Done()
		ended <- struct{}{}
		return ctx.Err()
	}
	service{
		func(ctx context.Context, v *value) (*value, error) {
			if v.GetValue() != nil {
				<-ctx.Done()
				return nil, ctx.Err()
			}
			return nil, block(ctx)
		},
		func(stream grpc.ServerStream) error { return block(stream.Context()) },
	}.likeGRPC(t, func(t *testing.T, s site) {
		for _, rpc := range []func(context.Context, grpc.CallOption) error{
			func(ctx context.Context, opt grpc.CallOption) error { _, err := s.call(ctx, nil, opt); return err },
			func(ctx context.Context, opt grpc.CallOption) error {
				stream, err := s.NewStream(ctx, bothWays, chatMethod, opt)
				if err != nil {
					return err
				}
				return lastError(stream)
			},
		} {
			ctx, cancel := context.WithCancel(s.ctx)
			go func() {
				if !<-started {
					t.Error("the handler lacks the caller's deadline")
				}
				cancel()
			}()
			finished := make(chan error, 2)
			wantCode(t, rpc(ctx, grpc.OnFinish(func(err error) { finished <- err })), codes.Canceled)
			wantCode(t, <-finished, codes.Canceled)
			<-ended
		}
		ctx, cancel := context.WithTimeout(s.ctx, 10*time.Millisecond)
		defer cancel()
		_, err := s.call(ctx, []byte("wait"))
		wantCode(t, err, codes.DeadlineExceeded)
	})
}

func TestStreamsThatEndEarly(t *testing.T) {
	service{echo, func(stream grpc.ServerStream) error {
		if err := errors.Join(stream.RecvMsg(new(value)), stream.SendHeader(nil)); err != nil {
			return err
		}
		if stream.SetHeader(metadata.Pairs("too", "late")) == nil {
			return errors.New("a header was set after it was sent")
		}
		return errors.Join(stream.SendMsg(new(value)), stream.SendMsg(new(value)))
	}}.likeGRPC(t, func(t *testing.T, s site) {
		stream := s.chat(s.ctx)
		var err error
		for err == nil {
			err = stream.SendMsg(wrapperspb.Bytes(make([]byte, 100<<10)))
		}
		testbed.Want(t, err, io.EOF)
		check(t, errors.Join(stream.RecvMsg(new(value)), stream.RecvMsg(new(value))))
		testbed.Want(t, stream.RecvMsg(new(value)), io.EOF)

		exchange := func(desc *grpc.StreamDesc, method string, requests int) error {
			stream, err := s.NewStream(s.ctx, desc, method)
			check(t, err)
			for range requests {
				_ = stream.SendMsg(new(value)) // RecvMsg gives the status.
			}
			check(t, stream.CloseSend())
			return stream.RecvMsg(new(value))
		}
		wantCode(t, exchange(bothWays, watchMethod, 0), codes.Internal)
		wantCode(t, exchange(bothWays, watchMethod, 2), codes.Internal)
		wantCode(t, exchange(&grpc.StreamDesc{ClientStreams: true}, chatMethod, 1), codes.Internal)
		wantCode(t, exchange(bothWays, callMethod, 1), codes.OK)
	})
}

type token struct{ private bool }

func (k token) RequireTransportSecurity() bool { return k.private }

func (token) GetRequestMetadata(_ context.Context, uri ...string) (map[string]string, error) {
	return map[string]string{"Authorization": uri[0]}, nil
}

func TestCredentialsStayOffPlainTCP(t *testing.T) {
	svc := service{call: func(ctx context.Context, _ *value) (*value, error) {
		return wrapperspb.Bytes(fmt.Append(nil, metadata.ValueFromIncomingContext(ctx, "authorization"), weftgrpc.Endpoint(ctx).Transport())), nil
	}}
	testbed.ForEach(t, append(transports, testbed.TLS), func(t *testing.T, tr testbed.Transport) {
		s := svc.overWeft(t, tr, weftgrpc.DefaultCallOptions(grpc.PerRPCCredentials(token{}), grpc.CallAuthority("host")))
		if got, err := s.call(s.ctx, nil); string(got) != "[https://host/test.Service]"+tr.Link {
			t.Errorf("got %q, %v", got, err)
		}
		_, err := s.call(s.ctx, nil, grpc.PerRPCCredentials(token{private: true}))
		wantCode(t, err, map[string]codes.Code{"tcp": codes.Unauthenticated}[tr.Name])
	})
}

func TestWhatCannotBeHonouredIsRefused(t *testing.T) {
	s := service{call: func(context.Context, *value) (*value, error) {
		return nil, errors.New(strings.Repeat("x", 2<<20))
	}}.overWeft(t, testbed.TCP)
	_, option := s.call(s.ctx, nil, experimental.AcceptCompressors(gzip.Name))
	_, request := s.call(metadata.AppendToOutgoingContext(s.ctx, "key", strings.Repeat("x", 2<<20)), nil)
	_, answer := s.call(s.ctx, nil)
	for err, want := range map[error]string{
		option: "not supported", request: "1 MiB", answer: "1 MiB", s.Invoke(s.ctx, chatMethod, new(value), new(value)): "is a stream",
	} {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %.200v, want %q", err, want)
		}
	}
}

func TestInterceptorsChainInOrder(t *testing.T) {
	var log rig.Log
	var opts []weftgrpc.Option
	for _, n := range []string{"1", "2", "3"} {
		opts = append(opts,
			weftgrpc.UnaryClientInterceptor(func(ctx context.Context, method string, in, out any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				fmt.Fprint(&log, "a", n, strings.Count(cc.Target(), "127.0.0.1"))
				return next(ctx, method, in, out, cc, opts...)
			}),
			weftgrpc.UnaryServerInterceptor(func(ctx context.Context, in any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
				fmt.Fprint(&log, "b", n)
				return next(ctx, in)
			}),
			weftgrpc.StreamClientInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				fmt.Fprint(&log, "c", n)
				return next(ctx, desc, cc, method, opts...)
			}),
			weftgrpc.StreamServerInterceptor(func(impl any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, next grpc.StreamHandler) error {
				fmt.Fprint(&log, "d", n)
				return next(impl, stream)
			}))
	}
	s := service{echo, func(grpc.ServerStream) error { return nil }}.overWeft(t, testbed.TCP, opts...)
	_, err := s.call(s.ctx, nil)
	check(t, err)
	testbed.Want(t, lastError(s.chat(s.ctx)), io.EOF)
	if got := log.String(); got != "a11a21a31b1b2b3c1c2c3d1d2d3" {
		t.Errorf("they ran as %s", got)
	}
}

// A recorder lists the events of each side of each RPC.
type recorder struct {
	mu    sync.Mutex
	ended []string
}

type (
	eventsKey struct{}
	connKey   struct{}
)

func (*recorder) HandleConn(context.Context, stats.ConnStats) {}

func (*recorder) TagConn(ctx context.Context, _ *stats.ConnTagInfo) context.Context {
	return context.WithValue(ctx, connKey{}, "tagged")
}

func (*recorder) TagRPC(ctx context.Context, info *stats.RPCTagInfo) context.Context {
	return context.WithValue(ctx, eventsKey{}, &[]string{fmt.Sprint(info.FullMethodName, info.FailFast, ctx.Value(connKey{}))})
}

func (r *recorder) HandleRPC(ctx context.Context, event stats.RPCStats) {
	text := fmt.Sprintf("%T %v", event, event.IsClient())
	switch e := event.(type) {
	case *stats.DelayedPickComplete:
		return
	case *stats.Begin:
		text += fmt.Sprint(e.IsClientStream, e.IsServerStream)
	case *stats.InPayload:
		text += fmt.Sprint(e.Length, e.CompressedLength)
	case *stats.OutPayload:
		text += fmt.Sprint(e.Length, e.CompressedLength)
	case *stats.End:
		text += status.Code(e.Error).String()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	events := ctx.Value(eventsKey{}).(*[]string)
	*events = append(*events, text)
	if _, last := event.(*stats.End); last {
		slices.Sort((*events)[2 : len(*events)-1]) // gRPC reports those in between from several goroutines.
		r.ended = append(r.ended, strings.Join(*events, ", "))
	}
}

func TestStatsEventsAreThoseOfGRPC(t *testing.T) {
	svc := service{func(_ context.Context, v *value) (*value, error) {
		return v, status.Error(codes.Code(len(v.GetValue())%10), "")
	}, echoAll}
	record := func(s site, r *recorder) string {
		_, err := s.call(s.ctx, make([]byte, 100), grpc.UseCompressor(gzip.Name))
		check(t, err)
		_, err = s.call(s.ctx, make([]byte, codes.NotFound))
		wantCode(t, err, codes.NotFound)
		stream := s.chat(s.ctx)
		check(t, errors.Join(stream.SendMsg(wrapperspb.Bytes([]byte("one"))), stream.SendMsg(new(value)), stream.CloseSend()))
		testbed.Want(t, lastError(stream), io.EOF)
		var all []string
		if !rig.Eventually(testbed.Patience, func() bool {
			r.mu.Lock()
			defer r.mu.Unlock()
			all = slices.Sorted(slices.Values(r.ended))
			return len(all) == 6
		}) {
			t.Fatalf("only these ended: %q", all)
		}
		return strings.Join(all, "\n")
	}
	theirs, ours := new(recorder), new(recorder)
	if got, want := record(svc.overWeft(t, testbed.TCP, weftgrpc.StatsHandler(ours)), ours), record(svc.overGRPC(t, theirs), theirs); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
