package stream

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A site is an HTTP server and a client that reaches it through weft.
type site struct {
	*httptest.Server
	t     *testing.T
	ctx   context.Context
	proto string
	tr    testbed.Transport
	mux   *http.ServeMux
	dials atomic.Int32
}

// forEachSite runs f with HTTP/1.1, and with HTTP/2 over TLS, on each transport.
func forEachSite(t *testing.T, f func(*testing.T, *site)) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		for name, proto := range map[string]string{"http1": "HTTP/1.1", "http2": "HTTP/2.0"} {
			t.Run(name, func(t *testing.T) {
				client := testbed.NewSide(t, tr.Config())
				s := &site{t: t, ctx: client.Ctx, proto: proto, tr: tr, mux: http.NewServeMux()}
				s.Server = &httptest.Server{Listener: listen(t, tr), Config: &http.Server{Handler: s.mux}, EnableHTTP2: name == "http2"}
				if s.EnableHTTP2 {
					s.StartTLS()
				} else {
					s.Start()
				}
				defer s.Close()
				s.Client().Transport.(*http.Transport).DialContext = func(ctx context.Context, _, addr string) (net.Conn, error) {
					s.dials.Add(1)
					return client.W.DialConn(ctx, addr)
				}
				f(t, s)
			})
		}
	})
}

func (s *site) post(ctx context.Context, path string, body []byte) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	resp, err := s.Client().Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.Proto != s.proto || resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("got %s %s, want %s", resp.Proto, resp.Status, s.proto)
	}
	return io.ReadAll(resp.Body)
}

func echoBody(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body) // The client checks what comes back.
	_, _ = w.Write(body)
}

func (s *site) checkEcho(size, seed int) {
	data := testbed.Pattern(size, seed)
	if back, err := s.post(s.ctx, "/echo", data); err != nil || !bytes.Equal(back, data) {
		s.t.Errorf("%d of %d bytes came back: %v", len(back), size, err)
	}
}

func TestHTTPRequests(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		s.mux.HandleFunc("/echo", echoBody)
		for _, size := range []int{0, 1, 5000, s.tr.Scale(4 << 20)} {
			s.checkEcho(size, size)
		}
		if n := s.dials.Load(); n != 1 {
			t.Errorf("requests in a row made %d connections", n)
		}
		var all sync.WaitGroup
		for client := range 8 {
			all.Go(func() {
				for rng, i := testbed.Rand(client), 0; i < s.tr.Scale(10); i++ {
					s.checkEcho(testbed.Spread(rng, 256<<10), client)
				}
			})
		}
		all.Wait()
	})
}

func TestHTTPHandlerFindsItsEndpoint(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
			e := weft.EndpointOf(r.Context().Value(http.LocalAddrContextKey).(net.Addr))
			fmt.Fprint(w, e.Transport(), " ", e.RemoteAddr().String() == r.RemoteAddr)
		})
		if got, err := s.post(s.ctx, "/", nil); err != nil || string(got) != s.tr.Link+" true" {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestHTTPCancellation(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		ctx, cancel := context.WithCancel(s.ctx)
		defer cancel()
		noticed := make(chan bool)
		s.mux.HandleFunc("/echo", echoBody)
		s.mux.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) {
			cancel()
			select {
			case <-r.Context().Done():
				noticed <- true
			case <-s.ctx.Done():
				noticed <- false
			}
		})
		_, err := s.post(ctx, "/hang", nil)
		testbed.Want(t, err, context.Canceled)
		if !<-noticed {
			t.Error("the handler's context did not end")
		}
		s.checkEcho(100, 1)
	})
}

func TestHTTPShutdownFinishesRequests(t *testing.T) {
	forEachSite(t, func(t *testing.T, s *site) {
		stopping, stopped := make(chan struct{}), make(chan error)
		s.Config.RegisterOnShutdown(func() { close(stopping) })
		s.mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
			go func() { stopped <- s.Config.Shutdown(s.ctx) }()
			<-stopping
			echoBody(w, r)
		})
		s.checkEcho(s.tr.Scale(4<<20), 1)
		select {
		case err := <-stopped:
			testbed.Check(t, err)
		case <-time.After(testbed.Patience):
			t.Error("Shutdown did not return")
		}
	})
}
