package weft_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"

	"github.com/weft-hpc/weft"
)

// A side is a worker and its endpoint. The examples keep both sides in one
// process; nothing changes when they are in two, or on two hosts.
type side struct {
	worker   *weft.Worker
	endpoint *weft.Endpoint
}

// connected returns two sides, and a function that closes them.
func connected() (a, b side, closeBoth func()) {
	ctx := context.Background()
	a.worker, b.worker = must(weft.NewWorker(weft.Config{})), must(weft.NewWorker(weft.Config{}))
	l := must(b.worker.Listen("127.0.0.1:0"))
	a.endpoint = must(a.worker.Dial(ctx, l.DialString()))
	b.endpoint = must(l.Accept(ctx))
	return a, b, func() {
		a.worker.Close()
		b.worker.Close()
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func ExampleWorker_Dial() {
	ctx := context.Background()
	server := must(weft.NewWorker(weft.Config{}))
	defer server.Close()
	l := must(server.Listen("127.0.0.1:0"))
	go func() {
		e := must(l.Accept(ctx))
		check(e.Send(ctx, 1, []byte("welcome")))
	}()

	client := must(weft.NewWorker(weft.Config{}))
	defer client.Close()
	// A dial string names the worker and all its addresses. host:port works too.
	e := must(client.Dial(ctx, l.DialString()))
	buf := make([]byte, 64)
	n := must(e.Recv(ctx, 1, buf))
	fmt.Printf("%s\n", buf[:n])
	// Output: welcome
}

func ExampleConfig_secret() {
	server := must(weft.NewWorker(weft.Config{Secret: []byte("long and random")}))
	defer server.Close()
	l := must(server.Listen("127.0.0.1:0"))

	for _, secret := range []string{"a guess", "long and random"} {
		client := must(weft.NewWorker(weft.Config{Secret: []byte(secret)}))
		_, err := client.Dial(context.Background(), l.DialString())
		fmt.Println("connected:", err == nil, "refused:", errors.Is(err, weft.ErrAuth))
		client.Close()
	}
	// Output:
	// connected: false refused: true
	// connected: true refused: false
}

func ExampleConfig_admit() {
	ctx := context.Background()
	server := must(weft.NewWorker(weft.Config{
		Admit: func(e *weft.Endpoint) (any, error) {
			if state := e.TLS(); state != nil && len(state.PeerCertificates) > 0 {
				return state.PeerCertificates[0].Subject.CommonName, nil
			}
			return "guest", nil // or an error, to refuse the peer
		},
	}))
	defer server.Close()
	l := must(server.Listen("127.0.0.1:0"))

	client := must(weft.NewWorker(weft.Config{}))
	defer client.Close()
	must(client.Dial(ctx, l.DialString()))
	fmt.Println(must(l.Accept(ctx)).Value())
	// Output: guest
}

func ExampleEndpoint_Close() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()

	check(a.endpoint.Send(ctx, 1, []byte("last words")))
	check(a.endpoint.Close())

	// What arrived stays receivable. After it comes the reason for the end.
	<-b.endpoint.Done()
	buf := make([]byte, 64)
	n := must(b.endpoint.Recv(ctx, 1, buf))
	_, err := b.endpoint.Recv(ctx, 1, buf)
	fmt.Printf("%s, then EOF: %v\n", buf[:n], errors.Is(err, io.EOF))
	// Output: last words, then EOF: true
}

func ExampleEndpoint_Abort() {
	a, b, closeBoth := connected()
	defer closeBoth()

	a.endpoint.Abort() // To the peer this looks like a crash.
	<-b.endpoint.Done()
	fmt.Println(errors.Is(b.endpoint.Err(), weft.ErrPeerLost))
	// Output: true
}

func ExampleWorker_Info() {
	w := must(weft.NewWorker(weft.Config{Transports: []string{"tcp"}, MaxBuffered: 1 << 20}))
	defer w.Close()

	info := w.Info()
	fmt.Println(info.Settings["WEFT_MAX_BUFFERED"])
	for _, t := range info.Transports {
		if t.Usable { // Otherwise t.Reason says why not, and t.Fix what to do.
			fmt.Println(t.Name)
		}
	}
	// Output:
	// 1MiB
	// tcp
}

func ExampleWorker_Stats() {
	a, _, closeBoth := connected()
	defer closeBoth()

	for range 3 {
		check(a.endpoint.Send(context.Background(), 1, make([]byte, 100)))
	}
	counters := a.worker.Stats().Counters
	label := fmt.Sprintf("{transport=%q}", a.endpoint.Transport())
	fmt.Println(counters["messages_sent"+label], counters["sent_bytes"+label])
	// Output: 3 300
}
