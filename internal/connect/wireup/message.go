package wireup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Each side opens with a preamble, and then sends messages made of fields.
// Integers are little-endian. These three layouts never change.
//
//	preamble  | "WEFT" | oldest version u16 | newest version u16 |
//	message   | kind u8 | length u16 | fields |
//	field     | tag u8  | length u16 | value  |
const (
	magic       = "WEFT"
	preambleLen = 8
	headLen     = 3
	maxMessage  = 4096 // of fields
	maxReason   = 512
)

var (
	errForeign = fmt.Errorf("%w: it does not speak weft", transport.ErrProtocol)

	// This does not wrap io.EOF, which to weft's callers means an orderly close.
	errHungUp = fmt.Errorf("%w: it closed the connection during the handshake", transport.ErrPeerLost)
)

// versions is a range of wire versions.
type versions struct{ oldest, newest uint16 }

var spoken = versions{wire.Version, wire.Version}

func (v versions) String() string {
	if v.oldest == v.newest {
		return fmt.Sprintf("version %d", v.newest)
	}
	return fmt.Sprintf("versions %d to %d", v.oldest, v.newest)
}

func (v versions) preamble() []byte {
	return binary.LittleEndian.AppendUint16(binary.LittleEndian.AppendUint16([]byte(magic), v.oldest), v.newest)
}

// checkVersion fails unless a peer that opens with b speaks this side's version.
func checkVersion(b [preambleLen]byte) error {
	if string(b[:len(magic)]) != magic {
		return errForeign
	}
	peer := versions{binary.LittleEndian.Uint16(b[4:]), binary.LittleEndian.Uint16(b[6:])}
	if spoken.newest < peer.oldest || spoken.newest > peer.newest {
		return fmt.Errorf("%w: this side speaks %v and the peer %v", transport.ErrVersion, spoken, peer)
	}
	return nil
}

type kind uint8

const (
	kindDiallerHello kind = 1 + iota
	kindListenerHello
	kindProof   // tagData: the sender knows the secret
	kindBegin   // the dialler has chosen this connection; with tagData, as a lane of an endpoint
	kindStep    // a step towards a transport: tagData, or tagReason if it failed
	kindWelcome // admitted; the link's own bytes follow
	kindRefusal // tagReason: not authenticated or not admitted; the last message
)

type tag uint8

const (
	tagID tag = 1 + iota
	tagNonce
	tagTimeout
	tagTransports
	tagSecret // empty; present in a hello if the sender has a secret, and in a refusal if the two differ
	tagData
	tagReason
	tagBusy     // empty; present in a refusal that is for lack of room
	tagExpected // empty; present in a step that fails where nobody could have expected the transport to work
	tagLanes    // empty; present in a hello if the sender's settings may call for lanes on tcp
	tagStream   // empty; present in the hello of a dialler that has come for the stream
	tagEnd
)

// A message holds the known fields by tag. Nil means absent.
type message struct {
	kind   kind
	fields [tagEnd][]byte
}

func (m message) with(t tag, value []byte) message {
	m.fields[t] = append([]byte{}, value...)
	return m
}

func (m message) withReason(reason string) message {
	return m.with(tagReason, []byte(reason[:min(len(reason), maxReason)]))
}

// reason returns the peer's words, made safe for a log or a terminal.
func (m message) reason() string { return printable(m.fields[tagReason]) }

func printable(b []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, string(b[:min(len(b), maxReason)]))
}

func appendItem(b []byte, head uint8, body []byte) []byte {
	return append(binary.LittleEndian.AppendUint16(append(b, head), uint16(len(body))), body...)
}

func (m message) encode() []byte {
	var body []byte
	for t, value := range m.fields {
		if value != nil {
			body = appendItem(body, uint8(t), value)
		}
	}
	return appendItem(nil, uint8(m.kind), body)
}

// readMessage reads one message and not a byte more. It also returns those bytes.
func readMessage(r io.Reader) (message, []byte, error) {
	raw := make([]byte, headLen)
	if _, err := io.ReadFull(r, raw); err != nil {
		return message{}, nil, err
	}
	n := int(binary.LittleEndian.Uint16(raw[1:]))
	if n > maxMessage {
		return message{}, nil, fmt.Errorf("%w: a handshake message of %d bytes", transport.ErrProtocol, n)
	}
	raw = append(raw, make([]byte, n)...)
	if _, err := io.ReadFull(r, raw[headLen:]); err != nil {
		return message{}, nil, err
	}
	m := message{kind: kind(raw[0])}
	for rest := raw[headLen:]; len(rest) > 0; {
		if len(rest) < headLen || int(binary.LittleEndian.Uint16(rest[1:])) > len(rest)-headLen {
			return message{}, nil, fmt.Errorf("%w: a handshake field overruns its message", transport.ErrProtocol)
		}
		t, end := tag(rest[0]), headLen+int(binary.LittleEndian.Uint16(rest[1:]))
		if t > 0 && t < tagEnd {
			m.fields[t] = rest[headLen:end:end]
		}
		rest = rest[end:]
	}
	return m, raw, nil
}

// A hello is what each side says about itself.
type hello struct {
	id         [16]byte
	nonce      [32]byte
	timeout    time.Duration
	transports []string // best first
	secret     bool
	lanes      bool
	stream     bool
}

// maxTransports bounds the attempts that one hello can ask for.
const maxTransports = 16

func (h hello) message(k kind) message {
	m := message{kind: k}.
		with(tagID, h.id[:]).
		with(tagNonce, h.nonce[:]).
		with(tagTimeout, binary.LittleEndian.AppendUint64(nil, uint64(h.timeout))).
		with(tagTransports, []byte(strings.Join(h.transports, ",")))
	if h.secret {
		m = m.with(tagSecret, nil)
	}
	if h.lanes {
		m = m.with(tagLanes, nil)
	}
	if h.stream {
		m = m.with(tagStream, nil)
	}
	return m
}

func parseHello(m message) (hello, error) {
	var h hello
	id, nonce, timeout := m.fields[tagID], m.fields[tagNonce], m.fields[tagTimeout]
	if len(id) != len(h.id) || len(nonce) != len(h.nonce) || len(timeout) != 8 {
		return h, fmt.Errorf("%w: its hello lacks an identity, a nonce or a timeout", transport.ErrProtocol)
	}
	h.id, h.nonce = [16]byte(id), [32]byte(nonce)
	h.timeout = time.Duration(binary.LittleEndian.Uint64(timeout))
	if h.timeout >= 0 && h.timeout < time.Millisecond {
		return h, fmt.Errorf("%w: its hello asks for a timeout of %v", transport.ErrProtocol, h.timeout)
	}
	h.transports = strings.SplitN(printable(m.fields[tagTransports]), ",", maxTransports)
	h.secret, h.lanes, h.stream = m.fields[tagSecret] != nil, m.fields[tagLanes] != nil, m.fields[tagStream] != nil
	return h, nil
}

// lost classifies an error from reading or writing the handshake's connection.
func lost(err error) error {
	switch {
	case err == nil, errors.Is(err, transport.ErrProtocol):
		return err
	case isAlert(err):
		return fmt.Errorf("%w: the peer rejected this side's TLS: %w", transport.ErrAuth, err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errHungUp
	}
	return fmt.Errorf("%w during the handshake: %w", transport.ErrPeerLost, err)
}
