// Call makes one call to the server of the tutorial.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/weft-hpc/weft"
)

const shout = 1

func run(addr, text string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()

	e, err := w.Dial(ctx, addr)
	if err != nil {
		return err
	}
	answer, err := e.Call(ctx, shout, nil, []byte(text), nil)
	if err != nil {
		return err
	}
	fmt.Printf("%s (over %s, TLS %t)\n", answer, e.Transport(), e.TLS() != nil)
	return nil
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: call ADDRESS TEXT")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
