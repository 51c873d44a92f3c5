package engine

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// stream is an endpoint's byte stream. Its errors are bare causes, which
// package weft wraps as package net does.
type stream struct {
	readers, writers list[op]
	unread           []byte // unread[head:] has arrived
	head             int
	unreported       int // bytes read that the peer has not been told of
	unacked          int // bytes written that the peer has not read, as far as is known
	eof, shut        bool

	readDeadline, writeDeadline deadline
}

type deadline struct {
	at      time.Time
	timer   *time.Timer
	expired bool
}

// Read reads from the stream.
func (e *Endpoint) Read(b []byte) (int, error) {
	w, s := e.w, &e.stream
	w.lock()
	defer w.unlock()
	switch {
	case e.closedHere:
		return 0, transport.ErrClosed
	case s.readDeadline.expired:
		return 0, os.ErrDeadlineExceeded
	case len(b) == 0:
		return 0, nil
	case s.head < len(s.unread):
		n := copy(b, s.unread[s.head:])
		if s.head += n; s.head == len(s.unread) {
			s.unread, s.head = s.unread[:0], 0
		}
		e.consumed(n)
		return n, nil
	case s.eof:
		return 0, io.EOF
	case e.err != nil:
		return 0, e.err
	}
	o := w.newOp(opRead, e)
	o.buf.Reset(layout.Bytes(b))
	s.readers.push(&o.queue, o)
	w.await(context.Background(), o)
	n, err := o.size, o.err
	w.freeOp(o)
	return n, err
}

// consumed opens the peer's window, a quarter at a time.
func (e *Endpoint) consumed(n int) {
	s := &e.stream
	if s.unreported += n; s.unreported >= wire.StreamSpan/4 {
		e.post(transport.Header{Op: wire.StreamWindow, A: uint64(s.unreported)}, nil)
		s.unreported = 0
	}
}

func (e *Endpoint) onStream(data []byte) {
	s := &e.stream
	if s.eof || len(s.unread)-s.head+s.unreported+len(data) > wire.StreamSpan {
		e.broke("it wrote past its stream's window or end")
		return
	}
	e.arrivals += uint64(len(data))
	e.route.counts.streamReceived += uint64(len(data))
	for o := s.readers.first(); o != nil && len(data) > 0; o = s.readers.first() {
		dst, _ := o.buf.Buffer().Contiguous()
		o.size = copy(dst, data)
		data = data[o.size:]
		e.consumed(o.size)
		e.w.finish(o, nil)
	}
	if len(s.unread)+len(data) > cap(s.unread) && 2*s.head >= len(s.unread) {
		s.unread, s.head = s.unread[:copy(s.unread, s.unread[s.head:])], 0
	}
	s.unread = append(s.unread, data...)
}

func (e *Endpoint) onStreamEnd() {
	e.stream.eof = true
	e.w.failAll(&e.stream.readers, io.EOF)
}

func (w *Worker) failAll(q *list[op], err error) {
	for o := q.first(); o != nil; o = q.first() {
		w.finish(o, err)
	}
}

// Write writes all of b to the stream, unless it returns an error.
func (e *Endpoint) Write(b []byte) (int, error) {
	w, s := e.w, &e.stream
	w.lock()
	defer w.unlock()
	switch err := e.usable(); {
	case err != nil:
		return 0, err
	case s.shut:
		return 0, errShutdown
	case s.writeDeadline.expired:
		return 0, os.ErrDeadlineExceeded
	case len(b) == 0:
		return 0, nil
	case e.open && s.writers.empty() && len(b) <= min(e.route.fragment, wire.StreamSpan-s.unacked) &&
		e.send(transport.Header{Op: wire.Stream}, b):
		e.streamed(len(b))
		e.flush()
		return len(b), nil
	}
	o := e.begin(opWrite, layout.Bytes(b), 0)
	e.gate.push(&o.queue, o)
	e.pump()
	e.flush()
	w.await(context.Background(), o)
	n, err := o.off, o.err
	w.freeOp(o)
	return n, err
}

func (e *Endpoint) streamed(n int) {
	e.stream.unacked += n
	e.issued += uint64(n)
	e.route.counts.streamSent += uint64(n)
}

func (e *Endpoint) stepWrite(o *op) int {
	if o.kind == opShutdown {
		if !e.send(transport.Header{Op: wire.StreamEnd}, nil) {
			return blocked
		}
		e.w.finish(o, nil)
		return 0
	}
	piece := o.buf.Piece(o.off, min(e.route.fragment, wire.StreamSpan-e.stream.unacked))
	if len(piece) == 0 || !e.send(transport.Header{Op: wire.Stream}, piece) {
		return blocked
	}
	e.streamed(len(piece))
	if o.off += len(piece); o.off == o.size {
		e.w.finish(o, nil)
	}
	return len(piece)
}

func (e *Endpoint) onStreamWindow(n uint64) {
	s := &e.stream
	if n > uint64(s.unacked) {
		e.broke("it read more of the stream than was written")
		return
	}
	if s.unacked -= int(n); !s.writers.empty() {
		e.stir()
	}
}

// CloseWrite ends this direction of the stream, behind what has been written.
func (e *Endpoint) CloseWrite() error {
	e.w.lock()
	defer e.w.unlock()
	if err := e.usable(); err != nil || e.stream.shut {
		return err
	}
	e.stream.shut = true
	o := e.own(opShutdown)
	e.gate.push(&o.queue, o)
	e.stir()
	return nil
}

// SetDeadline sets the deadline of reads, writes or both.
func (e *Endpoint) SetDeadline(t time.Time, read, write bool) error {
	e.w.lock()
	defer e.w.unlock()
	if e.closedHere {
		return transport.ErrClosed
	}
	if read {
		e.setDeadline(&e.stream.readDeadline, t)
	}
	if write {
		e.setDeadline(&e.stream.writeDeadline, t)
	}
	return nil
}

func (e *Endpoint) setDeadline(d *deadline, t time.Time) {
	d.at, d.expired = t, false
	d.stop()
	e.checkDeadline(d)
}

func (d *deadline) stop() {
	if d.timer != nil {
		d.timer.Stop()
	}
}

// checkDeadline fails the calls that d covers if it has passed, and otherwise
// comes back when it will have.
func (e *Endpoint) checkDeadline(d *deadline) {
	if d.at.IsZero() || d.expired || e.closedHere {
		return
	}
	switch left := time.Until(d.at); {
	case left > 0 && d.timer != nil:
		d.timer.Reset(left)
	case left > 0:
		d.timer = time.AfterFunc(left, func() {
			e.w.lock()
			defer e.w.unlock()
			e.checkDeadline(d)
		})
	case d == &e.stream.readDeadline:
		d.expired = true
		e.w.failAll(&e.stream.readers, os.ErrDeadlineExceeded)
	default:
		d.expired = true
		for _, o := range append(e.stream.writers.values(), e.gate.values()...) {
			if o.kind == opWrite {
				e.w.finish(o, os.ErrDeadlineExceeded)
			}
		}
	}
}

// end fails the readers of an endpoint that has ended.
func (s *stream) end(e *Endpoint) { e.w.failAll(&s.readers, e.err) }

// drop frees the stream of an endpoint that was closed here.
func (s *stream) drop() {
	s.unread, s.head = nil, 0
	s.readDeadline.stop()
	s.writeDeadline.stop()
}

func (s *stream) trim() {
	if len(s.unread) == 0 {
		s.unread = nil
	}
}
