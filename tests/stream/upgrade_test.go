package stream

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func upgradedOver(t *testing.T, tr testbed.Transport) network {
	server := testbed.NewSide(t, tr.Config())
	return network{func(addr string) (net.Listener, error) {
		l, err := net.Listen("tcp", addr)
		if err != nil {
			return nil, err
		}
		return server.W.Upgrade(l), nil
	}, testbed.NewSide(t, tr.Config()).W.DialConn}
}

// upgradedSite answers each request with the name of its transport.
func upgradedSite(t *testing.T, n network) *httptest.Server {
	l, err := n.listen("127.0.0.1:0")
	testbed.Check(t, err)
	return &httptest.Server{Listener: l, Config: &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := "plain"
		if e := weft.EndpointOf(r.Context().Value(http.LocalAddrContextKey).(net.Addr)); e != nil {
			name = e.Transport()
		}
		fmt.Fprint(w, name)
	})}}
}

func TestOnePortServesWeftAndHTTP(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		for _, start := range []func(*httptest.Server){(*httptest.Server).Start, (*httptest.Server).StartTLS} {
			n := upgradedOver(t, tr)
			s := upgradedSite(t, n)
			start(s)
			for want, over := range map[string]network{"plain": plainTCP, tr.Link: n} {
				transport := s.Client().Transport.(*http.Transport).Clone()
				transport.DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) { return over.dial(ctx, addr) }
				resp, err := (&http.Client{Transport: transport}).Get(s.URL) //nolint:noctx // The test's limit is enough.
				testbed.Check(t, err)
				if got, err := io.ReadAll(resp.Body); err != nil || string(got) != want {
					t.Errorf("%s gave %q, %v, want %s", s.URL, got, err, want)
				}
				resp.Body.Close()
				transport.CloseIdleConnections()
			}
			s.Close()
		}
	})
}

func TestOnePortServesCurl(t *testing.T) {
	curl := rig.NeedTool(t, "curl")
	s := upgradedSite(t, upgradedOver(t, testbed.TCP))
	s.Start()
	defer s.Close()
	if got, err := exec.Command(curl, "--disable", "--silent", "--show-error", "--noproxy", "*", s.URL).CombinedOutput(); string(got) != "plain" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestUpgradeYieldsAClientThatWaitsForTheServer(t *testing.T) {
	rig.CheckLeaks(t)
	s := newScene(t, network{upgradedOver(t, testbed.TCP).listen, plainTCP.dial})
	if _, ok := s.server.(*net.TCPConn); !ok || weft.EndpointOf(s.server.RemoteAddr()) != nil {
		t.Errorf("the connection is a %T", s.server)
	}
	client, server := end{testbed.Side{T: t}, s.client}, end{testbed.Side{T: t}, s.server}
	server.write(10, 1)
	client.expect(10, 1)
	client.write(10, 2)
	server.expect(10, 2)
}

func TestUpgradedListenerCloses(t *testing.T) {
	rig.CheckLeaks(t)
	for _, closer := range []string{"outer", "inner", "worker", "worker, before"} {
		w := testbed.NewSide(t, testbed.TCP.Config()).W
		inner, err := net.Listen("tcp", "127.0.0.1:0")
		testbed.Check(t, err)
		if closer == "worker, before" {
			testbed.Check(t, w.Close())
		}
		outer := w.Upgrade(inner)
		if c := map[string]io.Closer{"outer": outer, "inner": inner, "worker": w}[closer]; c != nil {
			accepting := blocked(t, func() error { return second(outer.Accept()) })
			testbed.Check(t, c.Close())
			wantOpError(t, <-accepting, "accept", net.ErrClosed)
		}
		wantOpError(t, second(outer.Accept()), "accept", net.ErrClosed)
		testbed.Want(t, second(inner.Accept()), net.ErrClosed)
	}
}
