package connect

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestMain(m *testing.M) { rig.Main(m) }

// best is the transport that two workers of this process choose by themselves.
func best() string {
	if runtime.GOOS == "linux" {
		return "shm"
	}
	return "tcp"
}

// wantError fails the test unless err has every phrase and matches target, if there is one.
func wantError(t testing.TB, err, target error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want %v with %q", target, phrases)
	}
	if target != nil {
		testbed.Want(t, err, target)
	}
	if !hasLine(err.Error(), phrases...) {
		t.Fatalf("error %q lacks one of %q", err, phrases)
	}
}

// wantLog fails the test unless a line with every phrase comes to be logged.
func wantLog(t testing.TB, log func() string, phrases ...string) {
	t.Helper()
	if !rig.Eventually(10*time.Second, func() bool { return hasLine(log(), phrases...) }) {
		t.Fatalf("no line has all of %q in:\n%s", phrases, log())
	}
}

func hasLine(text string, phrases ...string) bool {
	for line := range strings.Lines(text) {
		all := true
		for _, phrase := range phrases {
			all = all && strings.Contains(line, phrase)
		}
		if all {
			return true
		}
	}
	return false
}

// A node is a worker of this process that keeps its debug log.
type node struct {
	testbed.Side
	t   testing.TB
	l   *weft.Listener
	log *rig.Log
}

func newNode(t testing.TB, cfg weft.Config) *node {
	t.Helper()
	log := new(rig.Log)
	cfg.Logger = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	return &node{Side: testbed.NewSide(t, cfg), t: t, log: log}
}

func newServer(t testing.TB, cfg weft.Config) *node {
	t.Helper()
	n := newNode(t, cfg)
	var err error
	n.l, err = n.W.Listen("127.0.0.1:0")
	testbed.Check(t, err)
	return n
}

func (n *node) addr() string { return n.l.Addr().String() }

func (n *node) dialError(addr string) error {
	_, err := n.W.Dial(n.Ctx, addr)
	return err
}

// connect dials addr, accepts at server, and shows that the two ends belong together.
func (n *node) connect(server *node, addr string) (dialled, accepted testbed.Side) {
	n.t.Helper()
	dialled, accepted = n.Side, server.Side
	var err error
	dialled.E, err = n.W.Dial(n.Ctx, addr)
	testbed.Check(n.t, err)
	accepted.E, err = server.l.Accept(server.Ctx)
	testbed.Check(n.t, err)
	pingPong(dialled, accepted)
	return dialled, accepted
}

func pingPong(a, b testbed.Side) {
	a.T.Helper()
	a.Send(1, testbed.Pattern(100, 1))
	b.Expect(1, 100, 1)
	b.Send(2, testbed.Pattern(100, 2))
	a.Expect(2, 100, 2)
}

// wantNobody fails the test if the listener has an endpoint to accept.
func (n *node) wantNobody() {
	n.t.Helper()
	ctx, cancel := context.WithTimeout(n.Ctx, 10*time.Millisecond)
	defer cancel()
	_, err := n.l.Accept(ctx)
	testbed.Want(n.t, err, context.DeadlineExceeded)
}

func rawDial(t testing.TB, addr string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", addr)
	testbed.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	testbed.Check(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	return conn
}

// fakeServer passes the first connection to a loopback port to serve, and
// returns the port's address and a channel that is closed once serve has returned.
func fakeServer(t testing.TB, serve func(net.Conn)) (string, <-chan struct{}) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Check(t, err)
	t.Cleanup(func() { l.Close() })
	done := make(chan struct{})
	go func() {
		defer close(done)
		if conn, err := l.Accept(); err == nil {
			defer conn.Close()
			serve(conn)
		}
	}()
	return l.Addr().String(), done
}

// answerWith is a fake server's behaviour: it says this, whatever it hears.
func answerWith(answer []byte) func(net.Conn) {
	return func(conn net.Conn) {
		_, _ = conn.Write(answer) // The dialler's error tells what became of it.
		_, _ = io.Copy(io.Discard, conn)
	}
}

// A recording holds what crossed one TCP connection.
type recording struct{ fromDialler, fromListener bytes.Buffer }

// record runs talk over a connection from client to server, closes it, and returns its bytes.
func record(t testing.TB, client, server *node, talk func(dialled, accepted testbed.Side)) *recording {
	t.Helper()
	r, back := new(recording), rawDial(t, server.addr())
	addr, done := fakeServer(t, func(front net.Conn) {
		pass := func(to, from net.Conn, keep io.Writer) {
			_, _ = io.Copy(io.MultiWriter(keep, to), from) // Either end may reset the connection.
			_ = to.(*net.TCPConn).CloseWrite()
		}
		var both sync.WaitGroup
		both.Go(func() { pass(back, front, &r.fromDialler) })
		both.Go(func() { pass(front, back, &r.fromListener) })
		both.Wait()
	})
	dialled, accepted := client.connect(server, addr)
	talk(dialled, accepted)
	dialled.E.Abort()
	accepted.E.Abort()
	client.Await(done)
	return r
}

// spellings returns the ways in which a log or a packet might show b.
func spellings(b []byte) []string {
	return []string{string(b), fmt.Sprintf("%x", b), strings.Trim(fmt.Sprintf("%d", b), "[]"), strings.Trim(fmt.Sprintf("%q", b), `"`)}
}
