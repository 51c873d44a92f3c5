// Package stream is an endpoint's byte stream. Its errors are bare causes, which
// package weft wraps as package net does. Exported methods that an application
// calls take the lock; the others, and those that handle frames, expect it.
package stream

import (
	"io"
	"os"
	"syscall"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/flow"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

var errShutdown = os.NewSyscallError("write", syscall.EPIPE)

// A Shard is what the streams of one shard share.
type Shard struct {
	pool          flow.Pool // lends to windows
	reads, writes progress.Pool
	parts         [1][]byte // for one Gather
}

// Init gives the shard the pool that lends to its windows.
func (s *Shard) Init(pool flow.Pool) { s.pool = pool }

// A Stream is both directions of a byte stream.
type Stream struct {
	conn  *conn.Conn
	loop  *progress.Loop
	shard *Shard

	sentBytes, receivedBytes uint64 // They are the offsets on the wire.

	readers   list.List[*read] // only while unread is empty
	unread    queue
	in        receiveWindow
	waiting   waiting
	gathering progress.Timer
	eof       bool
	readShut  bool
	everRead  bool

	writers     list.List[*write]
	out         sendWindow
	lastReceipt uint64
	shut        bool
	shutdown    shutdown

	readDeadline, writeDeadline deadline
}

// Init needs no lock.
func (s *Stream) Init(shard *Shard, l *conn.Conn) {
	s.conn, s.loop, s.shard = l, l.Loop, shard
	s.unread.buffers, s.out.span = &l.Env.Buffers, wire.StreamSpan
	s.gathering.Init(s.stopGathering)
}

// Unread returns how many bytes wait for a read.
func (s *Stream) Unread() int { return s.unread.len }

// EverRead reports whether the application has called Read.
func (s *Stream) EverRead() bool { return s.everRead }

// Dispatch handles a frame, and reports whether it is one of this package's.
func (s *Stream) Dispatch(h transport.Header, payload []byte) bool {
	switch h.Op {
	case wire.Stream:
		s.onData(payload, false)
	case wire.StreamData:
		s.onData(payload, h.B+uint64(len(payload)) < h.A)
	case wire.StreamWindow:
		s.onWindow(h.A, h.B)
	case wire.StreamBlocked:
		s.onBlocked(h.A, h.B)
	case wire.StreamNarrow:
		s.onNarrow(h.A)
	case wire.StreamReceipt:
		s.onReceipt(h)
	case wire.StreamEnd:
		s.eof = true
		s.failReads(io.EOF)
	default:
		return false
	}
	return true
}

// Cancel fails the calls that wait on an endpoint that has ended.
func (s *Stream) Cancel(cause error) {
	s.failReads(s.conn.Err())
	s.failWrites(cause)
	s.settle()
}

// Drop frees the stream of an endpoint that was closed here.
func (s *Stream) Drop() {
	s.unread.discard(s.unread.len)
	s.settle()
	s.readDeadline.stop()
	s.writeDeadline.stop()
}

// Trim gives back what an idle stream has borrowed or kept.
func (s *Stream) Trim() {
	if s.narrow(); s.unread.len == 0 {
		s.unread.chunks, s.unread.first = nil, 0
	}
}

// CloseDeadline says how long a close may wait for what was written to leave, or is zero.
func (s *Stream) CloseDeadline(now time.Time) (deadline time.Time) {
	// Package crypto/tls moves the deadline to the present before it closes, to stop
	// further writes. Those that it has made should still arrive.
	const grace = 200 * time.Millisecond
	if deadline = s.writeDeadline.at; !deadline.IsZero() && !deadline.After(now) {
		deadline = now.Add(grace)
	}
	return deadline
}

type deadline struct {
	at      time.Time
	timer   *time.Timer
	expired bool
}

// SetDeadline sets the deadline of reads, writes or both.
func (s *Stream) SetDeadline(t time.Time, read, write bool) error {
	s.loop.Lock()
	defer s.loop.Unlock()
	if s.conn.ClosedHere() {
		return transport.ErrClosed
	}
	if read {
		s.setDeadline(&s.readDeadline, t)
	}
	if write {
		s.setDeadline(&s.writeDeadline, t)
	}
	return nil
}

func (s *Stream) setDeadline(d *deadline, t time.Time) {
	d.at, d.expired = t, false
	d.stop()
	s.checkDeadline(d)
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// checkDeadline fails the calls that d covers if it has passed, and otherwise
// comes back when it will have.
func (s *Stream) checkDeadline(d *deadline) {
	if d.at.IsZero() || d.expired || s.conn.ClosedHere() {
		return
	}
	switch left := time.Until(d.at); {
	case left > 0 && d.timer != nil:
		d.timer.Reset(left)
	case left > 0:
		d.timer = time.AfterFunc(left, func() {
			s.loop.Lock()
			defer s.loop.Unlock()
			s.checkDeadline(d)
		})
	case d == &s.readDeadline:
		d.expired = true
		s.failReads(os.ErrDeadlineExceeded)
	default:
		d.expired = true
		s.failWrites(os.ErrDeadlineExceeded)
	}
}
