// Pages lends two pages of its memory to the server of the tutorial, which changes them in place.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/weft-hpc/weft"
)

const (
	shoutPages = 2
	page       = 1 << 20
)

func run(addr string) error {
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()
	memory := bytes.Repeat([]byte("weft"), page) // four pages
	pool, err := w.Register(memory, 0)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	e, err := w.Dial(ctx, addr)
	if err != nil {
		return err
	}
	if err := shout(ctx, e, pool, []weft.Span{{Off: 1 * page, Len: page}, {Off: 3 * page, Len: page}}); err != nil {
		return err
	}
	for i := range len(memory) / page {
		fmt.Printf("page %d: %s...\n", i, memory[i*page:][:8])
	}
	return nil
}

// shout has the server change the pages. Once it returns, with whatever error, they are the caller's alone.
func shout(ctx context.Context, e *weft.Endpoint, pool *weft.Region, pages []weft.Span) error {
	lease, err := pool.Lease(pages, weft.RemoteRead|weft.RemoteWrite)
	if err != nil {
		return err
	}
	defer lease.Close()
	_, err = e.Call(ctx, shoutPages, lease.Key(), nil, nil)
	return err
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: pages ADDRESS")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
