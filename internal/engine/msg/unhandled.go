package msg

// Active messages for an id without a handler wait for one, and hold up no others.

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
)

// handlerPatience is how long a call waits for its id to get a handler.
const handlerPatience = time.Second

// A backlog is one endpoint's messages for an id that has no handler.
type backlog struct {
	messages list.List[*message]
	ofID     list.Node[*backlog]
	ofPeer   list.Node[*backlog]
}

type backlogs struct {
	backlogByID map[uint16]*backlog
	backlogList list.List[*backlog]
}

func (e *Messages) keepForHandler(m *message) {
	s, id := e.shard, m.id()
	b := e.backlogByID[id]
	if b == nil {
		if e.backlogByID == nil {
			e.backlogByID = make(map[uint16]*backlog)
		}
		if s.unhandled[id] == nil {
			s.unhandled[id] = new(list.List[*backlog])
		}
		b = new(backlog)
		e.backlogByID[id] = b
		e.backlogList.Push(&b.ofPeer, b)
		s.unhandled[id].Push(&b.ofID, b)
	}
	b.messages.Push(&m.queue, m)
	m.call.awaitHandler()
	if e.conn.Err() != nil {
		s.noteLeftovers()
	}
}

// pruneBacklog forgets the backlog of an id, if that is empty.
func (e *Messages) pruneBacklog(id uint16) {
	b := e.backlogByID[id]
	if b == nil || !b.messages.Empty() {
		return
	}
	delete(e.backlogByID, id)
	b.ofPeer.Remove()
	b.ofID.Remove()
	if e.shard.unhandled[id].Empty() {
		delete(e.shard.unhandled, id)
	}
}

// allBacklogs returns the backlogs in an order that does not depend on the map's.
func (s *Shard) allBacklogs() (all []*backlog) {
	for _, id := range slices.Sorted(maps.Keys(s.unhandled)) {
		all = slices.AppendSeq(all, s.unhandled[id].All)
	}
	return all
}

// noteLeftovers follows the finding that a peer that has gone has left messages without a handler.
func (s *Shard) noteLeftovers() {
	s.hasLeftovers = true
	if s.domain.starved.Load() > 0 {
		s.recallAll()
	}
}

// dropLeftovers makes room by dropping about n messages that peers that have gone
// had sent to ids without a handler. It reports whether there may be more.
func (s *Shard) dropLeftovers(n int) (more bool) {
	if !s.hasLeftovers {
		return false
	}
	for _, b := range s.allBacklogs() {
		if m := b.messages.First(); m != nil {
			n -= m.e.dropUnhandled(n)
		}
		if n <= 0 {
			return true
		}
	}
	s.hasLeftovers = false
	return false
}

// DropUnhandled makes room by dropping what a peer that has gone had sent to ids without a handler.
func (e *Messages) DropUnhandled() { e.dropUnhandled(e.holding) }

func (e *Messages) dropUnhandled(most int) (dropped int) {
	if e.conn.Err() == nil || e.backlogList.Empty() {
		return 0
	}
	s, id := e.shard, e.backlogList.First().messages.First().id()
	for ; dropped < most && !e.backlogList.Empty(); dropped++ {
		e.backlogList.First().messages.First().drop()
	}
	s.unhandledDropped += uint64(dropped)
	s.domain.lines.Print(s.env.Log, slog.LevelWarn, "unhandled",
		"dropped active messages to make room: their sender has gone, and their id has no handler",
		"peer", e.conn.Peer.Addr, "id", id, "messages", dropped)
	return dropped
}
