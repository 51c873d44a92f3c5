package wireup

import (
	"io"
	"slices"
	"testing"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
)

// Between hosts the listener only declines shm, which should not cost a round trip.
func TestFirstStepGoesWithTheProof(t *testing.T) {
	theirs := hello{timeout: -1, transports: []string{nameSHM, nameTCP}, secret: true}
	h, conn := goldenHandshake(t, true, slices.Concat(spoken.preamble(), theirs.message(kindListenerHello).encode()))
	h.sole = true
	wantError(t, h.greetListener(nil), transport.ErrPeerLost) // No proof comes.
	conn.out.Next(preambleLen)
	for _, want := range []kind{kindDiallerHello, kindProof, kindBegin, kindStep} {
		if m, _, err := readMessage(&conn.out); err != nil || m.kind != want {
			t.Fatalf("got message %d, %v, want %d", m.kind, err, want)
		}
	}
	h.close()
	ln, err := rawfd.ListenPackets("@" + h.socketName())
	check(t, err)
	ln.Close()
}

// The listener reads ahead, and must not drop the frames of a dialler that is too early.
func TestFramesBeforeTheWelcomeAreRefused(t *testing.T) {
	n := newNode(t, config.Settings{Transports: []string{nameTCP}})
	s := n.serve(t, nil)
	conn, mine := rawDial(t, s), hello{timeout: -1, transports: []string{nameTCP}}
	_, err := conn.Write(slices.Concat(spoken.preamble(), mine.message(kindDiallerHello).encode(), message{kind: kindBegin}.encode(), []byte("a frame")))
	check(t, err)
	if e := await(t, s.started); e.link != nil {
		n.closeLink(e.link)
		t.Error("the listener made a link")
	}
	_, _ = io.Copy(io.Discard, conn) // It ends when the listener hangs up.
}
