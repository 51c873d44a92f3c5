package rawfd

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T, addr string) net.Listener {
	t.Helper()
	at, err := net.ResolveTCPAddr("tcp", addr)
	must(t, err)
	plain, err := net.ListenTCP("tcp", at)
	if err != nil && at.IP.To4() == nil {
		t.Skip("no IPv6:", err)
	}
	must(t, err)
	ln, err := Listener(plain)
	must(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

func pair(t *testing.T, addr string) (a, b net.Conn) {
	t.Helper()
	ln := listen(t, addr)
	a, err := Dial(t.Context(), ln.Addr().String())
	must(t, err)
	t.Cleanup(func() { a.Close() })
	b, err = ln.Accept()
	must(t, err)
	t.Cleanup(func() { b.Close() })
	AllowSpin(a)
	return a, b
}

func TestEndsNameEachOther(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:0", "[::1]:0"} {
		t.Run(addr, func(t *testing.T) {
			a, b := pair(t, addr)
			if a.LocalAddr().String() != b.RemoteAddr().String() || b.LocalAddr().String() != a.RemoteAddr().String() {
				t.Errorf("%v to %v, but %v from %v", a.LocalAddr(), a.RemoteAddr(), b.LocalAddr(), b.RemoteAddr())
			}
		})
	}
}

func TestWriteLongerThanTheBuffers(t *testing.T) {
	rig.CheckLeaks(t)
	a, b := pair(t, "127.0.0.1:0")
	sent, written := bytes.Repeat([]byte("0123456"), 2<<20), make(chan error)
	go func() {
		_, err := a.Write(sent)
		written <- errors.Join(err, a.(TCPConn).CloseWrite())
	}()
	got, err := io.ReadAll(b)
	must(t, errors.Join(err, <-written))
	if !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes that differ from the %d sent", len(got), len(sent))
	}
}

// The delays end a read before it begins, while it spins and while it sleeps.
func TestReadEnds(t *testing.T) {
	rig.CheckLeaks(t)
	for _, delay := range []time.Duration{0, 50 * time.Microsecond, 10 * time.Millisecond} {
		for want, end := range map[error]func(net.Conn){
			net.ErrClosed:          func(c net.Conn) { c.Close() },
			os.ErrDeadlineExceeded: func(c net.Conn) { _ = c.SetDeadline(time.Now().Add(delay)) },
		} {
			a, _ := pair(t, "127.0.0.1:0")
			time.AfterFunc(delay, func() { end(a) })
			if _, err := a.Read(make([]byte, 1)); !errors.Is(err, want) {
				t.Errorf("after %v: got %v, want %v", delay, err, want)
			}
		}
	}
}

func TestDetachedDescriptorOutlivesItsSocket(t *testing.T) {
	rig.CheckLeaks(t)
	for _, slept := range []bool{false, true} {
		a, b := pair(t, "127.0.0.1:0")
		if slept {
			_, err := a.(*Socket).enterNetpoller()
			must(t, err)
		}
		fd, err := Detach(a.(*Socket))
		must(t, err)
		if err := a.Close(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("closing after Detach: %v", err)
		}
		_, err = unix.Write(fd, []byte("x"))
		must(t, errors.Join(err, Close(fd)))
		if got, err := io.ReadAll(b); string(got) != "x" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
	}
}

func TestDialFails(t *testing.T) {
	rig.CheckLeaks(t)
	ln := listen(t, "127.0.0.1:0")
	// A listener whose backlog is full leaves further diallers unanswered.
	must(t, unix.Listen(ln.(listener).s.fd, 0))
	first, err := Dial(t.Context(), ln.Addr().String())
	must(t, err)
	defer first.Close()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := Dial(ctx, ln.Addr().String()); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("unanswered: %v", err)
	}
	must(t, ln.Close())
	if _, err := Dial(t.Context(), ln.Addr().String()); !errors.Is(err, unix.ECONNREFUSED) {
		t.Errorf("closed: %v", err)
	}
}
