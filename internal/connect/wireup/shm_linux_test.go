package wireup

import (
	"bytes"
	"context"
	"errors"
	"net"
	"testing"
)

// at stands for any socket of this network namespace.
const at = abstractSocket("")

func keyedHandshake(t *testing.T) *handshake {
	h, _ := goldenHandshake(t, true, goldenListener)
	check(t, h.greetListener(nil))
	return h
}

func TestGoldenSocketAndTokens(t *testing.T) {
	h := keyedHandshake(t)
	if got := h.socketName(); got != "weft-20de9a8a4a402f3e7cdfe1a62c193aaa" {
		t.Errorf("the socket is %s", got)
	}
	for label, want := range map[string]string{
		labelDiallerToken:  "d1426b5f67ac31b6a66c87c3cd409f967226c8d853bd34d5cfd4bb3740739bd6",
		labelListenerToken: "90662f5e66f7e7d51cddfb29d7e0818d127d2eb0a198096f47a2976daac98194",
	} {
		if got := h.token(at, label); len(got) != 64 || !bytes.HasPrefix(got, unhex(want)) {
			t.Errorf("%s: got %x", label, got)
		}
	}
}

func TestOnlyTheTokenOpensTheUnixSocket(t *testing.T) {
	h := keyedHandshake(t)
	h.key = []byte(t.TempDir()) // a socket name that no other run has
	ln, err := net.ListenUnix("unixpacket", unixAddr("@"+h.socketName()))
	check(t, err)
	defer ln.Close()
	// Silent, wrong, reflected, and at last the peer.
	var conn *net.UnixConn
	for _, token := range [][]byte{nil, make([]byte, 64), h.token(at, labelDiallerToken), h.token(at, labelListenerToken)} {
		conn, err = net.DialUnix("unixpacket", nil, unixAddr("@"+h.socketName()))
		check(t, err)
		defer conn.Close()
		if token != nil {
			_, err = conn.Write(token)
			check(t, err)
		}
	}
	accepted, err := h.acceptPeer(ln, at)
	check(t, err)
	defer accepted.Close()
	_, err = accepted.Write(h.token(at, labelDiallerToken))
	check(t, err)
	check(t, h.checkToken(conn, at, labelDiallerToken))
	if err := h.checkToken(conn, at, labelDiallerToken); !errors.Is(err, errNoToken) {
		t.Fatalf("with nothing to read: %v", err)
	}
}

func TestDiallerFallsBackWhenItsSocketNameIsTaken(t *testing.T) {
	h := keyedHandshake(t)
	h.key = []byte(t.TempDir())
	ln, err := net.ListenUnix("unixpacket", unixAddr("@"+h.socketName()))
	check(t, err)
	defer ln.Close()
	if link, err := h.trySHM(context.Background(), false); link != nil || !isDeclined(err) {
		t.Fatalf("got %v, %v", link, err)
	}
}

// A peer that was told of a failure would warn of it, and fall back to tcp.
func TestCancelledDialDoesNotDeclineATransport(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	// A script outlives Close, as a connection does for a moment after its context.
	conn := &script{in: bytes.NewReader(nil)}
	h := newNode(t, only(nameSHM, nameTCP)).newHandshake(ctx, conn, true)
	cancel()
	if _, err := h.agree(nil, errors.New("shm: cancelled")); !errors.Is(err, context.Canceled) || conn.out.Len() > 0 {
		t.Fatalf("got %v, and the peer was told %q", err, &conn.out)
	}
}
