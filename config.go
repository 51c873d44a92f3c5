package weft

import (
	"crypto/tls"
	"log/slog"
	"time"

	"github.com/weft-hpc/weft/internal/config"
)

// Config configures a [Worker]. Its zero value works: a zero field is read from
// its WEFT_ variable, and then defaulted.
type Config struct {
	// Transports lists those that may be used, of shm, tcp, rc and mlx5
	// (WEFT_TRANSPORTS). The default is the best that reaches the peer, but never
	// mlx5, which is experimental.
	Transports []string

	// Interfaces lists the network interfaces and RDMA devices to use
	// (WEFT_INTERFACES). The default is all that are up.
	Interfaces []string

	// Secret makes both sides prove that they know it, without sending it
	// (WEFT_SECRET or WEFT_SECRET_FILE). It authenticates; only TLS encrypts.
	Secret []byte

	// TLS encrypts the handshake and the tcp transport. RDMA is then used only if
	// Transports names it.
	TLS *tls.Config

	// Insecure allows Listen beyond loopback with neither Secret nor TLS. It has no variable.
	Insecure bool

	// PeerTimeout is the silence after which a peer is lost (WEFT_PEER_TIMEOUT).
	// The default is 30 seconds; a negative value means never.
	PeerTimeout time.Duration

	// MaxBuffered bounds the memory for data that arrived before its receive
	// (WEFT_MAX_BUFFERED). The default is 64 MiB.
	MaxBuffered int64

	// Logger receives warnings and, at the debug level, the reason for every
	// choice. The default writes warnings to standard error; WEFT_LOG=debug adds the rest.
	Logger *slog.Logger

	// Admit vets an incoming endpoint before any of its traffic is served, and may
	// be called concurrently. An error gives the dialler [ErrAuth]. The value
	// becomes [Endpoint.Value]. Nothing can be sent until Admit has returned.
	Admit func(*Endpoint) (value any, err error)
}

func (c Config) settings() config.Settings {
	return config.Settings{
		Transports:  c.Transports,
		Interfaces:  c.Interfaces,
		Secret:      c.Secret,
		TLS:         c.TLS,
		Insecure:    c.Insecure,
		PeerTimeout: c.PeerTimeout,
		MaxBuffered: c.MaxBuffered,
		Logger:      c.Logger,
	}
}
