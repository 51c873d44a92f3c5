package tcp

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"

	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	// recordSize is the most that one TLS record carries.
	recordSize = 16 << 10
	// sealAtOnce is how much is encrypted before it is written, so that the peer
	// decrypts one batch while this side encrypts the next. With their overhead,
	// four records would overflow the kernel's largest packet, and leave a tiny second one.
	sealAtOnce = 3 * recordSize
	// maxSealed bounds the records that wait for the stream. Only a peer that asks
	// for key updates without reading the answers can reach it.
	maxSealed = 256 << 10
	// maxFetch bounds one read of records.
	maxFetch = 128 << 10
	// Parts shorter than shortPart share a record, since a copy costs less than one of their own.
	shortPart = 2 << 10
)

var errUnreadAnswers = fmt.Errorf("%w: it keeps asking for new TLS keys and reads no answers", transport.ErrProtocol)

// Carrier returns the connection to give to [tls.Client] or [tls.Server] in place
// of conn. [New] can then run that session within the poller. The session must
// not allow renegotiation, which cannot be interrupted.
func Carrier(conn net.Conn) net.Conn { return &carrier{Conn: conn} }

// A carrier is what a TLS session reads its records from and writes them to. That
// is the connection during the handshake, and afterwards two buffers, which never block.
type carrier struct {
	net.Conn
	buffered bool
	fetched  []byte // records that the session has yet to read
	sealed   []byte // records that the session has written
}

// A notNowError is temporary, so package tls keeps the part of a record that it has.
type notNowError struct{}

func (notNowError) Error() string   { return "no more bytes for now" }
func (notNowError) Timeout() bool   { return true }
func (notNowError) Temporary() bool { return true }

var errNotNow net.Error = notNowError{}

// NetConn returns the connection, as that of [tls.Conn] does.
func (c *carrier) NetConn() net.Conn { return c.Conn }

func (c *carrier) Read(b []byte) (int, error) {
	if !c.buffered {
		return c.Conn.Read(b)
	}
	if len(c.fetched) == 0 {
		return 0, errNotNow
	}
	n := copy(b, c.fetched)
	c.fetched = c.fetched[n:]
	return n, nil
}

func (c *carrier) Write(b []byte) (int, error) {
	if !c.buffered {
		return c.Conn.Write(b)
	}
	if len(c.sealed) > maxSealed {
		return 0, errUnreadAnswers
	}
	c.sealed = append(c.sealed, b...)
	return len(b), nil
}

// A secured stream is a TLS session over another stream.
//
// It sends no closing alert, which could wait for the peer. A stream that is cut
// short is a lost peer all the same, since only a frame ends an endpoint in good order.
type secured struct {
	stream
	session *tls.Conn
	carrier *carrier

	in      []byte // holds carrier.fetched
	filled  bool   // the last fetch used all of in
	more    bool   // the session may have bytes to give without a fetch
	readErr error  // reported once the bytes before it are used up

	sent  int       // how much of carrier.sealed has been written
	short []byte    // short parts that wait to share a record
	parts [1][]byte // for one write
}

func newSecured(session *tls.Conn, c *carrier) (stream, error) {
	under, err := newStream(c.Conn)
	if err != nil {
		return nil, err
	}
	c.buffered = true
	// The handshake may have read ahead.
	return &secured{stream: under, session: session, carrier: c, more: true}, nil
}

func (s *secured) costs() transport.Costs {
	const record, cipher = 400, 0.3 // both sides' work
	c := s.stream.costs()
	c.Latency, c.Byte, c.GatherByte = c.Latency+record, c.Byte+cipher, c.GatherByte+cipher
	return c
}

func (s *secured) read(first, second []byte) (int, error) {
	n := 0
	for drained := false; len(first) > 0 && s.readErr == nil; {
		if !s.more {
			if drained || !s.fetch() {
				break
			}
			drained = !s.filled
		}
		got, ok := s.open(first)
		if !ok && n == 0 {
			return 0, fault.Err
		}
		if !ok {
			break
		}
		if n, first = n+got, first[got:]; len(first) == 0 {
			first, second = second, nil
		}
	}
	if n > 0 {
		return n, nil
	}
	return 0, s.readErr
}

// fetch reads records for a session that has used up the last, and reports whether any bytes came.
func (s *secured) fetch() bool {
	if s.in == nil || s.filled && len(s.in) < maxFetch {
		s.in = make([]byte, min(max(4*len(s.in), smallBuffer), maxFetch))
	}
	var n int
	n, s.readErr = s.stream.read(s.in, nil)
	s.carrier.fetched, s.filled, s.more = s.in[:n], n == len(s.in), n > 0
	return n > 0
}

// open decrypts into b. It reports false if b faults, and the session then keeps those bytes.
func (s *secured) open(b []byte) (n int, ok bool) {
	var err error
	if fault.Immune(b) {
		n, err = s.session.Read(b)
	} else if !fault.Try(func() { n, err = s.session.Read(b) }) {
		return 0, false
	}
	switch {
	case err == nil:
	case errors.Is(err, errNotNow):
		s.more = false
	default:
		s.readErr = err
	}
	if len(s.carrier.sealed) > maxSealed {
		s.readErr = errUnreadAnswers
	}
	return n, true
}

func (s *secured) write(parts [][]byte) (n int, held bool, err error) {
	if held, err = s.push(); held || err != nil {
		return 0, held, err
	}
	for _, part := range parts {
		if len(part) < shortPart && len(parts) > 1 && len(s.short)+len(part) <= recordSize {
			s.short, n = append(s.short, part...), n+len(part)
			continue
		}
		if err = s.sealShort(); err != nil {
			return n, false, err
		}
		for len(part) > 0 {
			if len(s.carrier.sealed) >= sealAtOnce {
				if held, err = s.push(); held || err != nil {
					return n, held, err
				}
			}
			next := part[:min(len(part), sealAtOnce)]
			if _, err = s.session.Write(next); err != nil {
				return n, false, err
			}
			part, n = part[len(next):], n+len(next)
		}
	}
	if err = s.sealShort(); err == nil {
		held, err = s.push()
	}
	return n, held, err
}

func (s *secured) sealShort() (err error) {
	if len(s.short) > 0 {
		_, err = s.session.Write(s.short)
		s.short = s.short[:0]
	}
	return err
}

// push writes the sealed records, and reports whether some are left.
func (s *secured) push() (held bool, err error) {
	c := s.carrier
	if len(c.sealed) == 0 {
		return false, nil
	}
	s.parts[0] = c.sealed[s.sent:]
	n, _, err := s.stream.write(s.parts[:])
	if s.parts[0], s.sent = nil, s.sent+n; s.sent == len(c.sealed) {
		c.sealed, s.sent = c.sealed[:0], 0
	}
	return len(c.sealed) > 0, err
}

func (s *secured) trim() {
	c := s.carrier
	if len(c.fetched) == 0 && len(s.in) > smallBuffer {
		s.in, c.fetched = nil, nil
	}
	if len(c.sealed) == 0 && cap(c.sealed)+cap(s.short) > smallBuffer {
		c.sealed, s.short = nil, nil
	}
	s.stream.trim()
}

func (s *secured) close() {
	s.stream.close()
	s.in, s.short, s.carrier.fetched, s.carrier.sealed = nil, nil, nil, nil
}
