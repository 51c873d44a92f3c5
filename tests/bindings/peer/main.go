// Peer is the Go side of the tests of the C library and the Python package. It prints
// its address, and serves until its standard input ends.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/weft-hpc/weft"
)

// The ids of its handlers.
const (
	echo     = 1 + iota // answers with the call's header and data
	refuse              // fails the call
	key                 // answers with the key of 1 MiB, in which byte i starts as i % 251
	callBack            // makes the same call to the caller's handler for this id, and passes the outcome on
	ignore              // never answers
	notice              // sends its header back, with this tag
)

// It sends each message with the one tag back with the other.
const ping, pong = 1, 2

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// Errors of sending and receiving are dropped below: they mean that the test has gone, or will notice.
func main() {
	w := must(weft.NewWorker(weft.Config{}))
	defer w.Close()
	region := must(w.Alloc(1<<20, weft.RemoteAll))
	for i := range region.Bytes() {
		region.Bytes()[i] = byte(i % 251)
	}
	w.Handle(echo, func(m *weft.Message) { m.StartReplyHeader(m.Header, weft.Bytes(read(m))) })
	w.Handle(refuse, func(m *weft.Message) { m.Fail(errors.New("refused in Go")) })
	w.Handle(key, func(m *weft.Message) { m.StartReply(weft.Bytes(region.Key())) })
	w.Handle(ignore, func(m *weft.Message) { m.Keep() })
	w.Handle(notice, func(m *weft.Message) { _ = m.From.Send(context.Background(), notice, m.Header) })
	w.Handle(callBack, func(m *weft.Message) {
		if answer, err := m.From.Call(m.Context(), callBack, m.Header, read(m), nil); err != nil {
			m.Fail(err)
		} else {
			m.StartReply(weft.Bytes(answer))
		}
	})
	l := must(w.Listen("127.0.0.1:0"))
	fmt.Println(l.Addr())
	go func() {
		for e, err := l.Accept(context.Background()); err == nil; e, err = l.Accept(context.Background()) {
			go sendBack(w, e)
		}
	}()
	must(io.Copy(io.Discard, os.Stdin))
}

func read(m *weft.Message) []byte {
	data := make([]byte, m.Len)
	_, _ = m.Recv(context.Background(), data)
	return data
}

func sendBack(w *weft.Worker, e *weft.Endpoint) {
	defer e.Close()
	for {
		m, err := w.Claim(context.Background(), weft.Match{Tag: ping, From: e})
		if err != nil {
			return
		}
		e.StartSend(pong, weft.Bytes(read(m)))
	}
}
