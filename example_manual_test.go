package weft_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weft-hpc/weft"
)

func ExampleQueue() {
	ctx := context.Background()
	a, b, closeBoth := connected()
	defer closeBoth()
	check(a.endpoint.Send(ctx, 2, []byte("third")))

	w := b.worker
	q := w.NewQueue()
	defer q.Close() // This cancels the receives that are left.
	buffers := make([][64]byte, 100)
	for i := range buffers {
		q.Add(w.StartRecv(weft.Match{Tag: weft.Tag(i)}, weft.Bytes(buffers[i][:])), uint64(i))
	}
	ended := make([]weft.Completion, 16)
	for _, c := range ended[:must(q.Wait(ctx, ended))] {
		check(c.Err)
		fmt.Printf("%s\n", buffers[c.Token][:c.Status.Len])
	}
	// Output: third
}

func ExampleFile() {
	ctx := context.Background()
	client, server, closeBoth := connected()
	defer closeBoth()
	dir := must(os.MkdirTemp("", "example"))
	defer os.RemoveAll(dir)
	check(os.WriteFile(dir+"/weights", make([]byte, 3<<20), 0o600))
	folder := must(os.OpenRoot(dir))
	defer folder.Close()
	const fetch = 1

	server.worker.HandleCalls(fetch, 16, func(m *weft.Message) {
		f, err := folder.Open(string(m.Header)) // An os.Root keeps callers within its folder.
		if err != nil {
			m.Fail(err)
			return
		}
		defer f.Close()
		size := int(must(f.Stat()).Size())
		// The file must stay open until the request ends. It fails only along with the call.
		_, _ = m.StartReply(weft.File(f, 0, size)).Wait(m.Context())
	})

	out := must(folder.Create("copy"))
	defer out.Close()
	answer := must(client.endpoint.CallMessage(ctx, fetch, []byte("weights"), weft.Buffer{}))
	must(answer.StartRecv(weft.File(out, 0, answer.Len)).Wait(ctx))
	fmt.Println(must(out.Stat()).Size())
	// Output: 3145728
}

func ExampleRegion_Lease() {
	ctx := context.Background()
	owner, peer, closeBoth := connected()
	defer closeBoth()
	const done = 1
	noticed := make(chan string)
	owner.worker.Handle(done, func(m *weft.Message) { noticed <- string(m.Header) })
	memory := []byte("........")
	pool, mine := must(owner.worker.Register(memory, 0)), must(peer.worker.Register([]byte("abcd"), 0))

	pages := []weft.Span{{Off: 6, Len: 2}, {Off: 2, Len: 2}}
	lease := must(pool.Lease(pages, weft.RemoteWrite))
	defer lease.Close() // No byte lands afterwards.
	key := lease.Key()

	remote := must(peer.endpoint.Open(ctx, key)) // The peer sees the pages end to end.
	all := []weft.Span{{Len: remote.Len()}}
	notice := &weft.Notice{ID: done, Header: []byte("request 7")}
	must(remote.StartPutSpans(all, mine.Spans(weft.Span{Len: 4}), notice).Wait(ctx))

	fmt.Println(<-noticed)
	fmt.Printf("%s\n", memory)
	// Output:
	// request 7
	// ..cd..ab
}

func ExampleWorker_Peer() {
	const opGet = 1
	store, w := must(weft.NewWorker(weft.Config{})), must(weft.NewWorker(weft.Config{}))
	defer store.Close()
	defer w.Close()
	store.Handle(opGet, func(m *weft.Message) { check(m.Reply(m.Context(), []byte("hello"))) })
	addr := must(store.Listen("127.0.0.1:0")).Addr().String()

	get := func(ctx context.Context, name string) ([]byte, error) {
		server, err := w.Peer(ctx, addr)
		if err != nil {
			return nil, err
		}
		return server.Call(ctx, opGet, []byte(name), nil, nil)
	}
	fmt.Printf("%s\n", must(get(context.Background(), "greeting")))
	// Output: hello
}

func ExampleWorker_Shutdown() {
	w := must(weft.NewWorker(weft.Config{}))
	must(w.Listen("127.0.0.1:7000"))

	stop, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer cancel()
	<-stop.Done()
	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	check(w.Shutdown(ctx))
}

func ExampleWorker_Upgrade() {
	w := must(weft.NewWorker(weft.Config{}))
	defer w.Close()
	server := &http.Server{Handler: http.HandlerFunc(func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprint(rw, "well") })}
	defer server.Close()
	addr := "127.0.0.1:0"

	l := must(net.Listen("tcp", addr))
	go func() { _ = server.Serve(w.Upgrade(l)) }()

	resp := must(http.Get("http://" + l.Addr().String() + "/healthz")) // This client knows nothing of weft.
	defer resp.Body.Close()
	fmt.Printf("%s\n", must(io.ReadAll(resp.Body)))
	// Output: well
}
