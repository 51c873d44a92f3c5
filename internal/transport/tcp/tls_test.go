package tcp

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/transport/transporttest"
)

// handshake runs one side of a TLS handshake over a carrier.
func handshake(conn net.Conn, server bool, cfg *tls.Config) (*tls.Conn, error) {
	cfg.InsecureSkipVerify, cfg.SessionTicketsDisabled = true, true
	session := tls.Client(Carrier(conn), cfg)
	if server {
		key, template := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), new(x509.Certificate)
		der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
		if err != nil {
			return nil, err
		}
		cfg.Certificates = []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
		session = tls.Server(Carrier(conn), cfg)
	}
	return session, session.Handshake()
}

func sessions(t testing.TB, a, b net.Conn, cfg *tls.Config) (client, server *tls.Conn) {
	t.Helper()
	done := make(chan error)
	go func() {
		var err error
		server, err = handshake(b, true, new(tls.Config))
		done <- err
	}()
	client, err := handshake(a, false, cfg)
	must(t, errors.Join(err, <-done))
	return client, server
}

func TestConformanceWithTLS(t *testing.T) {
	rig.CheckLeaks(t)
	for name, c := range map[string]struct {
		version uint16
		pumped  bool
	}{"1.3": {tls.VersionTLS13, false}, "1.2": {tls.VersionTLS12, false}, "pump": {tls.VersionTLS13, true}} {
		t.Run(name, func(t *testing.T) {
			transporttest.Run(t, func(t *testing.T) (_, _ transporttest.End) {
				a, b := loopback(t)
				if c.pumped {
					a, b = wrapped{a}, wrapped{b}
				}
				client, server := sessions(t, a, b, &tls.Config{MaxVersion: c.version})
				return end(t, client), end(t, server)
			})
		})
	}
}

// A forger writes the TLS 1.3 records of a client, which package tls would not
// cut or renew at will.
type forger struct {
	t      *testing.T
	secret []byte
	seq    uint64
}

// The types of what a record holds.
const (
	typeAlert     = 21
	typeHandshake = 22
	typeData      = 23
)

func (f *forger) expand(label string, n int) []byte {
	label = "tls13 " + label
	out, err := hkdf.Expand(sha256.New, f.secret, string([]byte{0, byte(n), byte(len(label))})+label+"\x00", n)
	must(f.t, err)
	return out
}

func (f *forger) record(typ byte, data []byte) []byte {
	block, err := aes.NewCipher(f.expand("key", 16))
	must(f.t, err)
	aead, err := cipher.NewGCM(block)
	must(f.t, err)
	nonce := f.expand("iv", aead.NonceSize())
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^f.seq)
	f.seq++
	head := binary.BigEndian.AppendUint16([]byte{typeData, 3, 3}, uint16(len(data)+1+aead.Overhead()))
	return aead.Seal(slices.Clone(head), nonce, append(slices.Clone(data), typ), head)
}

// updateKeys asks the peer to do so too, in a message that spans two records.
func (f *forger) updateKeys() []byte {
	records := slices.Concat(f.record(typeHandshake, []byte{24, 0}), f.record(typeHandshake, []byte{0, 1, 1}))
	f.secret, f.seq = f.expand("traffic upd", sha256.Size), 0
	return records
}

// forged returns the server's side of a session over a scripted stream, and the client's.
func forged(t *testing.T, under stream) (*secured, *forger, *tls.Conn) {
	a, b := net.Pipe()
	t.Cleanup(func() { a.Close() })
	var log strings.Builder
	client, server := sessions(t, a, b, &tls.Config{KeyLogWriter: &log})
	if client.ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		t.Skip("this processor has no AES")
	}
	fields := strings.Fields(log.String())
	secret, err := hex.DecodeString(fields[slices.Index(fields, "CLIENT_TRAFFIC_SECRET_0")+2])
	must(t, err)
	c := server.NetConn().(*carrier)
	c.buffered = true
	return &secured{stream: under, session: server, carrier: c}, &forger{t: t, secret: secret}, client
}

// drain polls a link until it fails.
func drain(t *testing.T, l *link) (frames []frame, err error) {
	s := transporttest.Begin(t, l)
	s.OnFrame = func(h transport.Header, payload []byte) bool {
		frames = append(frames, frame{h, append([]byte(nil), payload...)})
		return true
	}
	for s.Err == nil {
		s.Poll()
	}
	return frames, s.Err
}

// twoFrames holds the first two of goldenFrames.
var twoFrames = goldenBytes[:2*headerSize+4]

func TestRecordsCutAnywhere(t *testing.T) {
	for name, c := range map[string]struct {
		last func(*forger) []byte
		want string
	}{
		"an orderly close": {func(f *forger) []byte { return f.record(typeAlert, []byte{1, 0}) }, "EOF"},
		"half a record":    {func(f *forger) []byte { return f.record(typeData, twoFrames)[:30] }, "EOF"},
		"a fatal alert":    {func(f *forger) []byte { return f.record(typeAlert, []byte{2, 80}) }, "internal error"},
		"a changed bit": {func(f *forger) []byte {
			b := f.record(typeData, twoFrames)
			b[10] ^= 1
			return b
		}, "bad record MAC"},
	} {
		for _, steps := range [][]byte{nil, {0}, {1, 2}, {3, 0, 7}} {
			under := &scripted{steps: steps}
			s, f, _ := forged(t, under)
			under.input = slices.Concat(f.record(typeData, twoFrames[:5]), f.updateKeys(), f.record(typeData, twoFrames[5:30]),
				f.updateKeys(), f.record(typeData, twoFrames[30:]), c.last(f))
			got, err := drain(t, newLink(s))
			if !reflect.DeepEqual(got, goldenFrames[:2]) || !errors.Is(err, transport.ErrPeerLost) || !strings.Contains(err.Error(), c.want) {
				t.Errorf("%s, in steps of %v: got %+v, %v", name, steps, got, err)
			}
		}
	}
}

// The answer to a key update leaves ahead of the next frames, however little the stream takes at once.
func TestWritesFollowAKeyUpdate(t *testing.T) {
	for _, steps := range [][]byte{nil, {1}, {40, 2}} {
		under := &scripted{steps: steps}
		s, f, client := forged(t, under)
		for under.input = f.updateKeys(); len(under.input) > 0; {
			_, err := s.read(make([]byte, 1), nil)
			must(t, err)
		}
		l, payload := newLink(s), transporttest.Pattern(1, 3*sealAtOnce)
		l.to = writables{}
		if !l.Gather(transport.Header{Op: transport.Bulk}, [][]byte{payload[:10], payload[10:20], payload[20:]}) {
			for l.stuck {
				l.resume()
			}
			l.Gather(transport.Header{Op: transport.Bulk}, [][]byte{payload})
		}
		for ; l.stuck; l.resume() {
			if l.Departure() != transport.InProcess {
				t.Fatal("records that have not left count as departed")
			}
		}
		c := client.NetConn().(*carrier)
		c.buffered, c.fetched = true, under.output
		got, _ := io.ReadAll(client) // It ends when the records do.
		if len(got) != gatherHeader+len(payload) || !bytes.Equal(got[gatherHeader:], payload) {
			t.Errorf("in steps of %v, %d of %d bytes arrived", steps, len(got), gatherHeader+len(payload))
		}
	}
}

func TestUnreadKeyUpdatesAreBounded(t *testing.T) {
	under := new(scripted)
	s, f, _ := forged(t, under)
	const answerSize = 27
	for range maxSealed/answerSize + 100 {
		under.input = append(append(under.input, f.updateKeys()...), f.record(typeData, twoFrames)...)
	}
	if _, err := drain(t, newLink(s)); !errors.Is(err, errUnreadAnswers) {
		t.Errorf("got %v", err)
	}
}
