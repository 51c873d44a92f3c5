// Kvcache moves the key-value cache of a language model from the processes that
// compute it (prefill) to the one that uses it (decode).
//
// Both keep their caches in pools of pages. For each request, decode leases some
// free pages and calls a prefill process with the lease's key. That puts each
// layer's pages as one list, with a notice. Whether the request succeeds, misses
// its deadline or loses its peer, closing the lease makes the pages safe to reuse.
//
//	kvcache                      starts two prefill processes, and kills one on the way
//	kvcache prefill ADDR         serves at host:port
//	kvcache decode ADDR...       makes requests of those
//
// To span hosts, give all the same WEFT_SECRET.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"time"
)

var errUsage = errors.New("usage: kvcache [-requests N] [-timeout TIME] [prefill ADDR | decode ADDR...]")

func main() {
	var w workload
	flag.IntVar(&w.requests, "requests", 200, "how many requests decode makes")
	flag.DurationVar(&w.timeout, "timeout", 30*time.Second, "the deadline of most; every fifth has under a millisecond")
	flag.Parse()
	if err := run(w, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "kvcache:", err)
		os.Exit(1)
	}
}

func run(w workload, args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	switch {
	case len(args) == 0:
		return demonstrate(ctx, w)
	case len(args) == 2 && args[0] == "prefill":
		return servePrefill(ctx, args[1])
	case len(args) >= 2 && args[0] == "decode":
		return runDecode(ctx, w, args[1:])
	}
	return errUsage
}

// demonstrate is the decode process of two prefill processes, one of which dies in mid-request.
func demonstrate(ctx context.Context, w workload) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var addrs []string
	for range 2 {
		cmd := exec.CommandContext(ctx, self, "prefill", "127.0.0.1:0") //nolint:gosec // It is this program.
		cmd.Stderr = os.Stderr
		out, err := cmd.StdoutPipe()
		if err != nil {
			return err
		}
		if err := cmd.Start(); err != nil {
			return err
		}
		kill := func() { _ = cmd.Process.Kill() } // It may be dead already.
		defer func() {
			kill()
			_ = cmd.Wait() // It was killed.
		}()
		addr, err := bufio.NewReader(out).ReadString('\n')
		if err != nil {
			return fmt.Errorf("a prefill process did not start: %w", err)
		}
		addrs, w.halfway = append(addrs, strings.TrimSpace(addr)), kill
	}
	return runDecode(ctx, w, addrs)
}
