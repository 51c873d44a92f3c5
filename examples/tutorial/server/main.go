// Server is the service of the tutorial. It turns text into capitals.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weft-hpc/weft"
)

// The ids of the calls.
const (
	shout      = 1 // The data is a text, and the answer is that in capitals.
	shoutPages = 2 // The header is the key of some memory, which is changed in place.
)

const maxText = 64 << 20

var errTooLong = fmt.Errorf("a text may have at most %d bytes", maxText)

func run(addr string) error {
	stop, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()

	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()
	w.HandleCalls(shout, 100, answering(onShout))
	w.HandleCalls(shoutPages, 4, answering(onShoutPages))
	l, err := w.Listen(addr)
	if err != nil {
		return err
	}
	fmt.Println("listening at", l.Addr())

	<-stop.Done()
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return w.Shutdown(ctx)
}

// answering makes a handler that gives the caller whatever f returns.
func answering(f func(context.Context, *weft.Message) ([]byte, error)) func(*weft.Message) {
	return func(m *weft.Message) {
		answer, err := f(m.Context(), m)
		if err == nil {
			err = m.Reply(m.Context(), answer)
		}
		if err != nil {
			m.Fail(err)
		}
	}
}

func onShout(ctx context.Context, m *weft.Message) ([]byte, error) {
	if m.Len > maxText {
		return nil, errTooLong
	}
	text := make([]byte, m.Len)
	if _, err := m.Recv(ctx, text); err != nil {
		return nil, err
	}
	time.Sleep(10 * time.Millisecond) // This stands for real work.
	return bytes.ToUpper(text), nil
}

func onShoutPages(ctx context.Context, m *weft.Message) ([]byte, error) {
	remote, err := m.From.Open(ctx, m.Header)
	if err != nil {
		return nil, err
	}
	defer remote.Close()
	if remote.Len() > maxText {
		return nil, errTooLong
	}
	text := make([]byte, remote.Len())
	if err := remote.Get(ctx, 0, text); err != nil {
		return nil, err
	}
	for i, c := range text {
		if 'a' <= c && c <= 'z' {
			text[i] = c - 'a' + 'A'
		}
	}
	_, err = remote.StartPut(0, weft.Bytes(text), weft.Sync).Wait(ctx)
	return nil, err
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: server ADDRESS")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
