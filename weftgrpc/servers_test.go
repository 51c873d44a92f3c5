package weftgrpc_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/weftgrpc"
)

const longest = 64 << 20

func encrypted(transport string) weft.Config {
	return weft.Config{Transports: []string{transport}, Secret: []byte("secret of the test"), Encrypt: true}
}

// replica echoes requests that start with a number. Told to stop, it lists the numbers that it has run.
var replica = rig.NewRole("replica", func(p *rig.Parent) error {
	w, err := weft.NewWorker(encrypted(p.Args[0]))
	if err != nil {
		return err
	}
	var ran rig.Log
	var once sync.Once
	run := func(_ context.Context, v *value) (*value, error) {
		once.Do(func() { p.Say("busy") })
		fmt.Fprint(&ran, binary.LittleEndian.Uint64(v.GetValue()), "\n")
		time.Sleep(time.Millisecond)
		return v, nil
	}
	service{run, func(stream grpc.ServerStream) error {
		v := new(value)
		if err := stream.RecvMsg(v); err != nil {
			return err
		}
		_, _ = run(stream.Context(), v)
		return errors.Join(stream.SendMsg(v), echoAll(stream))
	}}.register(weftgrpc.NewServer(w, weftgrpc.MaxRecvMsgSize(2*longest)))
	l, err := w.Listen(p.Args[1])
	if err != nil {
		return err
	}
	p.Say(l.Addr())
	p.Hear()
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	err = w.Shutdown(ctx)
	for number := range strings.FieldsSeq(ran.String()) {
		p.Say(number)
	}
	p.Say("end")
	return err
})

// echoed makes one RPC, which for every fourth number is a stream of two round trips.
func (s site) echoed(number uint64, request []byte) error {
	binary.LittleEndian.PutUint64(request, number)
	var got []byte
	var err error
	if number%4 != 0 {
		got, err = s.call(s.ctx, request)
	} else if stream, openErr := s.NewStream(s.ctx, bothWays, chatMethod); openErr != nil {
		err = openErr
	} else {
		v := new(value)
		err = errors.Join(stream.SendMsg(wrapperspb.Bytes(request[:8])), stream.RecvMsg(v),
			stream.SendMsg(wrapperspb.Bytes(request)), stream.CloseSend(), stream.RecvMsg(v))
		if last := lastError(stream); !errors.Is(last, io.EOF) {
			err = errors.Join(err, last)
		}
		got = v.GetValue()
	}
	if err == nil && !bytes.Equal(got, request) {
		err = fmt.Errorf("%d bytes came back as %d others", len(request), len(got))
	}
	return err
}

func TestRollingRestartFailsNoCallAndRunsNoneTwice(t *testing.T) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		var servers [3]*rig.Child
		addrs := []string{"127.0.0.1:0", "127.0.0.1:0", "127.0.0.1:0"}
		start := func(i int) {
			servers[i] = replica.Start(t, rig.Options{Args: []string{tr.Link, addrs[i]}})
			addrs[i] = servers[i].Hear()
		}
		runs := make(map[string]int)
		stop := func(i int) {
			servers[i].Say("stop")
			for line := servers[i].Hear(); line != "end"; line = servers[i].Hear() {
				runs[line]++
			}
			servers[i].Wait()
		}
		for i := range servers {
			start(i)
		}
		s := dial(t, encrypted(tr.Link), addrs, weftgrpc.MaxRecvMsgSize(2*longest))
		var (
			callers sync.WaitGroup
			calls   atomic.Uint64
			over    atomic.Bool
		)
		finish := func() { over.Store(true); callers.Wait() }
		defer finish()
		for _, size := range []int{100, 100, 100, 100, 100, 100, 5000, 64 << 10, 1 << 20, tr.Scale(longest)} {
			callers.Go(func() {
				for request, last := testbed.Pattern(size, 1), false; !last; {
					last = over.Load()
					if err := s.echoed(calls.Add(1), request); err != nil {
						t.Errorf("%d bytes: %v", size, err)
						return
					}
				}
			})
		}
		for _, server := range servers {
			server.Expect("busy")
		}
		for i := range servers {
			stop(i)
			start(i)
			servers[i].Expect("busy")
		}
		finish()
		for i := range servers {
			stop(i)
		}
		for number := range calls.Load() {
			if n := runs[fmt.Sprint(number+1)]; n != 1 {
				t.Errorf("call %d ran %d times", number+1, n)
			}
		}
		t.Logf("%d calls", calls.Load())
	})
}

func TestShutdownLetsAStreamFinish(t *testing.T) {
	service{echo, echoAll}.onEach(t, func(t *testing.T, s site) {
		stream, stopped := s.chat(s.ctx), make(chan error, 1)
		go func() { stopped <- s.server.Shutdown(s.ctx) }()
		var err error
		for err == nil {
			_, err = s.call(s.ctx, nil)
		}
		wantCode(t, err, codes.Unavailable)
		testbed.Want(t, err, weft.ErrNotRun)
		for _, size := range []int{1 << 20, 30 << 10, 30 << 10, 10 << 10} {
			check(t, stream.SendMsg(wrapperspb.Bytes(make([]byte, size))))
			if size == 1<<20 {
				check(t, stream.RecvMsg(new(value)))
			}
		}
		check(t, stream.CloseSend())
		for range 3 {
			check(t, stream.RecvMsg(new(value)))
		}
		check(t, <-stopped)
		testbed.Want(t, stream.RecvMsg(new(value)), io.EOF)
	})
}

func TestMessagesOutliveAServerThatHasShutDown(t *testing.T) {
	service{echo, echoAll}.onEach(t, func(t *testing.T, s site) {
		stream := s.chat(s.ctx)
		for range 10 {
			check(t, stream.SendMsg(wrapperspb.Bytes(make([]byte, 1000))))
		}
		check(t, errors.Join(stream.CloseSend(), s.server.Shutdown(s.ctx)))
		_, err := s.call(s.ctx, nil)
		wantCode(t, err, codes.Unavailable)
		for range 10 {
			check(t, stream.RecvMsg(new(value)))
		}
		testbed.Want(t, stream.RecvMsg(new(value)), io.EOF)
	})
}

func TestACallThatMayHaveRunIsNotRepeated(t *testing.T) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		var runs atomic.Int32
		abort := func(ctx context.Context) error {
			runs.Add(1)
			weftgrpc.Endpoint(ctx).Abort()
			return nil
		}
		svc := service{
			func(ctx context.Context, v *value) (*value, error) { return v, abort(ctx) },
			func(stream grpc.ServerStream) error {
				return errors.Join(stream.RecvMsg(new(value)), abort(stream.Context()))
			},
		}
		_, first := svc.listen(t, tr.Config())
		_, second := svc.listen(t, tr.Config())
		s := dial(t, tr.Config(), []string{first, second})
		_, err := s.call(s.ctx, nil)
		stream := s.chat(s.ctx)
		check(t, stream.SendMsg(new(value)))
		for _, err := range []error{err, lastError(stream)} {
			if wantCode(t, err, codes.Unavailable); errors.Is(err, weft.ErrNotRun) || errors.Is(err, io.EOF) || runs.Load() != 2 {
				t.Errorf("two RPCs ran %d times, and one gave %v", runs.Load(), err)
			}
		}
	})
}

func TestServersThatAreDown(t *testing.T) {
	cfg := testbed.TCP.Config()
	gone, addr := service{}.listen(t, cfg)
	check(t, gone.Close())
	s := dial(t, cfg, []string{addr})
	_, err := s.call(s.ctx, nil)
	if wantCode(t, err, codes.Unavailable); !errors.Is(err, weft.ErrNotRun) || !strings.Contains(err.Error(), addr) {
		t.Errorf("got %v", err)
	}
	waited := make(chan error, 1)
	go func() {
		_, err := s.call(s.ctx, nil, grpc.WaitForReady(true))
		waited <- err
	}()
	ctx, cancel := context.WithTimeout(s.ctx, 50*time.Millisecond)
	defer cancel()
	_, err = s.call(ctx, nil, grpc.WaitForReady(true))
	wantCode(t, err, codes.DeadlineExceeded)

	w := testbed.NewSide(t, cfg).W
	service{echo, echoAll}.register(weftgrpc.NewServer(w))
	_, err = w.Listen(addr)
	check(t, errors.Join(err, <-waited))

	stream := s.chat(s.ctx)
	check(t, s.ClientConnInterface.(*weftgrpc.Client).Close())
	wantCode(t, lastError(stream), codes.Canceled)
	_, err = s.call(s.ctx, nil)
	wantCode(t, err, codes.Canceled)

	s = dial(t, cfg, nil)
	_, err = s.call(s.ctx, nil)
	wantCode(t, err, codes.Unavailable)
}

func TestClientsThatLeaveAreForgotten(t *testing.T) {
	testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
		var held atomic.Int32
		server := testbed.Listen(t, tr)
		service{chat: func(stream grpc.ServerStream) error {
			held.Add(1)
			runtime.AddCleanup(weftgrpc.Endpoint(stream.Context()), func(held *atomic.Int32) { held.Add(-1) }, &held)
			_ = stream.SendHeader(nil) // The client waits for it.
			<-stream.Context().Done()
			return nil
		}}.register(weftgrpc.NewServer(server.W, weftgrpc.StatsHandler(new(recorder))))
		for range 40 {
			w, err := weft.NewWorker(tr.Config())
			check(t, err)
			stream, err := weftgrpc.NewClient(w, []string{server.L.DialString()}).NewStream(t.Context(), bothWays, chatMethod)
			check(t, err)
			_, err = stream.Header()
			check(t, errors.Join(err, stream.SendMsg(wrapperspb.Bytes(make([]byte, 1<<20))), w.Close()))
			wantCode(t, lastError(stream), codes.Canceled)
			_, err = server.L.Accept(server.Ctx) // The listener would keep a bounded number of them.
			check(t, err)
		}
		if !rig.Eventually(10*time.Second, func() bool { runtime.GC(); return held.Load() <= 8 }) {
			t.Errorf("the server still holds %d of 40 endpoints", held.Load())
		}
	})
}

func TestAHandlerThatPanicsFailsItsRPC(t *testing.T) {
	cfg := testbed.TCP.Config()
	cfg.Logger = slog.New(slog.DiscardHandler)
	_, addr := service{
		func(context.Context, *value) (*value, error) { panic("in a call") },
		func(grpc.ServerStream) error { panic("in a stream") },
	}.listen(t, cfg)
	s := dial(t, cfg, []string{addr})
	_, err := s.call(s.ctx, nil)
	wantCode(t, err, codes.Internal)
	stream, err := s.NewStream(s.ctx, bothWays, chatMethod)
	if err == nil {
		err = lastError(stream)
	}
	wantCode(t, err, codes.Internal)
}

func TestMaxConcurrentCalls(t *testing.T) {
	var running atomic.Int32
	s := service{call: func(_ context.Context, v *value) (*value, error) {
		defer running.Add(-1)
		if running.Add(1) > 2 {
			return nil, errors.New("a third handler runs")
		}
		time.Sleep(time.Millisecond)
		return v, nil
	}}.overWeft(t, testbed.TCP, weftgrpc.MaxConcurrentCalls(2))
	var all sync.WaitGroup
	for range 16 {
		all.Go(func() {
			if _, err := s.call(s.ctx, nil); !errors.Is(err, weft.ErrNotRun) {
				wantCode(t, err, codes.OK)
			}
		})
	}
	all.Wait()
}
