package stream

import (
	"context"
	"os"

	"github.com/weft-hpc/weft/internal/count"
	"github.com/weft-hpc/weft/internal/fault"
	"github.com/weft-hpc/weft/internal/lane"
	"github.com/weft-hpc/weft/internal/list"
	"github.com/weft-hpc/weft/internal/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A write waits for room. Its Len is how much has left.
type write struct {
	progress.Op
	s    *Stream
	left []byte
	work lane.Work
	node list.Node[*write]
}

// Write writes all of b to the stream, unless it returns an error.
func (s *Stream) Write(b []byte) (int, error) {
	l := s.lane
	s.loop.Lock()
	defer s.loop.Unlock()
	switch err := l.Usable(); {
	case err != nil:
		return 0, err
	case s.shut:
		return 0, errShutdown
	case s.writeDeadline.expired:
		return 0, os.ErrDeadlineExceeded
	case len(b) == 0:
		return 0, nil
	case l.CanBypassQueues && s.writers.Empty() && len(b) <= s.room() && fault.Immune(b) && s.send(b):
		l.FlushNow()
		return len(b), nil
	}
	w, _ := s.shard.writes.Get().(*write)
	if w == nil {
		w = new(write)
		w.Init(s.loop, &s.shard.writes, w, progress.AwaitsAnswer)
		w.work = lane.Work{Mover: w, Queue: lane.Stream}
	}
	w.s, w.left, w.Len = s, b, 0
	s.writers.Push(&w.node, w)
	l.Submit(&w.work, 0)
	l.FlushNow()
	s.loop.Await(context.Background(), &w.Op)
	n, err := w.Len, w.Err()
	w.Free()
	return n, err
}

// room returns how long the next frame may be.
func (s *Stream) room() int { return min(s.lane.Route.Fragment, wire.StreamSpan-s.unacked) }

func (s *Stream) send(b []byte) bool {
	if !s.lane.Send(transport.Header{Op: wire.Stream}, b) {
		return false
	}
	s.unacked += len(b)
	s.lane.Issued += uint64(len(b))
	s.lane.Counts[count.StreamSentBytes] += uint64(len(b))
	return true
}

// Move implements [lane.Mover].
func (w *write) Move(int) int {
	n := min(len(w.left), w.s.room())
	next := w.left[:n]
	if n > 0 && !fault.Immune(next) {
		buffers := &w.s.lane.Env.Buffers
		next = buffers.Get(n)
		defer buffers.Put(next)
		if !fault.Load(next, w.left) {
			w.finish(fault.Err)
			return 0
		}
	}
	if n == 0 || !w.s.send(next) {
		return lane.Blocked
	}
	if w.left, w.Len = w.left[n:], w.Len+n; len(w.left) == 0 {
		w.work.Leave()
		w.finish(nil)
	}
	return n
}

// Name implements [progress.Owner].
func (w *write) Name() string { return "write" }

// Cancel implements [progress.Owner].
func (w *write) Cancel(err error) { w.finish(err) }

func (w *write) finish(err error) {
	w.s.lane.Withdraw(&w.work)
	w.node.Remove()
	w.s, w.left = nil, nil
	w.Complete(err)
}

func (s *Stream) failWrites(err error) {
	for !s.writers.Empty() {
		s.writers.First().finish(err)
	}
}

func (s *Stream) onWindow(n uint64) {
	if n > uint64(s.unacked) {
		s.lane.Broke("it read more of the stream than was written")
		return
	}
	s.unacked -= int(n)
	s.lane.Retry(lane.Stream)
}

// A shutdown follows the last write.
type shutdown struct {
	lane *lane.Lane
	work lane.Work
}

// CloseWrite ends this direction of the stream, behind what has been written.
func (s *Stream) CloseWrite() error {
	s.loop.Lock()
	defer s.loop.Unlock()
	if err := s.lane.Usable(); err != nil || s.shut {
		return err
	}
	s.shut, s.shutdown = true, shutdown{s.lane, lane.Work{Mover: &s.shutdown, Queue: lane.Stream}}
	s.lane.Submit(&s.shutdown.work, 0)
	s.lane.FlushNow()
	return nil
}

// Move implements [lane.Mover].
func (s *shutdown) Move(int) int {
	if !s.lane.Send(transport.Header{Op: wire.StreamEnd}, nil) {
		return lane.Blocked
	}
	s.work.Leave()
	return 0
}
