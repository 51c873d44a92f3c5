package weft_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/weft-hpc/weft"
)

func ExampleEndpoint_Conn() {
	a, b, closeBoth := connected()
	defer closeBoth()

	conn := a.endpoint.Conn()
	must(io.WriteString(conn, "bytes without "))
	must(io.WriteString(conn, "boundaries"))
	check(conn.(interface{ CloseWrite() error }).CloseWrite())

	fmt.Printf("%s\n", must(io.ReadAll(b.endpoint.Conn())))
	// Output: bytes without boundaries
}

func ExampleWorker_ListenConn() {
	w := must(weft.NewWorker(weft.Config{}))
	defer w.Close()

	server := &http.Server{Handler: http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		fmt.Fprint(rw, "you asked for ", r.URL.Path)
	})}
	l := must(w.ListenConn("127.0.0.1:0")) // in place of net.Listen
	go func() { _ = server.Serve(l) }()
	defer server.Close()

	client := &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, addr string) (net.Conn, error) { return w.DialConn(ctx, addr) },
	}}
	resp := must(client.Get("http://" + l.Addr().String() + "/status"))
	defer resp.Body.Close()
	fmt.Printf("%s\n", must(io.ReadAll(resp.Body)))
	// Output: you asked for /status
}

func ExampleEndpointOf() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	// An HTTP or gRPC handler sees only its connection's addresses. Either one
	// leads to the endpoint, and so to messages and one-sided access.
	addr := b.endpoint.Conn().RemoteAddr()
	check(weft.EndpointOf(addr).Send(ctx, 1, []byte("beside the stream")))

	buf := make([]byte, 64)
	n := must(a.endpoint.Recv(ctx, 1, buf))
	fmt.Printf("%s\n", buf[:n])
	// Output: beside the stream
}
