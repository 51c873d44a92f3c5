// Package config turns a worker's settings and the WEFT_ variables into the
// values in force, and parses settings the way people type them.
package config

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weft-hpc/weft/internal/choose"
)

// The variables that Resolve reads.
const (
	EnvTransports        = "WEFT_TRANSPORTS"
	EnvInterfaces        = "WEFT_INTERFACES"
	EnvSecret            = "WEFT_SECRET"
	EnvSecretFile        = "WEFT_SECRET_FILE"
	EnvPeerTimeout       = "WEFT_PEER_TIMEOUT"
	EnvMaxBuffered       = "WEFT_MAX_BUFFERED"
	EnvLog               = "WEFT_LOG"
	EnvProtocol          = "WEFT_PROTOCOL"
	EnvProfile           = "WEFT_PROFILE"
	EnvAcceptSecretFiles = "WEFT_ACCEPT_SECRET_FILES"
	EnvShards            = "WEFT_SHARDS"
	EnvSpin              = "WEFT_SPIN"
	EnvSocketDir         = "WEFT_SOCKET_DIR"
	EnvLanes             = "WEFT_LANES"
	EnvReconnect         = "WEFT_RECONNECT"
	EnvEncrypt           = "WEFT_ENCRYPT"
)

// EnvDeviceAtomics is read by package shmem.
const EnvDeviceAtomics = "WEFT_DEVICE_ATOMICS"

// The values of settings that nobody gave.
const (
	DefaultPeerTimeout = 30 * time.Second
	DefaultMaxBuffered = 64 << 20
)

const (
	// A shorter timeout is a number whose unit was forgotten.
	minPeerTimeout = time.Millisecond

	// Larger counts are mistakes, and each shard or lane costs descriptors.
	maxShards = 1024
	maxLanes  = 64
)

// automatic is how a setting that is left to weft is shown, and may be typed.
const automatic = "automatic"

var transportNames = []string{"shm", "tcp", "rc", "mlx5"}

// Settings configure one worker. Package weft documents the fields.
type Settings struct {
	Transports    []string // nil: the default choice
	Interfaces    []string // nil: all
	Secret        []byte
	TLS           *tls.Config
	Insecure      bool
	PeerTimeout   time.Duration // negative: never
	MaxBuffered   int64
	Logger        *slog.Logger
	Protocol      string // the protocol to prefer; the engine checks the name
	Profile       string // where the cost profile is kept, or "" if there is no such place
	RDMA          RDMA
	AcceptSecrets [][]byte
	Shards        int           // 0: weft chooses
	Spin          time.Duration // 0: while it pays; negative: never
	SocketDir     string        // an absolute path, or ""
	Lanes         int           // 0: weft chooses
	Reconnect     bool
	Encrypt       bool
	Typed         Typed
}

// Resolve reads each zero field from its variable, defaults what is still zero,
// and checks everything. The result shares no slice with s.
func Resolve(s Settings) (Settings, error) {
	if err := s.resolveLogger(); err != nil {
		return Settings{}, err
	}
	warnOnce.Do(func() { warnUnknown(s.Logger, os.Environ()) })
	err := errors.Join(s.resolveTransports(), s.resolveSecrets(), s.resolvePeerTimeout(), s.resolveMaxBuffered(), s.resolveRDMA(),
		s.resolveCount(&s.Shards, "Shards", EnvShards, maxShards), s.resolveCount(&s.Lanes, "Lanes", EnvLanes, maxLanes),
		s.resolveSpin(), s.resolveSocketDir(), s.resolveSwitch(&s.Reconnect, EnvReconnect), s.resolveSwitch(&s.Encrypt, EnvEncrypt))
	if err != nil {
		return Settings{}, err
	}
	if s.Encrypt && s.Secret == nil && s.TLS == nil {
		return Settings{}, fmt.Errorf("Config.Encrypt (%s): there is no secret to know the peer by; want Config.Secret, %s or %s too",
			EnvEncrypt, EnvSecret, EnvSecretFile)
	}
	s.Interfaces, _ = s.list(s.Interfaces, "Interfaces", EnvInterfaces)
	if s.Protocol == "" {
		s.Protocol = s.variable(EnvProtocol)
	}
	s.Protocol = strings.ToLower(strings.TrimSpace(s.Protocol))
	if s.Profile == "" {
		s.Profile = ParsePath(s.variable(EnvProfile))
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

// list returns a field's items, or else its variable's, and which it was.
func (s *Settings) list(field []string, fieldName, variable string) (items []string, source string) {
	if items = ParseList(strings.Join(field, ",")); items != nil {
		return items, "Config." + fieldName
	}
	return ParseList(s.variable(variable)), variable
}

func (s *Settings) resolveLogger() error {
	if s.Logger != nil {
		return nil
	}
	level := slog.LevelWarn
	switch v := s.variable(EnvLog); strings.ToLower(v) {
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
	names, source := s.list(s.Transports, "Transports", EnvTransports)
	var err error
	if s.Transports, err = ParseTransports(strings.Join(names, ",")); err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	return nil
}

func (s *Settings) resolvePeerTimeout() error {
	source, shown := "Config.PeerTimeout", s.PeerTimeout.String()
	if s.PeerTimeout == 0 {
		source, shown = EnvPeerTimeout, s.variable(EnvPeerTimeout)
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
		source, shown = EnvMaxBuffered, s.variable(EnvMaxBuffered)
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

// resolveCount resolves a number of which 0 leaves the choice to weft.
func (s *Settings) resolveCount(count *int, fieldName, variable string, most int) error {
	source, shown := "Config."+fieldName, strconv.Itoa(*count)
	if *count == 0 {
		source, shown = variable, s.variable(variable)
	}
	if shown == "" || strings.EqualFold(shown, automatic) || strings.EqualFold(shown, "auto") {
		return nil
	}
	n, err := ParseInt(shown)
	if err != nil || n < 0 || n > most {
		return fmt.Errorf("%s: %q will not do; want a whole number from 1 to %d, or 0 to let weft choose", source, shown, most)
	}
	*count = n
	return nil
}

func (s *Settings) resolveSpin() error {
	if s.Spin != 0 {
		return nil
	}
	switch shown := s.variable(EnvSpin); strings.ToLower(shown) {
	case "", automatic, "auto":
	case "never", "off", "none", "-1":
		s.Spin = -1
	default:
		var err error
		if s.Spin, err = ParseDuration(shown); err != nil {
			return fmt.Errorf("%s: %w, or never", EnvSpin, err)
		}
		if s.Spin == 0 {
			s.Spin = -1 // whoever types 0 wants no polling, not the default
		}
	}
	return nil
}

func (s *Settings) resolveSocketDir() error {
	source := "Config.SocketDir"
	if s.SocketDir == "" {
		source, s.SocketDir = EnvSocketDir, ParsePath(s.variable(EnvSocketDir))
	}
	if s.SocketDir == "" {
		return nil
	}
	// The path is made absolute, since the program may change its directory later.
	dir, err := filepath.Abs(s.SocketDir)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	switch info, err := os.Stat(dir); {
	case err != nil:
		return fmt.Errorf("%s: want a folder that exists: %w", source, err)
	case !info.IsDir():
		return fmt.Errorf("%s: %q is a file; want a folder", source, dir)
	}
	s.SocketDir = dir
	return nil
}

// resolveSwitch reads a switch from its variable, unless the field has turned it on.
func (s *Settings) resolveSwitch(on *bool, variable string) (err error) {
	if *on || s.variable(variable) == "" {
		return nil
	}
	if *on, err = ParseSwitch(s.variable(variable)); err != nil {
		return fmt.Errorf("%s: %w", variable, err)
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
	count := func(n int) string {
		if n == 0 {
			return automatic
		}
		return strconv.Itoa(n)
	}
	accepted, spin := "not set", automatic
	if n := len(s.AcceptSecrets); n > 0 {
		accepted = fmt.Sprintf("%d set (hidden)", n)
	}
	if s.Spin < 0 {
		spin = "never"
	} else if s.Spin > 0 {
		spin = s.Spin.String()
	}
	return map[string]string{
		EnvTransports:        or(strings.Join(s.Transports, ","), automatic),
		EnvInterfaces:        or(strings.Join(s.Interfaces, ","), "all"),
		EnvSecret:            secret,
		EnvPeerTimeout:       timeout,
		EnvMaxBuffered:       FormatSize(s.MaxBuffered),
		EnvLog:               levelOf(s.Logger),
		EnvProtocol:          or(s.Protocol, automatic),
		EnvProfile:           choose.DescribeProfile(s.Profile),
		EnvRDMA:              or(s.RDMA.String(), "defaults"),
		EnvAcceptSecretFiles: accepted,
		EnvShards:            count(s.Shards),
		EnvSpin:              spin,
		EnvSocketDir:         or(s.SocketDir, "none"),
		EnvLanes:             count(s.Lanes),
		EnvReconnect:         strconv.FormatBool(s.Reconnect),
		EnvEncrypt:           strconv.FormatBool(s.Encrypt),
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
