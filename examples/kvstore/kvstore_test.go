package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// asCommand makes the test binary act as kvstore.
const asCommand = "KVSTORE_TEST_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	rig.Main(m)
}

func kvstore(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asCommand+"=1", "GORACE=atexit_sleep_ms=0")
	return cmd
}

func TestCommand(t *testing.T) {
	server := kvstore(t, "-addr", "127.0.0.1:0", "serve")
	out, err := server.StdoutPipe()
	testbed.Check(t, err)
	testbed.Check(t, server.Start())
	addr, err := bufio.NewReader(out).ReadString('\n')
	testbed.Check(t, err)
	for _, step := range []struct {
		args, in, want string
		fails          bool
	}{
		{args: "put greeting", in: "hello"},
		{args: "get greeting", want: "hello"},
		{args: "delete greeting"},
		{args: "get greeting", want: "kvstore: \"greeting\": not found\n", fails: true},
		{args: "put nothing"},
		{args: "get nothing"},
		{args: "get", want: fmt.Sprintln("kvstore:", errUsage), fails: true},
	} {
		cmd := kvstore(t, append([]string{"-addr", addr}, strings.Fields(step.args)...)...)
		cmd.Stdin = strings.NewReader(step.in)
		if got, err := cmd.CombinedOutput(); !strings.HasSuffix(string(got), step.want) || (len(got) == 0) != (step.want == "") || (err != nil) != step.fails {
			t.Errorf("%s: got %q, %v", step.args, got, err)
		}
	}
	if runtime.GOOS != "windows" {
		testbed.Check(t, server.Process.Signal(os.Interrupt))
		testbed.Check(t, server.Wait())
	}
}

var serverRole = testbed.NewBareRole("server", func(p *testbed.Peer) {
	ctx, cancel := context.WithCancel(p.Ctx)
	go func() {
		p.Hear()
		cancel()
	}()
	testbed.Check(p.T, serve(ctx, p.W, "127.0.0.1:0", func(addr string) { p.Say(addr) }))
})

// startServer returns a server in another process, and a function that makes a client of it.
func startServer(t *testing.T, tr testbed.Transport) (*rig.Child, func() client) {
	child := serverRole.Launch(t, tr, "", rig.Options{})
	addr := child.Hear()
	return child, func() client {
		w, err := weft.NewWorker(tr.Config())
		testbed.Check(t, err)
		t.Cleanup(func() { w.Close() })
		return client{w, addr}
	}
}

func TestValuesOfEverySize(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		_, connect := startServer(t, tr)
		writer, reader := connect(), connect()
		for _, size := range []int{1, 4 << 10, 4<<10 + 1, 1 << 20, tr.Scale(maxValue), 2} {
			value := testbed.Pattern(size, size)
			testbed.Check(t, writer.put(t.Context(), "name", value))
			if got, err := reader.get(t.Context(), "name"); err != nil || !bytes.Equal(got, value) {
				t.Fatalf("%d of %d bytes came back: %v", len(got), size, err)
			}
		}
	})
}

// A value of these tests is the pattern whose seed is its size, so a torn one shows.
func checkWhole(t *testing.T, c client, name string) {
	if got, err := c.get(t.Context(), name); err != nil || len(got) == 0 || !bytes.Equal(got, testbed.Pattern(len(got), len(got))) {
		t.Errorf("got a torn value of %d bytes, or %v", len(got), err)
	}
}

func TestManyClients(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		_, connect := startServer(t, tr)
		var (
			all sync.WaitGroup
			c   client
		)
		for i := range 8 * 16 {
			if i%16 == 0 {
				c = connect()
			}
			c := c
			all.Go(func() {
				for rng, round := testbed.Rand(i), 0; round < tr.Scale(4); round++ {
					name, size := fmt.Sprint(rng.IntN(4)), 1+testbed.Spread(rng, 256<<10)
					if err := c.put(t.Context(), name, testbed.Pattern(size, size)); err != nil {
						t.Error(err)
					}
					checkWhole(t, c, name)
				}
			})
		}
		all.Wait()
	})
}

func TestDeadlinesTearNothing(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		_, connect := startServer(t, tr)
		c, rng := connect(), testbed.Rand(0)
		testbed.Check(t, c.put(t.Context(), "name", testbed.Pattern(1, 1)))
		for round := range tr.Scale(20) {
			value := testbed.Pattern(2<<20+round, 2<<20+round)
			ctx, cancel := context.WithTimeout(t.Context(), testbed.Spread(rng, 5*time.Millisecond))
			_ = c.put(ctx, "name", value) // Either outcome must leave a whole value.
			cancel()
			testbed.Poison(value)
			checkWhole(t, c, "name")
		}
	})
}

func TestServerFreezesAndDies(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		server, connect := startServer(t, tr)
		c := connect()
		testbed.Check(t, c.put(t.Context(), "name", testbed.Pattern(9, 9)))
		server.Freeze()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		_, err := c.get(ctx, "name")
		testbed.Want(t, err, context.DeadlineExceeded)
		server.Resume()
		checkWhole(t, c, "name")
		server.Kill()
		ctx, cancel = context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		if c.delete(ctx, "name") == nil {
			t.Error("a dead server answered")
		}
	})
}

func TestAClientWaitsForARestart(t *testing.T) {
	start := func(addr string) (dialString string, stop func()) {
		side, ready, ended := testbed.NewSide(t, testbed.TCP.Config()), make(chan string), make(chan error)
		ctx, cancel := context.WithCancel(side.Ctx)
		go func() { ended <- serve(ctx, side.W, addr, func(s string) { ready <- s }) }()
		return <-ready, func() {
			cancel()
			testbed.Check(t, <-ended)
		}
	}
	dialString, stop := start("127.0.0.1:0")
	c := client{testbed.NewSide(t, testbed.TCP.Config()).W, "127.0.0.1:" + strings.Split(dialString, "/")[2]}
	testbed.Check(t, c.put(t.Context(), "name", nil))
	stop()
	put := make(chan error)
	go func() { put <- c.put(t.Context(), "name", nil) }()
	time.Sleep(20 * time.Millisecond)
	_, stop = start(c.addr)
	testbed.Check(t, <-put)
	stop()
}

func TestBadRequests(t *testing.T) {
	_, connect := startServer(t, testbed.TCP)
	c := connect()
	for want, err := range map[string]error{
		"a value may have": c.put(t.Context(), "name", make([]byte, maxValue+1)),
		"header":           c.delete(t.Context(), strings.Repeat("n", 5000)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	testbed.Check(t, c.delete(t.Context(), "name"))
}
