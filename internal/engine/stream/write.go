package stream

import (
	"context"
	"os"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/file"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// maxShort is the longest write that is cheaper to copy than to gather.
const maxShort = transport.MinFrame

// A write waits for room. Its Len is how much has left. It has one of left, pipe and receipt.
type write struct {
	progress.Op
	s       *Stream
	left    []byte
	pipe    *file.Pipe
	receipt uint64 // that it asks for
	work    conn.Work
	node    list.Node[*write]
}

// unsent returns how many bytes the write has still to send.
func (w *write) unsent() int {
	if w.pipe != nil {
		return w.pipe.Len()
	}
	return len(w.left)
}

// Write writes all of b to the stream, unless it returns an error.
func (s *Stream) Write(b []byte) (int, error) {
	l := s.conn
	s.loop.Lock()
	defer s.loop.Unlock()
	if err := s.readyToWrite(len(b)); err != nil || len(b) == 0 {
		return 0, err
	}
	if l.CanBypassQueues && s.writers.Empty() && len(b) <= min(s.out.room(), maxShort) && fault.Immune(b) && s.send(b) {
		l.FlushNow()
		return len(b), nil
	}
	w := s.newWrite()
	w.left = b
	return s.run(w)
}

// readyToWrite says why n bytes cannot be written.
func (s *Stream) readyToWrite(n int) error {
	if n > s.out.room() && s.conn.Err() == nil {
		s.loop.PollOnce() // a window that only seems used up would be widened
	}
	switch err := s.conn.Usable(); {
	case err != nil:
		return err
	case s.shut:
		return errShutdown
	case s.writeDeadline.expired:
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (s *Stream) newWrite() *write {
	w, _ := s.shard.writes.Get().(*write)
	if w == nil {
		w = new(write)
		w.Init(s.loop, &s.shard.writes, w, progress.AwaitsAnswer)
		w.work = conn.NewWork(w, nil, conn.Stream)
	}
	w.s = s
	w.SetLen(0)
	return w
}

// run queues a write and waits for it.
func (s *Stream) run(w *write) (int, error) {
	s.writers.Push(&w.node, w)
	s.conn.Submit(&w.work, 0)
	s.conn.FlushNow()
	s.loop.Await(context.Background(), &w.Op)
	n, err := w.Len, w.Err()
	w.Free()
	return n, err
}

// dataHeader is that of the first frame of n bytes which follow each other at once.
func (s *Stream) dataHeader(n int) transport.Header {
	at := s.sentBytes
	return transport.Header{Op: wire.StreamData, A: at + uint64(n), B: at}
}

func (s *Stream) send(b []byte) bool {
	return s.conn.Send(transport.Header{Op: wire.Stream}, b) && s.sent(len(b))
}

// sendSome sends the start of b in one frame, and returns how much or Blocked.
func (s *Stream) sendSome(b []byte, budget int) (int, error) {
	l, n := s.conn, min(len(b), s.conn.Route.FragmentOf(len(b)))
	gathers := l.Route.Caps.MaxGather > 0 && len(b) > maxShort
	if gathers {
		n = min(len(b), budget, l.Route.Caps.MaxGather)
	}
	next := b[:n]
	// A frame that has begun to leave cannot be taken back, so memory that may fault is copied first.
	if !fault.Immune(next) {
		next = l.Env.Buffers.Get(n)
		defer l.Env.Buffers.Put(next)
		if !fault.Load(next, b[:n]) {
			return 0, fault.Err
		}
	}
	h, sent := s.dataHeader(len(b)), false
	switch {
	case gathers:
		s.shard.parts[0] = next
		sent = l.Clear() && l.Link.Gather(h, s.shard.parts[:]) && s.sent(n)
		s.shard.parts[0] = nil
	default:
		sent = l.Send(h, next) && s.sent(n)
	}
	if !sent {
		return conn.Blocked, nil
	}
	return n, nil
}

// sent accounts for a frame of n bytes, and returns true.
func (s *Stream) sent(n int) bool {
	s.out.unacked += n
	s.out.peak = max(s.out.peak, s.out.unacked)
	s.conn.NoteIssued(n)
	s.sentBytes += uint64(n)
	s.conn.Count(count.StreamSentBytes, n)
	return true
}

// Move implements [conn.Mover].
func (w *write) Move(budget int) int {
	if w.receipt != 0 {
		return w.askReceipt()
	}
	room := w.s.out.room()
	if room == 0 {
		w.s.tellBlocked()
		return conn.Blocked
	}
	n, err := w.sendSome(min(w.unsent(), room), budget)
	if n == conn.Blocked {
		return n
	}
	w.SetLen(w.Len + n)
	if w.unsent() == 0 || err != nil {
		w.work.Leave()
		w.finish(err)
	}
	return n
}

func (w *write) sendSome(limit, budget int) (int, error) {
	if w.pipe != nil {
		return w.s.spliceSome(w.pipe, limit, budget), nil
	}
	n, err := w.s.sendSome(w.left[:limit], budget)
	w.left = w.left[max(n, 0):]
	return n, err
}

// Name implements [progress.Owner].
func (w *write) Name() string { return "write" }

// Cancel implements [progress.Owner].
func (w *write) Cancel(err error) { w.finish(err) }

func (w *write) finish(err error) {
	w.s.conn.Withdraw(&w.work)
	w.node.Remove()
	w.s, w.left, w.pipe, w.receipt = nil, nil, nil, 0
	w.Complete(err)
}

func (s *Stream) failWrites(err error) {
	for !s.writers.Empty() {
		s.writers.First().finish(err)
	}
}

// A shutdown follows the last write.
type shutdown struct {
	conn *conn.Conn
	work conn.Work
}

// CloseWrite ends this direction of the stream, behind what has been written.
func (s *Stream) CloseWrite() error {
	s.loop.Lock()
	defer s.loop.Unlock()
	if s.conn.PeerClosed() && !s.conn.ClosedHere() {
		return nil
	}
	if err := s.conn.Usable(); err != nil || s.shut {
		return err
	}
	s.shut, s.shutdown = true, shutdown{s.conn, conn.NewWork(&s.shutdown, nil, conn.Stream)}
	s.conn.Submit(&s.shutdown.work, 0)
	s.conn.FlushNow()
	return nil
}

// Move implements [conn.Mover].
func (s *shutdown) Move(int) int {
	if !s.conn.Send(transport.Header{Op: wire.StreamEnd}, nil) {
		return conn.Blocked
	}
	s.work.Leave()
	return 0
}
