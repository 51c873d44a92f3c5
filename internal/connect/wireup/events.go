package wireup

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/transport"
)

// A cause is a kind of failed handshake, under the name that operators see.
type cause string

const (
	causeSecret    cause = "secret"
	causeTLS       cause = "tls"
	causeAdmit     cause = "admit"
	causeBacklog   cause = "backlog"
	causeAddress   cause = "address"
	causeTransport cause = "transport"
	causeVersion   cause = "version"
	causeProtocol  cause = "protocol"
	causeTimeout   cause = "timeout"
	causeResources cause = "resources"
	causeAbandoned cause = "abandoned"
)

var causes = []cause{
	causeSecret, causeTLS, causeAdmit, causeBacklog, causeAddress, causeTransport,
	causeVersion, causeProtocol, causeTimeout, causeResources, causeAbandoned,
}

// A causedError has a cause that the errors it wraps do not tell.
type causedError struct {
	error
	cause cause
}

func (e causedError) Unwrap() error { return e.error }

func because(c cause, err error) error {
	if err == nil {
		return nil
	}
	return causedError{err, c}
}

func causeOf(err error) cause {
	if e, ok := errors.AsType[causedError](err); ok {
		return e.cause
	}
	switch {
	case isAlert(err):
		return causeTLS
	case errors.Is(err, transport.ErrVersion):
		return causeVersion
	case errors.Is(err, transport.ErrProtocol), errors.Is(err, transport.ErrAuth):
		return causeProtocol
	case isShortage(err):
		return causeResources
	case errors.Is(err, os.ErrDeadlineExceeded), errors.Is(err, context.DeadlineExceeded), errors.Is(err, net.ErrClosed):
		return causeTimeout // A stranger that is closed to make room has run out of time too.
	}
	return causeAbandoned
}

func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) || errors.Is(err, syscall.ENOMEM)
}

// events counts and logs what operators want to know of connecting.
type events struct {
	lines  throttle.Log
	mu     sync.Mutex
	counts map[string]uint64 // by key of Stats
}

const keyDialsFailed = "dials_failed"

func keyHandshakesFailed(c cause) string { return fmt.Sprintf("handshakes_failed{reason=%q}", c) }
func keyFallbacks(name string) string    { return fmt.Sprintf("transport_fallbacks{transport=%q}", name) }

// init makes every counter exist from the start, so that its first rise is seen as one.
func (e *events) init() {
	e.counts = map[string]uint64{keyDialsFailed: 0, keyFallbacks(nameSHM): 0, keyFallbacks(nameRC): 0}
	for _, c := range causes {
		e.counts[keyHandshakesFailed(c)] = 0
	}
}

func (e *events) count(key string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.counts[key]++
}

// AddCounters copies the node's counters into those of a worker's Stats. It may
// be called under any lock.
func (n *Node) AddCounters(counters map[string]uint64) {
	n.events.mu.Lock()
	defer n.events.mu.Unlock()
	maps.Copy(counters, n.events.counts)
}

// noteFailure records an incoming handshake that failed. Port scanners and other
// protocols do not reach the default log; a peer with wrong settings does.
func (h *handshake) noteFailure(err error) {
	c, level := causeOf(err), slog.LevelInfo
	if c == causeResources || h.greeted && c != causeAbandoned {
		level = slog.LevelWarn
	}
	n := h.node
	n.events.count(keyHandshakesFailed(c))
	n.events.lines.Print(n.log, level, string(c), "handshake failed", "peer", h.peer.Remote, "reason", c, "error", err)
}

// A fallback is a transport that should have reached the peer, and did not.
type fallback struct {
	name string
	err  error
}

// noteFallbacks records that a connection was made on a slower transport.
func (h *handshake) noteFallbacks() {
	n := h.node
	for _, f := range h.fallbacks {
		n.events.count(keyFallbacks(f.name))
		n.events.lines.Print(n.log, slog.LevelWarn, f.name, "using a slower transport",
			"peer", h.peer.Remote, "transport", h.peer.Transport, "wanted", f.name, "reason", f.err)
	}
}
