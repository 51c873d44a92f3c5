// Kvstore is an in-memory key-value server and its client, built on calls.
// Values have up to 64 MiB.
//
//	kvstore serve &
//	echo hello | kvstore put greeting
//	kvstore get greeting
//	kvstore delete greeting
//
// To span hosts, give both sides the same WEFT_SECRET and an -addr.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/weft-hpc/weft"
)

var errUsage = errors.New("usage: kvstore [-addr ADDR] [-timeout TIME] serve | put NAME | get NAME | delete NAME")

func main() {
	addr := flag.String("addr", "127.0.0.1:7400", "where the server listens: host:port or, for a client, its dial string")
	timeout := flag.Duration("timeout", 30*time.Second, "how long a client waits")
	flag.Parse()
	var err error
	switch command := flag.Arg(0); {
	case command == "serve" && flag.NArg() == 1:
		err = runServer(*addr)
	case (command == "put" || command == "get" || command == "delete") && flag.NArg() == 2:
		err = runClient(*addr, *timeout, command, flag.Arg(1))
	default:
		err = errUsage
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kvstore:", err)
		os.Exit(1)
	}
}

// runServer prints the server's dial string, and serves until it is told to stop.
func runServer(addr string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()
	return serve(ctx, w, addr, func(dialString string) { fmt.Println(dialString) })
}

// runClient takes a value from standard input, or writes it to standard output.
func runClient(addr string, timeout time.Duration, command, name string) (err error) {
	var value []byte
	if command == "put" {
		if value, err = io.ReadAll(io.LimitReader(os.Stdin, maxValue+1)); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	w, err := weft.NewWorker(weft.Config{})
	if err != nil {
		return err
	}
	defer w.Close()
	c := client{w, addr}
	switch command {
	case "put":
		return c.put(ctx, name, value)
	case "delete":
		return c.delete(ctx, name)
	}
	if value, err = c.get(ctx, name); err == nil {
		_, err = os.Stdout.Write(value)
	}
	return err
}
