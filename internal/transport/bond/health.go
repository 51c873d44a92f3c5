package bond

import "time"

const (
	// DefaultBeat is the longest time between two heartbeats of a lane, unless its bond rests.
	DefaultBeat = 250 * time.Millisecond
	// DefaultRest is the longest time for which a lane of a resting bond goes unheard.
	DefaultRest = 5 * time.Second
	// A lane is given up after this many beats in which only others were heard.
	silentBeats = 6
	// A lane that is silent like all others has this many beats left once a probe has reached the peer.
	doubtBeats = 3
	// failover is how long work may stand still before it has moved from a silent lane.
	failover = (silentBeats + 2) * DefaultBeat

	// A peer may be dead when a lane broke and it has been silent since for this
	// long. If no lane is left and its host says so, refusedFor is enough.
	brokenFor  = 1500 * time.Millisecond
	refusedFor = time.Second
	// What a peer sent before it died may arrive this long after a lane broke.
	lastWords = 500 * time.Millisecond

	// The longest pauses between attempts at a lane that has worked, and one that never has.
	maxPause         = 750 * time.Millisecond
	maxUnprovedPause = 30 * time.Second

	// A path that drops long packets lets a lane open, and then stalls the whole
	// stream. So one whose lanes fall silent within steadyAfter, more than
	// freeRelapses times in a row, rests for ever longer while others work.
	steadyAfter  = 10 * time.Second
	freeRelapses = 2
)

// Beat returns the time between heartbeats at which a lane is replaced well
// within both sides' PeerTimeout. Both sides get the same result.
func Beat(timeout, peerTimeout time.Duration) time.Duration {
	beat := DefaultBeat
	for _, t := range []time.Duration{timeout, peerTimeout} {
		if t > 0 {
			beat = min(beat, t/16)
		}
	}
	return max(beat, 5*time.Millisecond)
}

// Rest returns how long an idle lane may go unheard, so that keepalives come sooner,
// and it can still be replaced in time. It is zero if the timeouts are too short for a rest.
func Rest(timeout, peerTimeout time.Duration) time.Duration {
	rest := DefaultRest
	for _, t := range []time.Duration{timeout, peerTimeout} {
		if t > 0 {
			rest = min(rest, t/6)
		}
	}
	return rest.Truncate(tickPeriod)
}

// health decides which lanes to give up, when to look for new ones, and when
// the peer is gone. Its only clocks are the beat and the tick, so that time during which this
// process is stopped does not count.
type health struct {
	beat      time.Duration
	reconnect bool
	dialler   bool
	slots     []vitals

	now     time.Duration
	heardAt time.Duration // the last beat in which any lane was heard
	broke   bool          // a lane has ended with an error
	brokeAt time.Duration
}

// vitals are the health of one slot.
type vitals struct {
	up, proved bool
	socket     bool          // its lane ends as soon as the peer's process does
	heard      bool          // since the last beat
	unheard    time.Duration // during a rest
	missed     int           // beats in a row in which only other lanes were heard
	doubted    int           // beats within which it must be heard, unless zero
	relapses   int
	restUntil  time.Duration

	seeking bool
	refused bool // the last attempt found that the peer is not there
	upAt    time.Duration
	seekAt  time.Duration
	pause   time.Duration
}

// joined records a new lane. Like a probe, it shows that a silent peer is running.
func (h *health) joined(slot int, socket bool) {
	for i := range h.slots {
		h.doubt(i)
	}
	v := &h.slots[slot]
	*v = vitals{up: true, proved: true, socket: socket, heard: true, upAt: h.now, pause: v.pause, relapses: v.relapses}
	h.heardAt = h.now
}

// left records the end of a lane. One that had lasted is sought again at once.
func (h *health) left(slot int, broke bool) {
	v := &h.slots[slot]
	v.up = false
	if h.now-v.upAt > maxPause {
		v.pause = 0
	}
	h.postpone(v)
	switch {
	case h.now-v.upAt >= steadyAfter:
		v.relapses = 0
	case !broke:
		v.relapses++
	}
	if broke {
		h.broke, h.brokeAt = true, h.now
	} else if n := v.relapses - freeRelapses; n > 0 {
		v.restUntil = h.now + min(time.Second<<min(n, 8), maxUnprovedPause)
	}
}

// reached records a probe that the peer has answered. It may have been stopped
// until now, so its lane gets the time for a heartbeat.
func (h *health) reached(slot int) {
	h.missed(slot, false)
	h.doubt(slot)
}

func (h *health) doubt(slot int) {
	if v := &h.slots[slot]; h.dialler && v.up && v.doubted == 0 && h.allSilent() {
		v.doubted = doubtBeats
	}
}

// missed records an attempt that brought no lane.
func (h *health) missed(slot int, refused bool) {
	v := &h.slots[slot]
	// On a path that never worked, it may be some other host that refuses.
	v.seeking, v.refused = false, refused && v.proved
	h.postpone(v)
}

func (h *health) postpone(v *vitals) {
	limit := maxPause
	if !v.proved {
		limit = maxUnprovedPause
	}
	v.seekAt, v.pause = h.now+v.pause, min(max(2*v.pause, h.beat), limit)
}

// tick ends a beat. Silence counts against a lane only if the peer shows on
// another that it is running: a stopped peer loses none.
func (h *health) tick() {
	h.now += h.beat
	alive := false
	for i := range h.slots {
		v := &h.slots[i]
		if v.heard {
			alive, v.doubted = true, 0
		} else if v.doubted > 0 {
			v.doubted--
			if v.doubted == 0 {
				v.missed = silentBeats
			}
		}
	}
	if !alive {
		return
	}
	h.heardAt = h.now
	for i := range h.slots {
		v := &h.slots[i]
		v.missed++
		if v.heard {
			v.missed = 0
		}
		v.heard, v.refused = false, false
	}
}

// settled reports whether each lane has been heard in this beat, and none has just broken.
func (h *health) settled() bool {
	return !h.some(func(v *vitals) bool { return v.up && !v.heard }) && (!h.broke || h.now > h.brokeAt+lastWords)
}

// doze lets time pass during a rest, and returns the longest that a lane has gone unheard.
func (h *health) doze(d time.Duration) (longest time.Duration) {
	h.now += d
	h.heardAt = h.now
	for i := range h.slots {
		v := &h.slots[i]
		v.unheard += d
		if v.heard || !v.up {
			v.unheard = 0
		}
		v.heard, v.refused, longest = false, false, max(longest, v.unheard)
	}
	return longest
}

// woke forgets what was heard during a rest, which may be long ago.
func (h *health) woke() {
	for i := range h.slots {
		h.slots[i].heard, h.slots[i].unheard = false, 0
	}
}

func (h *health) silent(slot int) bool {
	return h.slots[slot].up && h.slots[slot].missed >= silentBeats
}

func (h *health) quiet() time.Duration { return h.now - h.heardAt }

func (h *health) allSilent() bool { return h.quiet() >= silentBeats*h.beat }

func (h *health) some(is func(*vitals) bool) bool {
	for i := range h.slots {
		if is(&h.slots[i]) {
			return true
		}
	}
	return false
}

func (h *health) anyUp() bool { return h.some(func(v *vitals) bool { return v.up }) }

func (h *health) allUp() bool { return !h.some(func(v *vitals) bool { return !v.up }) }

// cutOff reports whether the peer may have died: no lane is left, or one broke
// and the others, which may be slower to notice, have been silent since.
func (h *health) cutOff() bool {
	return !h.anyUp() || h.broke && h.brokeAt+lastWords >= h.heardAt && h.now-max(h.brokeAt, h.heardAt) >= brokenFor
}

// gone reports whether to stop waiting for the peer. One that keeps a socket open
// may only be stopped, whereas a device's lane outlives a dead peer for long.
func (h *health) gone() bool {
	switch {
	case !h.cutOff():
		return false
	case h.quiet() >= refusedFor && h.some(func(v *vitals) bool { return v.refused }):
		return true
	}
	return !h.reconnect && !h.some(func(v *vitals) bool { return v.up && v.socket })
}

// probes reports whether an attempt at the slot only asks whether the peer is there.
func (h *health) probes(slot int) bool {
	if h.dialler {
		return h.slots[slot].up
	}
	return h.cutOff()
}

// seek reports whether an attempt at the slot should start now, and records it.
// Spare says that some other lane carries data.
func (h *health) seek(slot int, spare bool) bool {
	v := &h.slots[slot]
	var wanted bool
	switch {
	case !h.dialler && h.cutOff(): // it cannot dial, and only asks whether the dialler lives
		wanted = h.reconnect && v.proved
	case !h.dialler: // its addresses may have changed
		wanted = !v.up
	case v.up: // a new connection may get through long before an old one tries again
		wanted = h.reconnect && h.allSilent() && v.doubted == 0
	default:
		wanted = h.now >= v.restUntil || !spare || h.allSilent()
	}
	if !wanted || v.seeking || h.now < v.seekAt {
		return false
	}
	v.seeking = true
	return true
}
