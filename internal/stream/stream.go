// Package stream is an endpoint's byte stream. Its errors are bare causes, which
// package weft wraps as package net does. Exported methods that an application
// calls take the lock; the others, and those that handle frames, expect it.
package stream

import (
	"errors"
	"io"
	"os"
	"time"

	"github.com/weft-hpc/weft/internal/lane"
	"github.com/weft-hpc/weft/internal/list"
	"github.com/weft-hpc/weft/internal/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

var errShutdown = errors.New("the stream is closed for writing")

// A Shard is what the streams of one shard share.
type Shard struct{ reads, writes progress.Pool }

// A Stream is both directions of a byte stream.
type Stream struct {
	lane  *lane.Lane
	loop  *progress.Loop
	shard *Shard

	readers    list.List[*read]
	unread     []byte // unread[head:] has arrived
	head       int
	unreported int // bytes read that the peer has not been told of
	eof        bool

	writers  list.List[*write]
	unacked  int // bytes written that the peer has not read, as far as is known
	shut     bool
	shutdown shutdown

	readDeadline, writeDeadline deadline
}

// Init needs no lock.
func (s *Stream) Init(shard *Shard, l *lane.Lane) { s.lane, s.loop, s.shard = l, l.Loop, shard }

// Dispatch handles a frame, and reports whether it is one of this package's.
func (s *Stream) Dispatch(h transport.Header, payload []byte) bool {
	switch h.Op {
	case wire.Stream:
		s.onData(payload)
	case wire.StreamWindow:
		s.onWindow(h.A)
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
	s.failReads(s.lane.Err)
	s.failWrites(cause)
}

// Drop frees the stream of an endpoint that was closed here.
func (s *Stream) Drop() {
	s.unread, s.head = nil, 0
	s.readDeadline.stop()
	s.writeDeadline.stop()
}

// Trim gives back the buffer of an idle stream.
func (s *Stream) Trim() {
	if len(s.unread) == 0 {
		s.unread = nil
	}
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
	if s.lane.ClosedHere {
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
	if d.at.IsZero() || d.expired || s.lane.ClosedHere {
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
