package engine

import (
	"fmt"
	"time"

	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// The slow tick comes eight times in the shortest timeout, within these bounds.
	minPeriod = 2 * time.Millisecond
	maxPeriod = time.Second
)

// ticks schedules the slow tick, which keeps peers alive and gives memory back.
type ticks struct {
	period             time.Duration
	lastTick, nextTick time.Duration
	lastTrim           time.Duration
	lastTrimTurn       uint64
}

type liveness struct {
	heard  bool          // a frame has arrived since the last slow tick
	silent time.Duration // counted in ticks, so that being suspended does not count
	spoke  time.Duration // when the last keepalive left
}

func tickPeriod(timeout time.Duration) time.Duration {
	if timeout <= 0 {
		return maxPeriod
	}
	return min(max(timeout/8, minPeriod), maxPeriod)
}

func (e *Endpoint) watchLiveness() {
	w := e.w
	e.spoke, e.heard = w.now(), true
	w.nextTick = min(w.nextTick, e.spoke+min(tickPeriod(e.peer.Timeout), tickPeriod(w.settings.PeerTimeout)))
}

// tickSlowly does the slow tick's work if it is due.
func (w *Worker) tickSlowly() {
	now := w.now()
	if now < w.nextTick {
		return
	}
	elapsed := min(now-w.lastTick, 2*w.period)
	trim := now-w.lastTrim >= maxPeriod
	w.set.Check()
	w.step()
	w.period = tickPeriod(w.settings.PeerTimeout)
	for n := w.endpoints.head; n != nil; n = n.next {
		e := n.value
		w.period = min(w.period, tickPeriod(e.peer.Timeout))
		e.checkLiveness(now, elapsed)
		if trim {
			e.trim()
		}
	}
	if trim {
		if w.turn == w.lastTrimTurn {
			w.buffers.Trim()
			w.fragments.trim()
		}
		w.lastTrim, w.lastTrimTurn = now, w.turn
	}
	w.lastTick, w.nextTick = now, now+w.period
}

func (e *Endpoint) checkLiveness(now, elapsed time.Duration) {
	if e.err != nil {
		if now > e.lingerEnd {
			e.Fail(fmt.Errorf("%w: it did not finish closing", transport.ErrPeerLost))
		}
		return
	}
	if e.silent += elapsed; e.heard {
		e.heard, e.silent = false, 0
	}
	if timeout := e.w.settings.PeerTimeout; timeout > 0 && e.silent >= timeout {
		e.Fail(fmt.Errorf("%w: silent for %v", transport.ErrPeerLost, timeout))
		return
	}
	// A peer that has frames to read needs no keepalive behind them.
	if e.peer.Timeout > 0 && now-e.spoke >= e.peer.Timeout/4 && e.control.empty() {
		e.spoke = now
		e.post(transport.Header{Op: wire.Keepalive}, nil)
	}
}

// trim gives back what an idle endpoint has borrowed.
func (e *Endpoint) trim() {
	e.link.Tick()
	if e.err == nil {
		e.recallIdleCredit()
		e.stream.trim()
	}
}
