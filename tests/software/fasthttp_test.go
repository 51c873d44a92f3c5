package software

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func echoWithAddress(ctx *fasthttp.RequestCtx) {
	ctx.Response.Header.Set("Client", ctx.RemoteIP().String())
	ctx.SetBody(ctx.PostBody())
}

func fastClient(t *testing.T, h host, addr string) *fasthttp.HostClient {
	c := &fasthttp.HostClient{Addr: addr, Dial: func(addr string) (net.Conn, error) { return h.dial(t.Context(), addr) }}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func wantEcho(t *testing.T, c *fasthttp.HostClient, method string, body []byte) {
	var request fasthttp.Request
	var response fasthttp.Response
	request.SetRequestURI("http://server/")
	request.Header.SetMethod(method)
	request.SetBody(body)
	err := c.DoTimeout(&request, &response, patience)
	if client := response.Header.Peek("Client"); err != nil || !bytes.Equal(response.Body(), body) || string(client) != "127.0.0.1" {
		t.Errorf("%d bytes came back as %d, for the client %s: %v", len(body), len(response.Body()), client, err)
	}
}

func TestFasthttpServesAndShutsDown(t *testing.T) {
	forEachNetwork(t, func(t *testing.T, network string) {
		var log rig.Log
		l := newHost(t, network).listener(t)
		s := &fasthttp.Server{Handler: echoWithAddress, TCPKeepalive: true, Logger: printer{&log}}
		served := make(chan error, 1)
		go func() { served <- s.Serve(l) }()
		c := fastClient(t, newHost(t, network), l.Addr().String())
		var all sync.WaitGroup
		for i := range 16 {
			all.Go(func() {
				for _, size := range []int{1, 5000, 1<<20 + i} {
					wantEcho(t, c, fasthttp.MethodPost, testbed.Pattern(size, i))
				}
			})
		}
		all.Wait()
		check(t, s.Shutdown())
		check(t, <-served)
		if log.String() != "" {
			t.Errorf("the server logged: %s", log.String())
		}
	})
}

func TestFasthttpLimitsConnectionsPerAddress(t *testing.T) {
	forEachNetwork(t, func(t *testing.T, network string) {
		l, client := newHost(t, network).listener(t), newHost(t, network)
		s := &fasthttp.Server{Handler: echoWithAddress, MaxConnsPerIP: 2, Logger: printer{io.Discard}}
		go func() { _ = s.Serve(l) }()
		for range 2 {
			wantEcho(t, fastClient(t, client, l.Addr().String()), fasthttp.MethodPost, []byte("x"))
		}
		conn, err := client.dial(t.Context(), l.Addr().String())
		check(t, err)
		defer conn.Close()
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		if answer, err := io.ReadAll(conn); !strings.Contains(string(answer), " 429 ") {
			t.Errorf("a third connection got %q, %v", answer, err)
		}
	})
}

var fastServer = newServer("fasthttp", func(l net.Listener) error { return fasthttp.Serve(l, echoWithAddress) })

func TestFasthttpOutlivesARestart(t *testing.T) {
	forEachEnd(t, func(t *testing.T, network string, end func(*rig.Child)) {
		child, addr := fastServer.start(t, network, "127.0.0.1:0")
		c := fastClient(t, newHost(t, network), addr)
		wantEcho(t, c, fasthttp.MethodPut, []byte("before"))
		end(child)
		fastServer.start(t, network, addr)
		wantEcho(t, c, fasthttp.MethodPut, []byte("after"))
	})
}

type printer struct{ io.Writer }

func (p printer) Printf(format string, args ...any) { fmt.Fprintf(p, format, args...) }
