package conn

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/sched/progress"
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

func (c *Conn) watchLiveness(peerTimeout time.Duration) {
	now := c.Loop.Now()
	c.heard, c.peerTimeout, c.checkedAt, c.spokeAt, c.trimmedAt = true, peerTimeout, now, now, now
	c.period = min(periodFor(peerTimeout), periodFor(c.Env.PeerTimeout))
	c.timer.Init(c.check)
	c.Loop.AtNext(&c.timer, c.period)
}

// NoteHeard follows each frame that arrives.
func (c *Conn) NoteHeard() { c.heard = true }

func (c *Conn) check() {
	now := c.Loop.Now()
	c.Loop.AtNext(&c.timer, c.period)
	if c.silent += min(now-c.checkedAt, 2*c.period); c.heard {
		c.heard, c.silent = false, 0
	}
	c.checkedAt = now
	if timeout := c.Env.PeerTimeout; timeout > 0 && c.silent >= timeout && c.err == nil {
		c.Owner.Fail(transport.WithTrouble(fmt.Errorf("%w: silent for %v", transport.ErrPeerLost, timeout), c.Link))
		return
	}
	// A peer that has frames to read needs no keepalive behind them.
	if c.peerTimeout > 0 && now-c.spokeAt+c.period/2 >= c.peerTimeout/keepalivesInTimeout && c.control.empty() {
		c.spokeAt = now
		c.Post(transport.Header{Op: wire.Keepalive}, nil)
	}
	if now-c.trimmedAt+c.period/2 >= TrimPeriod {
		c.trimmedAt = now
		c.Link.Tick()
		c.Owner.Trim()
	}
}
