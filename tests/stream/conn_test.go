package stream

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
	"github.com/weft-hpc/weft/internal/wire"
)

func TestMain(m *testing.M) { rig.Main(m) }

// beyondWindow is more than a stream takes without a reader.
const beyondWindow = 3 * wire.StreamSpan / 2

// An end is one side of a connection, with its stream.
type end struct {
	testbed.Side
	net.Conn
}

func newEnd(s testbed.Side) end {
	e := end{s, s.E.Conn()}
	testbed.Check(s.T, e.SetDeadline(time.Now().Add(testbed.Patience)))
	return e
}

func pair(t *testing.T, tr testbed.Transport) (end, end) {
	a, b := testbed.Pair(t, tr)
	return newEnd(a), newEnd(b)
}

func (e end) write(size, seed int) {
	e.T.Helper()
	n, err := e.Write(testbed.Pattern(size, seed))
	if testbed.Check(e.T, err); n != size {
		e.T.Fatalf("wrote %d of %d bytes without an error", n, size)
	}
}

func (e end) expect(size, seed int) {
	e.T.Helper()
	buf := make([]byte, size)
	_, err := io.ReadFull(e.Conn, buf)
	testbed.Check(e.T, err)
	testbed.CheckPattern(e.T, buf, seed)
}

func (e end) readError() error {
	_, err := e.Conn.Read(make([]byte, 1))
	return err
}

func (e end) writeError(size int) error {
	_, err := e.Write(testbed.Pattern(size, 0))
	return err
}

func (e end) expectEOF() {
	e.T.Helper()
	if err := e.readError(); err != io.EOF { //nolint:errorlint // It must be bare.
		e.T.Fatalf("got %#v, want a bare io.EOF", err)
	}
}

func (e end) closeWrite() error { return e.Conn.(interface{ CloseWrite() error }).CloseWrite() }

// blocked starts f, and fails the test if f returns at once.
func blocked(t *testing.T, f func() error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- f() }()
	select {
	case err := <-result:
		t.Fatalf("the call returned %v instead of waiting", err)
	case <-time.After(10 * time.Millisecond):
	}
	return result
}

// wantOpError fails the test unless err is what package net would give.
func wantOpError(t *testing.T, err error, op string, cause error) {
	t.Helper()
	opErr, ok := err.(*net.OpError) //nolint:errorlint // Much code asserts the type, so it must be outermost.
	if !ok || opErr.Op != op || opErr.Addr == nil || !errors.Is(err, cause) || errors.Is(err, io.EOF) {
		t.Fatalf("got %#v (%[1]v), want a *net.OpError for %s with %v", err, op, cause)
	}
	if timeout := errors.Is(cause, os.ErrDeadlineExceeded); opErr.Timeout() != timeout || os.IsTimeout(err) != timeout {
		t.Fatalf("%v reports Timeout() as %v", err, opErr.Timeout())
	}
}

func TestConn(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		l, client := listen(t, tr), testbed.NewSide(t, tr.Config())
		nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
			if c1, err = client.W.DialConn(context.Background(), l.Addr().String()); err != nil {
				return nil, nil, nil, err
			}
			if got := weft.EndpointOf(c1.RemoteAddr()).Transport(); got != tr.Link {
				t.Errorf("connected over %s", got)
			}
			c2, err = l.Accept()
			return c1, c2, func() {
				c1.Close()
				c2.Close()
			}, err
		})
	})
}

func TestCloseWrite(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := pair(t, tr)
		a.write(100<<10, 1)
		testbed.Check(t, a.closeWrite())
		if opErr, ok := errors.AsType[*net.OpError](a.writeError(1)); !ok || opErr.Timeout() {
			t.Errorf("a later write gave %v", opErr)
		}
		b.expect(100<<10, 1)
		b.expectEOF()
		b.expectEOF()

		// The other direction stays open, and so do messages.
		b.write(100<<10, 2)
		a.expect(100<<10, 2)
		a.Send(1, testbed.Pattern(8, 3))
		b.Expect(1, 8, 3)
		waiting := blocked(t, a.readError)
		testbed.Check(t, b.closeWrite())
		testbed.Want(t, <-waiting, io.EOF)
		testbed.Check(t, a.Close())
	})
}

func TestCloseDeliversWhatWasWritten(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := pair(t, tr)
		a.write(wire.StreamSpan/2, 1)
		testbed.Check(t, a.Close())
		b.Await(b.E.Done())
		b.expect(wire.StreamSpan/2, 1)
		b.expectEOF()
		wantOpError(t, b.writeError(1), "write", syscall.EPIPE)
		testbed.Check(t, b.Close())
	})
}

func TestClosedConn(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		for name, closer := range map[string]func(end) io.Closer{
			"conn":     func(e end) io.Closer { return e.Conn },
			"endpoint": func(e end) io.Closer { return e.E },
			"worker":   func(e end) io.Closer { return e.W },
		} {
			t.Run(name, func(t *testing.T) {
				a, _ := pair(t, tr)
				reading, writing := blocked(t, a.readError), blocked(t, func() error { return a.writeError(beyondWindow) })
				testbed.Check(t, closer(a).Close())
				wantOpError(t, <-reading, "read", net.ErrClosed)
				wantOpError(t, <-writing, "write", net.ErrClosed)
				wantOpError(t, a.readError(), "read", net.ErrClosed)
				wantOpError(t, a.writeError(1), "write", net.ErrClosed)
				for _, err := range []error{a.Close(), a.closeWrite(), a.SetDeadline(time.Time{}), a.E.Err()} {
					testbed.Want(t, err, net.ErrClosed)
				}
			})
		}
	})
}

func TestLostPeerIsNotEOF(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := pair(t, tr)
		writing := blocked(t, func() error { return b.writeError(beyondWindow) })
		a.write(1000, 1)
		a.Flush()
		a.E.Abort()
		wantOpError(t, <-writing, "write", weft.ErrPeerLost)
		b.expect(1000, 1)
		wantOpError(t, b.readError(), "read", weft.ErrPeerLost)
	})
}

func TestDeadlinesLoseNothing(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := pair(t, tr)
		reading := blocked(t, b.readError)
		testbed.Check(t, b.SetReadDeadline(time.Now()))
		wantOpError(t, <-reading, "read", os.ErrDeadlineExceeded)

		// A write that times out says exactly how much went, so the rest can follow.
		data := testbed.Pattern(beyondWindow, 1)
		var n int
		for n == 0 {
			testbed.Check(t, a.SetWriteDeadline(time.Now().Add(20*time.Millisecond)))
			var err error
			n, err = a.Write(data)
			wantOpError(t, err, "write", os.ErrDeadlineExceeded)
		}
		testbed.Poison(data[:n])
		wantOpError(t, b.readError(), "read", os.ErrDeadlineExceeded) // even with data waiting

		testbed.Check(t, errors.Join(a.SetDeadline(time.Time{}), b.SetDeadline(time.Now().Add(testbed.Patience))))
		rest := blocked(t, func() error {
			_, err := a.Write(data[n:])
			return errors.Join(err, a.closeWrite())
		})
		b.expect(beyondWindow, 1)
		b.expectEOF()
		testbed.Check(t, <-rest)
	})
}

func TestEmptyReadsAndWrites(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		a, b := pair(t, tr)
		a.write(0, 0)
		if n, err := b.Conn.Read(nil); n != 0 || err != nil {
			t.Errorf("an empty read gave %d, %v", n, err)
		}
		// Every call of Conn gives the same stream.
		_, err := a.E.Conn().Write(testbed.Pattern(10, 1))
		testbed.Check(t, err)
		b.expect(10, 1)
	})
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		const writers = 4
		size := tr.Scale(beyondWindow)
		a, b := pair(t, tr)
		var all sync.WaitGroup
		defer all.Wait()
		for seed := range writers {
			all.Go(func() {
				if _, err := a.Write(append([]byte{byte(seed)}, testbed.Pattern(size, seed)...)); err != nil {
					t.Error(err)
				}
			})
		}
		for range writers {
			var seed [1]byte
			_, err := b.Conn.Read(seed[:])
			testbed.Check(t, err)
			b.expect(size, int(seed[0]))
		}
	})
}

func TestSlowReaderHoldsUpNothingElse(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		a, b := pair(t, tr)
		a.write(wire.StreamSpan, 1)
		writing := blocked(t, func() error { return a.writeError(beyondWindow) })

		for _, size := range []int{8, 2 << 20} {
			send := a.E.StartSend(1, weft.Bytes(testbed.Pattern(size, 2)))
			b.Expect(1, size, 2)
			a.Wait(send)
		}
		handled := make(chan struct{})
		b.W.Handle(1, func(*weft.Message) { close(handled) })
		testbed.Check(t, a.E.SendActive(a.Ctx, 1, nil, nil))
		b.Await(handled)
		region := b.Region(testbed.Registered, 1<<20, weft.RemoteAll)
		testbed.Check(t, a.Open(region.Key()).Put(a.Ctx, 0, testbed.Pattern(1<<20, 3)))
		a.Flush()
		testbed.CheckPattern(t, region.Bytes(), 3)
		b.write(1000, 4)
		a.expect(1000, 4)

		if len(writing) > 0 {
			t.Fatalf("the write went past the window: %v", <-writing)
		}
		b.expect(wire.StreamSpan, 1)
		b.expect(beyondWindow, 0)
		testbed.Check(t, <-writing)
	})
}

func TestUnreceivedMessagesDoNotHoldUpTheStream(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr testbed.Transport) {
		tr.MaxBuffered = 64 << 10
		a, b := pair(t, tr)
		data := make([]byte, 1<<10)
		for range 1000 {
			a.E.StartSend(1, weft.Bytes(data))
		}
		writing := blocked(t, func() error { return a.writeError(beyondWindow) })
		b.expect(beyondWindow, 0)
		testbed.Check(t, <-writing)
	})
}

var echo = testbed.NewRole("echo", func(p *testbed.Peer) {
	e := newEnd(p.Side)
	_, err := io.Copy(e.Conn, e.Conn)
	testbed.Check(p.T, err)
	testbed.Check(p.T, e.Close())
})

func TestEchoAcrossProcesses(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		side, child := echo.Start(t, tr)
		e, size := newEnd(side), tr.Scale(16<<20)
		written := make(chan error, 1)
		go func() {
			var err error
			for rest, rng := testbed.Pattern(size, 1), testbed.Rand(1); len(rest) > 0 && err == nil; {
				var n int
				n, err = e.Write(rest[:min(len(rest), testbed.Spread(rng, 2<<20))])
				rest = rest[n:]
			}
			written <- errors.Join(err, e.closeWrite())
		}()
		back := make([]byte, size)
		for rest, rng := back, testbed.Rand(2); len(rest) > 0; {
			n, err := e.Conn.Read(rest[:min(len(rest), testbed.Spread(rng, 2<<20))])
			testbed.Check(t, err)
			rest = rest[n:]
		}
		testbed.CheckPattern(t, back, 1)
		e.expectEOF()
		testbed.Check(t, <-written)
		child.Wait()
	})
}

func TestKilledPeer(t *testing.T) {
	testbed.ForEachAcross(t, func(t *testing.T, tr testbed.Transport) {
		side, child := echo.Start(t, tr)
		e := newEnd(side)
		reading := blocked(t, e.readError)
		child.Kill()
		wantOpError(t, <-reading, "read", weft.ErrPeerLost)
	})
}
