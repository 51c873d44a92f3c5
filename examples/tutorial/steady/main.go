// Steady calls the server of the tutorial until it is interrupted, also while that restarts.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/weft-hpc/weft"
)

const shout = 1

func run(addr string) error {
	stop, cancel := signal.NotifyContext(context.Background(), os.Interrupt)
	defer cancel()
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()

	var last *weft.Endpoint
	for stop.Err() == nil {
		e, err := call(stop, w, addr)
		switch {
		case errors.Is(err, context.Canceled):
		case err != nil:
			return err
		case e != last:
			fmt.Println("a new server answers")
			last = e
		}
	}
	fmt.Println("no call failed")
	return nil
}

// call makes one call, and returns the endpoint that answered it.
func call(ctx context.Context, w *weft.Worker, addr string) (*weft.Endpoint, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		e, err := w.Peer(ctx, addr)
		if err == nil {
			_, err = e.Call(ctx, shout, nil, []byte("again"), nil)
			if !errors.Is(err, weft.ErrNotRun) {
				return e, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: steady ADDRESS")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
