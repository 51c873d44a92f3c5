package stream

import (
	"context"
	"io"
	"os"

	"github.com/weft-hpc/weft/internal/count"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/fault"
	"github.com/weft-hpc/weft/internal/list"
	"github.com/weft-hpc/weft/internal/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A read waits for bytes. Its Len is how many it got.
type read struct {
	progress.Op
	into []byte
	node list.Node[*read]
}

// Name implements [progress.Owner].
func (r *read) Name() string { return "read" }

// Cancel implements [progress.Owner].
func (r *read) Cancel(err error) { r.finish(err) }

func (r *read) finish(err error) {
	r.node.Remove()
	r.into = nil
	r.Complete(err)
}

// Read reads from the stream.
func (s *Stream) Read(b []byte) (int, error) {
	s.loop.Lock()
	defer s.loop.Unlock()
	switch {
	case s.lane.ClosedHere:
		return 0, transport.ErrClosed
	case s.readDeadline.expired:
		return 0, os.ErrDeadlineExceeded
	case len(b) == 0:
		return 0, nil
	case s.head < len(s.unread):
		n, err := fill(b, s.unread[s.head:])
		if s.head += n; s.head == len(s.unread) {
			s.unread, s.head = s.unread[:0], 0
		}
		s.consumed(n)
		return n, err
	case s.eof:
		return 0, io.EOF
	case s.lane.Err != nil:
		return 0, s.lane.Err
	}
	r, _ := s.shard.reads.Get().(*read)
	if r == nil {
		r = new(read)
		r.Init(s.loop, &s.shard.reads, r, progress.YieldsFirst)
	}
	r.into, r.Len = b, 0
	s.readers.Push(&r.node, r)
	s.loop.Await(context.Background(), &r.Op)
	n, err := r.Len, r.Err()
	r.Free()
	return n, err
}

// fill copies to a reader's buffer. If that faults, the bytes stay for the next.
func fill(into, data []byte) (n int, err error) {
	if fault.Immune(into) {
		return cpu.CopyShared(into, data), nil
	}
	if !fault.Try(func() { n = cpu.CopyShared(into, data) }) {
		return 0, fault.Err
	}
	return n, nil
}

// consumed opens the peer's window, a quarter at a time.
func (s *Stream) consumed(n int) {
	if s.unreported += n; s.unreported >= wire.StreamSpan/4 {
		s.lane.Post(transport.Header{Op: wire.StreamWindow, A: uint64(s.unreported)}, nil)
		s.unreported = 0
	}
}

func (s *Stream) onData(data []byte) {
	if s.eof || len(s.unread)-s.head+s.unreported+len(data) > wire.StreamSpan {
		s.lane.Broke("it wrote past its stream's window or end")
		return
	}
	s.lane.Arrivals += uint64(len(data))
	s.lane.Counts[count.StreamReceivedBytes] += uint64(len(data))
	for r := s.readers.First(); r != nil && len(data) > 0; r = s.readers.First() {
		var err error
		if r.Len, err = fill(r.into, data); err != nil {
			r.finish(err)
			continue
		}
		data = data[r.Len:]
		s.consumed(r.Len)
		r.finish(nil)
	}
	if len(s.unread)+len(data) > cap(s.unread) && 2*s.head >= len(s.unread) {
		s.unread, s.head = s.unread[:copy(s.unread, s.unread[s.head:])], 0
	}
	s.unread = append(s.unread, data...)
}

func (s *Stream) failReads(err error) {
	for !s.readers.Empty() {
		s.readers.First().finish(err)
	}
}
