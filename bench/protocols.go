package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft-hpc/weft"
)

// In the first protocols the client fetches values: it sends a length in requestSize
// bytes, and gets that many. In the others it uploads them. A server that fails just
// stops or hangs up, which its client reports.
var protocols = map[string]protocol{
	"conn":      {acceptConns(serveConn), dialConns(fetchOverConn)},
	"dials":     {acceptConns(serveConn), dialEachTime},
	"pipelined": {acceptConns(servePipelined), dialPipelined},
	"grpc":      {listenGRPC, dialGRPC},
	"calls":     {acceptEndpoint(answerCalls), dialEndpoint(calls)},

	"upload": {acceptConns(takeUploads), dialConns(upload)},
	"sends":  {acceptEndpoint(takeSends), dialEndpoint(sends)},
	"puts":   {acceptEndpoint(takePuts), dialEndpoint(puts)},
}

const (
	requestSize = 4
	maxValue    = mib
)

func putRequest(b, value []byte) { binary.LittleEndian.PutUint32(b, uint32(len(value))) }
func requested(b []byte) int     { return int(binary.LittleEndian.Uint32(b)) }

func wantLength(got, value []byte) error {
	if len(got) != len(value) {
		return fmt.Errorf("got %d bytes, want %d", len(got), len(value))
	}
	return nil
}

func acceptConns(serve func(conn net.Conn, value []byte)) func(context.Context, end) (string, error) {
	return func(_ context.Context, e end) (string, error) {
		ln, err := e.listenConn()
		if err != nil {
			return "", err
		}
		value := written(maxValue)
		go func() {
			for conn, err := ln.Accept(); err == nil; conn, err = ln.Accept() {
				go func() {
					defer conn.Close()
					serve(conn, value)
				}()
			}
		}()
		return ln.Addr().String(), nil
	}
}

// dialConns gives each caller a connection of its own.
func dialConns(over func(net.Conn) caller) func(context.Context, end) (func() (caller, error), error) {
	return func(ctx context.Context, e end) (func() (caller, error), error) {
		return func() (caller, error) {
			conn, err := e.dialConn(ctx, e.Address)
			return over(conn), err
		}, nil
	}
}

// dialEachTime gives each value a connection of its own.
func dialEachTime(ctx context.Context, e end) (func() (caller, error), error) {
	fetch := func(value []byte, last bool) error {
		conn, err := e.dialConn(ctx, e.Address)
		if err != nil {
			return err
		}
		defer conn.Close()
		return fetchOverConn(conn)(value, last)
	}
	return func() (caller, error) { return fetch, nil }, nil
}

func serveConn(conn net.Conn, value []byte) {
	for request := make([]byte, requestSize); ; {
		if _, err := io.ReadFull(conn, request); err != nil {
			return
		}
		if _, err := conn.Write(value[:requested(request)]); err != nil {
			return
		}
	}
}

func fetchOverConn(conn net.Conn) caller {
	request := make([]byte, requestSize)
	return func(value []byte, _ bool) error {
		putRequest(request, value)
		_, err := conn.Write(request)
		if err == nil {
			_, err = io.ReadFull(conn, value)
		}
		return err
	}
}

// The pipelined protocol has one buffered connection, which each side flushes when it has nothing more to write.
const pipelineBuffer = 64 * kib

func servePipelined(conn net.Conn, value []byte) {
	in, out := bufio.NewReaderSize(conn, pipelineBuffer), bufio.NewWriterSize(conn, pipelineBuffer)
	for request := make([]byte, requestSize); ; {
		_, err := io.ReadFull(in, request)
		if err == nil {
			_, err = out.Write(value[:requested(request)])
		}
		if err == nil && in.Buffered() < requestSize {
			err = out.Flush()
		}
		if err != nil {
			return
		}
	}
}

func dialPipelined(ctx context.Context, e end) (func() (caller, error), error) {
	type call struct {
		value []byte
		done  chan error
	}
	conn, err := e.dialConn(ctx, e.Address)
	if err != nil {
		return nil, err
	}
	unsent, unanswered := make(chan *call, e.Callers), make(chan *call, e.Callers)
	go func() {
		out, request := bufio.NewWriterSize(conn, pipelineBuffer), make([]byte, requestSize)
		for c := range unsent {
			putRequest(request, c.value)
			unanswered <- c
			if _, err := out.Write(request); err != nil || len(unsent) == 0 && out.Flush() != nil {
				conn.Close() // which fails the reads
			}
		}
	}()
	go func() {
		in := bufio.NewReaderSize(conn, pipelineBuffer)
		for c := range unanswered {
			_, err := io.ReadFull(in, c.value)
			c.done <- err
		}
	}()
	return func() (caller, error) {
		c := &call{done: make(chan error, 1)}
		return func(value []byte, _ bool) error {
			c.value = value
			unsent <- c
			return <-c.done
		}, nil
	}, nil
}

func listenGRPC(_ context.Context, e end) (string, error) {
	ln, err := e.listenConn()
	if err != nil {
		return "", err
	}
	value := written(maxValue)
	// The untyped values are in gRPC's signature.
	fetch := func(_ any, _ context.Context, decode func(any) error, _ grpc.UnaryServerInterceptor) (any, error) {
		var length wrapperspb.UInt32Value
		err := decode(&length)
		return wrapperspb.Bytes(value[:length.Value]), err
	}
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "Values", Methods: []grpc.MethodDesc{{MethodName: "Fetch", Handler: fetch}}}, nil)
	go func() { _ = server.Serve(ln) }()
	return ln.Addr().String(), nil
}

func dialGRPC(ctx context.Context, e end) (func() (caller, error), error) {
	conn, err := grpc.NewClient("passthrough:///"+e.Address, grpc.WithContextDialer(e.dialConn), grpc.WithTransportCredentials(insecure.NewCredentials()))
	fetch := func(value []byte, _ bool) error {
		var answer wrapperspb.BytesValue
		if err := conn.Invoke(ctx, "/Values/Fetch", wrapperspb.UInt32(uint32(len(value))), &answer); err != nil {
			return err
		}
		return wantLength(answer.Value, value)
	}
	return func() (caller, error) { return fetch, nil }, err
}

// markLast makes the first byte of an upload say whether it wants an answer.
func markLast(value []byte, last bool) {
	if value[0] = 0; last {
		value[0] = 1
	}
}

func takeUploads(conn net.Conn, _ []byte) {
	request := make([]byte, requestSize)
	_, err := io.ReadFull(conn, request)
	for value := written(requested(request)); err == nil; {
		if _, err = io.ReadFull(conn, value); err == nil && value[0] != 0 {
			_, err = conn.Write(value[:1])
		}
	}
}

func upload(conn net.Conn) caller {
	var request []byte
	return func(value []byte, last bool) (err error) {
		if request == nil {
			request = make([]byte, requestSize)
			putRequest(request, value)
			_, err = conn.Write(request)
		}
		if markLast(value, last); err == nil {
			_, err = conn.Write(value)
		}
		if err == nil && last {
			_, err = io.ReadFull(conn, value[:1])
		}
		return err
	}
}

func acceptEndpoint(serve func(context.Context, end, *weft.Endpoint) error) func(context.Context, end) (string, error) {
	return func(ctx context.Context, e end) (string, error) {
		ln, err := e.worker.Listen(e.Address)
		if err != nil {
			return "", err
		}
		go func() {
			if ep, err := ln.Accept(ctx); err == nil && serve(ctx, e, ep) != nil {
				ep.Close()
			}
		}()
		return ln.Addr().String(), nil
	}
}

// dialEndpoint has all callers share one endpoint.
func dialEndpoint(over func(context.Context, *weft.Endpoint) (caller, error)) func(context.Context, end) (func() (caller, error), error) {
	return func(ctx context.Context, e end) (func() (caller, error), error) {
		ep, err := e.worker.Dial(ctx, e.Address)
		return func() (caller, error) { return over(ctx, ep) }, err
	}
}

// answerCalls does not wait for an answer to leave, since its value never changes.
func answerCalls(_ context.Context, e end, _ *weft.Endpoint) error {
	value := written(maxValue)
	e.worker.Handle(0, func(m *weft.Message) { m.StartReply(weft.Bytes(value[:requested(m.Header)])) })
	return nil
}

func calls(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	request := make([]byte, requestSize)
	return func(value []byte, _ bool) error {
		putRequest(request, value)
		answer, err := ep.Call(ctx, 0, request, nil, value)
		if err != nil {
			return err
		}
		return wantLength(answer, value)
	}, nil
}

func takeSends(ctx context.Context, e end, ep *weft.Endpoint) (err error) {
	for value := written(e.Size); err == nil; {
		if _, err = ep.Recv(ctx, 0, value); err == nil && value[0] != 0 {
			err = ep.Send(ctx, 0, nil)
		}
	}
	return err
}

func sends(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	return func(value []byte, last bool) error {
		markLast(value, last)
		err := ep.Send(ctx, 0, value)
		if err == nil && last {
			_, err = ep.Recv(ctx, 0, nil)
		}
		return err
	}, nil
}

func takePuts(ctx context.Context, e end, ep *weft.Endpoint) error {
	region, err := e.worker.Register(written(e.Size), weft.RemoteAll)
	if err != nil {
		return err
	}
	return ep.Send(ctx, 0, region.Key())
}

func puts(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	key := make([]byte, kib)
	n, err := ep.Recv(ctx, 0, key)
	if err != nil {
		return nil, err
	}
	remote, err := ep.Open(ctx, key[:n])
	return func(value []byte, last bool) error {
		// Like a write to a socket, this waits for the buffer and not for the peer.
		_, err := remote.StartPut(0, weft.Bytes(value)).Wait(ctx)
		if err == nil && last {
			err = ep.Flush(ctx)
		}
		return err
	}, err
}
