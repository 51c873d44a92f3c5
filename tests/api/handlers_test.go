package api_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A logBook collects a worker's log. While it is locked, logging blocks.
type logBook struct {
	sync.Mutex
	text strings.Builder
}

func (b *logBook) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

func (b *logBook) await(t testbed.T, words string) {
	t.Helper()
	eventually(t, "the log says "+words, func() bool {
		b.Lock()
		defer b.Unlock()
		return strings.Contains(b.text.String(), words)
	})
}

func listenLogged(t *testing.T, tr transport, maxBuffered int64) (*testbed.Server, *logBook) {
	cfg, book := tr.Config(), new(logBook)
	cfg.Logger, cfg.MaxBuffered = slog.New(slog.NewTextHandler(book, nil)), maxBuffered
	return testbed.ListenWith(t, tr, cfg), book
}

func TestHandlersReadWhatArrivedBeforeAClose(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		const messages = 100
		a, b := testbed.Pair(t, tr)
		read := make(chan error, messages)
		b.W.Handle(1, func(m *weft.Message) {
			<-m.From.Done()
			read <- errOf(m.Recv(m.Context(), make([]byte, m.Len)))
		})
		for i := range messages {
			check(t, a.E.SendActive(a.Ctx, 1, nil, make([]byte, 40*i)))
		}
		check(t, a.E.Close())
		for range messages {
			check(t, <-read)
		}
	})
}

func TestInlineRecvDependsOnSizeAlone(t *testing.T) {
	const longest = 256 * kib
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		// The least MaxBuffered leaves no room to fetch anything early.
		for _, room := range []int64{0, 1} {
			server, _ := listenLogged(t, tr, room)
			a, b := server.Connect()
			buf, read := make([]byte, longest+1), make(chan error, 2000)
			b.W.HandleInline(1, func(m *weft.Message) {
				n, err := m.Recv(b.Ctx, buf)
				testbed.CheckPattern(t, buf[:n], m.Len)
				read <- err
			})
			for size, count := range map[int]int{5000: 2000, 64 * kib: 40, longest: 8, longest + 1: 8} {
				data, sent := testbed.Pattern(size, size), make([]weft.Request, tr.Scale(count))
				for i := range sent {
					sent[i] = a.E.StartActive(1, nil, weft.Bytes(data), weft.Sync*weft.Flag(i%7/6))
				}
				for range sent {
					if err := <-read; size > longest {
						wantMention(t, err, "inline", "startrecv")
					} else {
						check(t, err)
					}
				}
				check(t, weft.WaitAll(a.Ctx, sent...))
			}
		}
	})
}

func TestHandlerThatPanics(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server, log := listenLogged(t, tr, 0)
		a, b := server.Connect()
		explode := func(*weft.Message) { panic("a\nbug") }
		b.W.Handle(1, explode)
		b.W.HandleInline(2, explode)
		b.W.Handle(3, func(m *weft.Message) { explode(m.Keep()) })
		unrelated := background(b, func() error { return errOf(b.E.Recv(b.Ctx, 9, nil)) })
		for id := uint16(1); id <= 3; id++ {
			for _, size := range sizeClasses {
				err := errOf(a.E.Call(a.Ctx, id, nil, make([]byte, size), nil))
				_, failed := errors.AsType[*weft.CallError](err)
				equal(t, "a CallError", failed, true)
				wantMention(t, err, "panicked")
			}
		}
		a.Send(9, nil)
		check(t, unrelated())
		equal(t, "handler_panics", b.W.Stats().Counters["handler_panics"], uint64(3*len(sizeClasses)))
		log.await(t, `panic="a\nbug"`)
		log.await(t, "TestHandlerThatPanics")
	})
}

// onStack reports whether a function whose name has this part is among the callers.
func onStack(part string) bool {
	buf := make([]byte, 16*kib)
	return strings.Contains(string(buf[:runtime.Stack(buf, false)]), part)
}

func TestNoStartCallRunsAHandler(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		cfg := tr.Config()
		cfg.Shards = 2
		server := testbed.ListenWith(t, tr, cfg)
		a, ofA := server.Connect()
		b, ofB := server.Connect()
		other := map[*weft.Endpoint]*weft.Endpoint{ofA.E: ofB.E, ofB.E: ofA.E}
		var nested, relayed atomic.Int32
		data := weft.Bytes(make([]byte, 4*kib)) // A few of these use up the credit, and then a send polls.
		server.W.HandleInline(1, func(m *weft.Message) {
			if onStack("(*Endpoint).Start") {
				nested.Add(1)
			}
			other[m.From].StartActive(2, nil, data)
			other[m.From].StartSend(2, data)
			relayed.Add(1)
		})
		rounds := tr.Scale(500)
		for range rounds {
			a.E.StartActive(1, nil, weft.Buffer{})
			b.E.StartActive(1, nil, weft.Buffer{})
			ofA.E.StartActive(2, nil, data)
		}
		eventually(t, "all are relayed", func() bool { return int(relayed.Load()) == 2*rounds })
		equal(t, "handlers that ran inside a Start call", nested.Load(), 0)
	})
}

func TestDiscardFailsAKeptCall(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		b.W.Handle(1, func(m *weft.Message) { m.Keep().Discard() })
		b.W.Handle(2, func(m *weft.Message) {
			kept := m.Keep()
			go func() {
				defer kept.Discard()
				b.Read(kept)
			}()
		})
		for _, size := range sizeClasses {
			wantMention(t, errOf(a.E.Call(a.Ctx, 1, nil, make([]byte, size), nil)), "discarded")
			wantMention(t, errOf(a.E.Call(a.Ctx, 2, nil, make([]byte, size), nil)), "discarded")
		}
	})
}

// A stubbornContext has a deadline, but like that of a stopped process does not end at it.
type stubbornContext struct {
	context.Context
	deadline time.Time
}

func (c stubbornContext) Deadline() (time.Time, bool) { return c.deadline, true }

func TestHandlerDoesNotRunAfterItsDeadline(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		release := make(chan struct{})
		b.W.Handle(1, func(*weft.Message) { <-release })
		b.W.Handle(2, func(*weft.Message) { t.Error("the handler ran") })
		check(t, a.E.SendActive(a.Ctx, 1, nil, nil))
		call := background(a, func() error {
			return errOf(a.E.Call(stubbornContext{a.Ctx, time.Now().Add(time.Millisecond)}, 2, nil, nil, nil))
		})
		eventually(t, "the call has left", func() bool { return a.E.Stats().Counters[`messages_sent{transport="`+tr.Link+`"}`] == 2 })
		settle(a, b)
		time.Sleep(2 * time.Millisecond)
		close(release)
		want(t, call(), context.DeadlineExceeded)
	})
}

// A hastyContext ends for its deadline long before the time that it gives. The server
// then sees what it would if the call had been that long on its way.
type hastyContext struct {
	stubbornContext
}

func (c hastyContext) Err() error {
	if c.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestContextEndsWithItsExpiredCaller(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		ctx, expire := context.WithCancel(a.Ctx)
		defer expire()
		seen := make(chan error, 2)
		b.W.Handle(1, func(m *weft.Message) {
			derived, cancel := context.WithCancel(m.Context())
			defer cancel()
			expire()
			select {
			case <-derived.Done():
			case <-b.Ctx.Done():
			}
			seen <- m.Context().Err()
			seen <- derived.Err()
		})
		want(t, errOf(a.E.Call(hastyContext{stubbornContext{ctx, time.Now().Add(time.Hour)}}, 1, nil, nil, nil)), context.DeadlineExceeded)
		want(t, <-seen, context.DeadlineExceeded)
		want(t, <-seen, context.DeadlineExceeded)
	})
}

func TestTimeoutIsAlwaysDeadlineExceeded(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		replies := make(chan error, 1)
		for id, late := range []func(*weft.Message){
			func(m *weft.Message) { m.Fail(m.Context().Err()) },
			func(*weft.Message) {},
			func(m *weft.Message) { replies <- m.Reply(m.Context(), make([]byte, large)) },
		} {
			var ran atomic.Bool
			b.W.Handle(uint16(id), func(m *weft.Message) {
				ran.Store(true)
				<-m.Context().Done()
				late(m)
			})
			for patience := time.Millisecond; !ran.Load(); patience *= 2 {
				ctx := stubbornContext{a.Ctx, time.Now().Add(patience)}
				want(t, errOf(a.E.Call(ctx, uint16(id), nil, nil, nil)), context.DeadlineExceeded)
			}
		}
		check(t, <-replies)
	})
}

func TestLateLongReplyIsNoError(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		answer, reply := make([]byte, 4*mib), make([]byte, 4*mib)
		replying, replies := make(chan struct{}), make(chan error)
		b.W.Handle(1, func(m *weft.Message) {
			r := m.StartReply(weft.Bytes(answer))
			replying <- struct{}{}
			replies <- errOf(r.Wait(b.Ctx))
		})
		for range tr.Scale(20) {
			r := a.E.StartCall(1, nil, weft.Buffer{}, weft.Bytes(reply))
			<-replying
			want(t, errOf(r.Wait(ended)), nil, context.Canceled)
			check(t, <-replies)
		}
	})
}

func TestLeftoversWithoutAHandlerMakeRoom(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server, log := listenLogged(t, tr, mib)
		data := make([]byte, 4*kib)
		for range 8 {
			client := testbed.NewSide(t, tr.Config())
			e, err := client.W.Dial(client.Ctx, server.L.Addr().String())
			check(t, err)
			for range 100 {
				check(t, e.SendActive(client.Ctx, 77, nil, data))
			}
			check(t, client.W.Close())
		}
		log.await(t, "id=77")
		if server.W.Stats().Counters["unhandled_dropped"] < 100 {
			t.Error("the dropped messages were not counted")
		}
	})
}

func TestBlockedLogHoldsNobodyUp(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		cfg, log := tr.Config(), new(logBook)
		cfg.Logger, cfg.Shards = slog.New(slog.NewTextHandler(log, nil)), 1
		server := testbed.ListenWith(t, tr, cfg)
		a, b := server.Connect()
		doomed, lost := server.Connect()
		log.Lock()
		unblock := sync.OnceFunc(log.Unlock)
		defer time.AfterFunc(testbed.Patience, unblock).Stop()
		doomed.E.Abort()
		lost.Await(lost.E.Done())
		exercise(a, b)
		unblock()
		log.await(t, "peer lost")
	})
}

func TestCallThatTheEndCutsShortIsNoEOF(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		b.W.Handle(1, func(m *weft.Message) {
			m.Keep()
			go m.From.Close()
		})
		for range 2 {
			if err := errOf(a.E.Call(a.Ctx, 1, nil, nil, nil)); err == nil || errors.Is(err, io.EOF) {
				t.Errorf("the call gave %v", err)
			}
		}
	})
}

func TestSecondCloseWaitsForTheFirst(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		for _, closer := range []func(side) io.Closer{func(s side) io.Closer { return s.E }, func(s side) io.Closer { return s.W }} {
			a, b := testbed.Pair(t, tr)
			// While an inline handler runs, its shard confirms nothing.
			stalled, release := make(chan struct{}), make(chan struct{})
			b.W.HandleInline(1, func(*weft.Message) {
				close(stalled)
				<-release
			})
			check(t, a.E.SendActive(a.Ctx, 1, nil, nil))
			a.Await(stalled)
			returned := make(chan error, 2)
			for range 2 {
				go func() { returned <- closer(a).Close() }()
			}
			a.Await(a.E.Done())
			time.Sleep(glance)
			early := len(returned)
			close(release)
			equal(t, "calls of Close that returned before the peer had confirmed", early, 0)
			first, second := <-returned, <-returned
			want(t, errors.Join(first, second), weft.ErrClosed)
			equal(t, "one Close succeeded", first == nil || second == nil, true)
		}
	})
}

func TestReplyWithoutKeepReachesNoLaterCall(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	var first *weft.Message
	b.W.Handle(1, func(m *weft.Message) {
		if first == nil {
			first = m
			return
		}
		wantMention(t, first.Reply(b.Ctx, []byte("first")), "already been answered")
		wantMention(t, errOf(first.Recv(b.Ctx, make([]byte, 8))), "already")
		check(t, m.Reply(b.Ctx, b.Read(m)))
	})
	wantMention(t, errOf(a.E.Call(a.Ctx, 1, nil, []byte("first"), nil)), "without an answer")
	answer, err := a.E.Call(a.Ctx, 1, nil, []byte("second"), nil)
	check(t, err)
	equal(t, "answer", string(answer), "second")
}
