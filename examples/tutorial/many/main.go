// Many makes a thousand calls at once to the server of the tutorial.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/weft-hpc/weft"
)

const shout = 1

func run(addr string) error {
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	e, err := w.Dial(ctx, addr)
	if err != nil {
		return err
	}

	answers, errs := make([][]byte, 1000), make([]error, 1000)
	var calls sync.WaitGroup
	for i := range answers {
		calls.Go(func() {
			answers[i], errs[i] = e.Call(ctx, shout, nil, fmt.Appendf(nil, "call %d", i), nil)
		})
	}
	calls.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	fmt.Printf("%d answers, from %s to %s\n", len(answers), answers[0], answers[len(answers)-1])
	return nil
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: many ADDRESS")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
