package wireup

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/weft-hpc/weft/internal/transport"
)

const (
	reasonDiallerTLS  = "the dialler uses TLS and the listener does not; set Config.TLS on both sides or on neither"
	reasonListenerTLS = "the listener uses TLS and the dialler does not; set Config.TLS on both sides or on neither"
)

// looksLikeTLS reports whether b starts a TLS handshake record.
func looksLikeTLS(b []byte) bool { return b[0] == 22 && b[1] == 3 }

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

// secure starts TLS if the settings have it. A dialler passes the host that it
// dialled, which the certificate must name unless the settings name a server.
func (h *handshake) secure(host string) error {
	cfg := h.node.settings.TLS
	if cfg == nil {
		return nil
	}
	var conn *tls.Conn
	if h.dialler {
		if cfg.ServerName == "" {
			cfg = cfg.Clone()
			cfg.ServerName, _, _ = strings.Cut(host, "%")
		}
		conn = tls.Client(h.raw, cfg)
	} else {
		conn = tls.Server(h.raw, cfg)
	}
	if err := conn.Handshake(); err != nil {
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
		return fmt.Errorf("%w: %s", transport.ErrAuth, reasonDiallerTLS)
	case foreign:
		return h.refuse(spoken.preamble(), reasonListenerTLS)
	case network && op.Op != "local error", errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return lost(err)
	}
	return fmt.Errorf("%w: %w", transport.ErrAuth, err)
}
