// First is the example of the README: a server without arguments, and a client with its address.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/weft-hpc/weft"
)

func main() {
	ctx, buf := context.Background(), make([]byte, 64)
	w := must(weft.NewWorker(weft.Config{}))
	defer w.Close()

	if len(os.Args) == 1 { // the server
		l := must(w.Listen("127.0.0.1:0"))
		fmt.Println(l.Addr())
		e := must(l.Accept(ctx))
		n := must(e.Recv(ctx, 1, buf))
		check(e.Send(ctx, 2, append([]byte("hello, "), buf[:n]...)))
		return
	}
	e := must(w.Dial(ctx, os.Args[1])) // the client
	check(e.Send(ctx, 1, []byte("weft")))
	n := must(e.Recv(ctx, 2, buf))
	fmt.Printf("%s over %s\n", buf[:n], e.Transport()) // hello, weft over shm
}

func must[T any](v T, err error) T { check(err); return v }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
