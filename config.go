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
	// (WEFT_SECRET or WEFT_SECRET_FILE). It authenticates; only Encrypt or TLS encrypts.
	Secret []byte

	// AcceptSecrets lists further secrets that a dialler may prove, so that a fleet
	// can change its Secret with no failed dial. This worker still dials with
	// Secret, which must be set. WEFT_ACCEPT_SECRET_FILES lists files, one secret each.
	AcceptSecrets [][]byte

	// Encrypt gives what TLS gives, from Secret alone and with no certificate
	// (WEFT_ENCRYPT). Both sides need it. If TLS is set as well, that is used.
	Encrypt bool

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

	// Shards is the number of cores that may serve this worker's endpoints at once
	// (WEFT_SHARDS). By default weft chooses.
	Shards int

	// Spin is how long a waiter polls before it sleeps (WEFT_SPIN). By default it
	// polls for as long as that pays; a negative value means never.
	Spin time.Duration

	// SocketDir is a folder through which workers in other network namespaces,
	// such as other pods on this node, reach shm (WEFT_SOCKET_DIR). Both sides name
	// the same folder, each by the path at which it is mounted there.
	SocketDir string

	// Lanes is the most paths that one endpoint uses (WEFT_LANES). The default is
	// one for each RDMA port or named interface.
	Lanes int

	// Reconnect lets an endpoint outlive the loss of every path, for up to
	// PeerTimeout (WEFT_RECONNECT). Both sides need it.
	Reconnect bool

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
		Transports:    c.Transports,
		Interfaces:    c.Interfaces,
		Secret:        c.Secret,
		Encrypt:       c.Encrypt,
		TLS:           c.TLS,
		Insecure:      c.Insecure,
		PeerTimeout:   c.PeerTimeout,
		MaxBuffered:   c.MaxBuffered,
		Logger:        c.Logger,
		AcceptSecrets: c.AcceptSecrets,
		Shards:        c.Shards,
		Spin:          c.Spin,
		SocketDir:     c.SocketDir,
		Lanes:         c.Lanes,
		Reconnect:     c.Reconnect,
	}
}
