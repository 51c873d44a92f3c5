package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/perf"
	"github.com/weft-hpc/weft/internal/perf/child"
)

// The rows here run one client and server over weft's byte stream, and the same
// code over plain TCP.

const (
	clientRole = "stream-client"
	serverRole = "stream-server"
)

func init() {
	child.Register(clientRole, playClient)
	child.Register(serverRole, playServer)
}

// A service is what a client and a server do with their connection.
type service string

const (
	unary    service = "grpc"           // a call of gRPC's own health service
	pingPong service = "conn/latency"   // half a round trip
	flood    service = "conn/bandwidth" // writes, and one byte back after the last
)

// A streamBriefing is the first thing that either process hears.
type streamBriefing struct {
	Service   service
	Size      int
	Transport string // "": plain TCP
	Address   string // for the client
}

func connRows() []row {
	var rows []row
	for _, transport := range transports {
		rows = append(rows,
			streamRow("/8B", streamBriefing{Service: pingPong, Size: 8, Transport: transport}),
			streamRow("/1MiB", streamBriefing{Service: flood, Size: mib, Transport: transport}))
	}
	return grouped("Byte streams", rows)
}

func streamRow(suffix string, b streamBriefing) row {
	r := row{name: fmt.Sprintf("%s/%s%s", b.Transport, b.Service, suffix), unit: nanos}
	if b.Service == flood {
		r.unit = bandwidth
	}
	plain := b
	plain.Transport = ""
	r.weft.start = func(ctx context.Context, l *lab) (trial, error) { return b.start(ctx, l, r.unit, true) }
	r.peers = []contender{{name: "plain", start: func(ctx context.Context, l *lab) (trial, error) { return plain.start(ctx, l, r.unit, true) }}}
	return r
}

func (b streamBriefing) start(ctx context.Context, l *lab, u unit, unpinned bool) (trial, error) {
	start := func(role string, cpu int, profileSuffix string) (*child.Process, error) {
		opts := child.Options{CPU: cpu}
		if l.profile != "" && b.Transport != "" {
			opts.CPUProfile = l.profile + profileSuffix
		}
		p, err := child.Start(role, opts)
		if err != nil {
			return nil, err
		}
		l.cleanup(func() { p.Close() })
		return p, p.Call(ctx, b, &b.Address)
	}
	clientCPU, serverCPU := l.cores(unpinned)
	if _, err := start(serverRole, serverCPU, ".responder"); err != nil {
		return nil, err
	}
	client, err := start(clientRole, clientCPU, ".driver")
	return func(ctx context.Context) (float64, error) {
		var mean float64
		err := client.Call(ctx, l.duration, &mean)
		return u.of(mean, b.Size), err
	}, err
}

// A network is the one thing in which the two contenders differ.
type network struct {
	listen func(address string) (net.Listener, error)
	dial   func(ctx context.Context, address string) (net.Conn, error)
}

func takeStreamBriefing(ctx context.Context, parent *child.Link) (b streamBriefing, n network, err error) {
	if err := parent.Recv(ctx, &b); err != nil {
		return b, n, err
	}
	if b.Transport == "" {
		n.listen = func(address string) (net.Listener, error) { return net.Listen("tcp", address) }
		n.dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
		return b, n, nil
	}
	w, err := weft.NewWorker(weft.Config{Transports: []string{b.Transport}}) // It lasts as long as the process.
	return b, network{w.ListenConn, w.DialConn}, err
}

func playServer(ctx context.Context, parent *child.Link) error {
	b, network, err := takeStreamBriefing(ctx, parent)
	if err != nil {
		return err
	}
	ln, err := network.listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { ln.Close() })
	if err := parent.Send(ln.Addr().String()); err != nil {
		return err
	}
	if b.Service == unary {
		server := grpc.NewServer()
		healthpb.RegisterHealthServer(server, health.NewServer())
		return server.Serve(ln)
	}
	conn, err := ln.Accept()
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	for buf := make([]byte, b.Size); err == nil; {
		if _, err = io.ReadFull(conn, buf); err == nil && b.Service == pingPong {
			_, err = conn.Write(buf)
		} else if err == nil && buf[0] == lastWrite {
			_, err = conn.Write(buf[:1])
		}
	}
	return err
}

// lastWrite starts the write that ends a round of flood.
const lastWrite = 0xff

func playClient(ctx context.Context, parent *child.Link) error {
	b, network, err := takeStreamBriefing(ctx, parent)
	if err != nil {
		return err
	}
	operate, err := b.connect(ctx, network)
	if err != nil {
		return err
	}
	if err := parent.Send(b.Address); err != nil {
		return err
	}
	for {
		var d time.Duration
		if err := parent.Recv(ctx, &d); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		timing, err := perf.Measure(d, func(n int) (_ time.Duration, err error) {
			start := time.Now()
			for ; n > 0 && err == nil; n-- {
				err = operate(n == 1)
			}
			return time.Since(start), err
		})
		if err != nil {
			return err
		}
		if b.Service == pingPong {
			timing.Operations *= 2
		}
		if err := parent.Send(timing.Nanos()); err != nil {
			return err
		}
	}
}

// connect returns the service's one operation, which is told when it is the last of a round.
func (b streamBriefing) connect(ctx context.Context, n network) (func(last bool) error, error) {
	if b.Service == unary {
		conn, err := grpc.NewClient("passthrough:///"+b.Address,
			grpc.WithContextDialer(n.dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
		client, request := healthpb.NewHealthClient(conn), &healthpb.HealthCheckRequest{}
		return func(bool) error {
			_, err := client.Check(ctx, request)
			return err
		}, err
	}
	conn, err := n.dial(ctx, b.Address)
	buf := make([]byte, b.Size)
	for i := range buf {
		buf[i] = 1 // Memory that was never written would all be one page of zeros.
	}
	return func(last bool) error {
		answer := buf
		if b.Service == flood {
			if buf[0], answer = 0, nil; last {
				buf[0], answer = lastWrite, buf[:1]
			}
		}
		_, err := conn.Write(buf)
		if err == nil {
			_, err = io.ReadFull(conn, answer)
		}
		return err
	}, err
}
