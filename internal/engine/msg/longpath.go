package msg

// An offer costs two round trips. On a long path that is more than a large message
// takes to leave, so it goes eagerly, and waits for credit as a small one does.

import (
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/wire"
)

// longRoundTrip is more than a path within one host or rack takes.
const longRoundTrip = 250 * time.Microsecond

func (e *Messages) fitPath(roundTrip time.Duration) {
	if roundTrip >= longRoundTrip && e.path.Shared == nil && e.path.RDMA == nil {
		e.longPath = true
		e.account.Lengthen(roundTrip)
	}
}

// skipsOffer reports whether a message that was to be offered should go eagerly.
func (s *send) skipsOffer(flags choose.Flags) bool {
	return s.e.longPath && s.protocol == choose.RndvPipeline && s.e.conn.Route.Prefer != s.protocol &&
		flags&choose.Sync == 0 && s.frame != wire.Answer && s.Len <= wire.MaxLongEager && !s.buf.Buffer().OnGPU()
}

// goEagerly replaces the protocol by the better of the eager ones.
func (s *send) goEagerly() {
	if s.protocol = choose.EagerBuffered; s.e.path.Gathers(s.buf.Buffer(), s.Len) {
		s.protocol = choose.EagerInPlace
	}
}
