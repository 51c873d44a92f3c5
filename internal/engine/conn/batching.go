package conn

// A link that batches gets the first frames of a burst at once. The rest wait
// until a goroutine polls, the link has gathered enough, or the tick comes. A link
// that can defer frames does the same, but only for a tight loop of sends with More.

import (
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

const (
	burstSends = 3
	burstGap   = 5 * time.Microsecond
	// Frames are deferred once so many have come within burstGap.
	deferAfter = 16
)

type batching struct {
	corked    list.Node[progress.Flusher]
	burst     int
	burstTurn uint64
	flushedAt time.Duration
	deferrer  transport.Deferrer
}

// Release follows a caller's frame on a link that batches.
func (c *Conn) Release(flags choose.Flags) {
	loop := c.Loop
	switch {
	case loop.Delivering():
		c.Schedule() // with whatever else this poll produces
	case c.corked.Listed():
	case flags&choose.More != 0 || loop.OthersFollow() || c.inBurst():
		loop.Cork(&c.corked, c)
	default:
		c.Flush()
	}
}

func (c *Conn) inBurst() bool {
	if turn := c.Loop.Turn(); c.burstTurn != turn || c.Loop.Now()-c.flushedAt > burstGap {
		c.burst, c.burstTurn = 0, turn
	}
	c.burst++
	return c.burst > burstSends
}

// defers reports whether the link has taken a frame that it will hold back.
func (c *Conn) defers(h transport.Header, payload []byte) bool {
	if c.deferrer == nil || len(payload) > transport.MaxDeferred {
		return false
	}
	if c.corked.Listed() {
		return c.deferrer.Defer(h, payload)
	}
	c.burst++
	if c.burst < deferAfter {
		return false
	}
	now := c.Loop.Now()
	tight := now-c.flushedAt <= burstGap+time.Duration(deferAfter*len(payload)/3) // A copy takes up to a third of a nanosecond for each byte.
	c.burst, c.flushedAt = 0, now
	if tight {
		c.Loop.Cork(&c.corked, c)
	}
	return false
}

// Flush implements [progress.Flusher].
func (c *Conn) Flush() {
	c.Link.Flush()
	c.flushedAt = c.Loop.Now()
}

// FlushNow sends whatever the link holds back.
func (c *Conn) FlushNow() {
	if (c.Batches || c.corked.Listed()) && c.Link != nil {
		c.corked.Remove()
		c.Link.Flush()
	}
}

// FlushSoon is FlushNow once the current poll or call has ended.
func (c *Conn) FlushSoon() {
	if c.Batches {
		c.Schedule()
	}
}
