package api_test

import (
	"runtime"
	"sync/atomic"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestInlineHandlersRunInOrderAmongOthers(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		sizes := mixedSizes(23, 20+tr.Scale(130))
		server := testbed.Listen(t, tr)
		var running atomic.Int32
		kept := make(chan *weft.Message, len(sizes))
		handler := func(m *weft.Message) {
			equal(t, "number of handlers running", running.Add(1), 1)
			kept <- m.Keep()
			running.Add(-1)
		}
		server.W.HandleInline(0, handler)
		server.W.Handle(65535, handler)
		s, child := server.Spawn(activeSender, testbed.Args(len(sizes)))
		for i, size := range sizes {
			m := <-kept
			equal(t, "status", m.Status, weft.Status{Tag: weft.Tag(i % 2 * 65535), Len: size, From: s.E})
			equal(t, "length of the header", len(m.Header), headerSize(i))
			testbed.CheckPattern(t, m.Header, -i)
			testbed.CheckPattern(t, s.Read(m), i)
		}
		child.Say("done")
		child.Wait()
	})
}

func TestInlineHandlerNeverWaits(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		type outcome struct {
			first, second error
			started       weft.Request
		}
		buf, outcomes := make([]byte, large), make(chan outcome, 1)
		b.W.HandleInline(1, func(m *weft.Message) {
			o := outcome{first: errOf(m.Recv(b.Ctx, buf))}
			if o.first != nil {
				o.started = m.StartRecv(weft.Bytes(buf))
			}
			o.second = errOf(m.Recv(b.Ctx, nil))
			m.From.StartSend(2, weft.Buffer{})
			outcomes <- o
		})
		for _, size := range []int{0, 8, 1000, large} {
			sent := a.E.StartActive(1, nil, weft.Bytes(testbed.Pattern(size, size)))
			o := <-outcomes
			if size == large {
				wantMention(t, o.first, "inline", "startrecv")
				b.Wait(o.started)
			} else {
				check(t, o.first)
			}
			wantMention(t, o.second, "already")
			testbed.CheckPattern(t, buf[:size], size)
			a.Wait(sent)
			a.Recv(2)
		}
	})
}

func TestInlineHandlerMayStartOperationsOnOtherShards(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr transport) {
		cfg := tr.Config()
		cfg.Shards = 2
		server := testbed.ListenWith(t, tr, cfg)
		a, ofA := server.Connect()
		b, ofB := server.Connect()
		other := map[*weft.Endpoint]*weft.Endpoint{ofA.E: ofB.E, ofB.E: ofA.E}
		server.W.HandleInline(1, func(m *weft.Message) { other[m.From].StartSend(weft.Tag(wordAt(m.Header)), weft.Buffer{}) })
		play := func(s side) error {
			for i := range tr.Scale(2000) {
				s.E.StartActive(1, word(i), weft.Buffer{})
			}
			for i := range tr.Scale(2000) {
				equal(t, "tag", s.Claim(anyMessage).Tag, weft.Tag(i))
			}
			return nil
		}
		wait := background(a, func() error { return play(a) })
		check(t, play(b))
		check(t, wait())
	})
}

func TestHandlerThatEndsItsGoroutine(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		a, b := server.Connect()
		serveCalls(b)
		b.W.Handle(100, func(*weft.Message) { runtime.Goexit() })
		for _, size := range sizeClasses {
			wantMention(t, errOf(a.E.Call(a.Ctx, 100, nil, make([]byte, size), nil)), "without an answer")
			callAndCheck(a, idAnswers, 8, 8, 0, nil)
		}
		// An inline one takes its endpoint along, but not the worker.
		b.W.HandleInline(100, func(*weft.Message) { runtime.Goexit() })
		wantError(a, "the call", errOf(a.E.Call(a.Ctx, 100, nil, nil, nil)))
		exercise(server.Connect())
	})
}
