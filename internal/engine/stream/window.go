package stream

// A window starts at wire.StreamSpan. If the writer uses it up although the reader
// keeps up, the path is what holds the bytes, and the reader doubles the window
// with memory from MaxBuffered. A writer gives back what it has stopped using.
// Only a dialler's window starts narrower, and stays so until it has been accepted (waiting.go).

import (
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// reportEvery is how much is read between two StreamWindow frames.
	reportEvery = wire.StreamSpan / 4
	// A reader keeps up while at most this share of its window waits to be read.
	laggingShare = 4
)

// A sendWindow is what this side may write.
type sendWindow struct {
	span    int
	unacked int  // bytes written that the peer has not read, as far as is known
	peak    int  // of unacked, since the last Trim
	blocked bool // the peer has been told so, and has not reported since
}

func (w *sendWindow) room() int { return w.span - w.unacked }

// A receiveWindow is what the peer may write.
type receiveWindow struct {
	withheld   int // of wire.StreamSpan
	loan       int // beyond wire.StreamSpan
	unreported int // bytes read that the peer has not been told of
}

func (w *receiveWindow) span() int { return wire.StreamSpan - w.withheld + w.loan }

// consumed follows the reading of n bytes.
func (s *Stream) consumed(n int) {
	if s.in.unreported += n; s.in.unreported >= reportEvery || s.in.withheld > 0 {
		s.grant(s.in.withheld)
	}
}

// grant lets the peer write n of the bytes that were withheld.
func (s *Stream) grant(n int) {
	s.in.withheld -= n
	s.report(n)
}

func (s *Stream) report(wider int) { s.conn.Post(s.news(wider), nil) }

// news returns the frame that tells the peer what has been read, and how much wider its window is.
func (s *Stream) news(wider int) transport.Header {
	h := transport.Header{Op: wire.StreamWindow, A: uint64(s.in.unreported), B: uint64(wider)}
	s.in.unreported = 0
	return h
}

func (s *Stream) onWindow(read, wider uint64) {
	if read > uint64(s.out.unacked) || wider > uint64(wire.MaxStreamSpan-s.out.span) {
		s.conn.Broke("it read more of the stream than was written, or widened its window too far")
		return
	}
	s.out.unacked, s.out.span, s.out.blocked = s.out.unacked-int(read), s.out.span+int(wider), false
	s.waiting.peerUses = true
	s.conn.Retry(conn.Stream)
}

func (s *Stream) tellBlocked() {
	if !s.out.blocked {
		s.out.blocked = true
		s.conn.Post(transport.Header{Op: wire.StreamBlocked, A: uint64(s.out.span), B: uint64(s.writers.First().unsent())}, nil)
	}
}

// onBlocked ignores a writer that has yet to hear of the last widening, so a
// window doubles at most once in a round trip.
func (s *Stream) onBlocked(theirs, wanted uint64) {
	span := s.in.span()
	if theirs == uint64(span) && s.in.withheld > 0 {
		s.ration(wanted)
		return
	}
	if theirs != uint64(span) || s.unread.len > span/laggingShare {
		return
	}
	if n := int(s.shard.pool.Widen(int64(s.in.loan), int64(min(span, wire.MaxStreamSpan-span)))); n > 0 {
		s.in.loan += n
		s.report(n)
	}
}

// narrow gives back most of a window that has hardly been used since the last call.
// It tells how much, and not what is left, since a widening may be on its way.
func (s *Stream) narrow() {
	w := &s.out
	if keep := max(wire.StreamSpan, 2*w.peak); w.span > wire.StreamSpan && 4*w.peak <= w.span {
		s.conn.Post(transport.Header{Op: wire.StreamNarrow, A: uint64(w.span - keep)}, nil)
		w.span = keep
	}
	w.peak = w.unacked
}

func (s *Stream) onNarrow(by uint64) {
	if by > uint64(min(s.in.loan, s.in.span()-s.unread.len-s.in.unreported)) {
		s.conn.Broke("it gave back a part of its stream's window that it did not have")
		return
	}
	s.repay(int(by))
}

// settle gives back the loan of an endpoint that has ended, but for what is still unread.
func (s *Stream) settle() { s.repay(min(s.in.loan, s.in.span()-s.unread.len)) }

func (s *Stream) repay(n int) {
	if n > 0 {
		s.in.loan -= n
		s.shard.pool.Repay(int64(n))
	}
}
