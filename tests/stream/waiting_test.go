package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// The ways to come by a listener whose connections are streams.
var streamListeners = map[string]func(*weft.Worker) (net.Listener, error){
	"ListenConn": func(w *weft.Worker) (net.Listener, error) { return w.ListenConn("127.0.0.1:0") },
	"Upgrade": func(w *weft.Worker) (net.Listener, error) {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		return w.Upgrade(l), nil
	},
}

func forEachStreamListener(t *testing.T, tr testbed.Transport, f func(*testing.T, testbed.Side, net.Listener)) {
	for name, listen := range streamListeners {
		t.Run(name, func(t *testing.T) {
			server := testbed.NewSide(t, tr.Config())
			l, err := listen(server.W)
			testbed.Check(t, err)
			defer l.Close()
			f(t, server, l)
		})
	}
}

// An endpointListener accepts the streams of a listener from Listen.
type endpointListener struct{ *testbed.Server }

func (l endpointListener) Accept() (net.Conn, error) { return l.Server.Accept().E.Conn(), nil }
func (l endpointListener) Addr() net.Addr            { return l.L.Addr() }
func (l endpointListener) Close() error              { return l.L.Close() }

// The diallers connect while the backlog is empty, and only then write.
func TestWritersThatWaitForAcceptAreBounded(t *testing.T) {
	const limit, diallers, size = 1 << 20, 8, 1 << 20
	check := func(t *testing.T, tr testbed.Transport, l net.Listener) {
		client := testbed.NewSide(t, tr.Config())
		conns, written := make([]net.Conn, diallers), make([]int, diallers)
		for i := range conns {
			var err error
			conns[i], err = client.W.DialConn(client.Ctx, l.Addr().String())
			testbed.Check(t, err)
		}
		var all sync.WaitGroup
		data, total := testbed.Pattern(size, 1), 0
		for i, c := range conns {
			all.Go(func() {
				err := c.SetWriteDeadline(time.Now().Add(50 * time.Millisecond))
				if err == nil {
					written[i], err = c.Write(data)
				}
				if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
					t.Error(err)
				}
			})
		}
		all.Wait()
		for i, c := range conns {
			total += written[i]
			all.Go(func() {
				err := c.SetWriteDeadline(time.Time{})
				if err == nil {
					_, err = c.Write(data[written[i]:])
				}
				if err = errors.Join(err, c.Close()); err != nil {
					t.Error(err)
				}
			})
		}
		// Upgrade has accepted one already, and the last to get room may go beyond the limit.
		if total > limit+2*size {
			t.Errorf("the listener took %d bytes, with a limit of %d", total, limit)
		}
		for range conns {
			e := accept(t, l)
			e.expect(size, 1)
			e.expectEOF()
		}
		all.Wait()
	}
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		tr.MaxBuffered = limit
		forEachStreamListener(t, tr, func(t *testing.T, _ testbed.Side, l net.Listener) { check(t, tr, l) })
		t.Run("Listen", func(t *testing.T) { check(t, tr, endpointListener{testbed.Listen(t, tr)}) })
	})
}

func TestWholeWindowIsWrittenBeforeAcceptWhileThereIsRoom(t *testing.T) {
	forShmAndTCP(t, func(t *testing.T, tr testbed.Transport) {
		l, client := listen(t, tr), testbed.NewSide(t, tr.Config())
		for _, piece := range []int{1 << 20, 1 << 10} {
			c, err := client.W.DialConn(client.Ctx, l.Addr().String())
			testbed.Check(t, err)
			testbed.Check(t, c.SetDeadline(time.Now().Add(testbed.Patience)))
			for data := testbed.Pattern(1<<20, 1); len(data) > 0; data = data[piece:] {
				testbed.Check(t, second(c.Write(data[:piece])))
			}
			testbed.Check(t, c.Close())
			accept(t, l).expect(1<<20, 1)
		}
	})
}

// A handler finds the endpoint, and reads more than the backlog would have room for.
func TestStreamIsReadWithoutAccept(t *testing.T) {
	const size = 3 << 20
	tr := testbed.TCP
	tr.MaxBuffered = 1 << 20
	server, client := testbed.Listen(t, tr), testbed.NewSide(t, tr.Config())
	found := make(chan *weft.Endpoint, 1)
	server.W.Handle(1, func(m *weft.Message) { found <- m.From })
	dial := func() *weft.Endpoint {
		e, err := client.W.Dial(client.Ctx, server.L.DialString())
		testbed.Check(t, err)
		return e
	}
	hog, e := dial(), dial()
	end{client, hog.Conn()}.write(1<<20, 2)
	testbed.Check(t, e.SendActive(client.Ctx, 1, nil, nil))
	writing := blocked(t, func() error { return second(e.Conn().Write(testbed.Pattern(size, 1))) })
	end{client, (<-found).Conn()}.expect(size, 1)
	testbed.Check(t, <-writing)
}

func TestClientThatOnlyCallsIsNotTimedOut(t *testing.T) {
	const timeout = 20 * time.Millisecond
	forShmAndTCP(t, func(t *testing.T, tr testbed.Transport) {
		forEachStreamListener(t, tr, func(t *testing.T, server testbed.Side, l net.Listener) {
			server.W.Handle(1, func(m *weft.Message) { _ = m.Reply(server.Ctx, []byte("answer")) })
			site := &http.Server{ReadHeaderTimeout: timeout}
			go func() { _ = site.Serve(l) }()
			defer site.Close()

			client := testbed.NewSide(t, tr.Config())
			e, err := client.W.Dial(client.Ctx, l.Addr().String())
			testbed.Check(t, err)
			// A silent stream that came later has been timed out.
			c, err := client.W.DialConn(client.Ctx, l.Addr().String())
			testbed.Check(t, err)
			testbed.Check(t, second(io.ReadAll(c)))
			time.Sleep(timeout)

			testbed.Check(t, second(e.Call(client.Ctx, 1, nil, nil, make([]byte, 10))))
			// Its stream reaches the server once it is wanted.
			testbed.Check(t, second(io.ReadAll(e.Conn())))
		})
	})
}

func TestClientsThatOnlyCalledAreForgotten(t *testing.T) {
	tr := testbed.TCP
	tr.MaxBuffered = 1 << 20
	forEachStreamListener(t, tr, func(t *testing.T, server testbed.Side, l net.Listener) {
		server.W.Handle(1, func(m *weft.Message) { _ = m.Reply(server.Ctx, nil) })
		client := testbed.NewSide(t, tr.Config())
		for range 300 {
			e, err := client.W.Dial(client.Ctx, l.Addr().String())
			testbed.Check(t, err)
			testbed.Check(t, second(e.Call(client.Ctx, 1, nil, nil, nil)))
			testbed.Check(t, e.Close())
		}
		testbed.Check(t, drop(client, l.Addr().String(), 10, 2))
		accept(t, l).expect(10, 2)
	})
}

// The server closes its listener when Shutdown makes Accept fail.
func TestShutdownSparesCallersOfAStreamListener(t *testing.T) {
	forEachStreamListener(t, testbed.TCP, func(t *testing.T, server testbed.Side, l net.Listener) {
		served, kept := make(chan error), make(chan *weft.Message)
		go func() { served <- new(http.Server).Serve(l) }()
		server.W.Handle(1, func(m *weft.Message) { kept <- m.Keep() })
		client := testbed.NewSide(t, testbed.TCP.Config())
		busy, err := client.W.Dial(client.Ctx, l.Addr().String())
		testbed.Check(t, err)
		idle, err := client.W.Dial(client.Ctx, l.Addr().String())
		testbed.Check(t, err)
		testbed.Check(t, idle.Flush(client.Ctx))
		call := busy.StartCall(1, nil, weft.Bytes(nil), weft.Bytes(nil))
		m := <-kept

		shut := make(chan error)
		go func() { shut <- server.W.Shutdown(server.Ctx) }()
		testbed.Want(t, <-served, net.ErrClosed)
		testbed.Check(t, m.Reply(server.Ctx, nil))
		client.Wait(call)
		testbed.Check(t, <-shut)
		client.Await(idle.Done())
		testbed.Want(t, idle.Err(), io.EOF)
	})
}

func TestEveryCloseOfAListenerWaitsForTheResets(t *testing.T) {
	const diallers, closers = 60, 4
	rig.CheckLeaks(t)
	for name, listen := range streamListeners {
		var (
			mu      sync.Mutex
			waiting []*weft.Endpoint
		)
		cfg := testbed.TCP.Config()
		client := testbed.NewSide(t, cfg)
		cfg.Admit = func(e *weft.Endpoint) (any, error) {
			mu.Lock()
			defer mu.Unlock()
			waiting = append(waiting, e)
			return e, nil
		}
		l, err := listen(testbed.NewSide(t, cfg).W)
		testbed.Check(t, err)
		for range diallers {
			e, err := client.W.Dial(context.Background(), l.Addr().String())
			testbed.Check(t, err)
			end{client, e.Conn()}.write(10, 1)
			testbed.Check(t, e.Flush(client.Ctx))
		}
		var all sync.WaitGroup
		for range closers {
			all.Go(func() {
				_ = l.Close() // All but one fail.
				mu.Lock()
				defer mu.Unlock()
				for _, e := range waiting {
					select {
					case <-e.Done():
					default:
						t.Errorf("%s: Close returned before a connection that waited was reset", name)
						return
					}
				}
			})
		}
		all.Wait()
	}
}
