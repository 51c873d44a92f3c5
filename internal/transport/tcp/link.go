// Package tcp carries frames over a byte stream: a raw non-blocking socket on
// Linux, and otherwise any [net.Conn], served by two goroutines. TLS runs over
// either, within the poller.
package tcp

import (
	"crypto/tls"
	"fmt"
	"net"
	"sync"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

// New makes a link of a connected conn. It owns conn even if it fails.
func New(conn net.Conn) (transport.Link, error) { return NewAfter(conn, nil) }

// NewAfter is New, and sends some bytes ahead of all frames if it succeeds.
func NewAfter(conn net.Conn, first []byte) (transport.Link, error) {
	withSocket(conn, widenInput)
	s, err := streamOf(conn)
	if err != nil {
		return nil, err
	}
	l := newLink(s)
	l.out = first
	l.flush()
	return l, nil
}

func streamOf(conn net.Conn) (stream, error) {
	if session, ok := conn.(*tls.Conn); ok {
		if c, ok := session.NetConn().(*carrier); ok {
			return newSecured(session, c)
		}
	}
	return newStream(conn)
}

// A stream moves bytes without blocking. A count of zero with a nil error means
// "not now".
type stream interface {
	costs() transport.Costs
	start(set *poll.Set, src poll.Source) (*poll.Handle, error)

	// read fills first, which is not empty, and then second.
	read(first, second []byte) (int, error)
	// write takes the first n bytes of parts. If it reports held, some that it has
	// taken have not left, and only a later write, which may be empty, moves them on.
	write(parts [][]byte) (n int, held bool, err error)

	// cork says whether written bytes may wait for more to fill their packet.
	cork(on bool)

	// writable reports whether a write is worth trying again.
	writable() bool
	// arm asks for a wake-up on input and, if write is set, on room for output.
	arm(write bool)
	// notify says that input may have come.
	notify()

	// departure says how far the written bytes have come.
	departure() transport.Departure

	// trim gives back the memory of an idle stream.
	trim()
	close()
}

const (
	maxParts = 64
	// smallBuffer is the size that buffers start at, and that an idle link keeps.
	smallBuffer = 4 << 10
)

type link struct {
	stream stream
	handle *poll.Handle
	to     transport.Receiver
	ended  bool // failed or closed: nothing more is delivered
	busy   bool // a small buffer would not have done, since the last Tick

	output
	input
}

func newLink(s stream) *link {
	return &link{stream: s, input: input{window: smallBuffer}}
}

// Caps describes a link over a plain TCP connection.
var Caps = sync.OnceValue(func() transport.Caps { return newLink(new(plainStream)).Caps() })

func (l *link) Caps() transport.Caps {
	return transport.Caps{
		Name:      "tcp",
		MaxShort:  transport.MinFrame,
		MaxFrame:  maxFrame,
		MaxGather: maxGather,
		MaxParts:  maxParts,
		Batches:   true,
		Costs:     l.stream.costs(),
	}
}

func (l *link) PeerMemory() transport.PeerMemory { return nil }
func (l *link) RDMA() transport.RDMA             { return nil }

func (l *link) Start(set *poll.Set, r transport.Receiver) (err error) {
	if l.ended {
		return transport.ErrClosed
	}
	l.to = r
	l.handle, err = l.stream.start(set, l)
	return err
}

// Poll implements [poll.Source].
func (l *link) Poll() bool {
	if l.ended {
		return false
	}
	if l.stuck && l.resume() {
		l.receive()
		return true
	}
	if l.receive() {
		return true
	}
	l.uncork()
	return false
}

// Arm implements [poll.Source].
func (l *link) Arm() { l.stream.arm(l.stuck) }

// Notify implements [poll.Source]. The Poll that follows clears the cause.
func (l *link) Notify() { l.stream.notify() }

func (l *link) heat() {
	if l.handle != nil {
		l.handle.Heat()
	}
}

func (l *link) Tick() {
	if l.busy || l.ended {
		l.busy = false
		return
	}
	if len(l.out) == 0 && cap(l.out) > smallBuffer {
		l.out = nil
	}
	if l.head == l.tail && len(l.in) > smallBuffer {
		l.in, l.head, l.tail, l.window = nil, 0, 0, smallBuffer
	}
	l.stream.trim()
}

func (l *link) end() {
	l.ended = true
	l.breakOutput(transport.ErrClosed)
	l.input = input{}
	if l.handle != nil {
		l.handle.Remove()
	}
}

func (l *link) fail(err error) {
	l.end()
	l.to.Fail(err)
}

func lost(cause error) error { return fmt.Errorf("%w: tcp: %w", transport.ErrPeerLost, cause) }

func (l *link) Close() {
	recycle(l.in)
	recycle(l.out)
	l.end()
	l.stream.close()
}

// smallBuffers holds those of closed links. New memory costs a short connection page faults.
var smallBuffers = sync.Pool{New: func() any { return new([smallBuffer]byte) }}

func recycle(b []byte) {
	if cap(b) == smallBuffer {
		clear(b[:smallBuffer]) // No peer may come to see the bytes of another.
		smallBuffers.Put((*[smallBuffer]byte)(b[:smallBuffer]))
	}
}

// newBuffer returns a buffer of at least this size.
func newBuffer(need int) []byte {
	if need > smallBuffer {
		return make([]byte, bufferSize(need))
	}
	small, _ := smallBuffers.Get().(*[smallBuffer]byte)
	return small[:]
}
