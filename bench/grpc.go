package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/weftgrpc"
)

// A stack is one way to run gRPC's services.
type stack struct {
	listen func(end, *grpc.ServiceDesc) (string, error)
	dial   func(end) (grpc.ClientConnInterface, error)
}

const tunedWindow = 16 * mib

// The tuned stacks differ in their workers: which number is best depends on the handler.
var stacks = map[string]stack{
	"weftgrpc":        {listenWeftGRPC, dialWeftGRPC},
	"grpc-go":         grpcGo(0),
	"grpc-go tuned":   grpcGo(runtime.GOMAXPROCS(0)),
	"grpc-go workers": grpcGo(64),
}

// rpcs are the ways in which a client of any stack gets a value.
var rpcs = map[string]func(context.Context, grpc.ClientConnInterface) (caller, error){
	"unary": func(ctx context.Context, conn grpc.ClientConnInterface) (caller, error) {
		return invoking(ctx, conn, "/Values/Fetch"), nil
	},
	"slow": func(ctx context.Context, conn grpc.ClientConnInterface) (caller, error) {
		return invoking(ctx, conn, "/Values/FetchSlowly"), nil
	},
	"ping-pong": pingPong,
	"stream":    download,
}

func init() {
	for stackName, s := range stacks {
		for rpcName, newCaller := range rpcs {
			protocols[stackName+"/"+rpcName] = protocol{
				func(_ context.Context, e end) (string, error) { return s.listen(e, valuesService()) },
				func(ctx context.Context, e end) (func() (caller, error), error) {
					conn, err := s.dial(e)
					return func() (caller, error) { return newCaller(ctx, conn) }, err
				},
			}
		}
	}
	maps.Copy(protocols, map[string]protocol{
		"slow calls":     {acceptEndpoint(answerSlowly(1024)), dialEndpoint(calls)},
		"limited calls":  {acceptEndpoint(answerSlowly(fewHandlers)), dialEndpoint(calls)},
		"too many calls": {acceptEndpoint(answerSlowly(fewHandlers)), dialEndpoint(overload)},
	})
}

func grpcRows() []row {
	const long = 60 * time.Millisecond
	var rows []row
	add := func(name, ours, rpc string, l load, v view, shm, tcp float64) {
		for i, transport := range transports {
			r := row{name: transport + "/" + name, unit: v.unit, target: []float64{shm, tcp}[i]}
			r.weft = service{Protocol: ours, Transport: transport, load: l}.as("", v, loopback{})
			for _, peer := range []string{"grpc-go", "grpc-go tuned", "grpc-go workers"} {
				r.peers = append(r.peers, service{Protocol: peer + "/" + rpc, load: l}.as(peer, v, loopback{}))
			}
			rows = append(rows, r)
		}
	}
	generated := func(rpc string, size, callers int, v view, shm, tcp float64) {
		name := fmt.Sprintf("weftgrpc/%s/%s/%d-callers", rpc, config.FormatSize(int64(size)), callers)
		if callers == 1 {
			name = name[:len(name)-1]
		}
		add(name, "weftgrpc/"+rpc, rpc, load{Callers: callers, Size: size, Duration: long}, v, shm, tcp)
	}
	for _, callers := range []int{1, 64} {
		generated("unary", 100, callers, byRate, 6, 3)
		generated("unary", 64*kib, callers, byBandwidth, 2, 1.5)
		generated("ping-pong", 100, callers, byRate, 0, 0)
	}
	generated("stream", 100, 1, byRate, 0, 0)
	generated("stream", 64*kib, 1, byBandwidth, 0, 0)
	add("calls/1ms-handler/64-callers", "slow calls", "slow", load{Callers: 64, Size: 100, Duration: long}, byRate, 1, 1)

	for _, transport := range transports {
		work := load{Callers: 1, Size: 100, Duration: 8 * overloadDeadline}
		ours := service{Protocol: "too many calls", Transport: transport, load: work}
		work.Callers = 2 * fewHandlers // These keep every handler busy, and no more.
		capacity := service{Protocol: "limited calls", Transport: transport, load: work}
		rows = append(rows, row{
			name: transport + "/calls/1ms-handler/3x-overload", unit: rate, target: 0.8, runs: 5,
			weft: ours.as("", byRate, loopback{}), peers: []contender{capacity.as("capacity", byRate, loopback{})},
		})
	}
	return grouped("Servers", rows)
}

func listenWeftGRPC(e end, desc *grpc.ServiceDesc) (string, error) {
	weftgrpc.NewServer(e.worker).RegisterService(desc, nil)
	ln, err := e.worker.Listen(e.Address)
	if err != nil {
		return "", err
	}
	return ln.Addr().String(), nil
}

func dialWeftGRPC(e end) (grpc.ClientConnInterface, error) {
	return weftgrpc.NewClient(e.worker, []string{e.Address}), nil
}

// grpcGo is gRPC on plain TCP: with its defaults, or with so many workers and wide windows.
func grpcGo(workers int) stack {
	var serverOpts []grpc.ServerOption
	dialOpts := []grpc.DialOption{grpc.WithTransportCredentials(insecure.NewCredentials())}
	if workers > 0 {
		serverOpts = append(serverOpts, grpc.NumStreamWorkers(uint32(workers)), grpc.StaticStreamWindowSize(tunedWindow), grpc.StaticConnWindowSize(tunedWindow))
		dialOpts = append(dialOpts, grpc.WithStaticStreamWindowSize(tunedWindow), grpc.WithStaticConnWindowSize(tunedWindow))
	}
	listen := func(e end, desc *grpc.ServiceDesc) (string, error) {
		ln, err := e.listenConn()
		if err != nil {
			return "", err
		}
		server := grpc.NewServer(serverOpts...)
		server.RegisterService(desc, nil)
		go func() { _ = server.Serve(ln) }()
		return ln.Addr().String(), nil
	}
	return stack{listen, func(e end) (grpc.ClientConnInterface, error) {
		return grpc.NewClient("passthrough:///"+e.Address, dialOpts...)
	}}
}

const (
	handlerTime  = time.Millisecond
	streamLength = 1000
)

// valuesService is what protoc-gen-go-grpc would make of four methods that take a length
// and give bytes. The untyped values are in gRPC's signatures.
func valuesService() *grpc.ServiceDesc {
	value := written(maxValue)
	fetch := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		length := new(wrapperspb.UInt32Value)
		err := decode(length)
		return wrapperspb.Bytes(value[:length.Value]), err
	}
	slowly := func(impl any, ctx context.Context, decode func(any) error, i grpc.UnaryServerInterceptor) (any, error) {
		time.Sleep(handlerTime)
		return fetch(impl, ctx, decode, i)
	}
	answerEach := func(times int) grpc.StreamHandler {
		return func(_ any, stream grpc.ServerStream) error {
			for {
				length := new(wrapperspb.UInt32Value)
				err := stream.RecvMsg(length)
				for i := 0; i < times && err == nil; i++ {
					err = stream.SendMsg(wrapperspb.Bytes(value[:length.Value]))
				}
				if errors.Is(err, io.EOF) {
					return nil
				} else if err != nil {
					return err
				}
			}
		}
	}
	return &grpc.ServiceDesc{
		ServiceName: "Values",
		Methods:     []grpc.MethodDesc{{MethodName: "Fetch", Handler: fetch}, {MethodName: "FetchSlowly", Handler: slowly}},
		Streams: []grpc.StreamDesc{
			{StreamName: "Each", Handler: answerEach(1), ClientStreams: true, ServerStreams: true},
			{StreamName: "Many", Handler: answerEach(streamLength), ServerStreams: true},
		},
	}
}

func lengthOf(value []byte) *wrapperspb.UInt32Value { return wrapperspb.UInt32(uint32(len(value))) }

func invoking(ctx context.Context, conn grpc.ClientConnInterface, method string) caller {
	return func(value []byte, _ bool) error {
		answer := new(wrapperspb.BytesValue)
		if err := conn.Invoke(ctx, method, lengthOf(value), answer, grpc.StaticMethod()); err != nil {
			return err
		}
		return wantLength(answer.Value, value)
	}
}

func receiveValue(stream grpc.ClientStream, value []byte) error {
	answer := new(wrapperspb.BytesValue)
	if err := stream.RecvMsg(answer); err != nil {
		return err
	}
	return wantLength(answer.Value, value)
}

// pingPong asks for each value on one stream that stays open.
func pingPong(ctx context.Context, conn grpc.ClientConnInterface) (caller, error) {
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, "/Values/Each")
	return func(value []byte, _ bool) error {
		if err := stream.SendMsg(lengthOf(value)); err != nil {
			return err
		}
		return receiveValue(stream, value)
	}, err
}

// download opens a stream for each streamLength values. It cancels the last, so that no run starts with a stock.
func download(ctx context.Context, conn grpc.ClientConnInterface) (caller, error) {
	var stream grpc.ClientStream
	var cancel context.CancelFunc
	var left int
	return func(value []byte, last bool) (err error) {
		if left == 0 {
			var streamCtx context.Context
			streamCtx, cancel = context.WithCancel(ctx)
			if stream, err = conn.NewStream(streamCtx, &grpc.StreamDesc{ServerStreams: true}, "/Values/Many"); err != nil {
				return err
			}
			left, err = streamLength, stream.SendMsg(lengthOf(value))
		}
		if err == nil {
			err = receiveValue(stream, value)
		}
		if left--; left == 0 || last {
			left = 0
			cancel()
		}
		return err
	}, nil
}

func answerSlowly(limit int) func(context.Context, end, *weft.Endpoint) error {
	return func(_ context.Context, e end, _ *weft.Endpoint) error {
		value := written(maxValue)
		e.worker.HandleCalls(0, limit, func(m *weft.Message) {
			time.Sleep(handlerTime)
			m.StartReply(weft.Bytes(value[:requested(m.Header)]))
		})
		return nil
	}
}

const (
	fewHandlers      = 8
	overloadDeadline = 50 * time.Millisecond
)

// overload makes calls at three times the rate that fewHandlers could answer, whatever
// becomes of them. Its caller returns once for each that is answered within its deadline.
func overload(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	const interval = handlerTime / (3 * fewHandlers)
	var running sync.WaitGroup
	var outcomes chan error
	var stop chan struct{}
	call := func(size int) {
		ctx, cancel := context.WithTimeout(ctx, overloadDeadline)
		defer cancel()
		fetch, _ := calls(ctx, ep)
		if err := fetch(make([]byte, size), false); !errors.Is(err, weft.ErrNotRun) && !errors.Is(err, context.DeadlineExceeded) {
			select {
			case outcomes <- err:
			case <-stop:
			}
		}
	}
	offer := func(size int) {
		for start, made := time.Now(), time.Duration(0); ; {
			for ; made < time.Since(start)/interval; made++ {
				running.Go(func() { call(size) })
			}
			select {
			case <-stop:
				return
			case <-time.After(time.Millisecond):
			}
		}
	}
	var offering bool
	return func(value []byte, last bool) (err error) {
		if !offering {
			running.Wait() // The previous run's calls end between the runs, and do not count.
			outcomes, stop, offering = make(chan error), make(chan struct{}), true
			running.Go(func() { offer(len(value)) })
		}
		select {
		case err = <-outcomes:
		case <-time.After(10 * time.Second):
			err = errors.New("no call was answered in time")
		}
		if last {
			offering = false
			close(stop)
		}
		return err
	}, nil
}
