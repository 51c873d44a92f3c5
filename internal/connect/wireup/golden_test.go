package wireup

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
)

// Wire version 2, with the secret "golden". The proofs were computed from the
// formulas in docs/wire-format.md with Python's hmac module.
var (
	goldenDialler = unhex(
		"57454654 0200 0200", "01 5100",
		"01 1000", strings.Repeat("d1", 16),
		"02 2000", strings.Repeat("d2", 32),
		"03 0800 00ac23fc06000000",
		"04 0a00 73686d2c72632c746370",
		"05 0000",
		"03 2300 06 2000 0469d7c3cfa29da6514f5f633245d280b25be87f68b909411a3e76f1edc3f267")
	goldenListener = unhex(
		"57454654 0200 0200", "02 4a00",
		"01 1000", strings.Repeat("a1", 16),
		"02 2000", strings.Repeat("a2", 32),
		"03 0800 ffffffffffffffff",
		"04 0300 746370",
		"05 0000",
		"03 2300 06 2000 8e8a3c18597c62072b9120eccae14a5c3a669664bbea092de6ff88f853ebf135")
)

func unhex(parts ...string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(strings.Join(parts, ""), " ", ""))
	if err != nil {
		panic(err)
	}
	return b
}

// goldenHandshake returns one side of the golden handshake, which will read in.
func goldenHandshake(t testing.TB, dialler bool, in []byte) (*handshake, *script) {
	s, id, nonce := config.Settings{Transports: []string{"tcp"}, PeerTimeout: -1}, byte(0xa1), byte(0xa2)
	if dialler {
		s, id, nonce = config.Settings{PeerTimeout: 30 * time.Second}, 0xd1, 0xd2
	}
	s.Secret = []byte("golden")
	conn := &script{in: bytes.NewReader(in)}
	h := newNode(t, s).newHandshake(t.Context(), conn, dialler)
	copy(h.mine.id[:], bytes.Repeat([]byte{id}, 16))
	copy(h.mine.nonce[:], bytes.Repeat([]byte{nonce}, 32))
	return h, conn
}

func TestGoldenGreeting(t *testing.T) {
	const following = "bytes of the link"
	d, fromDialler := goldenHandshake(t, true, append(goldenListener, following...))
	check(t, d.greetListener(nil))
	l, fromListener := goldenHandshake(t, false, goldenDialler)
	check(t, l.greetDialler())
	if !bytes.Equal(fromDialler.out.Bytes(), goldenDialler) || !bytes.Equal(fromListener.out.Bytes(), goldenListener) {
		t.Fatalf("the dialler sent\n%x\nand the listener\n%x", fromDialler.out.Bytes(), fromListener.out.Bytes())
	}
	if fromDialler.in.Len() != len(following) {
		t.Fatal("the handshake read ahead")
	}
	if d.peer.Timeout != -1 || l.peer.Timeout != 30*time.Second || d.peer.ID != l.mine.id || l.peer.ID != d.mine.id {
		t.Fatalf("the peers are %+v and %+v", d.peer, l.peer)
	}
}

func TestGoldenMessages(t *testing.T) {
	for want, m := range map[string]message{
		"04 0000":              {kind: kindBegin},
		"05 0000":              {kind: kindStep},
		"05 0500 06 0200 abcd": message{kind: kindStep}.with(tagData, []byte{0xab, 0xcd}),
		"05 0500 07 0200 6e6f": message{kind: kindStep}.withReason("no"),
		"06 0000":              {kind: kindWelcome},
		"07 0500 07 0200 6e6f": message{kind: kindRefusal}.withReason("no"),
	} {
		if got := m.encode(); !bytes.Equal(got, unhex(want)) {
			t.Errorf("got %x, want %s", got, want)
		}
	}
}

const goldenDialString = "weft/000102030405060708090a0b0c0d0e0f/7000/192.0.2.1,2001:db8::1"

func TestGoldenDialString(t *testing.T) {
	d := dialString{
		id:    [16]byte(unhex("000102030405060708090a0b0c0d0e0f")),
		port:  7000,
		addrs: []netip.Addr{netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("2001:db8::1")},
	}
	later, err := parseDialString(goldenDialString + "/a/later/part")
	if d.String() != goldenDialString || err != nil || later.String() != goldenDialString {
		t.Fatalf("got %v and %v, %v", d, later, err)
	}
}
