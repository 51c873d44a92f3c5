// Hello is the smallest shmem job: each PE writes its rank to the next one.
//
//	go build ./examples/hello
//	weft run -n 4 ./hello
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/shmem"
)

func main() {
	pe, err := shmem.Init(context.Background(), weft.Config{})
	if err != nil {
		log.Fatal(err)
	}
	// Exiting without Close tells the other PEs that this one has failed.
	if err := greet(pe, os.Stdout); err != nil {
		log.Fatal(err)
	}
	if err := pe.Close(); err != nil {
		log.Fatal(err)
	}
}

func greet(pe *shmem.PE, out io.Writer) error {
	inbox, err := shmem.Alloc[int](pe, 1)
	if err != nil {
		return err
	}
	next := (pe.Rank() + 1) % pe.Size()
	if err := inbox.Put(next, 0, []int{pe.Rank()}); err != nil {
		return err
	}
	if err := pe.Barrier(); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, "PE %d of %d heard from PE %d\n", pe.Rank(), pe.Size(), inbox.Local()[0])
	return err
}
