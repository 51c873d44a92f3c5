package stream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A network is plain TCP or weft.
type network struct {
	listen func(addr string) (net.Listener, error)
	dial   func(ctx context.Context, addr string) (net.Conn, error)
}

var plainTCP = network{
	func(addr string) (net.Listener, error) { return net.Listen("tcp", addr) },
	func(ctx context.Context, addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", addr)
	},
}

func weftOver(t *testing.T, tr testbed.Transport) network {
	return network{testbed.NewSide(t, tr.Config()).W.ListenConn, testbed.NewSide(t, tr.Config()).W.DialConn}
}

// A scene is a listener and one of its connections.
type scene struct {
	network
	l              net.Listener
	client, server net.Conn
}

func newScene(t *testing.T, n network) scene {
	s := scene{network: n}
	var err error
	s.l, err = n.listen("127.0.0.1:0")
	testbed.Check(t, err)
	s.client, err = n.dial(t.Context(), s.l.Addr().String())
	testbed.Check(t, err)
	s.server, err = s.l.Accept()
	testbed.Check(t, err)
	t.Cleanup(func() {
		s.l.Close()
		s.client.Close()
		s.server.Close()
	})
	return s
}

func second[T any](_ T, err error) error { return err } // of any result

func (s scene) read() error  { return second(s.client.Read(make([]byte, 1))) }
func (s scene) write() error { return second(s.client.Write([]byte{1})) }

// traits lists what programs ask of a network error.
func traits(err error) string {
	op, ok := err.(*net.OpError) //nolint:errorlint // Much code asserts the type.
	if !ok {
		return fmt.Sprintf("%T %[1]v", err)
	}
	_, fromSystem := op.Err.(*os.SyscallError) //nolint:errorlint // And this one too.
	errno, _ := errors.AsType[syscall.Errno](err)
	words := ""
	if errors.Is(err, net.ErrClosed) {
		words = op.Err.Error()
	}
	return fmt.Sprintf("%s %s: system %v, errno %d, timeout %v, deadline %v, canceled %v, words %q", op.Op, op.Net,
		fromSystem, errno, op.Timeout(), errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.Canceled), words)
}

var mishaps = map[string]func(s scene) error{
	"read after close":     func(s scene) error { s.client.Close(); return s.read() },
	"write after close":    func(s scene) error { s.client.Close(); return s.write() },
	"second close":         func(s scene) error { s.client.Close(); return s.client.Close() },
	"deadline after close": func(s scene) error { s.client.Close(); return s.client.SetDeadline(time.Time{}) },
	"accept after close":   func(s scene) error { s.l.Close(); return second(s.l.Accept()) },
	"late read":            func(s scene) error { _ = s.client.SetDeadline(time.Unix(1, 0)); return s.read() },
	"late write":           func(s scene) error { _ = s.client.SetDeadline(time.Unix(1, 0)); return s.write() },
	"read at the end":      func(s scene) error { s.server.Close(); return s.read() },
	"port in use":          func(s scene) error { return second(s.listen(s.l.Addr().String())) },
	"write to a closed peer": func(s scene) (err error) {
		s.server.Close()
		_ = s.read()
		rig.Eventually(testbed.Patience, func() bool { err = s.write(); return err != nil })
		return err
	},
	"read after a reset": func(s scene) error {
		_ = s.server.(interface{ SetLinger(int) error }).SetLinger(0)
		s.server.Close()
		return s.read()
	},
	"nobody listens": func(s scene) error {
		s.l.Close()
		return second(s.dial(context.Background(), s.l.Addr().String()))
	},
	"late dial": func(s scene) error {
		ctx, cancel := context.WithTimeout(context.Background(), -1)
		defer cancel()
		return second(s.dial(ctx, s.l.Addr().String()))
	},
	"canceled dial": func(s scene) error {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		return second(s.dial(ctx, s.l.Addr().String()))
	},
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	rig.NeedLinux(t) // Other systems have other numbers for some of these.
	testbed.ForEach(t, []testbed.Transport{testbed.Shm, testbed.TCP}, func(t *testing.T, tr testbed.Transport) {
		for name, mishap := range mishaps {
			t.Run(name, func(t *testing.T) {
				want, got := mishap(newScene(t, plainTCP)), mishap(newScene(t, weftOver(t, tr)))
				if traits(got) != traits(want) {
					t.Errorf("weft gives %v\n\t%s\nand package net %v\n\t%s", got, traits(got), want, traits(want))
				}
				if errors.Is(got, net.ErrClosed) {
					testbed.Want(t, got, weft.ErrClosed)
				}
			})
		}
	})
}
