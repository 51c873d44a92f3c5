package lane

// A link that batches gets the first frames of a burst at once. The rest wait
// until a goroutine polls, the link has gathered enough, or the watchdog ticks.

import (
	"time"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/list"
	"github.com/weft-hpc/weft/internal/progress"
)

const (
	burstSends = 3
	burstGap   = 5 * time.Microsecond
)

type batching struct {
	corked    list.Node[progress.Flusher]
	burst     int
	burstTurn uint64
	flushedAt time.Duration
}

// Release follows a caller's frame on a link that batches.
func (l *Lane) Release(flags choose.Flags) {
	loop := l.Loop
	switch {
	case loop.Delivering():
		l.Schedule() // with whatever else this poll produces
	case l.corked.Listed():
	case flags&choose.More != 0 || loop.OthersFollow() || l.inBurst():
		loop.Cork(&l.corked, l)
	default:
		l.Flush()
	}
}

func (l *Lane) inBurst() bool {
	if turn := l.Loop.Turn(); l.burstTurn != turn || l.Loop.Now()-l.flushedAt > burstGap {
		l.burst, l.burstTurn = 0, turn
	}
	l.burst++
	return l.burst > burstSends
}

// Flush implements [progress.Flusher].
func (l *Lane) Flush() {
	l.Link.Flush()
	l.flushedAt = l.Loop.Now()
}

// FlushNow sends whatever the link holds back.
func (l *Lane) FlushNow() {
	if l.Batches && l.Link != nil {
		l.corked.Remove()
		l.Link.Flush()
	}
}

// FlushSoon is FlushNow once the current poll or call has ended.
func (l *Lane) FlushSoon() {
	if l.Batches {
		l.Schedule()
	}
}
