package weftgrpc_test

import (
	"bytes"
	"context"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func heapInUse() int {
	runtime.GC()
	runtime.GC() // The second one empties the pools.
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestUnreadStreamsHoldUpNothingAndStayBounded(t *testing.T) {
	for name, c := range map[string]struct{ streams, size, each int }{
		"short messages":        {2000, 1000, 128 << 10},
		"more than MaxBuffered": {600, 128<<10 - 100, 300 << 10},
		"long messages":         {50, 2<<20 - 100, 2<<20 + 128<<10}, // The sender holds one, and a second that waits for credit.
	} {
		t.Run(name, func(t *testing.T) {
			var sent, running atomic.Int64
			message := wrapperspb.Bytes(make([]byte, c.size))
			svc := service{echo, func(stream grpc.ServerStream) (err error) {
				running.Add(1)
				defer running.Add(-1)
				for ; err == nil; sent.Add(1) {
					err = stream.SendMsg(message)
				}
				return err
			}}
			testbed.ForEach(t, transports, func(t *testing.T, tr testbed.Transport) {
				s, before, count := svc.overWeft(t, tr), heapInUse(), tr.Scale(c.streams)
				sent.Store(0)
				ctx, cancel := context.WithCancel(s.ctx)
				defer cancel()
				var streams []grpc.ClientStream
				for range count {
					streams = append(streams, s.chat(ctx))
				}
				perStream := int64((64<<10)/(c.size+256) + 1)
				if !rig.Eventually(testbed.Patience, func() bool { return sent.Load() >= perStream*int64(count) }) {
					t.Fatalf("only %d messages were sent", sent.Load())
				}
				for _, size := range []int{1, 1 << 20} {
					_, err := s.call(s.ctx, make([]byte, size))
					check(t, err)
				}
				if got := sent.Load(); got > perStream*int64(count) {
					t.Errorf("%d messages went into %d unread streams", got, count)
				}
				if grown := heapInUse() - before; grown > count*(c.each+c.size)+16<<20 {
					t.Errorf("each of %d streams takes %d bytes", count, grown/count)
				}
				for range 3 * perStream {
					check(t, streams[count/2].RecvMsg(new(value)))
				}
				cancel()
				if !rig.Eventually(testbed.Patience, func() bool { return running.Load() == 0 }) {
					t.Errorf("%d handlers outlive their streams", running.Load())
				}
			})
		})
	}
}

func TestBothSidesMaySendALongMessageFirst(t *testing.T) {
	long := wrapperspb.Bytes(make([]byte, 3<<20))
	service{chat: func(stream grpc.ServerStream) error {
		if err := stream.SendMsg(long); err != nil {
			return err
		}
		return stream.RecvMsg(new(value))
	}}.likeGRPC(t, func(t *testing.T, s site) {
		stream := s.chat(s.ctx)
		check(t, stream.SendMsg(long))
		testbed.Want(t, lastError(stream), io.EOF)
	})
}

func TestConcurrentStreamsKeepTheirOrderOrAreCancelled(t *testing.T) {
	service{chat: echoAll}.onEach(t, func(t *testing.T, s site) {
		var all sync.WaitGroup
		for i := range 24 {
			ctx, cancel := context.WithCancel(s.ctx)
			stream, rng := s.chat(ctx), testbed.Rand(i)
			var messages [][]byte
			for n := range 60 {
				messages = append(messages, testbed.Pattern(testbed.Spread(rng, 400<<10), n))
			}
			doomed := i%3 == 0
			if doomed {
				time.AfterFunc(testbed.Spread(rng, 20*time.Millisecond), cancel)
			}
			all.Go(func() {
				for _, m := range messages {
					_ = stream.SendMsg(wrapperspb.Bytes(m)) // RecvMsg gives the status.
				}
				if !doomed {
					wantCode(t, stream.CloseSend(), codes.OK)
				}
			})
			all.Go(func() {
				defer cancel()
				for n, got := 0, new(value); ; n++ {
					switch err := stream.RecvMsg(got); {
					case err == nil && n < len(messages) && bytes.Equal(got.GetValue(), messages[n]):
						continue
					case doomed:
						wantCode(t, err, codes.Canceled)
					case err != io.EOF || n != len(messages): //nolint:errorlint // Users compare it so.
						t.Errorf("stream %d, message %d: got %d bytes, %v", i, n, len(got.GetValue()), err)
					}
					return
				}
			})
		}
		all.Wait()
	})
}
