package connect

import (
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

const secret = "correct-horse-battery-staple"

func tcpWithSecret() weft.Config {
	return weft.Config{Transports: []string{"tcp"}, Secret: []byte(secret)}
}

// newGuardedServer also returns a check that the server has served nobody since the last check.
func newGuardedServer(t *testing.T, cfg weft.Config) (server *node, wantUnserved func()) {
	var admits atomic.Int32
	cfg.Admit = func(*weft.Endpoint) (any, error) {
		admits.Add(1)
		return nil, nil
	}
	server = newServer(t, cfg)
	return server, func() {
		t.Helper()
		if server.wantNobody(); admits.Swap(0) != 0 {
			t.Fatal("Admit was called")
		}
	}
}

func TestSecret(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		with := func(secret string) weft.Config {
			tr.Secret = secret
			return tr.Config()
		}
		server, wantUnserved := newGuardedServer(t, with(secret))
		for wrong, phrase := range map[string]string{
			"another":       "secrets differ",
			secret + "\x00": "secrets differ",
			"":              "the dialler has none",
		} {
			client := newNode(t, with(wrong))
			wantError(t, client.dialError(server.addr()), weft.ErrAuth, phrase, server.addr())
			wantError(t, client.dialError(server.l.DialString()), weft.ErrAuth, phrase)
			wantLog(t, server.log.String, "handshake failed", phrase)
		}
		wantUnserved()

		client := newNode(t, with(secret))
		client.connect(server, server.addr())

		open, wantUnserved := newGuardedServer(t, with(""))
		wantError(t, client.dialError(open.addr()), weft.ErrAuth, "the listener has none")
		wantUnserved()
	})
}

func TestReplayedHandshake(t *testing.T) {
	rig.CheckLeaks(t)
	var admits atomic.Int32
	cfg := tcpWithSecret()
	cfg.Admit = func(*weft.Endpoint) (any, error) { return admits.Add(1), nil }
	client, server := newNode(t, tcpWithSecret()), newServer(t, cfg)
	r := record(t, client, server, pingPong)

	conn := rawDial(t, server.addr())
	_, err := conn.Write(r.fromDialler.Bytes())
	testbed.Check(t, err)
	answer, err := io.ReadAll(conn)
	if testbed.Check(t, err); !strings.HasSuffix(string(answer), "secrets differ") {
		t.Fatalf("the listener answered a replay with %q", answer)
	}
	wantLog(t, server.log.String, "handshake failed", weft.ErrAuth.Error())
	server.wantNobody()
	if _, served := server.W.TryClaim(weft.Match{Ignore: weft.AnyTag}); served || admits.Load() != 1 {
		t.Fatalf("the replay was served: message %v, %d admissions", served, admits.Load())
	}

	addr, _ := fakeServer(t, answerWith(r.fromListener.Bytes()))
	wantError(t, client.dialError(addr), weft.ErrAuth, "does not know the secret")
}

func TestReflectedHandshake(t *testing.T) {
	rig.CheckLeaks(t)
	client, server := newNode(t, tcpWithSecret()), newServer(t, tcpWithSecret())
	mirror := func(conn net.Conn) { _, _ = io.Copy(conn, struct{ io.Reader }{conn}) } // not spliced, which keeps pipes
	addr, _ := fakeServer(t, mirror)
	wantError(t, client.dialError(addr), weft.ErrAuth, "reflects")

	// A subtler mirror greets as a listener does, and hands the dialler its own proof.
	r := record(t, client, server, pingPong)
	addr, _ = fakeServer(t, func(conn net.Conn) {
		_, _ = io.CopyN(io.Discard, conn, int64(len(greeting(r.fromDialler.Bytes()))))
		_, _ = conn.Write(greeting(r.fromListener.Bytes()))
		mirror(conn)
	})
	wantError(t, client.dialError(addr), weft.ErrAuth, "does not know the secret")

	_, err := rawDial(t, server.addr()).Write(r.fromListener.Bytes())
	testbed.Check(t, err)
	wantLog(t, server.log.String, "handshake failed", weft.ErrAuth.Error(), "reflects")
	server.wantNobody()
}

// greeting returns the preamble and hello that start a recording.
func greeting(b []byte) []byte { return b[:11+int(b[9])+int(b[10])<<8] }

func TestOtherWireVersions(t *testing.T) {
	for theirs, preamble := range map[string]string{"version 1": "WEFT\x01\x00\x01\x00", "versions 7 to 9": "WEFT\x07\x00\x09\x00"} {
		t.Run(theirs, func(t *testing.T) {
			rig.CheckLeaks(t)
			server, wantUnserved := newGuardedServer(t, weft.Config{})
			ours := fmt.Sprint("version ", server.W.Info().WireVersion)

			addr, _ := fakeServer(t, answerWith([]byte(preamble)))
			wantError(t, server.dialError(addr), weft.ErrVersion, ours, theirs)

			conn := rawDial(t, server.addr())
			_, err := io.WriteString(conn, preamble+"whatever those versions say next")
			testbed.Check(t, err)
			if answer, err := io.ReadAll(conn); err != nil || string(answer) != "WEFT\x02\x00\x02\x00" {
				t.Fatalf("the listener answered %q, %v; want its own versions", answer, err)
			}
			wantLog(t, server.log.String, "WARN", weft.ErrVersion.Error(), ours, theirs)
			wantUnserved()
		})
	}
}

func TestSecretIsNotSent(t *testing.T) {
	r := record(t, newNode(t, tcpWithSecret()), newServer(t, tcpWithSecret()), pingPong)
	for _, sent := range []string{r.fromDialler.String(), r.fromListener.String()} {
		if !strings.HasPrefix(sent, "WEFT") || strings.Contains(sent, secret) {
			t.Errorf("one side sent %q", sent)
		}
	}
}

func TestSecretsAndKeysAreNeverShown(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr testbed.Transport) {
		tr.Secret = "a-wrong-but-private-guess"
		guesser, guess := newNode(t, tr.Config()), tr.Secret
		tr.Secret = secret
		client, server := newNode(t, tr.Config()), newServer(t, tr.Config())
		failures := guesser.dialError(server.l.DialString())

		a, b := client.connect(server, server.l.DialString())
		region := b.Alloc(64, weft.RemoteRead)
		key := region.Key()
		failures = errors.Join(failures, a.Open(key).Put(a.Ctx, 0, []byte("no right")), a.E.Flush(a.Ctx))
		testbed.Check(t, region.Close())
		for _, bad := range [][]byte{key, key[:len(key)-1]} {
			_, err := a.E.Open(a.Ctx, bad)
			testbed.Want(t, err, weft.ErrAccess)
			failures = errors.Join(failures, err)
		}
		a.E.Abort()
		b.Await(b.E.Done())

		shown := fmt.Sprint(failures, b.E.Err(), server.l.DialString())
		for _, n := range []*node{guesser, client, server} {
			shown += fmt.Sprint(n.log, n.W.Info(), n.W.Stats())
		}
		for _, private := range [][]byte{[]byte(secret), []byte(guess), key[len(key)-9 : len(key)-1]} {
			for _, spelling := range spellings(private) {
				if strings.Contains(shown, spelling) {
					t.Errorf("%q is shown in:\n%s", spelling, shown)
				}
			}
		}
	})
}
