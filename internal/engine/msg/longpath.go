package msg

// An offer costs two round trips. On a long, fast path that is more than a large message
// takes to leave, so it goes eagerly, and waits for credit as a small one does. But later
// messages wait behind an eager one, so only those go eagerly that leave quickly.

import (
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// longRoundTrip is more than a path within one host or rack takes.
	longRoundTrip = 250 * time.Microsecond
	// An eager message may take so many round trips to leave.
	eagerRoundTrips = 8
	// Before any has been timed, a message of about a socket's buffer goes eagerly.
	firstEagerLimit = 2 << 20
)

// A longPath is zero unless the endpoint's path is long.
type longPath struct {
	roundTrip  time.Duration
	eagerLimit int
}

func (e *Messages) fitPath(roundTrip time.Duration) {
	if roundTrip >= longRoundTrip && e.path.Shared == nil && e.path.RDMA == nil {
		e.longPath = longPath{roundTrip, firstEagerLimit}
		e.account.Lengthen(roundTrip)
	}
}

// skipsOffer reports whether a message that was to be offered should go eagerly.
func (s *send) skipsOffer(flags choose.Flags) bool {
	return s.Len <= s.e.longPath.eagerLimit && s.protocol == choose.RndvPipeline && s.e.conn.Route.Prefer != s.protocol &&
		flags&choose.Sync == 0 && s.frame != wire.Answer && !s.buf.Buffer().Staged()
}

// beginTiming follows the moment at which the data of a message begins to leave.
func (s *send) beginTiming() {
	if e := s.e; e.longPath.roundTrip > 0 && s.Len > e.conn.Route.Eager {
		s.began = e.loop.Now()
	}
}

// learn sets the limit from a message that has left. A quick eager one proves nothing,
// since it may only have reached the socket's buffer.
func (s *send) learn() {
	p := &s.e.longPath
	took := max(s.e.loop.Now()-s.began, p.roundTrip)
	limit := int(min(float64(s.Len)*eagerRoundTrips*float64(p.roundTrip)/float64(took), wire.MaxLongEager))
	if limit < s.Len || !s.protocol.Eager() {
		p.eagerLimit = limit
	}
}

// goEagerly replaces the protocol by the better of the eager ones.
func (s *send) goEagerly() {
	if s.protocol = choose.EagerBuffered; s.e.path.Gathers(s.buf.Buffer(), s.Len) {
		s.protocol = choose.EagerInPlace
	}
}
