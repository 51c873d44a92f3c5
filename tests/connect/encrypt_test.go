package connect

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func encrypted() weft.Config {
	cfg := tcpWithSecret()
	cfg.Encrypt = true
	return cfg
}

func TestEncryptHidesTheTraffic(t *testing.T) {
	plain := []byte("words that are private")
	r := record(t, newNode(t, encrypted()), newServer(t, encrypted()), func(a, b testbed.Side) {
		a.Send(1, plain)
		b.Send(1, b.Recv(1))
		if got := a.Recv(1); !bytes.Equal(got, plain) || a.E.TLS() == nil || b.E.TLS().Version != tls.VersionTLS13 {
			t.Errorf("got %q, with the TLS states %v and %v", got, a.E.TLS(), b.E.TLS())
		}
	})
	if bytes.Contains(r.fromDialler.Bytes(), plain) || bytes.Contains(r.fromListener.Bytes(), plain) {
		t.Error("the message is readable on the wire")
	}
}

func TestEncryptFromVariablesAcrossProcesses(t *testing.T) {
	env := []string{"WEFT_SECRET=" + secret, "WEFT_ENCRYPT= Yes", "WEFT_TRANSPORTS=tcp"}
	addr := startProcess(t, rig.Options{}, env...).do("listen", "127.0.0.1:0")
	startProcess(t, rig.Options{}, env...).wantDial(addr, "tcp")
	wantError(t, newNode(t, tcpWithSecret()).dialError(addr), weft.ErrAuth, "the listener uses TLS", "WEFT_ENCRYPT")
}

func TestEncryptNeedsTheSecret(t *testing.T) {
	rig.CheckLeaks(t)
	_, err := weft.NewWorker(weft.Config{Encrypt: true})
	wantError(t, err, nil, "Encrypt", "WEFT_SECRET")

	server, wantUnserved := newGuardedServer(t, encrypted())
	unchecked := &tls.Config{Certificates: newIdentity(t, "any", time.Hour).certs, InsecureSkipVerify: true}
	for phrase, cfg := range map[string]weft.Config{
		"secrets differ":       {Encrypt: true, Secret: []byte("another")},
		"the dialler has none": {TLS: unchecked},
	} {
		wantError(t, newNode(t, cfg).dialError(server.addr()), weft.ErrAuth, phrase)
	}

	back := tls.Client(rawDial(t, server.addr()), unchecked)
	proxy, _ := fakeServer(t, func(conn net.Conn) {
		front := tls.Server(conn, unchecked)
		go func() { _, _ = io.Copy(back, front) }()
		_, _ = io.Copy(front, back)
	})
	wantError(t, newNode(t, encrypted()).dialError(proxy), weft.ErrAuth, "secrets differ")
	wantUnserved()

	open := newServer(t, weft.Config{TLS: unchecked})
	wantError(t, newNode(t, encrypted()).dialError(open.addr()), weft.ErrAuth, "the listener has none")
}

func TestEncryptLeavesCertificatesChecked(t *testing.T) {
	cfg := encrypted()
	server := newServer(t, cfg)
	cfg.TLS = &tls.Config{RootCAs: newIdentity(t, "other", time.Hour).pool}
	wantError(t, newNode(t, cfg).dialError(server.addr()), weft.ErrAuth, "certificate")
}
