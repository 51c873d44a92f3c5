package sniff

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// byEnding waits for a full stop, which is ours, or a question mark.
func byEnding(prefix []byte) Verdict {
	switch {
	case bytes.Contains(prefix, []byte(".")):
		return Ours
	case bytes.Contains(prefix, []byte("?")):
		return Other
	}
	return Undecided
}

// opaque hides that its connections are sockets.
type opaque struct{ net.Listener }

func (l opaque) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return struct{ net.Conn }{conn}, err
}

func forEachKind(t *testing.T, patience time.Duration, f func(t *testing.T, client net.Conn, ours, other net.Listener)) {
	for _, kind := range []string{"socket", "opaque"} {
		t.Run(kind, func(t *testing.T) {
			rig.CheckLeaks(t)
			l, err := net.Listen("tcp", "127.0.0.1:0")
			check(t, err)
			if kind == "opaque" {
				l = opaque{l}
			}
			ours, other := Split(l, Rule{byEnding, patience, 4})
			defer other.Close()
			client, err := net.Dial("tcp", l.Addr().String())
			check(t, err)
			defer client.Close()
			f(t, client, ours, other)
		})
	}
}

func TestNothingIsConsumed(t *testing.T) {
	long := strings.Repeat("x", 3000)
	for _, parts := range [][]string{{"a."}, {"a?"}, {"a", "b", "."}, {long, long + "."}, {strings.Repeat(long, 10) + "?"}} {
		forEachKind(t, time.Minute, func(t *testing.T, client net.Conn, ours, other net.Listener) {
			for _, part := range parts {
				_, err := io.WriteString(client, part)
				check(t, err)
				time.Sleep(time.Millisecond)
			}
			client.Close()
			want, from := strings.Join(parts, ""), other
			if strings.HasSuffix(want, ".") {
				from = ours
			}
			conn, err := from.Accept()
			check(t, err)
			defer conn.Close()
			if got, err := io.ReadAll(conn); string(got) != want || err != nil {
				t.Fatalf("got %d bytes of %d, %v", len(got), len(want), err)
			}
		})
	}
}

func TestSilentClientIsOther(t *testing.T) {
	forEachKind(t, time.Millisecond, func(t *testing.T, client net.Conn, _, other net.Listener) {
		conn, err := other.Accept()
		check(t, err)
		defer conn.Close()
		check(t, conn.SetReadDeadline(time.Now().Add(time.Millisecond)))
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
		check(t, conn.SetReadDeadline(time.Time{}))
		_, err = io.WriteString(client, "late?")
		check(t, errors.Join(err, client.Close()))
		if got, err := io.ReadAll(conn); string(got) != "late?" || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestLateClientIsTakenBack(t *testing.T) {
	forEachKind(t, time.Millisecond, func(t *testing.T, client net.Conn, ours, other net.Listener) {
		given, err := other.Accept()
		check(t, err)
		_, err = io.WriteString(client, "late.")
		check(t, err)
		if n, err := given.Read(make([]byte, 10)); n > 0 || !errors.Is(err, net.ErrClosed) {
			t.Fatalf("the other side read %d bytes, %v", n, err)
		}
		given.Close()
		conn, err := ours.Accept()
		check(t, err)
		defer conn.Close()
		_, err = io.WriteString(client, "more")
		check(t, errors.Join(err, client.Close()))
		if got, err := io.ReadAll(conn); string(got) != "late.more" || err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
	})
}

func TestCloseEndsWhatWaits(t *testing.T) {
	forEachKind(t, time.Minute, func(t *testing.T, client net.Conn, ours, other net.Listener) {
		time.Sleep(5 * time.Millisecond)
		check(t, ours.Close())
		_, err := other.Accept()
		if !errors.Is(err, net.ErrClosed) || !errors.Is(other.Close(), net.ErrClosed) {
			t.Fatal(err)
		}
		check(t, client.SetDeadline(time.Now().Add(30*time.Second)))
		if _, err := io.ReadAll(client); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the connection stays open")
		}
	})
}
