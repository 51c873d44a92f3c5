package wireup

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
)

const patience = 30 * time.Second

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError fails the test unless err has every phrase and matches target, if there is one.
func wantError(t testing.TB, err, target error, phrases ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v with %q", err, target, phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("error %q lacks %q", err, phrase)
		}
	}
}

func await[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		t.Fatal("nothing came")
	}
	return v
}

func only(transports ...string) config.Settings { return config.Settings{Transports: transports} }

// A testNode has a set of its own and keeps its debug log.
type testNode struct {
	*Node
	lines rig.Log
}

func newNode(t testing.TB, s config.Settings) *testNode {
	t.Helper()
	n, set := new(testNode), new(poll.Set)
	s.Logger = slog.New(slog.NewTextHandler(&n.lines, &slog.HandlerOptions{Level: slog.LevelDebug}))
	s, err := config.Resolve(s)
	check(t, err)
	check(t, set.Open())
	t.Cleanup(set.Close)
	n.Node, err = New(s, set)
	check(t, err)
	// A host's own devices would change what is chosen.
	n.device.open = func(string, config.Settings, *poll.Set) (transport.Fabric, error) {
		return nil, errors.New("no device")
	}
	t.Cleanup(func() {
		n.Close()
		n.CloseFabrics()
	})
	return n
}

// An end is one side of a connection.
type end struct {
	node *testNode
	peer Peer
	link transport.Link
}

// A server admits whoever its vet, if any, lets pass.
type server struct {
	*Listener
	admits  atomic.Int32
	started chan end
}

func (n *testNode) serve(t testing.TB, vet func() error) *server {
	t.Helper()
	s := &server{started: make(chan end, 64)}
	var err error
	s.Listener, err = n.Listen("127.0.0.1:0", func(p Peer) (func(transport.Link), error) {
		s.admits.Add(1)
		if vet != nil {
			if err := vet(); err != nil {
				return nil, err
			}
		}
		return func(link transport.Link) { s.started <- end{n, p, link} }, nil
	}, func() bool { return vet == nil })
	check(t, err)
	return s
}

func (n *testNode) tryDial(addr string) (end, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	peer, link, err := n.Dial(ctx, addr, false)
	return end{n, peer, link}, err
}

func (n *testNode) dialError(addr string) error {
	e, err := n.tryDial(addr)
	n.closeLink(e.link)
	return err
}

func (n *testNode) connect(t testing.TB, s *server, addr string) (dialler, listener end) {
	t.Helper()
	dialler, err := n.tryDial(addr)
	check(t, err)
	t.Cleanup(func() { n.closeLink(dialler.link) })
	listener = await(t, s.started)
	t.Cleanup(func() { listener.node.closeLink(listener.link) })
	return dialler, listener
}

// inbox keeps the last thing that a link delivered.
type inbox struct{ last string }

func (b *inbox) Receive(_ transport.Header, payload []byte) bool {
	b.last = string(payload)
	return true
}
func (b *inbox) Place(transport.Header, int) []byte { return nil }
func (b *inbox) Writable()                          {}
func (b *inbox) Fail(err error)                     { b.last = fmt.Sprint("failed: ", err) }

// exchange starts both links and passes a frame each way.
func exchange(t testing.TB, ends ...end) {
	t.Helper()
	boxes := make([]inbox, len(ends))
	for i, e := range ends {
		e.node.set.Mu.Lock()
		err := e.link.Start(e.node.set, &boxes[i])
		if err == nil && e.link.Send(transport.Header{Op: 1}, []byte("hello")) {
			e.link.Flush()
		}
		e.node.set.Mu.Unlock()
		check(t, err)
	}
	arrived := rig.Eventually(patience, func() bool {
		for _, e := range ends {
			e.node.set.Mu.Lock()
			e.node.set.Check()
			e.node.set.Poll()
			e.node.set.Mu.Unlock()
		}
		return boxes[0].last != "" && boxes[1].last != ""
	})
	if !arrived || boxes[0].last != "hello" || boxes[1].last != "hello" {
		t.Fatalf("the links delivered %q", boxes)
	}
}

// A script is a connection that reads prepared bytes and keeps what is written.
type script struct {
	net.Conn
	in  *bytes.Reader
	out bytes.Buffer
}

func (s *script) Read(b []byte) (int, error)  { return s.in.Read(b) }
func (s *script) Write(b []byte) (int, error) { return s.out.Write(b) }
func (s *script) Close() error                { return nil }
func (s *script) LocalAddr() net.Addr         { return nil }
func (s *script) RemoteAddr() net.Addr        { return nil }

func rawDial(t testing.TB, s *server) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", s.Addr().String())
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	check(t, conn.SetDeadline(time.Now().Add(patience)))
	return conn
}
