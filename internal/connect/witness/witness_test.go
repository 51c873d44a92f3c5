package witness

import (
	"errors"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

// echo answers as it is told, and returns a byte to whoever enters.
type echo Answer

func (e echo) Answer() Answer { return Answer(e) }

func (echo) Enter(conn net.Conn) {
	defer conn.Close()
	_, _ = io.CopyN(conn, conn, 1)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWitness(t *testing.T) {
	rig.CheckLeaks(t)
	var s Set
	s.Add(Name{1}, echo(Present))
	s.Add(Name{2}, echo(Unlisted))
	loopback := netip.MustParseAddr("127.0.0.1")
	port, err := s.Open(loopback)
	must(t, err)
	for name, want := range map[Name]Answer{{1}: Present, {2}: Unlisted, {3}: Unknown} {
		conn, err := net.Dial("tcp", netip.AddrPortFrom(loopback, port).String())
		must(t, err)
		if got, err := Ask(t.Context(), conn, name); got != want || err != nil {
			t.Errorf("name %d got %d, %v", name[0], got, err)
		}
		_ = Enter(conn) // The witness may have closed it.
		_, _ = conn.Write([]byte("x"))
		if back, _ := io.ReadAll(conn); (string(back) == "x") != (want != Unknown) {
			t.Errorf("name %d entered, and got %q", name[0], back)
		}
		conn.Close()
	}
	s.Remove(Name{1})
	if again, err := s.Open(loopback); again != port || err != nil {
		t.Errorf("the port changed from %d to %d: %v", port, again, err)
	}
	s.Remove(Name{2})
	s.Wait()
	if _, err := s.Open(loopback); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a witness for nobody opened: %v", err)
	}
}

// Nothing but a witness's answer may pass for the peer's death.
func FuzzAnswer(f *testing.F) {
	f.Add("weft\x00")
	f.Add("weft\x03")
	f.Add("\x00\x00\x00\x00\x00")
	f.Fuzz(func(t *testing.T, reply string) {
		near, far := net.Pipe()
		defer near.Close()
		go func() {
			defer far.Close()
			_, _ = io.ReadFull(far, make([]byte, len(Name{})))
			_, _ = io.WriteString(far, reply)
		}()
		if answer, err := Ask(t.Context(), near, Name{}); err == nil && (answer > Unlisted || !strings.HasPrefix(reply, magic+string(rune(answer)))) {
			t.Errorf("%q passed for answer %d", reply, answer)
		}
	})
}
