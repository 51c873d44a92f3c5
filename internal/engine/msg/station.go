package msg

// Handlers that run at once, up to a limit that all shards share. Each shard has
// a station at which the messages for such a handler wait for a permit.

import (
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
)

const (
	// A handler that takes less than this runs on the poller's goroutine, with nobody to take over.
	quickHandler = 10 * time.Microsecond
	// One in so many runs of a quick handler is timed.
	timedRuns = 16
	// A call is not started with less than this, or a tenth of its timeout, to spare for its answer's way.
	minMargin = 2 * time.Millisecond
)

// permits bounds the runs of one handler. Its lock is taken under a shard's.
type permits struct {
	mu      sync.Mutex
	free    int
	wanting list.List[*station]
}

// A station is one shard's part in a handler that has a limit.
type station struct {
	shard   *Shard
	handler handler
	permits *permits
	inLine  list.Node[*station] // The lock of permits guards it.
	waiting list.List[*message]
	seats   list.Spares[permittedSeat]

	running      int
	runs         uint
	mean, latest time.Duration // They are how long the handler takes.
}

func newStation(s *Shard, h *handler, p *permits) *station {
	return &station{shard: s, handler: *h, permits: p, mean: quickHandler}
}

// enter takes a permit, or else has the station given one in its turn.
func (st *station) enter() bool {
	p := st.permits
	p.mu.Lock()
	entered := p.free > 0
	if entered {
		p.free--
	} else if !st.inLine.Listed() {
		p.wanting.Push(&st.inLine, st)
	}
	p.mu.Unlock()
	return entered
}

// leave passes a permit to the station that has waited longest for one.
func (st *station) leave() {
	p := st.permits
	p.mu.Lock()
	next := p.wanting.First()
	if next == nil {
		p.free++
	} else {
		next.inLine.Remove()
	}
	p.mu.Unlock()
	switch next {
	case nil:
	case st:
		st.fill()
	default:
		next.shard.loop.Offload(nil, next.fill)
	}
}

// hasRoom takes a permit for a message that has just arrived, unless others are before it.
func (st *station) hasRoom() bool { return st.waiting.Empty() && st.enter() }

// add has the handler run for a message that is in no queue.
func (st *station) add(m *message) {
	st.waiting.Push(&m.queue, m)
	if c := m.call; c != nil {
		c.awaitPermit(min(st.mean, st.latest))
	}
	if st.enter() {
		st.fill()
	}
}

// fill uses a permit that the station has been given, and any others that are free.
func (st *station) fill() {
	for {
		m := st.pick()
		if m == nil {
			st.leave()
			return
		}
		st.newSeat().start(m)
		if st.waiting.Empty() || !st.enter() {
			return
		}
	}
}

// pick takes the oldest message. Once that has spent half of its time waiting, the
// server is overloaded, and the newest has the best chance of a timely answer.
func (st *station) pick() *message {
	for !st.waiting.Empty() {
		m := st.waiting.First()
		if m.call != nil && m.call.halfSpent() {
			m = st.waiting.Last()
		}
		m.queue.Remove()
		switch {
		case !m.wanted():
			m.dropUnwanted()
		case m.e.answersPileUp():
			m.e.enqueue(m)
		default:
			return m
		}
	}
	return nil
}

// A permittedSeat runs one handler of a station, and holds a permit meanwhile.
type permittedSeat struct {
	seat
	station *station
	alone   list.List[*message] // It holds the message until the handler starts, so that a cancelled call finds it queued.
}

func (st *station) newSeat() *permittedSeat {
	s := st.seats.Get()
	if s.station == nil {
		s.station = st
		s.init(st.shard.domain)
	}
	return s
}

// start has the handler run for m, which it returns.
func (s *permittedSeat) start(m *message) *message {
	s.alone.Push(&m.queue, m)
	m.e.loop.Ready(&s.ready, s, m.e.conn.Batches)
	return m
}

// RunHandler implements [progress.Handling].
func (s *permittedSeat) RunHandler() {
	st, loop := s.station, s.station.shard.loop
	m := s.take()
	if m == nil {
		s.free()
		return
	}
	e, slow := m.e, st.mean >= quickHandler
	if slow || st.running > 0 {
		loop.Relieve()
	}
	st.running++
	st.runs++
	if slow || st.runs%timedRuns == 0 {
		began := loop.Now()
		s.run(m, &st.handler)
		st.latest = loop.Now() - began
		st.mean += (st.latest - st.mean) / 4
	} else {
		s.run(m, &st.handler)
	}
	st.running--
	e.topUp()
	s.free()
}

// take returns the seat's message, unless that is no longer wanted.
func (s *permittedSeat) take() *message {
	if s.alone.Empty() {
		return nil
	}
	m := s.alone.Pop()
	if m.wanted() {
		return m
	}
	if m.borrowed {
		m = m.unborrow()
	}
	m.dropUnwanted()
	return nil
}

// HandlerExited implements [progress.Handling].
func (s *permittedSeat) HandlerExited() {
	if st := s.station; s.exited(st.shard.loop) {
		st.running--
		s.free()
		st.shard.loop.UnlockAfterExit()
	}
}

func (s *permittedSeat) free() {
	s.station.seats.Put(s)
	s.station.leave()
}
