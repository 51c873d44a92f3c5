package stream

import (
	"errors"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// stalledWriter writes over a path that stands still, says how much went, and exits as soon as any Close returns.
var stalledWriter = testbed.NewBareRole("stalled writer", func(p *testbed.Peer) {
	conn, err := p.W.DialConn(p.Ctx, p.Hear())
	testbed.Check(p.T, err)
	testbed.Check(p.T, second(conn.Read(make([]byte, 1))))
	p.Say("connected")
	p.Hear()
	testbed.Check(p.T, conn.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
	n, err := conn.Write(make([]byte, beyondWindow))
	testbed.Want(p.T, err, os.ErrDeadlineExceeded)
	testbed.Check(p.T, conn.SetWriteDeadline(time.Time{}))
	p.Say(n)
	var closers sync.WaitGroup
	for range p.Int(0) {
		closers.Go(func() {
			if err := conn.Close(); !errors.Is(err, net.ErrClosed) {
				testbed.Check(p.T, err)
			}
			os.Exit(0)
		})
	}
	closers.Wait()
})

// stallingRelay passes one connection on to addr. While stall is held, nothing passes towards addr.
func stallingRelay(t *testing.T, addr string, stall *sync.Mutex) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Check(t, err)
	t.Cleanup(func() { _ = l.Close() }) // It is only listening.
	go func() {
		in, err := l.Accept()
		if err != nil {
			return
		}
		defer in.Close()
		out, err := net.Dial("tcp", addr)
		if err != nil {
			return
		}
		defer out.Close()
		// The wrappers keep package net from splicing, whose pipes would look like leaks.
		go func() { _, _ = io.Copy(struct{ io.Writer }{in}, struct{ io.Reader }{out}) }()
		for buf := make([]byte, 32<<10); err == nil; {
			var n int
			n, err = in.Read(buf)
			stall.Lock()
			_, _ = out.Write(buf[:n]) // The reader counts what arrives.
			stall.Unlock()
		}
	}()
	return l.Addr().String()
}

func TestWhatATimedOutWriteReportsArrives(t *testing.T) {
	rig.NeedLinux(t)
	testbed.ForEach(t, []testbed.Transport{testbed.TCP, testbed.TLS}, func(t *testing.T, tr testbed.Transport) {
		for _, c := range []struct {
			closers   int
			reconnect bool
		}{{1, false}, {2, false}, {1, true}} {
			var stall sync.Mutex
			cfg, options := tr.Config(), testbed.Args(c.closers)
			cfg.Reconnect, options.Env = c.reconnect, []string{"WEFT_RECONNECT=" + strconv.FormatBool(c.reconnect)}
			server := testbed.ListenWith(t, tr, cfg)
			writer := stalledWriter.Launch(t, tr, "", options)
			writer.Say(stallingRelay(t, server.L.Addr().String(), &stall))
			reader := server.Accept().E.Conn()
			testbed.Check(t, second(reader.Write([]byte{1})))
			writer.Expect("connected")
			stall.Lock()
			writer.Say("write")
			var written int64
			writer.Scan(&written)
			time.Sleep(50 * time.Millisecond)
			_, _ = reader.Write([]byte{1}) // Bytes that reach a socket after its process has gone draw a reset.
			time.Sleep(10 * time.Millisecond)
			stall.Unlock()
			if got, _ := io.Copy(io.Discard, reader); got != written {
				t.Errorf("%+v: %d of %d bytes arrived", c, got, written)
			}
			writer.Wait()
		}
	})
}
