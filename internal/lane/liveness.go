package lane

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	checksInTimeout = 8
	// Where the checks allow it, a keepalive leaves this often in a timeout. Silence is
	// counted from the last, so the rarer they are, the shorter the outage that loses a peer.
	keepalivesInTimeout = 16
	minPeriod           = 2 * time.Millisecond
	// TrimPeriod is how often idle memory is given back, and the longest time between checks.
	TrimPeriod = time.Second
)

type liveness struct {
	timer       progress.Timer
	period      time.Duration
	peerTimeout time.Duration
	silent      time.Duration // counted in checks, so that being suspended does not count
	checkedAt   time.Duration
	spokeAt     time.Duration // when the last keepalive left
	trimmedAt   time.Duration
}

func periodFor(timeout time.Duration) time.Duration {
	if timeout <= 0 {
		return TrimPeriod
	}
	return min(max(timeout/checksInTimeout, minPeriod), TrimPeriod)
}

func (l *Lane) watchLiveness(peerTimeout time.Duration) {
	now := l.Loop.Now()
	l.Heard, l.peerTimeout, l.checkedAt, l.spokeAt, l.trimmedAt = true, peerTimeout, now, now, now
	l.period = min(periodFor(peerTimeout), periodFor(l.Env.PeerTimeout))
	l.timer.Fire = l.check
	l.Loop.AtNext(&l.timer, l.period)
}

func (l *Lane) check() {
	now := l.Loop.Now()
	l.Loop.AtNext(&l.timer, l.period)
	if l.silent += min(now-l.checkedAt, 2*l.period); l.Heard {
		l.Heard, l.silent = false, 0
	}
	l.checkedAt = now
	if timeout := l.Env.PeerTimeout; timeout > 0 && l.silent >= timeout && l.Err == nil {
		l.Owner.Fail(fmt.Errorf("%w: silent for %v", transport.ErrPeerLost, timeout))
		return
	}
	// A peer that has frames to read needs no keepalive behind them.
	if l.peerTimeout > 0 && now-l.spokeAt+l.period/2 >= l.peerTimeout/keepalivesInTimeout && l.control.empty() {
		l.spokeAt = now
		l.Post(transport.Header{Op: wire.Keepalive}, nil)
	}
	if now-l.trimmedAt+l.period/2 >= TrimPeriod {
		l.trimmedAt = now
		l.Link.Tick()
		l.Owner.Trim()
	}
}
