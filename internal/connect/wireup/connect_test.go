package wireup

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
)

func forEachLocal(t *testing.T, f func(t *testing.T, name string)) {
	for _, name := range []string{nameSHM, nameTCP} {
		if name == nameTCP || runtime.GOOS == "linux" {
			t.Run(name, func(t *testing.T) {
				rig.CheckLeaks(t)
				f(t, name)
			})
		}
	}
}

func TestConnect(t *testing.T) {
	forEachLocal(t, func(t *testing.T, name string) {
		a, b := newNode(t, config.Settings{PeerTimeout: time.Minute}), newNode(t, only(name))
		s := b.serve(t, nil)
		d, l := a.connect(t, s, s.DialString()+"\n")
		if d.peer.ID != b.ID() || l.peer.ID != a.ID() || d.peer.Transport != name || l.link.Caps().Name != name ||
			l.peer.Timeout != time.Minute || d.peer.Local.String() != l.peer.Remote.String() {
			t.Fatalf("the peers are %+v and %+v", d.peer, l.peer)
		}
		exchange(t, d, l)
		d, l = b.connect(t, s, s.Addr().String())
		exchange(t, d, l)
	})
}

func TestAdmitRefuses(t *testing.T) {
	forEachLocal(t, func(t *testing.T, name string) {
		s := newNode(t, only(name)).serve(t, func() error { return errors.New("private") })
		err := newNode(t, only(name)).dialError(s.Addr().String())
		if wantError(t, err, transport.ErrAuth, "did not admit"); strings.Contains(err.Error(), "private") {
			t.Fatalf("the dialler learned admit's reason: %v", err)
		}
	})
}

func TestCloseLeavesAdmitBehind(t *testing.T) {
	forEachLocal(t, func(t *testing.T, name string) {
		entered, release, dialled := make(chan bool), make(chan bool), make(chan error)
		a, b := newNode(t, only(name)), newNode(t, only(name))
		s := b.serve(t, func() error {
			entered <- true
			<-release
			return nil
		})
		go func() { dialled <- a.dialError(s.Addr().String()) }()
		await(t, entered)
		b.Close()
		wantError(t, await(t, dialled), transport.ErrPeerLost)
		close(release)
		if await(t, s.started).link != nil {
			t.Fatal("a closed node started a link")
		}
		_, err := b.Listen("127.0.0.1:0", nil, nil)
		wantError(t, err, transport.ErrClosed)
		wantError(t, b.dialError(s.Addr().String()), transport.ErrClosed)
	})
}

// However a dial is cut short, each admission is started once, a dial that
// succeeded has a link at the listener, and nothing leaks.
func TestDialsCutShort(t *testing.T) {
	forEachLocal(t, func(t *testing.T, name string) {
		a, b := newNode(t, only(name)), newNode(t, only(name))
		for round := range 200 {
			s := b.serve(t, nil)
			ctx, cancel := context.WithCancel(t.Context())
			cut := cancel
			if round%2 == 0 {
				cut = func() { s.Close() }
			}
			timer := time.AfterFunc(time.Duration(round*round)*30*time.Nanosecond, cut)
			_, link, err := a.Dial(ctx, s.DialString(), false)
			timer.Stop()
			cancel()
			a.closeLink(link)
			if err == nil {
				e := await(t, s.started)
				if b.closeLink(e.link); e.link == nil {
					t.Fatal("the dial succeeded and start got no link")
				}
				s.admits.Add(-1)
			}
			s.Close()
			t.Cleanup(func() {
				b.Close()
				for range s.admits.Load() {
					b.closeLink(await(t, s.started).link)
				}
				if len(s.started) > 0 {
					t.Error("start was called more often than admit")
				}
			})
		}
	})
}

func TestOnlyTheWinnerIsAdmitted(t *testing.T) {
	rig.CheckLeaks(t)
	a, b := newNode(t, only(nameTCP)), newNode(t, only(nameTCP))
	s, stranger := b.serve(t, nil), newNode(t, only(nameTCP)).serve(t, nil)
	// This listener passes connections on only once it has three, so that they tie.
	gate, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer gate.Close()
	var served sync.WaitGroup
	served.Go(func() {
		var conns []net.Conn
		for conn, err := gate.Accept(); err == nil; conn, err = gate.Accept() {
			if conns = append(conns, conn); len(conns) == 3 {
				break
			}
		}
		for _, conn := range conns {
			served.Go(func() { s.serve(conn, func() {}) })
		}
	})
	targets := append([]string{stranger.Addr().String()}, slices.Repeat([]string{gate.Addr().String()}, 3)...)
	h, err := a.race(t.Context(), route{targets: targets, stagger: dialStringStagger, id: &b.id})
	check(t, err)
	defer h.close()
	check(t, h.send(message{kind: kindBegin}))
	served.Wait()
	b.closeLink(await(t, s.started).link)
	if s.admits.Load() != 1 || stranger.admits.Load() != 0 {
		t.Fatalf("admitted %d times, and %d times by the stranger", s.admits.Load(), stranger.admits.Load())
	}
}

func TestDialEnds(t *testing.T) {
	rig.CheckLeaks(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	addr := silent.Addr().String()

	impatient := newNode(t, config.Settings{PeerTimeout: 20 * time.Millisecond})
	impatient.limits.dial = 0
	wantError(t, impatient.dialError(addr), transport.ErrPeerLost, "20ms")

	n := newNode(t, config.Settings{PeerTimeout: -1})
	n.limits.dial = 0
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, _, err = n.Dial(ctx, addr, false)
	wantError(t, err, context.DeadlineExceeded)

	time.AfterFunc(20*time.Millisecond, n.Close)
	wantError(t, n.dialError(addr), transport.ErrClosed)
}

func wantDropped(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(conn); errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the listener keeps the connection")
	}
}

func TestSlowConnectionsExpire(t *testing.T) {
	n := newNode(t, only(nameTCP))
	n.limits.greet, n.limits.negotiate = 50*time.Millisecond, 50*time.Millisecond
	s := n.serve(t, nil)
	wantDropped(t, rawDial(t, s))

	// Progress does not extend the limit.
	slow := rawDial(t, s)
	for i, b := range append(spoken.preamble(), appendItem(nil, uint8(kindDiallerHello), make([]byte, 2000))...) {
		if _, err := slow.Write([]byte{b}); err != nil {
			break
		}
		if time.Sleep(10 * time.Millisecond); i == 2000 {
			t.Fatal("the listener keeps a trickling connection")
		}
	}

	h := newNode(t, only(nameTCP)).newHandshake(t.Context(), rawDial(t, s), true)
	_ = h.greetListener(nil) // on a busy host, the first limit may strike
	wantDropped(t, h.raw)
}

func TestStrangersMakeRoom(t *testing.T) {
	n := newNode(t, only(nameTCP))
	n.limits.strangers, n.limits.greet = 4, time.Hour
	s := n.serve(t, nil)
	var silent []net.Conn
	for range 6 {
		silent = append(silent, rawDial(t, s))
	}
	newNode(t, only(nameTCP)).connect(t, s, s.Addr().String())
	for _, conn := range silent[:3] {
		wantDropped(t, conn)
	}
}

func TestLaterReleasesConnect(t *testing.T) {
	s := newNode(t, only(nameTCP)).serve(t, nil)
	h := newNode(t, only(nameTCP)).newHandshake(t.Context(), rawDial(t, s), true)
	h.mine.transports = []string{"quic", nameTCP}
	unknown := appendItem(nil, 200, []byte("optional"))
	fields := slices.Concat(unknown, h.mine.message(kindDiallerHello).encode()[headLen:])
	check(t, h.write(appendItem(appendItem(versions{1, 9}.preamble(), uint8(kindDiallerHello), fields), uint8(kindBegin), unknown)))
	e := await(t, s.started)
	if e.node.closeLink(e.link); e.link == nil {
		t.Fatal("no link")
	}
}

func TestPeerTextIsMadePrintable(t *testing.T) {
	refusal := message{kind: kindRefusal}.withReason("a\x1b[2J\nb").encode()
	h, _ := goldenHandshake(t, true, append(spoken.preamble(), refusal...))
	wantError(t, h.greetListener(nil), transport.ErrAuth, "a?[2J?b")
}
