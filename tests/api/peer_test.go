package api_test

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

var listeningCallServer = testbed.NewBareRole("listening-call-server", func(p *testbed.Peer) {
	serveCalls(p.Side)
	l, err := p.W.Listen(p.Addr)
	check(p.T, err)
	p.Say(l.Addr())
	p.Hear()
})

func TestPeerFindsAServerThatComesBack(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		server := listeningCallServer.Launch(t, tr, "127.0.0.1:0", rig.Options{})
		addr, s := server.Hear(), testbed.NewSide(t, tr.Config())
		var got [8]*weft.Endpoint
		var callers sync.WaitGroup
		for i := range got {
			callers.Go(func() { got[i], _ = s.W.Peer(s.Ctx, addr) })
		}
		callers.Wait()
		for _, s.E = range got {
			equal(t, "endpoint", s.E, got[0])
			callAndCheck(s, idAnswers, 8, 8, 0, nil)
		}

		var unanswered []weft.Request
		for _, size := range sizeClasses {
			unanswered = append(unanswered, s.E.StartCall(idNeverAnswers, nil, weft.Bytes(make([]byte, size)), weft.Buffer{}))
		}
		server.Kill()
		for _, r := range unanswered {
			want(t, errOf(r.Wait(s.Ctx)), weft.ErrPeerLost)
		}
		wantError(s, "Peer without a server", errOf(s.W.Peer(s.Ctx, addr)))

		listeningCallServer.Launch(t, tr, addr, rig.Options{}).Hear()
		eventually(t, "Peer succeeds", func() bool {
			s.E, _ = s.W.Peer(s.Ctx, addr)
			return s.E != nil
		})
		callAndCheck(s, idAnswers, 8, 8, 0, nil)
		check(t, s.W.Close())
		want(t, errOf(s.W.Peer(s.Ctx, addr)), weft.ErrClosed)
	})
}

const lastMessages = 5

var dyingSender = testbed.NewBareRole("dying-sender", func(p *testbed.Peer) {
	l, err := p.W.Listen(p.Addr)
	check(p.T, err)
	p.Say(l.Addr())
	e, err := l.Accept(p.Ctx)
	check(p.T, err)
	for i := range byte(lastMessages) {
		check(p.T, e.SendActive(p.Ctx, 1, nil, []byte{i}))
	}
	check(p.T, e.SendActive(p.Ctx, 2, nil, []byte("kept")))
	check(p.T, e.Send(p.Ctx, 3, []byte("tagged")))
	check(p.T, e.Flush(p.Ctx))
	p.Say("flushed")
	p.Hear()
})

func TestPeerLosesNothingThatHadArrived(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr transport) {
		server := dyingSender.Launch(t, tr, "127.0.0.1:0", rig.Options{})
		addr, s := server.Hear(), testbed.NewSide(t, tr.Config())
		handled := make(chan string, lastMessages)
		s.W.Handle(1, func(m *weft.Message) {
			<-m.From.Done()
			_, _ = s.W.Peer(s.Ctx, addr) // The server stays away.
			data := make([]byte, 1)
			_, err := m.Recv(s.Ctx, data)
			handled <- fmt.Sprint(data[0], err)
		})
		kept := make(chan *weft.Message, 1)
		s.W.Handle(2, func(m *weft.Message) { kept <- m.Keep() })
		var err error
		s.E, err = s.W.Peer(s.Ctx, addr)
		check(t, err)
		server.Hear()
		server.Kill()
		killed := time.Now()
		for i := range lastMessages {
			select {
			case got := <-handled:
				equal(t, "message", got, fmt.Sprint(i, nil))
			case <-s.Ctx.Done():
				t.Fatalf("only %d messages were handled", i)
			}
		}
		m := <-kept
		time.Sleep(2 * time.Since(killed))
		equal(t, "the kept message", string(s.Read(m)), "kept")
		equal(t, "the tagged message", string(s.Recv(3)), "tagged")
	})
}

func TestPeerBacksOff(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer l.Close()
	go func() {
		for c, err := l.Accept(); err == nil; c, err = l.Accept() {
			c.Close()
		}
	}()
	s := testbed.NewSide(t, testbed.TCP.Config())
	ctx, cancel := context.WithTimeout(s.Ctx, 100*time.Millisecond)
	defer cancel()
	start := time.Now()
	for ctx.Err() == nil {
		wantError(s, "Peer", errOf(s.W.Peer(ctx, l.Addr().String())))
	}
	// The pauses are at least 5, 10, 20 ms and so on.
	if dials := s.W.Stats().Counters["dials_failed"]; dials > 1 && 5*time.Millisecond<<min(dials-2, 30) > time.Since(start) {
		t.Errorf("%d dials in %v", dials, time.Since(start))
	}
}

func TestPeerGivesTheLastErrorAtOnce(t *testing.T) {
	s, gone := testbed.NewSide(t, testbed.TCP.Config()), testbed.Listen(t, testbed.TCP)
	check(t, gone.W.Close())
	// If each call slept through its pause, each would dial.
	const calls = 9
	eventually(t, "some call needs no dial", func() bool {
		before := s.W.Stats().Counters["dials_failed"]
		for range calls {
			wantMention(t, errOf(s.W.Peer(s.Ctx, gone.L.Addr().String())), "refused")
		}
		return s.W.Stats().Counters["dials_failed"]-before < calls
	})
}

// The address swallows its first connection, as one that drops packets would, and serves the later ones.
func TestPeerIsNotStuckBehindASilentDial(t *testing.T) {
	cfg := testbed.TCP.Config()
	var dials atomic.Int32
	silence := make(chan struct{})
	defer close(silence)
	cfg.Admit = func(*weft.Endpoint) (any, error) { // The value's type is that of Config.Admit.
		if dials.Add(1) == 1 {
			<-silence
		}
		return nil, nil
	}
	server, s := testbed.ListenWith(t, testbed.TCP, cfg), testbed.NewSide(t, testbed.TCP.Config())
	var err error
	s.E, err = s.W.Peer(s.Ctx, server.L.Addr().String())
	check(t, err)
	exercise(s, server.Accept())
}

func TestPeerForgetsAnAddressThatHasGone(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server, s := testbed.Listen(t, tr), testbed.NewSide(t, tr.Config())
		e, err := s.W.Peer(s.Ctx, server.L.Addr().String())
		check(t, err)
		left := weak.Make(e)
		check(t, server.W.Close())
		eventually(t, "the endpoint is collected", func() bool {
			runtime.GC()
			return left.Value() == nil
		})
	})
}
