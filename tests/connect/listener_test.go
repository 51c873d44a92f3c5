package connect

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func TestListenRefuses(t *testing.T) {
	rig.CheckLeaks(t)
	n := newServer(t, weft.Config{})
	for addr, phrase := range map[string]string{
		"127.0.0.1":       "host:port",
		"::1:7000":        "[IPv6]:port",
		"127.0.0.1:70000": "70000",
		n.addr():          n.addr(),
	} {
		_, err := n.W.Listen(addr)
		wantError(t, err, nil, phrase)
	}
	_, err := newNode(t, weft.Config{TLS: &tls.Config{}}).W.Listen("127.0.0.1:0")
	wantError(t, err, nil, "Certificates")
}

func TestAddressesAsTyped(t *testing.T) {
	rig.CheckLeaks(t)
	server, client := newNode(t, weft.Config{}), newNode(t, weft.Config{})
	var err error
	server.l, err = server.W.Listen(" localhost:0 ")
	testbed.Check(t, err)
	_, port, err := net.SplitHostPort(server.addr())
	testbed.Check(t, err)
	for _, addr := range []string{"localhost:" + port, "LocalHost:" + port, " " + server.addr() + "\n", server.l.DialString() + "\r\n"} {
		if a, _ := client.connect(server, addr); a.E.RemoteAddr().String() != server.addr() {
			t.Errorf("%q reached %v, want %v", addr, a.E.RemoteAddr(), server.addr())
		}
	}
	for addr, phrase := range map[string]string{
		"":                         "host:port",
		"127.0.0.1":                "host:port",
		"::1:" + port:              "[IPv6]:port",
		server.l.DialString()[:20]: "DialString",
	} {
		wantError(t, client.dialError(addr), nil, phrase)
	}
}

func TestWorkerDialsItself(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		n := newServer(t, tr.Config())
		if a, b := n.connect(n, n.l.DialString()); a.E == b.E || a.E.Transport() != tr.Link {
			t.Errorf("got endpoints %p and %p over %s", a.E, b.E, a.E.Transport())
		}
	})
}

func TestDialStringNamesOneWorker(t *testing.T) {
	rig.CheckLeaks(t)
	first, client := newServer(t, weft.Config{}), newNode(t, weft.Config{})
	testbed.Check(t, first.l.Close())
	heir := newNode(t, weft.Config{})
	var err error
	heir.l, err = heir.W.Listen(first.addr())
	testbed.Check(t, err)
	wantError(t, client.dialError(first.l.DialString()), weft.ErrAuth, "another worker")
	heir.wantNobody()
	client.connect(heir, first.addr())
}

func TestListenerClose(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		server, client := newServer(t, tr.Config()), newNode(t, tr.Config())
		a, b := client.connect(server, server.addr())
		blocked := make(chan error)
		go func() {
			_, err := server.l.Accept(server.Ctx)
			blocked <- err
		}()
		server.wantNobody() // which gives it time to block
		testbed.Check(t, server.l.Close())
		testbed.Want(t, <-blocked, weft.ErrClosed)
		_, err := server.l.Accept(server.Ctx)
		testbed.Want(t, err, net.ErrClosed)
		testbed.Want(t, server.l.Close(), weft.ErrClosed)
		pingPong(a, b)
	})
}

func TestAcceptHonoursItsContext(t *testing.T) {
	server, client := newServer(t, weft.Config{}), newNode(t, weft.Config{})
	testbed.Check(t, client.dialError(server.addr()))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := server.l.Accept(ended)
	testbed.Want(t, err, context.Canceled)
	_, err = server.l.Accept(server.Ctx)
	testbed.Check(t, err)

	_, err = client.W.Dial(ended, server.addr())
	testbed.Want(t, err, context.Canceled)
	server.wantNobody()
}

func TestPeerThatLeftBeforeAccept(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		server, client := testbed.Listen(t, tr), testbed.NewSide(t, tr.Config())
		var err error
		client.E, err = client.W.Dial(client.Ctx, server.L.DialString())
		testbed.Check(t, err)
		client.Send(1, testbed.Pattern(100, 1))
		testbed.Check(t, client.E.Close())
		late := server.Accept()
		late.Expect(1, 100, 1)
		_, err = late.E.Recv(late.Ctx, 1, nil)
		testbed.Want(t, err, io.EOF)
	})
}

func TestWorkerCloseEndsConnecting(t *testing.T) {
	rig.CheckLeaks(t)
	n := newServer(t, weft.Config{})
	reached := make(chan struct{})
	silent, _ := fakeServer(t, func(conn net.Conn) {
		close(reached)
		answerWith(nil)(conn)
	})
	errs := make(chan error)
	go func() { errs <- n.dialError(silent) }()
	go func() {
		_, err := n.l.Accept(n.Ctx)
		errs <- err
	}()
	n.Await(reached)
	testbed.Check(t, n.W.Close())
	testbed.Want(t, <-errs, weft.ErrClosed)
	testbed.Want(t, <-errs, weft.ErrClosed)
	testbed.Want(t, n.dialError(silent), weft.ErrClosed)
	_, err := n.W.Listen("127.0.0.1:0")
	testbed.Want(t, err, weft.ErrClosed)
}

func TestDialWhatIsNotWeft(t *testing.T) {
	rig.CheckLeaks(t)
	client := newNode(t, weft.Config{})
	addr, _ := fakeServer(t, answerWith([]byte("HTTP/1.1 400 Bad Request\r\n\r\n")))
	wantError(t, client.dialError(addr), nil, addr, "does not speak weft")

	addr, _ = fakeServer(t, func(net.Conn) {})
	wantError(t, client.dialError(addr), weft.ErrPeerLost, addr)

	addr, _ = fakeServer(t, answerWith(nil))
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := client.W.Dial(ctx, addr)
	wantError(t, err, context.DeadlineExceeded, addr)
}
