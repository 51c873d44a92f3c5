package stream

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// gatherFor is how long a read that has some bytes waits for those that are
// known to follow. While it waits they go straight to its buffer, and not through the queue.
const gatherFor = time.Millisecond

// A read waits for bytes. Its Len is how many it got. It goes on taking them
// after it has completed, until its goroutine runs.
type read struct {
	progress.Op
	into []byte // empty for a Peek
	node list.Node[*read]
}

// Name implements [progress.Owner].
func (r *read) Name() string { return "read" }

// Cancel implements [progress.Owner].
func (r *read) Cancel(err error) {
	if r.node.Remove(); r.Len > 0 {
		err = nil // the next read meets it again
	}
	if !r.Done() {
		r.Complete(err)
	}
}

// Read reads from the stream.
func (s *Stream) Read(b []byte) (int, error) {
	s.loop.Lock()
	defer s.loop.Unlock()
	s.everRead = true
	switch err := s.readError(); {
	case err != nil || len(b) == 0:
		return 0, err
	case s.unread.len > 0:
		var n int
		if !touch(b, func() { n = s.unread.peek(b[:min(len(b), progress.LongStep)]) }) {
			return 0, fault.Err
		}
		s.unread.discard(n)
		if s.consumed(n); s.conn.Err() != nil {
			s.settle()
		}
		return n, nil
	}
	return s.await(b)
}

// touch runs f, which uses a caller's buffer, and reports whether that did not fault.
func touch(b []byte, f func()) bool {
	if !fault.Immune(b) {
		return fault.Try(f)
	}
	f()
	return true
}

// Peek is Read that consumes nothing. Unless it may wait, it can return 0 and nil.
func (s *Stream) Peek(b []byte, wait bool) (int, error) {
	s.loop.Lock()
	defer s.loop.Unlock()
	if s.unread.len == 0 && s.conn.Err() == nil {
		s.loop.PollOnce()
	}
	for {
		switch err := s.readError(); {
		case err != nil:
			return 0, err
		case s.unread.len > 0:
			return s.unread.peek(b), nil
		case !wait:
			return 0, s.end()
		}
		if _, err := s.await(nil); err != nil {
			return 0, err
		}
	}
}

// readError says why not even bytes that have arrived can be read.
func (s *Stream) readError() error {
	switch {
	case s.conn.ClosedHere():
		return transport.ErrClosed
	case s.readDeadline.expired:
		return os.ErrDeadlineExceeded
	}
	return nil
}

// end says why no read should wait.
func (s *Stream) end() error {
	if s.eof || s.readShut {
		return io.EOF
	}
	return s.conn.Err()
}

func (s *Stream) await(b []byte) (int, error) {
	if err := s.end(); err != nil {
		return 0, err
	}
	r, _ := s.shard.reads.Get().(*read)
	if r == nil {
		r = new(read)
		r.Init(s.loop, &s.shard.reads, r, progress.YieldsFirst)
	}
	r.into = b
	r.SetLen(0)
	s.readers.Push(&r.node, r)
	s.loop.Await(context.Background(), &r.Op)
	n, err := r.Len, r.Err()
	r.node.Remove()
	r.into = nil
	r.Free()
	return n, err
}

// CloseRead makes reads give io.EOF instead of waiting.
func (s *Stream) CloseRead() error {
	s.loop.Lock()
	defer s.loop.Unlock()
	if s.conn.ClosedHere() {
		return transport.ErrClosed
	}
	s.readShut = true
	s.failReads(io.EOF)
	return nil
}

// Place is [transport.Receiver.Place] for StreamData.
func (s *Stream) Place(h transport.Header, n int) []byte {
	if h.B != s.Received() {
		return nil
	}
	if r := s.readers.First(); r != nil && len(r.into) > 0 {
		return r.into[r.Len:min(r.Len+n, len(r.into))]
	}
	return s.unread.room(n)
}

// Received returns how many bytes have arrived.
func (s *Stream) Received() uint64 { return s.receivedBytes }

func (s *Stream) onData(data []byte, moreFollows bool) {
	if s.eof || s.unread.len+s.in.unreported+len(data) > s.in.span() {
		s.conn.Broke("it wrote past its stream's window or end")
		return
	}
	s.conn.NoteArrived(len(data))
	s.receivedBytes += uint64(len(data))
	s.conn.Count(count.StreamReceivedBytes, len(data))
	for r := s.readers.First(); r != nil && len(data) > 0; r = s.readers.First() {
		if len(r.into) > 0 {
			var n int
			if !touch(r.into, func() { n = store(r.into[r.Len:], data) }) {
				r.Cancel(fault.Err) // and the bytes stay for the next
				continue
			}
			data = data[n:]
			r.SetLen(r.Len + n)
			s.consumed(n)
		}
		switch {
		case r.Len == len(r.into):
			s.loop.StopTimer(&s.gathering)
			r.Cancel(nil)
		case !moreFollows:
			s.loop.StopTimer(&s.gathering)
			s.stopGathering()
		case !s.gathering.Set() && !r.Done():
			s.loop.After(&s.gathering, gatherFor)
		}
	}
	s.unread.push(data)
}

func (s *Stream) stopGathering() {
	if r := s.readers.First(); r != nil && r.Len > 0 && !r.Done() {
		r.Complete(nil)
	}
}

func (s *Stream) failReads(err error) {
	s.loop.StopTimer(&s.gathering)
	for !s.readers.Empty() {
		s.readers.First().Cancel(err)
	}
}
