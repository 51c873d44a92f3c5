// Package config turns a worker's settings and the WEFT_ variables into the
// values in force, and parses settings the way people type them.
package config

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// The variables that Resolve reads.
const (
	EnvTransports  = "WEFT_TRANSPORTS"
	EnvInterfaces  = "WEFT_INTERFACES"
	EnvSecret      = "WEFT_SECRET"
	EnvSecretFile  = "WEFT_SECRET_FILE"
	EnvPeerTimeout = "WEFT_PEER_TIMEOUT"
	EnvMaxBuffered = "WEFT_MAX_BUFFERED"
	EnvLog         = "WEFT_LOG"
	EnvProtocol    = "WEFT_PROTOCOL"
	EnvProfile     = "WEFT_PROFILE"
)

// The values of settings that nobody gave.
const (
	DefaultPeerTimeout = 30 * time.Second
	DefaultMaxBuffered = 64 << 20
)

const (
	// A shorter timeout is a number whose unit was forgotten.
	minPeerTimeout = time.Millisecond
	maxSecretFile  = 64 << 10
)

var transportNames = []string{"shm", "tcp", "rc", "mlx5"}

// Settings configure one worker. Package weft documents the fields.
type Settings struct {
	Transports  []string // nil: the default choice
	Interfaces  []string // nil: all
	Secret      []byte
	TLS         *tls.Config
	Insecure    bool
	PeerTimeout time.Duration // negative: never
	MaxBuffered int64
	Logger      *slog.Logger
	Protocol    string // the protocol to prefer; the engine checks the name
	Profile     string // where the cost profile is kept, or "" if there is no such place
	RDMA        RDMA
}

// Resolve reads each zero field from its variable, defaults what is still zero,
// and checks everything. The result shares no slice with s.
func Resolve(s Settings) (Settings, error) {
	if err := s.resolveLogger(); err != nil {
		return Settings{}, err
	}
	warnOnce.Do(func() { warnUnknown(s.Logger, os.Environ()) })
	err := errors.Join(s.resolveTransports(), s.resolveSecret(), s.resolvePeerTimeout(), s.resolveMaxBuffered(), s.resolveRDMA())
	if err != nil {
		return Settings{}, err
	}
	s.Interfaces, _ = list(s.Interfaces, "Interfaces", EnvInterfaces)
	if s.Protocol == "" {
		s.Protocol = env(EnvProtocol)
	}
	s.Protocol = strings.ToLower(strings.TrimSpace(s.Protocol))
	if s.Profile == "" {
		s.Profile = env(EnvProfile)
	}
	if s.Profile == "" {
		s.Profile = DefaultProfile()
	}
	return s, nil
}

// DefaultProfile returns where the cost profile is kept unless WEFT_PROFILE
// says otherwise, or "" if the user has no configuration directory.
func DefaultProfile() string {
	dir, err := os.UserConfigDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "weft", "profile.json")
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// list returns a field's items, or else its variable's, and which it was.
func list(field []string, fieldName, variable string) (items []string, source string) {
	if items = ParseList(strings.Join(field, ",")); items != nil {
		return items, "Config." + fieldName
	}
	return ParseList(env(variable)), variable
}

func (s *Settings) resolveLogger() error {
	if s.Logger != nil {
		return nil
	}
	level := slog.LevelWarn
	switch v := env(EnvLog); strings.ToLower(v) {
	case "debug":
		level = slog.LevelDebug
	case "info":
		level = slog.LevelInfo
	case "", "warn", "warning":
	case "error":
		level = slog.LevelError
	case "off", "none":
		s.Logger = slog.New(slog.DiscardHandler)
		return nil
	default:
		return fmt.Errorf("%s: %q is not a level; want debug, info, warn, error or off", EnvLog, v)
	}
	s.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level})).With("lib", "weft")
	return nil
}

func (s *Settings) resolveTransports() error {
	names, source := list(s.Transports, "Transports", EnvTransports)
	var err error
	if s.Transports, err = ParseTransports(strings.Join(names, ",")); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func (s *Settings) resolveSecret() error {
	if len(s.Secret) > 0 {
		s.Secret = bytes.Clone(s.Secret)
		return nil
	}
	s.Secret = nil
	value, path := os.Getenv(EnvSecret), env(EnvSecretFile)
	switch {
	case value != "" && path != "":
		return fmt.Errorf("%s and %s are both set; want only one", EnvSecret, EnvSecretFile)
	case value != "":
		if s.Secret = trimNewlines([]byte(value)); len(s.Secret) == 0 {
			return fmt.Errorf("%s: holds only a line ending; want a secret", EnvSecret)
		}
	case path != "":
		var err error
		if s.Secret, err = ReadSecretFile(path); err != nil {
			return fmt.Errorf("%s: %w", EnvSecretFile, err)
		}
	}
	return nil
}

// ReadSecretFile returns the secret in a file, without its final line endings.
func ReadSecretFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("want a readable file that holds the secret: %w", err)
	}
	defer f.Close()
	b, err := io.ReadAll(io.LimitReader(f, maxSecretFile+1))
	if err != nil {
		return nil, fmt.Errorf("want a readable file that holds the secret: %w", err)
	}
	if len(b) > maxSecretFile {
		return nil, fmt.Errorf("%q is too large; want a secret of at most %s", path, FormatSize(maxSecretFile))
	}
	if b = trimNewlines(b); len(b) == 0 {
		return nil, fmt.Errorf("%q is empty; want a file that holds the secret", path)
	}
	return b, nil
}

func trimNewlines(b []byte) []byte { return bytes.TrimRight(b, "\r\n") }

func (s *Settings) resolvePeerTimeout() error {
	source, shown := "Config.PeerTimeout", s.PeerTimeout.String()
	if s.PeerTimeout == 0 {
		source, shown = EnvPeerTimeout, env(EnvPeerTimeout)
		var err error
		switch strings.ToLower(shown) {
		case "":
			s.PeerTimeout = DefaultPeerTimeout
		case "never", "off", "none", "-1":
			s.PeerTimeout = -1
		default:
			if s.PeerTimeout, err = ParseDuration(shown); err != nil {
				return fmt.Errorf("%s: %w, or never", source, err)
			}
		}
	}
	if s.PeerTimeout >= 0 && s.PeerTimeout < minPeerTimeout {
		return fmt.Errorf("%s: %q is too short; want at least %v, such as 30s, or a negative time for never",
			source, shown, minPeerTimeout)
	}
	return nil
}

func (s *Settings) resolveMaxBuffered() error {
	source, shown := "Config.MaxBuffered", fmt.Sprint(s.MaxBuffered)
	if s.MaxBuffered == 0 {
		source, shown = EnvMaxBuffered, env(EnvMaxBuffered)
		var err error
		if shown == "" {
			s.MaxBuffered = DefaultMaxBuffered
		} else if s.MaxBuffered, err = ParseSize(shown); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
	}
	if s.MaxBuffered <= 0 {
		return fmt.Errorf("%s: %q is too small; want a size above zero, such as 64MiB", source, shown)
	}
	return nil
}

// Names reports whether Transports names a transport.
func (s Settings) Names(transport string) bool { return slices.Contains(s.Transports, transport) }

// Describe maps each variable's name to the value in force, for people to read.
// It says only whether there is a secret.
func (s Settings) Describe() map[string]string {
	or := func(value, otherwise string) string {
		if value == "" {
			return otherwise
		}
		return value
	}
	secret, timeout := "not set", "never"
	if len(s.Secret) > 0 {
		secret = "set (hidden)"
	}
	if s.PeerTimeout >= 0 {
		timeout = s.PeerTimeout.String()
	}
	return map[string]string{
		EnvTransports:  or(strings.Join(s.Transports, ","), "automatic"),
		EnvInterfaces:  or(strings.Join(s.Interfaces, ","), "all"),
		EnvSecret:      secret,
		EnvPeerTimeout: timeout,
		EnvMaxBuffered: FormatSize(s.MaxBuffered),
		EnvLog:         levelOf(s.Logger),
		EnvProtocol:    or(s.Protocol, "automatic"),
		EnvProfile:     or(s.Profile, "none"),
		EnvRDMA:        or(s.RDMA.String(), "defaults"),
	}
}

func levelOf(log *slog.Logger) string {
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		if log != nil && log.Enabled(context.Background(), level) {
			return strings.ToLower(level.String())
		}
	}
	return "off"
}
