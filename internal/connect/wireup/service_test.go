package wireup

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/connect/sniff"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
)

func (n *testNode) wantCount(t *testing.T, key string, want uint64) {
	t.Helper()
	counters := map[string]uint64{}
	if !rig.Eventually(patience, func() bool { n.AddCounters(counters); return counters[key] == want }) {
		t.Fatalf("%s is not %d in %v", key, want, counters)
	}
}

func TestNameWhoseFirstAddressIsSilent(t *testing.T) {
	rig.NeedLinux(t) // for 127.0.0.2
	s := newNode(t, only(nameTCP)).serve(t, nil)
	_, port, _ := net.SplitHostPort(s.Addr().String())
	silent, err := net.Listen("tcp", "127.0.0.2:"+port)
	check(t, err)
	defer silent.Close()
	n := newNode(t, only(nameTCP))
	n.lookup = func(context.Context, string) ([]net.IPAddr, error) {
		return []net.IPAddr{{IP: net.IPv4(127, 0, 0, 2)}, {IP: net.IPv4(127, 0, 0, 3)}, {IP: net.IPv4(127, 0, 0, 1)}}, nil
	}
	n.connect(t, s, "node:"+port)
}

func TestFamiliesTakeTurns(t *testing.T) {
	var ips []net.IPAddr
	for text := range strings.FieldsSeq("::1 ::2 ::3 ::4 1.0.0.1 1.0.0.2") {
		ips = append(ips, net.IPAddr{IP: net.ParseIP(text)})
	}
	if got := fmt.Sprint(alternateFamilies(ips)); got != "[{::1 } {1.0.0.1 } {::2 } {1.0.0.2 } {::3 } {::4 }]" {
		t.Fatal(got)
	}
}

func TestDiallerThatWasDroppedForRoomTriesAgain(t *testing.T) {
	s, n := newNode(t, only(nameTCP)).serve(t, nil), newNode(t, only(nameTCP))
	n.limits.grace = 0
	gate, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer gate.Close()
	go func() {
		for i := range 3 {
			if conn, err := gate.Accept(); err == nil && i < 2 {
				conn.Close()
			} else if err == nil {
				s.serve(conn, func() {})
			}
		}
	}()
	n.connect(t, s, gate.Addr().String())
}

func TestAcceptSecrets(t *testing.T) {
	b := newNode(t, config.Settings{Secret: []byte("new"), AcceptSecrets: [][]byte{[]byte("older"), []byte("old")}})
	s := b.serve(t, nil)
	for _, secret := range []string{"new", "old", "older"} {
		d, l := newNode(t, config.Settings{Secret: []byte(secret)}).connect(t, s, s.DialString())
		exchange(t, d, l)
	}
	wrong := newNode(t, config.Settings{Secret: []byte("\ufeffnew"), AcceptSecrets: [][]byte{[]byte("new")}})
	wantError(t, wrong.dialError(s.DialString()), transport.ErrAuth, "secrets differ", "byte-order mark", "UTF-16")
}

func TestDialWithASecretOfItsOwn(t *testing.T) {
	s := newNode(t, config.Settings{Secret: []byte("theirs")}).serve(t, nil)
	for _, own := range [][]byte{nil, []byte("mine")} {
		n := newNode(t, config.Settings{Secret: own})
		_, link, err := n.Dial(WithSecret(t.Context(), []byte("theirs")), s.DialString(), false)
		check(t, err)
		e := await(t, s.started)
		n.closeLink(link)
		e.node.closeLink(e.link)
		wantError(t, n.dialError(s.DialString()), transport.ErrAuth)
	}
}

func TestFailuresAreCountedByReasonAndLoggedSeldom(t *testing.T) {
	b := newNode(t, config.Settings{Secret: []byte("right"), Transports: []string{nameTCP}})
	s := b.serve(t, nil)
	wrong := newNode(t, config.Settings{Secret: []byte("wrong")})
	for range 20 {
		wantError(t, wrong.dialError(s.Addr().String()), transport.ErrAuth)
	}
	wrong.wantCount(t, "dials_failed", 20)
	b.wantCount(t, `handshakes_failed{reason="secret"}`, 20)

	rawDial(t, s).Close() // a health check
	_, err := io.WriteString(rawDial(t, s), "GET / HTTP/1.1\r\n\r\n")
	check(t, err)
	b.wantCount(t, `handshakes_failed{reason="protocol"}`, 1)
	b.wantCount(t, `handshakes_failed{reason="abandoned"}`, 0)
	if log := b.lines.String(); strings.Count(log, "level=WARN") != 3 || !strings.Contains(log, "reason=secret") {
		t.Fatalf("logged:\n%s", log)
	}

	right := newNode(t, config.Settings{Secret: []byte("right")})
	wantError(t, right.dialError(b.serve(t, func() error { return io.EOF }).DialString()), transport.ErrAuth)
	b.wantCount(t, `handshakes_failed{reason="admit"}`, 1)
	wantError(t, right.dialError(b.serve(t, func() error { return ErrBusy }).DialString()), syscall.ECONNREFUSED, "backlog")
	b.wantCount(t, `handshakes_failed{reason="backlog"}`, 1)
	wantError(t, newNode(t, config.Settings{TLS: &tls.Config{ServerName: "x"}}).dialError(s.DialString()), transport.ErrAuth)
	b.wantCount(t, `handshakes_failed{reason="tls"}`, 1)
}

func TestJudge(t *testing.T) {
	for text, want := range map[string]sniff.Verdict{
		"W": sniff.Undecided, "WEFT\x01": sniff.Undecided, "WEFT\x01\x00": sniff.Ours, string(goldenDialler): sniff.Ours,
		"G": sniff.Other, "WEFTY TEXT": sniff.Other, "WHO": sniff.Other,
		"\x16\x03": sniff.Undecided, "\x16\x03\x01\x00\x09abc": sniff.Undecided, "\x16\x03\x01\x00\x03abc": sniff.Other,
		"\x16\x03\x01\x00\x09a\x06weft/1": sniff.Ours, "\x16\x00\x00\x00\x09": sniff.Other,
	} {
		if got := judge([]byte(text)); got != want {
			t.Errorf("%q gives %d, want %d", text, got, want)
		}
	}
}

// However the network cuts a client's bytes, it is never given to the wrong side
// where all of them would have made it weft's.
func FuzzJudge(f *testing.F) {
	f.Add(goldenDialler)
	f.Add([]byte("\x16\x03\x01\x00\x09a\x06weft/1"))
	f.Fuzz(func(t *testing.T, b []byte) {
		first := sniff.Undecided
		for n := 1; n <= len(b); n++ {
			got := judge(b[:n])
			if first == sniff.Undecided {
				first = got
			} else if got != first {
				t.Fatalf("%q gives %d, and a prefix of it %d", b[:n], got, first)
			}
		}
	})
}

func TestUpgradeNeedsProtectionBeyondLoopback(t *testing.T) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	n := newNode(t, only(nameTCP))
	n.limits.grace = time.Minute
	_, plain, err := n.Upgrade(elsewhere{ln}, nil, nil)
	check(t, err)
	defer plain.Close()
	wantError(t, newNode(t, only(nameTCP)).dialError(ln.Addr().String()), transport.ErrAuth, "beyond loopback")
	n.wantCount(t, `handshakes_failed{reason="address"}`, 1)
}

// elsewhere is a listener whose connections claim a local address beyond loopback.
type elsewhere struct{ net.Listener }

func (l elsewhere) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return elsewhereConn{conn}, err
}

type elsewhereConn struct{ net.Conn }

func (elsewhereConn) LocalAddr() net.Addr { return &net.TCPAddr{IP: net.IPv4(192, 0, 2, 1), Port: 1} }

func TestStalledWelcomeIsOvertaken(t *testing.T) {
	n := newNode(t, only(nameTCP))
	n.limits.overtake = time.Millisecond
	s := n.serve(t, nil)
	_, stalled := s.welcomes.join()
	defer close(stalled)
	dialler, listener := newNode(t, only(nameTCP)).connect(t, s, s.DialString())
	exchange(t, dialler, listener)
}
