package msg

// The worker's handlers, by id.

import (
	"slices"

	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A Handler is given each active message with its id. It finds the message in the
// [Claimed] that belongs to face, whose type is the public package's.
type Handler func(face any, from *progress.Peer, id uint16, size int, header []byte)

// Handling says how the handler of an id runs. The zero value is one at a time for each endpoint.
type Handling struct {
	Inline bool // It never blocks, and runs within the poll.
	Limit  int  // If positive, so many run at once, in any order.
}

// A registration is a handler as all shards know it.
type registration struct {
	run     Handler
	inline  bool
	permits *permits
	counted bool // Its calls have a label of their own.
}

// A handler is a registration in one shard.
type handler struct {
	run     Handler
	inline  bool
	station *station
	tally   *tally
}

// Handle sets the handler of an id, or removes it.
func (d *Domain) Handle(id uint16, run Handler, how Handling) {
	d.mu.Lock()
	defer d.mu.Unlock()
	r := registration{run: run, inline: how.Inline && run != nil, counted: d.label(id)}
	if run != nil && how.Limit > 0 {
		r.permits = &permits{free: how.Limit}
	}
	d.group.Depend(-len(d.handlers))
	d.handlers[id] = r
	if run == nil {
		delete(d.handlers, id)
	}
	d.group.Depend(len(d.handlers))
	for _, s := range *d.shards.Load() {
		s.loop.Lock()
		s.setHandler(id, r)
		s.loop.Unlock()
	}
}

func (s *Shard) setHandler(id uint16, r registration) {
	if s.handlers[id>>8] == nil {
		s.handlers[id>>8] = (*[256]handler)(slices.Repeat([]handler{s.noHandler}, 256))
	}
	h := s.handlerOf(uint64(id))
	old := h.station
	*h = handler{run: r.run, inline: r.inline, tally: s.tallyOf(id, r.counted)}
	if r.permits != nil {
		h.station = newStation(s, h, r.permits)
		s.stations = append(s.stations, h.station)
	}
	s.stations = slices.DeleteFunc(s.stations, func(st *station) bool { return st == old })
	for old != nil && !old.waiting.Empty() {
		m := old.waiting.Last()
		m.queue.Remove()
		m.e.putBack(m)
	}
	for h.run != nil && s.unhandled[id] != nil {
		m := s.unhandled[id].First().messages.Last()
		m.unqueue()
		m.e.putBack(m)
	}
}

// handlerOf returns a pointer that is valid until the lock is let go.
func (s *Shard) handlerOf(id uint64) *handler {
	if page := s.handlers[uint8(id>>8)]; page != nil {
		return &page[uint8(id)]
	}
	return &s.noHandler
}

// Busy reports whether a handler runs or has a message to come to, or a call is unanswered.
func (s *Shard) Busy() bool {
	return s.unanswered > 0 || s.pausedInboxes > 0 || s.loop.HandlersBusy() ||
		slices.ContainsFunc(s.stations, func(st *station) bool { return !st.waiting.Empty() })
}
