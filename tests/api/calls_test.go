package api_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The ids of the handlers that serveCalls sets.
const (
	idAnswers uint16 = iota
	idAnswersInline
	idAnswersLater
	idIgnoresData
	idFails
	idForgets
	idDiscards
	idNeverAnswers
)

// serveCalls answers with a Pattern of the size and seed that the header names.
// The call's data must be the Pattern of the next seed.
func serveCalls(s side) {
	answerTo := func(m *weft.Message) []byte { return testbed.Pattern(wordAt(m.Header), wordAt(m.Header[8:])) }
	answer := func(m *weft.Message) {
		buf := make([]byte, m.Len)
		if _, err := m.Recv(s.Ctx, buf); err == nil {
			testbed.CheckPattern(s.T, buf, wordAt(m.Header[8:])+1)
		}
		_ = m.Reply(s.Ctx, answerTo(m)) // the caller sees what became of it
	}
	s.W.Handle(idAnswers, answer)
	s.W.Handle(idAnswersLater, func(m *weft.Message) { go answer(m.Keep()) })
	s.W.HandleInline(idAnswersInline, func(m *weft.Message) { m.StartReply(weft.Bytes(answerTo(m))) })
	s.W.Handle(idIgnoresData, func(m *weft.Message) { _ = m.Reply(s.Ctx, answerTo(m)) })
	s.W.Handle(idFails, func(m *weft.Message) { m.Fail(errors.New(strings.Repeat("no ", wordAt(m.Header)))) })
	s.W.Handle(idForgets, func(*weft.Message) {})
	s.W.HandleInline(idDiscards, (*weft.Message).Discard)
	s.W.Handle(idNeverAnswers, func(m *weft.Message) { m.Keep() })
}

var callServer = testbed.NewRole("call-server", func(p *testbed.Peer) {
	serveCalls(p.Side)
	p.Await(p.E.Done())
})

func asking(size, seed int) []byte { return append(word(size), word(seed)...) }

func callAndCheck(s side, id uint16, out, back, seed int, reply []byte) {
	s.T.Helper()
	got, err := s.E.Call(s.Ctx, id, asking(back, seed), testbed.Pattern(out, seed+1), reply)
	check(s.T, err)
	equal(s.T, "length of the answer", len(got), back)
	testbed.CheckPattern(s.T, got, seed)
	if back > 0 && cap(reply) > 0 {
		equal(s.T, "the answer lies in reply", &got[0] == &reply[:1][0], back <= cap(reply))
	}
}

func TestCallsOfEverySize(t *testing.T) {
	forEachPath(t, func(_ *testing.T, _ transport, start starter) {
		s, _ := start(callServer)
		reply := make([]byte, 0, 100*kib)
		for i, out := range sizeClasses {
			for j, back := range sizeClasses {
				callAndCheck(s, idAnswers, out, back, i+j, reply)
				callAndCheck(s, idAnswersInline+uint16(i+j)%3, out, back, i-j, nil)
			}
		}
	})
}

func TestConcurrentCallsOfMixedSizes(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		s, _ := callServer.Start(t, tr)
		var callers sync.WaitGroup
		for caller := range 16 {
			callers.Go(func() {
				rng := testbed.Rand(caller)
				for i := range tr.Scale(24) {
					callAndCheck(s, uint16(rng.IntN(4)), testbed.Spread(rng, 600*kib), testbed.Spread(rng, 600*kib), caller+i, nil)
				}
			})
		}
		callers.Wait()
	})
}

func TestCallsAreAnsweredInAnyOrder(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		kept := make(chan *weft.Message, len(sizeClasses))
		b.W.Handle(1, func(m *weft.Message) { kept <- m.Keep() })
		var calls []weft.Request
		var messages []*weft.Message
		var replies [][]byte
		for i, size := range sizeClasses {
			replies = append(replies, testbed.Poisoned(size+1))
			calls = append(calls, a.E.StartCall(1, word(i), weft.Bytes(testbed.Pattern(size, i)), weft.Bytes(replies[i])))
			messages = append(messages, <-kept)
		}
		for i := len(calls) - 1; i >= 0; i-- {
			equal(t, "header", wordAt(messages[i].Header), i)
			sent := messages[i].StartReply(weft.Bytes(b.Read(messages[i])))
			equal(t, "status", a.Wait(calls[i]), weft.Status{Tag: 1, Len: sizeClasses[i], From: a.E})
			testbed.CheckPattern(t, replies[i][:sizeClasses[i]], i)
			testbed.CheckPoison(t, replies[i][sizeClasses[i]:])
			b.Wait(sent)
			wantPending(a, b, calls[:i]...)
			wantMention(t, messages[i].Reply(b.Ctx, nil), "already been answered")
		}
	})
}

func TestCallsThatGetNoAnswerFail(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		s, _ := callServer.Start(t, tr)
		for _, size := range sizeClasses {
			for _, c := range []struct {
				id     uint16
				repeat int
				text   string
			}{
				{idFails, 2, "no no "},
				{idFails, 5000, strings.Repeat("no ", 5000)[:4*kib]},
				{idForgets, 0, "the handler returned without an answer"},
				{idDiscards, 0, "the handler discarded the call"},
			} {
				var failure *weft.CallError
				if err := errOf(s.E.Call(s.Ctx, c.id, word(c.repeat), make([]byte, size), nil)); !errors.As(err, &failure) || failure.Text != c.text {
					t.Fatalf("a call of %d bytes to handler %d gave %v", size, c.id, err)
				}
			}
		}
	})
}

func TestAnswerThatDoesNotFit(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		s, _ := callServer.Start(t, tr)
		for _, size := range sizeClasses[1:] {
			reply := testbed.Poisoned(size)
			st, err := s.E.StartCall(idAnswers, asking(size, 3), weft.Buffer{}, weft.Bytes(reply[:size/2])).Wait(s.Ctx)
			want(t, err, weft.ErrTruncated)
			equal(t, "length", st.Len, size)
			testbed.CheckPattern(t, reply[:size/2], 3)
			testbed.CheckPoison(t, reply[size/2:])
		}
	})
}

func TestHugeAnswerGetsNoNewMemory(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	huge := make([]byte, 256*mib+1)
	b.W.Handle(1, func(m *weft.Message) { m.StartReply(weft.Bytes(huge)) })
	got, err := a.E.Call(a.Ctx, 1, nil, nil, make([]byte, 10))
	want(t, err, weft.ErrTruncated)
	equal(t, "length", len(got), 10)
}

func TestOnlyCallsCanBeAnswered(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	a.Send(1, nil)
	m := b.Claim(anyMessage)
	wantMention(t, m.Reply(b.Ctx, nil), "not a call")
	wantMention(t, errOf(m.StartReply(weft.Buffer{}).Wait(b.Ctx)), "not a call")
	wantMention(t, errOf(a.E.Call(a.Ctx, 1, make([]byte, 4*kib+1), nil, nil)), "header", "limit")
	ctx := m.Context()
	check(t, ctx.Err())
	a.E.Abort()
	b.Await(ctx.Done())
}

func TestHandlerLearnsThatItsCallerGaveUp(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		kept := make(chan *weft.Message, 1)
		b.W.Handle(1, func(m *weft.Message) { kept <- m.Keep() })
		for _, size := range sizeClasses {
			ctx, cancel := context.WithTimeout(a.Ctx, 30*time.Second)
			reply := testbed.Poisoned(size)
			wait := background(a, func() error { return errOf(a.E.Call(ctx, 1, nil, make([]byte, size), reply)) })
			m := <-kept
			theirs, _ := m.Context().Deadline()
			if ours, _ := ctx.Deadline(); theirs.Before(ours) || theirs.After(time.Now().Add(30*time.Second)) {
				t.Fatalf("the handler's deadline is %v, and the caller's %v", theirs, ours)
			}
			check(t, m.Context().Err())
			cancel()
			want(t, wait(), context.Canceled)
			b.Await(m.Context().Done())
			check(t, m.Reply(m.Context(), make([]byte, size)))
			exercise(a, b)
			testbed.CheckPoison(t, reply)
		}

		// The call may expire before its handler starts, which then need not run.
		for patience := glance; len(kept) == 0; patience *= 2 {
			want(t, within(patience, func(ctx context.Context) error { return errOf(a.E.Call(ctx, 1, nil, nil, nil)) }), context.DeadlineExceeded)
		}
		ctx := (<-kept).Context()
		b.Await(ctx.Done())
		want(t, ctx.Err(), context.DeadlineExceeded)

		b.W.Handle(2, func(m *weft.Message) {
			a.E.Abort()
			<-m.Context().Done()
			kept <- nil
		})
		want(t, errOf(a.E.Call(a.Ctx, 2, nil, nil, nil)), weft.ErrClosed)
		for <-kept != nil {
			continue
		}
	})
}

func TestCallsCancelledAtAnyMoment(t *testing.T) {
	forEachPath(t, func(t *testing.T, tr transport, start starter) {
		s, _ := start(callServer)
		rng := testbed.Rand(5)
		for i := range tr.Scale(60) {
			out, back := testbed.Spread(rng, large), testbed.Spread(rng, large)
			data, reply := testbed.Pattern(out, i+1), make([]byte, back)
			err := within(testbed.Spread(rng, 2*time.Millisecond), func(ctx context.Context) error {
				return errOf(s.E.Call(ctx, uint16(i%4), asking(back, i), data, reply))
			})
			if want(t, err, nil, context.DeadlineExceeded); err == nil {
				testbed.CheckPattern(t, reply, i)
			}
			testbed.Poison(data)
			testbed.Poison(reply)
			callAndCheck(s, idAnswers, 10, 10, i, nil)
			testbed.CheckPoison(t, reply)
		}
	})
}

func heapInUse() int {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int(m.HeapAlloc)
}

func TestAbandonedCallsLeaveNothing(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		serveCalls(b)
		const batch = 1000
		header, calls, before := asking(100, 0), make([]weft.Request, batch), heapInUse()
		for round := range many(tr, 1_000_000/batch) {
			// Some are never answered, some too late, and some have no handler.
			id := []uint16{idNeverAnswers, idAnswersInline, idAnswers, 1000}[round%4]
			for i := range calls {
				calls[i] = a.E.StartCall(id, header, weft.Buffer{}, weft.Buffer{})
			}
			want(t, weft.WaitAll(ended, calls...), context.Canceled, weft.ErrTruncated)
			callAndCheck(a, idAnswers, 8, 8, round, nil)
		}
		equal(t, "buffered bytes", b.W.Stats().Gauges["buffered_bytes"], 0)
		if grown := heapInUse() - before; grown > 4*mib {
			t.Errorf("the two sides have grown by %d bytes", grown)
		}
	})
}

var endlessCaller = testbed.NewRole("endless-caller", func(p *testbed.Peer) {
	for range p.Int(0) {
		p.E.StartCall(1, nil, weft.Buffer{}, weft.Buffer{})
	}
	p.Send(tagControl, nil)
	p.Hear()
})

func TestCallerThatNeverReadsCannotGrowTheServer(t *testing.T) {
	const calls, size, limit = 2000, 512 * kib, 64 * mib
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		s, child := endlessCaller.Start(t, tr, calls)
		s.Recv(tagControl)
		child.Freeze()
		answer, served := make([]byte, size), make(chan struct{}, calls)
		s.W.Handle(1, func(m *weft.Message) {
			m.StartReply(weft.Bytes(answer))
			served <- struct{}{}
		})
		eventually(t, "answers up to the limit", func() bool { return len(served) >= limit/size })
		// Socket buffers take some too.
		if rig.Eventually(10*glance, func() bool { return len(served) > 2*limit/size }) {
			t.Fatalf("%d answers of %d bytes wait for a caller that does not read", len(served), size)
		}
		child.Resume()
		eventually(t, "the other answers", func() bool { return len(served) > 3*limit/size })
	})
}

func TestCallStats(t *testing.T) {
	a, b := testbed.Pair(t, testbed.TCP)
	serveCalls(b)
	b.W.Handle(100, func(*weft.Message) {})
	other, err := a.W.Dial(a.Ctx, a.E.RemoteAddr().String())
	check(t, err)
	check(t, other.Send(a.Ctx, 1, nil))
	check(t, a.E.SendActive(a.Ctx, 100, nil, nil))
	want(t, errOf(a.E.StartCall(idNeverAnswers, nil, weft.Buffer{}, weft.Buffer{}).Wait(ended)), context.Canceled)
	callAndCheck(a, idAnswers, 5, 7, 0, nil)
	for _, c := range []struct {
		stats weft.Stats
		name  string
		want  uint64
	}{
		{a.E.Stats(), "calls_started", 2},
		{a.E.Stats(), "calls_abandoned", 1},
		{a.E.Stats(), "messages_sent", 3},
		{a.E.Stats(), "received_bytes", 7},
		{a.W.Stats(), "messages_sent", 4},
		{other.Stats(), "messages_sent", 1},
		{other.Stats(), "calls_started", 0},
		{b.E.Stats(), "received_bytes", 5},
	} {
		equal(t, c.name, c.stats.Counters[c.name+`{transport="tcp"}`], c.want)
	}
	// The abandoned call may have been dropped before its handler.
	if n := b.E.Stats().Counters[`messages_received{transport="tcp"}`]; n < 2 || n > 3 {
		t.Errorf("%d messages were counted as received", n)
	}
	received := b.E.Stats().Counters[`messages_received{transport="tcp"}`]
	equal(t, "calls_served", b.E.Stats().Counters[`calls_served{transport="tcp"}`], received-1)
	equal(t, "abandoned calls", callsEnded(b, fmt.Sprint(idNeverAnswers), "abandoned"), 1)
}
