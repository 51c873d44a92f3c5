package wireup

import (
	"bytes"
	"context"
	"errors"
	"testing"

	"github.com/weft-hpc/weft/internal/transport/rawfd"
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
	if got := h.socketName(); got != "weft-d208e009b99eab64fd3f3ef1f86fe0c9" {
		t.Errorf("the socket is %s", got)
	}
	for label, want := range map[string]string{
		labelDiallerToken:  "dd60fa6dc5c626c26924c64d47ea8a663d212319f79357599168f5e1757029d1",
		labelListenerToken: "dd688b4269c9db4e2703bf7e0075f2de024f90dbfc73f3dc11f145984dc30285",
	} {
		if got := h.token(at, label); len(got) != 64 || !bytes.HasPrefix(got, unhex(want)) {
			t.Errorf("%s: got %x", label, got)
		}
	}
}

func TestOnlyTheTokenOpensTheUnixSocket(t *testing.T) {
	h := keyedHandshake(t)
	h.key = []byte(t.TempDir()) // a socket name that no other run has
	ln, err := rawfd.ListenPackets("@" + h.socketName())
	check(t, err)
	defer ln.Close()
	// Silent, wrong, reflected, and at last the peer.
	var conn *rawfd.Socket
	for _, token := range [][]byte{nil, make([]byte, 64), h.token(at, labelDiallerToken), h.token(at, labelListenerToken)} {
		conn, err = rawfd.DialPackets("@" + h.socketName())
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
	ln, err := rawfd.ListenPackets("@" + h.socketName())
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
