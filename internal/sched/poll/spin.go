package poll

import (
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A look at memory that a peer is about to write takes the cache line from it,
// so that the line has to cross twice. A waiter therefore learns how soon
// answers come, and holds its first look back until then.
type holdOff struct {
	delay    uint // in pauses, times delayUnit
	pauses   uint // since Expect
	learning bool // no work has come since Expect
}

const (
	delayUnit = 16
	// What a look that came in time takes off the delay, and one that came too
	// soon adds. Each side's delay lengthens the other's wait, so a larger ratio overshoots.
	delayDown = 1
	delayUp   = 2
)

// lone returns the only hot source, if there is one and it is in memory.
func (s *Set) lone() *Handle {
	if len(s.hot) == 1 && s.hot[0].cost == Memory {
		return s.hot[0]
	}
	return nil
}

// heatOnly heats the set's only source if that is in memory, since a look
// at it costs less than asking the system whether its descriptor is ready.
func (s *Set) heatOnly() {
	if len(s.hot) > 0 || len(s.handles) > 1 {
		return
	}
	for _, h := range s.handles {
		if h.cost == Memory {
			h.heat()
		}
	}
}

// Expect precedes the first Spin of a wait. It may pause for up to a microsecond or so.
func (s *Set) Expect() {
	h := &s.holdOff
	if h.learning {
		h.delay -= min(h.delay, delayUp)
	}
	h.learning = s.lone() != nil
	if !h.learning {
		s.heatOnly()
		return
	}
	h.pauses = h.delay / delayUnit
	for i := h.pauses; i > 0 && !s.Mu.Wanted(); i-- {
		cpu.Pause()
	}
}

func (h *holdOff) learn() {
	h.learning = false
	switch {
	case h.pauses > uint(tuning.MaxDelay):
		h.delay -= min(h.delay, delayUp)
	case h.pauses > h.delay/delayUnit:
		h.delay += delayUp
	case h.delay > 0:
		h.delay -= delayDown
	}
}

// Spin is Poll, made up to n times while there is no work and the lock is not
// wanted. It repeats only for a lone source in memory, where the loop's own
// cost is much of the latency.
func (s *Set) Spin(n int) bool {
	h := s.lone()
	if h == nil || s.due <= 0 || s.anyWoken.Load() {
		return s.Poll()
	}
	for !h.src.Poll() {
		s.due--
		s.holdOff.pauses++
		n--
		if n <= 0 || s.Mu.Wanted() {
			return false
		}
		cpu.Pause()
	}
	s.due--
	h.worked = s.round
	if s.holdOff.learning {
		s.holdOff.learn()
	}
	return true
}
