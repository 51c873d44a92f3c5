package stream

// Whatever a dialler writes before Accept takes room in the listener's backlog. So
// its window starts at wire.FirstStreamSpan, and is widened on demand while the
// backlog has room. Accept, or a read, gives it the rest of wire.StreamSpan.

import (
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/wire"
)

// A Backlog is where an endpoint waits for Accept.
type Backlog interface {
	// TakeRoom reports whether the stream's window may grow by n bytes.
	TakeRoom(n int) bool
}

// waiting is the state of a stream around its Accept.
type waiting struct {
	backlog     Backlog     // on the listener's side
	peerUses    bool        // the peer has announced its stream, or said something of its window
	unannounced atomic.Bool // on the dialler's side
}

// Dialled makes this the dialler's side. It comes before the start, and needs no lock.
// With announced, the handshake has done what Announce does.
func (s *Stream) Dialled(announced bool) {
	s.out.span = wire.FirstStreamSpan
	s.waiting.unannounced.Store(!announced)
}

// WaitIn makes this the listener's side. It comes before the start, and needs no lock.
func (s *Stream) WaitIn(b Backlog, announced bool) {
	s.waiting.backlog, s.waiting.peerUses, s.in.withheld = b, announced, wire.StreamSpan-wire.FirstStreamSpan
}

// Announce tells the listener, once, that the dialler's application uses the stream. It takes the lock.
func (s *Stream) Announce() {
	if !s.waiting.unannounced.Load() {
		return
	}
	s.loop.Lock()
	defer s.loop.Unlock()
	if s.waiting.unannounced.Swap(false) {
		s.conn.PostWithNext(s.news(0))
	}
}

// PeerUses reports whether the dialler has announced its stream.
func (s *Stream) PeerUses() bool { return s.waiting.peerUses }

// Promised returns how much a stream that is in use, and that nobody reads, may come to hold.
func (s *Stream) Promised() int {
	if s.everRead || !s.waiting.peerUses && s.unread.len == 0 {
		return 0
	}
	return s.in.span()
}

// Accepted ends the stream's wait in a backlog.
func (s *Stream) Accepted() {
	if s.waiting.backlog = nil; s.in.withheld > 0 {
		s.conn.PostWithNext(s.news(s.in.withheld))
		s.in.withheld = 0
	}
}

// ration answers a writer that has used up a window which is not yet whole. The window
// at least doubles, so that short writes do not each cost a round trip.
func (s *Stream) ration(wanted uint64) {
	if n := int(min(max(wanted, uint64(s.in.span())), uint64(s.in.withheld))); s.waiting.backlog.TakeRoom(n) {
		s.grant(n)
	}
}
