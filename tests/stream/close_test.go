package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// counter reads the stream to its end once it is told to, and says how much that was.
var counter = testbed.NewRole("counter", func(p *testbed.Peer) {
	p.Say(p.Hear())
	p.Hear()
	got, err := io.ReadAll(p.E.Conn())
	testbed.Check(p.T, err)
	testbed.CheckPattern(p.T, got, 1)
	p.Say(len(got))
})

func frozenCounter(t *testing.T, tr testbed.Transport) (end, *rig.Child) {
	side, child := counter.Start(t, tr)
	child.Say("ready")
	child.Expect("ready")
	child.Freeze()
	return newEnd(side), child
}

// A Close that waited for the peer's library would fail.
func TestCloseDoesNotWaitForAStoppedPeer(t *testing.T) {
	rig.NeedLinux(t)
	forShmAndTCP(t, func(t *testing.T, tr testbed.Transport) {
		for _, size := range []int{0, 100, 200 << 10} {
			e, child := frozenCounter(t, tr)
			e.write(size, 1)
			testbed.Check(t, e.Close())
			wantOpError(t, e.readError(), "read", net.ErrClosed)
			child.Resume()
			child.Say("count")
			var got int
			if child.Scan(&got); got != size {
				t.Errorf("%d of %d bytes arrived", got, size)
			}
			child.Wait()
		}
	})
}

func TestCloseKeepsToTheWriteDeadline(t *testing.T) {
	rig.NeedLinux(t)
	forShmAndTCP(t, func(t *testing.T, tr testbed.Transport) {
		e, child := frozenCounter(t, tr)
		defer child.Kill()
		testbed.Check(t, e.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		wantOpError(t, e.writeError(beyondWindow), "write", os.ErrDeadlineExceeded)
		// Only a ring is sure to hold all that was reported written.
		testbed.Want(t, e.Close(), nil, os.ErrDeadlineExceeded)
	})
}

func TestHTTPClientGivesUpOnAStoppedServer(t *testing.T) {
	rig.NeedLinux(t)
	forShmAndTCP(t, func(t *testing.T, tr testbed.Transport) {
		e, child := frozenCounter(t, tr)
		defer child.Kill()
		ctx, cancel := context.WithCancel(e.Ctx)
		defer cancel()
		conn := closeWatcher{e.Conn, make(chan error, 1)}
		transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
		trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { time.AfterFunc(10*time.Millisecond, cancel) }}
		req, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), http.MethodGet, "http://localhost/", nil)
		testbed.Check(t, err)
		testbed.Want(t, second(transport.RoundTrip(req)), context.Canceled) //nolint:bodyclose // There is none.
		testbed.Check(t, <-conn.closed)
	})
}

type closeWatcher struct {
	net.Conn
	closed chan error
}

func (w closeWatcher) Close() error {
	err := w.Conn.Close()
	w.closed <- err
	return err
}

// leaver writes, closes its stream and exits, with its worker still open.
var leaver = testbed.NewRole("leaver", func(p *testbed.Peer) {
	e := newEnd(p.Side)
	e.write(p.Int(0), 1)
	testbed.Check(p.T, e.Close())
	os.Exit(0)
})

func TestWriteCloseAndExitLosesNothing(t *testing.T) {
	links := []testbed.Transport{testbed.Shm, testbed.TCP, testbed.TLS}
	testbed.ForEach(t, links, func(t *testing.T, tr testbed.Transport) {
		for _, size := range []int{1, 300 << 10, 5 << 20} {
			side, child := leaver.Start(t, tr, size)
			e := newEnd(side)
			// Bytes that reach a socket after its process has gone draw a reset.
			chatter := make(chan error)
			go func() {
				var err error
				for err == nil {
					err = e.writeError(100)
				}
				chatter <- err
			}()
			e.expect(size, 1)
			e.expectEOF()
			if err := <-chatter; errors.Is(err, os.ErrDeadlineExceeded) {
				t.Error(err)
			}
			child.Wait()
		}
	})
}
