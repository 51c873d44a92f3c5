package api_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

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
		want(t, got[0].Send(s.Ctx, 1, nil), weft.ErrClosed)

		listeningCallServer.Launch(t, tr, addr, rig.Options{}).Hear()
		var err error
		s.E, err = s.W.Peer(s.Ctx, addr)
		check(t, err)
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
	check(p.T, e.Flush(p.Ctx))
	p.Say("flushed")
	p.Hear()
})

func TestPeerLetsHandlersFinishBeforeItCloses(t *testing.T) {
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
		e, err := s.W.Peer(s.Ctx, addr)
		check(t, err)
		server.Hear()
		server.Kill()
		for i := range lastMessages {
			select {
			case got := <-handled:
				equal(t, "message", got, fmt.Sprint(i, nil))
			case <-s.Ctx.Done():
				t.Fatalf("only %d messages were handled", i)
			}
		}
		eventually(t, "the replaced endpoint is closed", func() bool { return errors.Is(e.Send(s.Ctx, 1, nil), weft.ErrClosed) })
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
