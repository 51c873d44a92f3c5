package wireup

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/tcp"
)

const (
	reasonDiallerTLS  = "the dialler uses TLS and the listener does not; set Config.Encrypt (WEFT_ENCRYPT) or Config.TLS on both sides or on neither"
	reasonListenerTLS = "the listener uses TLS and the dialler does not; set Config.Encrypt (WEFT_ENCRYPT) or Config.TLS on both sides or on neither"
)

const (
	tlsHandshake = 22 // the type of a TLS record

	// alpn marks a dialler's TLS hello, so that a port which also serves HTTPS can
	// tell the two apart. A listener need not choose it.
	alpn = "weft/1"
)

// looksLikeTLS reports whether b starts a TLS handshake record.
func looksLikeTLS(b []byte) bool { return b[0] == tlsHandshake && b[1] == 3 }

// isAlert reports whether the peer's TLS ended the connection with an alert,
// for which crypto/tls exports no type.
func isAlert(err error) bool {
	op, ok := errors.AsType[*net.OpError](err)
	return ok && op.Op == "remote error"
}

func checkServerTLS(c *tls.Config) error {
	if c != nil && len(c.Certificates) == 0 && c.GetCertificate == nil && c.GetConfigForClient == nil {
		return errors.New("listening with TLS needs Certificates, GetCertificate or GetConfigForClient in Config.TLS")
	}
	return nil
}

// throwAwayTLS returns the TLS of Encrypt. Nobody checks its certificate. The proofs
// of the secret are bound to the session, and so show who is at its other end.
func throwAwayTLS() *tls.Config {
	certificate := sync.OnceValues(func() (*tls.Certificate, error) {
		public, private, err := ed25519.GenerateKey(nil)
		if err != nil {
			return nil, err
		}
		var blank x509.Certificate
		der, err := x509.CreateCertificate(rand.Reader, &blank, &blank, public, private)
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, err
	})
	return &tls.Config{
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
		InsecureSkipVerify:     true,
		MinVersion:             tls.VersionTLS13,
		SessionTicketsDisabled: true,
	}
}

// serverTLS returns cfg, but letting in a dialler that names no protocol but alpn.
func serverTLS(cfg *tls.Config) *tls.Config {
	if cfg == nil {
		return nil
	}
	outer := cfg.Clone()
	outer.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		chosen := cfg
		if cfg.GetConfigForClient != nil {
			special, err := cfg.GetConfigForClient(hello)
			if err != nil {
				return nil, err
			}
			chosen = cmp.Or(special, cfg)
		}
		if len(chosen.NextProtos) > 0 && slices.Equal(hello.SupportedProtos, []string{alpn}) {
			chosen = chosen.Clone()
			chosen.NextProtos = nil
		}
		return chosen, nil
	}
	return outer
}

// startTLS begins a dialler's TLS, if the settings have it. The certificate must
// name the host that was dialled, unless the settings name a server.
func (h *handshake) startTLS(host string) error {
	if h.node.settings.TLS == nil {
		return nil
	}
	h.tlsHost = host
	cfg := h.node.settings.TLS.Clone()
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = strings.Cut(host, "%")
	}
	cfg.NextProtos = append(slices.Clip(cfg.NextProtos), alpn)
	cfg.Renegotiation = tls.RenegotiateNever // No listener asks for it.
	return h.secure(tls.Client(tcp.Carrier(h.raw), cfg))
}

// secureListener starts TLS if the settings have it.
func (h *handshake) secureListener() error {
	if h.node.serverTLS == nil {
		return nil
	}
	return h.secure(tls.Server(tcp.Carrier(h.raw), h.node.serverTLS))
}

func (h *handshake) secure(conn *tls.Conn) error {
	if err := conn.Handshake(); err != nil {
		h.greeted = conn.ConnectionState().Version != 0
		return h.tlsFailure(err)
	}
	state := conn.ConnectionState()
	h.conn, h.peer.TLS = conn, &state
	return nil
}

func (h *handshake) tlsFailure(err error) error {
	record, foreign := errors.AsType[tls.RecordHeaderError](err)
	op, network := errors.AsType[*net.OpError](err)
	switch {
	case foreign && string(record.RecordHeader[:len(magic)]) != magic:
		return errForeign
	case foreign && h.dialler:
		return because(causeTLS, fmt.Errorf("%w: %s", transport.ErrAuth, reasonDiallerTLS))
	case foreign:
		return because(causeTLS, h.refuse(spoken.preamble(), reasonListenerTLS))
	case network && op.Op != "local error", errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return lost(err)
	}
	return because(causeTLS, fmt.Errorf("%w: %w", transport.ErrAuth, err))
}
