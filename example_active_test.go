package weft_test

import (
	"bytes"
	"context"
	"fmt"

	"github.com/weft-hpc/weft"
)

func ExampleWorker_Handle() {
	ctx := context.Background()
	client, server, closeBoth := connected()
	defer closeBoth()

	const shout, replyTag = 1, 7
	server.worker.Handle(shout, func(m *weft.Message) {
		text := make([]byte, m.Len)
		must(m.Recv(ctx, text))
		check(m.From.Send(ctx, weft.Tag(m.Header[0]), bytes.ToUpper(text)))
	})

	check(client.endpoint.SendActive(ctx, shout, []byte{replyTag}, []byte("hello")))
	buf := make([]byte, 64)
	n := must(client.endpoint.Recv(ctx, replyTag, buf))
	fmt.Printf("%s\n", buf[:n])
	// Output: HELLO
}

func ExampleEndpoint_Call() {
	ctx := context.Background()
	client, server, closeBoth := connected()
	defer closeBoth()

	const shout = 1
	server.worker.Handle(shout, func(m *weft.Message) {
		text := make([]byte, m.Len)
		must(m.Recv(m.Context(), text))
		check(m.Reply(m.Context(), bytes.ToUpper(text)))
	})

	answer := must(client.endpoint.Call(ctx, shout, nil, []byte("hello"), nil))
	fmt.Printf("%s\n", answer)
	// Output: HELLO
}

func ExampleMessage_Keep() {
	ctx := context.Background()
	client, server, closeBoth := connected()
	defer closeBoth()

	// A handler should be short. This one leaves the data to another goroutine.
	uploads := make(chan *weft.Message, 16)
	server.worker.Handle(1, func(m *weft.Message) { uploads <- m.Keep() })

	send := client.endpoint.StartActive(1, []byte("photo.raw"), weft.Bytes(make([]byte, 4<<20)))
	m := <-uploads
	name := string(m.Header)
	n := must(m.Recv(ctx, make([]byte, m.Len)))
	must(send.Wait(ctx))
	fmt.Println(name, n)
	// Output: photo.raw 4194304
}
