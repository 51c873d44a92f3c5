package msg

// Active messages for an id without a handler wait for one, and hold up no others.

import (
	"log/slog"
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
	departed    list.Node[*Messages] // It is in its shard's list while it has ended and may have backlogs.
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
	e.noteLeftovers()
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
	if e.backlogList.Empty() {
		e.departed.Remove()
	}
}

// noteLeftovers lists a peer that has gone and left messages without a handler.
func (e *Messages) noteLeftovers() {
	if e.conn.Err() == nil || e.backlogList.Empty() || e.departed.Listed() {
		return
	}
	e.shard.departed.Push(&e.departed, e)
	if e.shard.domain.starved.Load() > 0 {
		e.shard.recallAll()
	}
}

// dropLeftovers makes room by dropping about n of those messages. It reports whether there are more.
func (s *Shard) dropLeftovers(n int) (more bool) {
	for n > 0 && !s.departed.Empty() {
		n -= s.departed.First().dropUnhandled(n)
	}
	return !s.departed.Empty()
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
