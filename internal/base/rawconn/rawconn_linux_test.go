package rawconn

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
)

// A model is a stream whose later bytes arrive once somebody waits.
type model struct {
	bytes.Buffer
	later string
	end   error
}

func (m *model) Peek(b []byte, wait bool) (int, error) {
	if wait && m.Len() == 0 {
		m.WriteString(m.later)
		m.later, m.end = "", io.EOF
	}
	if m.Len() == 0 {
		return 0, m.end
	}
	return copy(b, m.Bytes()), nil
}

func TestPeekSeesTheStreamsState(t *testing.T) {
	for _, c := range []struct {
		unread       string
		end          error
		n            int
		inner, outer error
	}{
		{"", nil, -1, syscall.EAGAIN, nil},
		{"abc", io.EOF, 1, nil, nil},
		{"", io.EOF, 0, nil, nil},
		{"", syscall.ECONNRESET, 0, nil, syscall.ECONNRESET},
	} {
		m := &model{Buffer: *bytes.NewBufferString(c.unread), end: c.end}
		var n int
		var inner error
		outer := New(m).Read(func(fd uintptr) bool {
			n, _, inner = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
			return true
		})
		if n != c.n || !errors.Is(inner, c.inner) || !errors.Is(outer, c.outer) || m.String() != c.unread {
			t.Errorf("%+v: got %d, %v, %v, and %q is left", c, n, inner, outer, m.String())
		}
	}
}

func TestReadsAndWritesCarryTheStream(t *testing.T) {
	text := strings.Repeat("0123456789abcdefghi", 30_000)
	from, to := &model{later: text[:10_000]}, new(model)
	var got []byte
	for buf, n := make([]byte, 1500), -1; n != 0; got = append(got, buf[:n]...) {
		err := New(from).Read(func(fd uintptr) bool {
			n, _ = syscall.Read(int(fd), buf)
			return n >= 0
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	rest := []byte(text)
	err := New(to).Write(func(fd uintptr) bool {
		n, _ := syscall.Write(int(fd), rest)
		rest = rest[max(n, 0):]
		return len(rest) == 0
	})
	if string(got) != text[:10_000] || to.String() != text || err != nil {
		t.Fatalf("read %d bytes and wrote %d, %v", len(got), to.Len(), err)
	}
}
