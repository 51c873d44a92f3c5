package testbed

import (
	"cmp"
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
)

// Patience bounds every call made with a Side's context, so that a hang fails
// one test. A long test raises it before it connects, and WEFTTEST_PATIENCE
// replaces it.
var Patience = func() time.Duration {
	d, err := time.ParseDuration(cmp.Or(os.Getenv("WEFTTEST_PATIENCE"), "1m"))
	if err != nil {
		panic("WEFTTEST_PATIENCE: " + err.Error())
	}
	return d
}()

// T is the part of testing.TB that a peer's role has too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Check fails the test on an error.
func Check(t T, err error) {
	if err != nil {
		t.Helper()
		t.Fatalf("unexpected error: %v", err)
	}
}

// Want fails the test unless err matches one of the targets; nil matches nil.
func Want(t T, err error, targets ...error) {
	for _, target := range targets {
		if errors.Is(err, target) {
			return
		}
	}
	t.Helper()
	t.Fatalf("got error %v, want one of %q", err, targets)
}

// A Side is one end of a connection. Its methods fail the test on an error.
type Side struct {
	T   T
	Ctx context.Context // ends after Patience
	W   *weft.Worker
	E   *weft.Endpoint
}

// A Server is a worker that listens.
type Server struct {
	Side // without an endpoint
	L    *weft.Listener

	t  testing.TB
	tr Transport
}

// NewSide makes a worker that is closed when the test ends.
func NewSide(t testing.TB, cfg weft.Config) Side {
	t.Helper()
	w, err := weft.NewWorker(cfg)
	Check(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	t.Cleanup(func() {
		w.Close() // The test may have closed it, or killed its peers.
		cancel()
	})
	return Side{T: t, Ctx: ctx, W: w}
}

// Listen makes a Server on loopback.
func Listen(t testing.TB, tr Transport) *Server {
	t.Helper()
	return ListenWith(t, tr, tr.Config())
}

// ListenWith is Listen with a changed configuration, for the server alone.
func ListenWith(t testing.TB, tr Transport, cfg weft.Config) *Server {
	t.Helper()
	side := NewSide(t, cfg)
	l, err := side.W.Listen("127.0.0.1:0")
	Check(t, err)
	return &Server{Side: side, L: l, t: t, tr: tr}
}

// Accept returns the server's side of the next connection.
func (s *Server) Accept() Side {
	s.t.Helper()
	side := s.Side
	var err error
	side.E, err = s.L.Accept(s.Ctx)
	Check(s.t, err)
	return side
}

// Connect dials s from a new worker in this process.
func (s *Server) Connect() (client, server Side) {
	s.t.Helper()
	client = NewSide(s.t, s.tr.Config())
	client.dial(s.tr, s.L.Addr().String())
	return client, s.Accept()
}

func (s *Side) dial(tr Transport, addr string) {
	s.T.Helper()
	var err error
	s.E, err = s.W.Dial(s.Ctx, addr)
	Check(s.T, err)
	if got := s.E.Transport(); got != tr.Link {
		s.T.Fatalf("connected over %s, want %s", got, tr.Link)
	}
}

// Pair connects two new workers in this process; a has dialled b.
func Pair(t testing.TB, tr Transport) (a, b Side) {
	t.Helper()
	return Listen(t, tr).Connect()
}

// Send sends data.
func (s Side) Send(tag weft.Tag, data []byte) {
	s.T.Helper()
	Check(s.T, s.E.Send(s.Ctx, tag, data))
}

// Recv returns the endpoint's next message with this tag.
func (s Side) Recv(tag weft.Tag) []byte {
	s.T.Helper()
	return s.Read(s.Claim(weft.Match{Tag: tag, From: s.E}))
}

// Claim claims the next match.
func (s Side) Claim(match weft.Match) *weft.Message {
	s.T.Helper()
	m, err := s.W.Claim(s.Ctx, match)
	Check(s.T, err)
	return m
}

// Read returns the data of a claimed message.
func (s Side) Read(m *weft.Message) []byte {
	s.T.Helper()
	buf := make([]byte, m.Len)
	n, err := m.Recv(s.Ctx, buf)
	Check(s.T, err)
	return buf[:n]
}

// Expect receives the endpoint's next message with this tag, which must be
// Pattern(size, seed).
func (s Side) Expect(tag weft.Tag, size, seed int) {
	s.T.Helper()
	buf := Poisoned(size + 1)
	n, err := s.E.Recv(s.Ctx, tag, buf)
	Check(s.T, err)
	if n != size {
		s.T.Fatalf("received %d bytes, want %d", n, size)
	}
	CheckPattern(s.T, buf[:n], seed)
	CheckPoison(s.T, buf[n:])
}

// Wait waits for a request.
func (s Side) Wait(r weft.Request) weft.Status {
	s.T.Helper()
	status, err := r.Wait(s.Ctx)
	Check(s.T, err)
	return status
}

// Flush flushes the endpoint.
func (s Side) Flush() {
	s.T.Helper()
	Check(s.T, s.E.Flush(s.Ctx))
}

// Await waits for done to be closed.
func (s Side) Await(done <-chan struct{}) {
	select {
	case <-done:
	case <-s.Ctx.Done():
		s.T.Helper()
		s.T.Fatalf("still waiting after %v", Patience)
	}
}

// Alloc allocates a region.
func (s Side) Alloc(size int, access weft.Access) *weft.Region {
	s.T.Helper()
	r, err := s.W.Alloc(size, access)
	Check(s.T, err)
	return r
}

// Register registers b.
func (s Side) Register(b []byte, access weft.Access) *weft.Region {
	s.T.Helper()
	r, err := s.W.Register(b, access)
	Check(s.T, err)
	return r
}

// Memory is a way to come by a region.
type Memory string

// The two ways.
const (
	Allocated  Memory = "alloc"
	Registered Memory = "register"
)

// ForEachMemory runs f in a subtest for each way.
func ForEachMemory(t *testing.T, f func(*testing.T, Memory)) {
	for _, m := range []Memory{Allocated, Registered} {
		t.Run(string(m), func(t *testing.T) { f(t, m) })
	}
}

// Region makes a zeroed region in the given way.
func (s Side) Region(m Memory, size int, access weft.Access) *weft.Region {
	s.T.Helper()
	if m == Allocated {
		return s.Alloc(size, access)
	}
	// Go aligns a block of 16 bytes or more for any atomic.
	return s.Register(make([]byte, size, max(size, 16)), access)
}

// Open opens a key of the peer.
func (s Side) Open(key []byte) *weft.Remote {
	s.T.Helper()
	r, err := s.E.Open(s.Ctx, key)
	Check(s.T, err)
	return r
}
