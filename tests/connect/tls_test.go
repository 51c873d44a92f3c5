package connect

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"math/big"
	"net"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// An identity is a self-signed certificate for 127.0.0.1, and a pool that trusts it.
type identity struct {
	certs []tls.Certificate
	pool  *x509.CertPool
}

func newIdentity(t *testing.T, name string, lifetime time.Duration) identity {
	public, private, err := ed25519.GenerateKey(nil)
	testbed.Check(t, err)
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1),
		Subject:      pkix.Name{CommonName: name},
		IPAddresses:  []net.IP{net.IPv4(127, 0, 0, 1)},
		NotAfter:     time.Now().Add(lifetime),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	testbed.Check(t, err)
	leaf, err := x509.ParseCertificate(der)
	testbed.Check(t, err)
	id := identity{[]tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}, x509.NewCertPool()}
	id.pool.AddCert(leaf)
	return id
}

func TestMutualTLS(t *testing.T) {
	rig.CheckLeaks(t)
	front, back := newIdentity(t, "front", time.Hour), newIdentity(t, "back", time.Hour)
	server := newServer(t, weft.Config{
		TLS:   &tls.Config{Certificates: back.certs, ClientCAs: front.pool, ClientAuth: tls.RequireAndVerifyClientCert},
		Admit: func(e *weft.Endpoint) (any, error) { return e.TLS().PeerCertificates[0].Subject.CommonName, nil },
	})
	client := newNode(t, weft.Config{TLS: &tls.Config{Certificates: front.certs, RootCAs: back.pool}})
	for _, addr := range []string{server.addr(), server.l.DialString()} {
		a, b := client.connect(server, addr)
		if got := a.E.TLS().PeerCertificates[0].Subject.CommonName; got != "back" || b.E.Value() != "front" {
			t.Errorf("the dialler sees %q and the listener %q", got, b.E.Value())
		}
		if a.E.Transport() != best() {
			t.Errorf("chose %s", a.E.Transport())
		}
	}
}

func TestBadCertificates(t *testing.T) {
	good, other, expired := newIdentity(t, "good", time.Hour), newIdentity(t, "other", time.Hour), newIdentity(t, "old", -time.Hour)
	serving := &tls.Config{Certificates: good.certs}
	demanding := &tls.Config{Certificates: good.certs, ClientCAs: good.pool, ClientAuth: tls.RequireAndVerifyClientCert}
	showOther := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &other.certs[0], nil }
	for name, c := range map[string]struct {
		dialler, listener *tls.Config
		phrase            string
	}{
		"unknown authority":     {&tls.Config{RootCAs: other.pool}, serving, "unknown authority"},
		"wrong name":            {&tls.Config{RootCAs: good.pool, ServerName: "elsewhere.test"}, serving, "elsewhere.test"},
		"expired":               {&tls.Config{RootCAs: expired.pool}, &tls.Config{Certificates: expired.certs}, "expired"},
		"no client certificate": {&tls.Config{RootCAs: good.pool}, demanding, "certificate required"},
		"untrusted client":      {&tls.Config{RootCAs: good.pool, GetClientCertificate: showOther}, demanding, "certificate"},
		"only the listener":     {nil, serving, "the listener uses TLS and the dialler does not"},
		"only the dialler":      {&tls.Config{RootCAs: good.pool}, nil, "the dialler uses TLS and the listener does not"},
	} {
		t.Run(name, func(t *testing.T) {
			rig.CheckLeaks(t)
			server, wantUnserved := newGuardedServer(t, weft.Config{TLS: c.listener})
			client := newNode(t, weft.Config{TLS: c.dialler})
			wantError(t, client.dialError(server.addr()), weft.ErrAuth, c.phrase)
			wantError(t, client.dialError(server.l.DialString()), weft.ErrAuth, c.phrase)
			wantUnserved()
		})
	}
}

func TestOnlyTLSEncrypts(t *testing.T) {
	for _, tr := range []testbed.Transport{testbed.TCP, testbed.TLS} {
		tr.Secret = secret
		plain, encrypted := []byte("words that are private"), tr.Name == testbed.TLS.Name
		r := record(t, newNode(t, tr.Config()), newServer(t, tr.Config()), func(a, b testbed.Side) {
			a.Send(1, plain)
			b.Recv(1)
			if a.E.TLS() != nil != encrypted || b.E.TLS() != nil != encrypted {
				t.Errorf("%s: the TLS states are %v and %v", tr.Name, a.E.TLS(), b.E.TLS())
			}
		})
		if readable := bytes.Contains(r.fromDialler.Bytes(), plain); readable == encrypted {
			t.Errorf("%s: the message is readable on the wire: %v", tr.Name, readable)
		}
	}
}

// With both, the secret vouches for the TLS session, so certificates need no checking.
func TestSecretIsBoundToTheTLSSession(t *testing.T) {
	rig.CheckLeaks(t)
	unchecked := &tls.Config{Certificates: newIdentity(t, "any", time.Hour).certs, InsecureSkipVerify: true}
	cfg := tcpWithSecret()
	cfg.TLS = unchecked
	client := newNode(t, cfg)
	server, wantUnserved := newGuardedServer(t, cfg)

	back := tls.Client(rawDial(t, server.addr()), unchecked)
	proxy, _ := fakeServer(t, func(conn net.Conn) {
		front := tls.Server(conn, unchecked)
		go func() { _, _ = io.Copy(back, front) }()
		_, _ = io.Copy(front, back)
	})
	wantError(t, client.dialError(proxy), weft.ErrAuth)
	wantUnserved()
	client.connect(server, server.addr())
}

func TestTLSKeepsOffRDMAUnlessItIsNamed(t *testing.T) {
	testbed.ForEach(t, []testbed.Transport{testbed.SimNIC, testbed.RC}, func(t *testing.T, tr testbed.Transport) {
		named, unnamed := testbed.TLS.Config(), testbed.TLS.Config()
		named.Transports, unnamed.Transports = []string{tr.Link, "tcp"}, nil
		server := newServer(t, named)
		if a, _ := newNode(t, named).connect(server, server.addr()); a.E.Transport() != tr.Link {
			t.Errorf("with rc named, chose %s", a.E.Transport())
		}
		client := newNode(t, unnamed)
		if a, _ := client.connect(server, server.addr()); a.E.Transport() != "tcp" {
			t.Errorf("without rc named, chose %s", a.E.Transport())
		}
		wantLog(t, client.log.String, "transport=rc", "not encrypted")
	})
}
