package api_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func callsEnded(s side, id, outcome string) uint64 {
	return s.W.Stats().Counters[fmt.Sprintf("calls_ended{id=%q,outcome=%q}", id, outcome)]
}

// awaitCalls waits until so many calls for the id are running and waiting.
func awaitCalls(s side, id string, running, waiting int64) {
	s.T.Helper()
	eventually(s.T, fmt.Sprintf("%d calls run and %d wait", running, waiting), func() bool {
		gauges := s.W.Stats().Gauges
		return gauges[fmt.Sprintf("calls_running{id=%q}", id)] == running && gauges[fmt.Sprintf("calls_waiting{id=%q}", id)] == waiting
	})
}

func startEmptyCall(s side, id uint16) weft.Request {
	return s.E.StartCall(id, nil, weft.Buffer{}, weft.Buffer{})
}

func TestCallWithoutAHandlerIsNotRun(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		// Not even a handler that blocks before them keeps them waiting.
		release := make(chan struct{})
		defer close(release)
		b.W.Handle(1, func(*weft.Message) { <-release })
		calls := []weft.Request{startEmptyCall(a, 4711)}
		check(t, a.E.SendActive(a.Ctx, 1, nil, nil))
		for _, size := range sizeClasses {
			calls = append(calls, a.E.StartCall(4711, nil, weft.Bytes(make([]byte, size)), weft.Buffer{}))
		}
		for _, r := range calls {
			err := errOf(r.Wait(a.Ctx))
			want(t, err, weft.ErrNotRun)
			wantMention(t, err, "4711", "no handler")
		}
		equal(t, "calls served", b.W.Stats().Counters[`calls_served{transport="`+tr.Link+`"}`], 0)
		equal(t, "calls not run", callsEnded(b, "other", "not_run"), uint64(len(calls)))
	})
}

func TestCallThatNeverLeftIsNotRun(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	err := errOf(a.E.Call(ended, 1, nil, nil, nil))
	want(t, err, weft.ErrNotRun)
	want(t, err, context.Canceled)
	if err := errOf(a.E.Call(a.Ctx, 1, make([]byte, 5000), nil, nil)); err == nil || errors.Is(err, weft.ErrNotRun) {
		t.Errorf("a call that can never work gave %v", err)
	}
	b.W.Handle(1, func(m *weft.Message) { m.From.Abort() })
	if err := errOf(a.E.Call(a.Ctx, 1, nil, nil, nil)); !errors.Is(err, weft.ErrPeerLost) || errors.Is(err, weft.ErrNotRun) {
		t.Errorf("a call that ran gave %v", err)
	}
	err = errOf(a.E.Call(a.Ctx, 1, nil, nil, nil))
	want(t, err, weft.ErrNotRun)
	want(t, err, weft.ErrPeerLost)
}

func TestHandleCallsRunsUpToItsLimit(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		const limit, clients, each = 5, 3, 10
		cfg := tr.Config()
		cfg.Shards = clients
		server := testbed.ListenWith(t, tr, cfg)
		release := make(chan struct{})
		var running atomic.Int32
		server.W.HandleCalls(7, limit, func(m *weft.Message) {
			if n := running.Add(1); n > limit {
				t.Errorf("%d handlers run", n)
			}
			defer running.Add(-1)
			<-release
			check(t, m.Reply(m.Context(), server.Read(m)))
		})
		server.W.Handle(8, func(m *weft.Message) { m.StartReply(weft.Buffer{}) })
		var calls []weft.Request
		var replies [][]byte
		for range clients {
			a, _ := server.Connect()
			for range each {
				i := len(calls)
				size := sizeClasses[i%len(sizeClasses)]
				replies = append(replies, make([]byte, size))
				calls = append(calls, a.E.StartCall(7, nil, weft.Bytes(testbed.Pattern(size, i)), weft.Bytes(replies[i])))
			}
			a.Wait(startEmptyCall(a, 8)) // Other handlers do not wait behind them.
		}
		awaitCalls(server.Side, "7", limit, clients*each-limit)
		close(release)
		check(t, weft.WaitAll(server.Ctx, calls...))
		for i, reply := range replies {
			testbed.CheckPattern(t, reply, i)
		}
		awaitCalls(server.Side, "7", 0, 0)
		equal(t, "calls answered", callsEnded(server.Side, "7", "answered"), clients*each)
	})
}

func TestHandleCallsRefusesWhatItCannotAnswerInTime(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		release := make(chan struct{})
		var runs atomic.Int32
		b.W.HandleCalls(1, 1, func(m *weft.Message) {
			runs.Add(1)
			<-release
			m.StartReply(weft.Buffer{})
		})
		first, patient, canceled := startEmptyCall(a, 1), startEmptyCall(a, 1), startEmptyCall(a, 1)
		check(t, a.E.SendActive(a.Ctx, 1, nil, nil))
		awaitCalls(b, "1", 1, 2)
		want(t, errOf(canceled.Wait(ended)), context.Canceled)
		// The refusal comes before the deadline, unless the machine holds it up.
		for timeout, err := 20*time.Millisecond, error(nil); !errors.Is(err, weft.ErrNotRun); timeout *= 2 {
			err = errOf(a.E.Call(stubbornContext{a.Ctx, time.Now().Add(timeout)}, 1, nil, nil, nil))
			want(t, err, weft.ErrNotRun, context.DeadlineExceeded)
			check(t, a.Ctx.Err())
		}
		awaitCalls(b, "1", 1, 1)
		close(release)
		check(t, weft.WaitAll(a.Ctx, first, patient))
		check(t, b.W.Shutdown(b.Ctx))
		equal(t, "runs", runs.Load(), 3)
	})
}

func TestHandleCallsSurvivesItsHandlers(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	b.W.HandleCalls(1, 1, func(*weft.Message) { panic("a bug") })
	b.W.HandleCalls(2, 1, func(*weft.Message) { runtime.Goexit() })
	for range 3 {
		wantMention(t, errOf(a.E.Call(a.Ctx, 1, nil, nil, nil)), "panicked")
		wantMention(t, errOf(a.E.Call(a.Ctx, 2, nil, nil, nil)), "without an answer")
	}
	// Calls that wait go to the handler that replaces theirs.
	release := make(chan struct{})
	defer close(release)
	b.W.HandleCalls(3, 1, func(*weft.Message) { <-release })
	startEmptyCall(a, 3)
	waiting := startEmptyCall(a, 3)
	awaitCalls(b, "3", 1, 1)
	b.W.Handle(3, func(m *weft.Message) { m.StartReply(weft.Buffer{}) })
	a.Wait(waiting)
}

func TestCallMessage(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		replies := make(chan weft.Request, 100)
		b.W.HandleCalls(1, 4, func(m *weft.Message) {
			size, header := wordAt(m.Header), wordAt(m.Header[8:])
			wantMention(t, errOf(m.StartReplyHeader(make([]byte, 4*kib+1), weft.Buffer{}).Wait(b.Ctx)), "header")
			replies <- m.StartReplyHeader(testbed.Pattern(header, -size), weft.Bytes(testbed.Pattern(size, header)))
		})
		for _, header := range []int{0, 9, 4 * kib} {
			// The answers are read after later calls, and in the other order.
			var answers []*weft.Message
			for _, size := range sizeClasses {
				m, err := a.E.CallMessage(a.Ctx, 1, asking(size, header), weft.Buffer{})
				check(t, err)
				equal(t, "status", m.Status, weft.Status{Tag: 1, Len: size, From: a.E})
				answers = append(answers, m)
				callAndCheck(a, 1, 0, size, 0, nil)
			}
			for i := range answers {
				m := answers[len(answers)-1-i]
				testbed.CheckPattern(t, a.Read(m), header)
				equal(t, "length of the header", len(m.Header), header)
				testbed.CheckPattern(t, m.Header, -m.Len)
			}
		}
		m, err := a.E.CallMessage(a.Ctx, 1, asking(large, 1), weft.Buffer{})
		check(t, err)
		m.Discard()
		got, err := a.E.Call(a.Ctx, 1, asking(100, 50), nil, nil)
		check(t, err)
		equal(t, "length of an answer whose header is not wanted", len(got), 100)
		testbed.CheckPattern(t, got, 50)
		for len(replies) > 0 {
			b.Wait(<-replies)
		}
	})
}

func TestShutdownFinishesWhatHasArrived(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		server, a := testbed.Listen(t, tr), testbed.NewSide(t, tr.Config())
		addr := server.L.Addr().String()
		var err error
		a.E, err = a.W.Peer(a.Ctx, addr)
		check(t, err)
		kept, release := make(chan *weft.Message, 1), make(chan struct{})
		var handled atomic.Int32
		server.W.Handle(1, func(m *weft.Message) { kept <- m.Keep() })
		server.W.Handle(2, func(*weft.Message) {
			<-release
			handled.Add(1)
		})
		server.W.HandleCalls(3, 1, func(m *weft.Message) { m.StartReply(weft.Buffer{}) })
		reply := make([]byte, large)
		call := a.E.StartCall(1, nil, weft.Buffer{}, weft.Bytes(reply))
		for range 3 {
			check(t, a.E.SendActive(a.Ctx, 2, nil, nil))
		}
		a.Flush()

		shutdown := background(server.Side, func() error { return server.W.Shutdown(server.Ctx) })
		for err == nil {
			err = errOf(a.E.Call(a.Ctx, 3, nil, nil, nil))
		}
		want(t, err, weft.ErrNotRun)
		wantError(a, "Peer", errOf(a.W.Peer(a.Ctx, addr)))
		(<-kept).StartReply(weft.Bytes(testbed.Pattern(large, 1)))
		a.Wait(call)
		testbed.CheckPattern(t, reply, 1)
		time.Sleep(glance)
		close(release)
		check(t, shutdown())
		equal(t, "messages handled", handled.Load(), 3)
		want(t, server.W.Shutdown(server.Ctx), weft.ErrClosed)
	})
}

func TestShutdownEndsWithItsContext(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	b.W.Handle(1, func(m *weft.Message) { m.Keep() })
	call := startEmptyCall(a, 1)
	awaitCalls(b, "1", 1, 0)
	want(t, within(glance, b.W.Shutdown), context.DeadlineExceeded)
	if err := errOf(call.Wait(a.Ctx)); err == nil || errors.Is(err, weft.ErrNotRun) {
		t.Errorf("a call that ran gave %v", err)
	}
	want(t, b.W.Close(), weft.ErrClosed)
}

// Clients dial and call all through a shutdown. Each call either succeeds or says that it has not run.
func TestShutdownLeavesNoCallInDoubt(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP, testbed.TLS}, func(t *testing.T, tr transport) {
		client := testbed.NewSide(t, tr.Config())
		for round := range tr.Scale(16) {
			server := testbed.Listen(t, tr)
			var runs, answers atomic.Int32
			server.W.HandleCalls(1, 2, func(m *weft.Message) {
				runs.Add(1)
				m.StartReply(weft.Bytes(server.Read(m)))
			})
			var callers sync.WaitGroup
			for caller := range 4 {
				callers.Go(func() {
					for calls := 0; ; calls++ {
						e, err := client.W.Dial(client.Ctx, server.L.Addr().String())
						if err != nil {
							return
						}
						for i := 0; i <= calls && err == nil; i++ {
							err = errOf(e.Call(client.Ctx, 1, nil, make([]byte, sizeClasses[caller]), nil))
							if err == nil {
								answers.Add(1)
							} else if !errors.Is(err, weft.ErrNotRun) {
								t.Errorf("a call gave %v", err)
							}
						}
						e.Close()
					}
				})
			}
			eventually(t, "calls run", func() bool { return int(runs.Load()) >= round })
			check(t, server.W.Shutdown(server.Ctx))
			callers.Wait()
			equal(t, "runs", runs.Load(), answers.Load())
		}
	})
}

func TestCallLabelsAreBounded(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	for id := range uint16(1000) {
		b.W.Handle(id, func(m *weft.Message) { m.Fail(nil) })
	}
	for _, id := range []uint16{255, 256, 999} {
		wantError(a, "the call", errOf(a.E.Call(a.Ctx, id, nil, nil, nil)))
	}
	equal(t, "failed calls of the last id with a label", callsEnded(b, "255", "failed"), 1)
	equal(t, "failed calls of the others", callsEnded(b, "other", "failed"), 2)
}
