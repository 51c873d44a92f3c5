package wireup

import (
	"bufio"
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/base/sockets"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/rawfd"
	"github.com/weft-hpc/weft/internal/transport/tcp"
)

// The labels of what is derived from a handshake's key.
const (
	labelDialler  = "dialler proof"
	labelListener = "listener proof"
)

const reasonSecrets = "the two sides' secrets differ"

var errSecrets = fmt.Errorf("%w: %s; if they look alike, one may be in a file saved with a byte-order mark or as UTF-16, "+
	"or have a space: every byte counts", transport.ErrAuth, reasonSecrets)

var errStranger = fmt.Errorf("%w: another worker answers there, not the one in the dial string", transport.ErrAuth)

// A handshake is one side of one connection until it has a link.
type handshake struct {
	node    *Node
	dialler bool
	raw     net.Conn      // the TCP connection
	conn    net.Conn      // raw, or TLS over it
	ahead   *bufio.Reader // a listener's, over conn; a dialler cannot read ahead, since frames follow the welcome
	held    []byte        // messages that leave with the next write, or before this side waits
	unwatch func() bool
	ended   func() error // of the context that is watched

	mine, theirs hello
	peer         Peer
	secret       []byte // the one that a dialler proves, or a listener prefers
	key          []byte // known to both sides and bound to this handshake
	fallbacks    []fallback
	name         string // of the host, if a dialler was given one
	tlsHost      string // the name under which a dialler started TLS

	rendezvous rendezvous // a dialler's, if it has taken the first step of shm along with its proof

	sole    bool // a dialler races no other connection, and so begins along with its proof
	heard   bool // the peer has sent something
	greeted bool // it has sent a whole hello, of weft or of TLS

	// known is called before the last message of the listener's greeting, so a
	// dialler that has got that is never dropped as a stranger.
	known     func()
	admission // on a listener
}

type secretKey struct{}

// WithSecret returns a context under which a dial proves secret in place of the
// one in the settings, or none if it is nil.
func WithSecret(ctx context.Context, secret []byte) context.Context {
	return context.WithValue(ctx, secretKey{}, bytes.Clone(secret))
}

// newHandshake takes over conn, and closes it if ctx ends before [handshake.detach].
func (n *Node) newHandshake(ctx context.Context, conn net.Conn, dialler bool) *handshake {
	h := &handshake{node: n, dialler: dialler, raw: conn, conn: conn, known: func() {}, secret: n.settings.Secret}
	if secret, ok := ctx.Value(secretKey{}).([]byte); ok {
		h.secret = secret
	}
	sockets.Mark(conn)
	n.allowSpin(conn)
	h.watch(ctx)
	h.peer.Local, h.peer.Remote = conn.LocalAddr(), conn.RemoteAddr()
	h.mine = hello{
		id: n.id, timeout: n.settings.PeerTimeout, transports: n.offered(),
		secret: h.secret != nil, lanes: n.settings.Lanes > 1 || n.settings.Reconnect || n.networks != nil,
	}
	_, _ = rand.Read(h.mine.nonce[:]) // never fails
	return h
}

// allowSpin lets a handshake poll for the peer's next message, unless the settings
// forbid that, or other handshakes have better use for the processor.
func (n *Node) allowSpin(conn net.Conn) {
	if n.settings.Spin >= 0 && n.connecting.Load() == 1 {
		rawfd.AllowSpin(conn)
	}
}

func (h *handshake) watch(ctx context.Context) {
	h.unwatch, h.ended = context.AfterFunc(ctx, func() { _ = h.raw.Close() }), ctx.Err
}

// detach frees the connection from its context. It reports false if that has ended.
func (h *handshake) detach() bool { return h.unwatch() }

func (h *handshake) close() {
	h.unwatch()
	h.rendezvous.close()
	_ = h.raw.Close()
}

// linger reads what the peer has already sent. Closing with that unread would
// reset the connection, and could destroy the refusal on its way to the peer.
func (h *handshake) linger() {
	if c, ok := rawfd.Bare(h.raw); ok && c.CloseWrite() == nil {
		_ = c.SetReadDeadline(time.Now().Add(time.Second))
		_, _ = io.CopyN(io.Discard, c, 64<<10)
	}
}

func (h *handshake) write(b []byte) error {
	_, err := h.conn.Write(h.afterHeld(b))
	return lost(err)
}

func (h *handshake) afterHeld(b []byte) []byte {
	b, h.held = append(h.held, b...), nil
	return b
}

// hold spares a message a packet of its own, and the peer a wake-up.
func (h *handshake) hold(m message) { h.held = append(h.held, m.encode()...) }

func (h *handshake) flush() error {
	if h.held == nil {
		return nil
	}
	return h.write(nil)
}

// unread reports whether the dialler has sent more than has been asked for so far.
func (h *handshake) unread() bool { return h.ahead != nil && h.ahead.Buffered() > 0 }

// Read implements [io.Reader] for the peer's messages.
func (h *handshake) Read(b []byte) (int, error) {
	if !h.unread() {
		_ = h.flush() // The read finds the same fault, after any refusal.
	}
	if h.ahead != nil {
		return h.ahead.Read(b)
	}
	return h.conn.Read(b)
}

func (h *handshake) send(m message) error { return h.write(m.encode()) }

// receive reads the next message, which must be of the wanted kind.
func (h *handshake) receive(want kind) (message, []byte, error) {
	m, raw, err := readMessage(h)
	switch {
	case err != nil:
		err = lost(err)
	case m.kind == want:
	case m.kind == kindRefusal && m.fields[tagBusy] != nil:
		err = ErrBusy
	case m.kind == kindRefusal && m.fields[tagSecret] != nil:
		err = errSecrets
	case m.kind == kindRefusal:
		err = fmt.Errorf("%w: %s", transport.ErrAuth, m.reason())
	case m.kind == kindDiallerHello && h.dialler, m.kind == kindListenerHello && !h.dialler:
		err = fmt.Errorf("%w: the peer reflects this side's handshake", transport.ErrAuth)
	default:
		err = fmt.Errorf("%w: handshake message %d where %d belongs", transport.ErrProtocol, m.kind, want)
	}
	return m, raw, err
}

// refuse tells the dialler why it may not connect, after any bytes that must come first.
func (h *handshake) refuse(first []byte, reason string) error {
	_ = h.write(append(first, message{kind: kindRefusal}.withReason(reason).encode()...))
	return fmt.Errorf("%w: %s", transport.ErrAuth, reason)
}

// readHello reads the peer's preamble and hello, and returns their bytes.
func (h *handshake) readHello(want kind) ([]byte, error) {
	var preamble [preambleLen]byte
	n, err := io.ReadFull(h, preamble[:])
	if h.heard = n > 0; err != nil {
		return nil, lost(err)
	}
	if !h.dialler && looksLikeTLS(preamble[:]) {
		return nil, because(causeTLS, h.refuse(spoken.preamble(), reasonDiallerTLS))
	}
	if err := checkVersion(preamble); err != nil {
		// Another release is worth a warning. Noise seldom has version numbers below 256.
		h.greeted = errors.Is(err, transport.ErrVersion) && preamble[5]|preamble[7] == 0
		return nil, err
	}
	m, raw, err := h.receive(want)
	if err != nil {
		return nil, err
	}
	if h.theirs, err = parseHello(m); err != nil {
		return nil, err
	}
	h.greeted = true
	h.peer.ID, h.peer.Timeout, h.peer.Stream = h.theirs.id, h.theirs.timeout, h.theirs.stream
	h.peer.RoundTrip = tcp.RoundTrip(h.raw)
	return append(preamble[:], raw...), nil
}

// greetListener exchanges hellos and proofs. Unless want is nil, only the
// worker of that identity gets more than a hello.
func (h *handshake) greetListener(want *[16]byte) error {
	sent := append(spoken.preamble(), h.mine.message(kindDiallerHello).encode()...)
	if err := h.write(sent); err != nil {
		return err
	}
	got, err := h.readHello(kindListenerHello)
	if err != nil {
		return err
	}
	if want != nil && h.theirs.id != *want {
		return errStranger
	}
	if err := h.deriveKey(h.secret, sent, got); err != nil || !h.mine.secret {
		return err
	}
	// The dialler proves first, so that merely connecting to a listener yields
	// nothing to test guesses against.
	h.hold(message{kind: kindProof}.with(tagData, h.derive(labelDialler)))
	if h.sole {
		h.hold(message{kind: kindBegin})
		h.stepAhead()
	}
	m, _, err := h.receive(kindProof)
	if err == nil && !hmac.Equal(m.fields[tagData], h.derive(labelListener)) {
		return fmt.Errorf("%w: the listener does not know the secret", transport.ErrAuth)
	}
	return err
}

// begin tells the listener that this connection is the chosen one, unless the greeting has.
func (h *handshake) begin() {
	if !h.sole || !h.mine.secret {
		h.hold(message{kind: kindBegin})
	}
}

// greetDialler is the listener's side of greetListener.
func (h *handshake) greetDialler() error {
	h.ahead = bufio.NewReaderSize(h.conn, 256)
	got, err := h.readHello(kindDiallerHello)
	if errors.Is(err, transport.ErrVersion) {
		_ = h.write(spoken.preamble())
	}
	if err != nil {
		return err
	}
	sent := append(spoken.preamble(), h.mine.message(kindListenerHello).encode()...)
	if !h.mine.secret {
		h.known()
	}
	if err := h.write(sent); err != nil {
		return err
	}
	if err := h.deriveKey(h.secret, got, sent); err != nil || !h.mine.secret {
		return err
	}
	m, _, err := h.receive(kindProof)
	if err != nil {
		return err
	}
	for _, secret := range slices.Concat([][]byte{h.secret}, h.node.settings.AcceptSecrets) {
		if err := h.deriveKey(secret, got, sent); err != nil {
			return err
		}
		if hmac.Equal(m.fields[tagData], h.derive(labelDialler)) {
			h.known()
			h.hold(message{kind: kindProof}.with(tagData, h.derive(labelListener)))
			if h.unread() {
				return nil
			}
			return h.flush()
		}
	}
	_ = h.send(message{kind: kindRefusal}.withReason(reasonSecrets).with(tagSecret, nil))
	return because(causeSecret, errSecrets)
}

// deriveKey binds the secret to both hellos and to the TLS session. Each side
// sees from the hellos when only one has a secret, so neither tells the other.
func (h *handshake) deriveKey(secret, fromDialler, fromListener []byte) error {
	if h.mine.secret != h.theirs.secret {
		with, without := "listener", "dialler"
		if h.mine.secret == h.dialler {
			with, without = without, with
		}
		return because(causeSecret, fmt.Errorf("%w: the %s has a secret and the %s has none; give both the same Secret or WEFT_SECRET",
			transport.ErrAuth, with, without))
	}
	var session []byte
	if h.mine.secret && h.peer.TLS != nil {
		var err error
		if session, err = h.peer.TLS.ExportKeyingMaterial("EXPORTER-weft", nil, sha256.Size); err != nil {
			return because(causeTLS, fmt.Errorf("%w: the secret cannot be bound to this TLS session: %w", transport.ErrAuth, err))
		}
	}
	h.key = mac(secret, fromDialler, fromListener, session)
	return nil
}

func (h *handshake) derive(label string) []byte { return mac(h.key, []byte(label)) }

// mac hashes its key first, because HMAC pads a short key with zeros and so
// would take two secrets that differ in trailing zeros for one.
func mac(key []byte, parts ...[]byte) []byte {
	hashed := sha256.Sum256(key)
	m := hmac.New(sha256.New, hashed[:])
	for _, part := range parts {
		m.Write(part)
	}
	return m.Sum(nil)
}
