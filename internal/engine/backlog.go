package engine

// A listener's backlog is the endpoints that wait for Accept. Each weighs what
// it holds for the application, and a full backlog keeps new diallers out, so
// nothing that a dialler was told had arrived is ever dropped.

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/connect/wireup"
)

const (
	// entryWeight is about what an endpoint takes by itself.
	entryWeight = 4 << 10
	// minBacklog is the weight that a backlog may have however small MaxBuffered is.
	minBacklog = 1 << 20
	// keepEmpty is how many endpoints that have ended and hold nothing may wait for
	// an Accept. A server that only has handlers never calls it.
	keepEmpty = 1024

	// Diallers are held back while a backlog is full, and refused once it has been for this long.
	backlogPatience = time.Second
	backlogCheck    = 10 * time.Millisecond
)

// A backlog is guarded by its worker's mu.
type backlog struct {
	queue   []*Endpoint
	streams bool         // its endpoints are of no use until they are accepted
	weight  atomic.Int64 // of those in queue; each adds its own under its shard's lock
	pruneAt int

	fullSince, prunedAt, nextPrune time.Time // of a backlog that is full
}

// A backlogPlace is an endpoint's part in a backlog. Its shard's lock guards it.
type backlogPlace struct {
	backlog *backlog
	weight  int64
}

// weigh brings the endpoint's weight up to date. The messages of one that is alive
// weigh nothing, since it is being served and MaxBuffered bounds them.
func (e *Endpoint) weigh() {
	p := &e.unaccepted
	if p.backlog == nil {
		return
	}
	var weight int64
	if !e.Stream.EverRead() {
		weight = int64(e.Stream.Unread())
	}
	if e.conn.Err != nil && !e.conn.ClosedHere {
		weight = e.Held() + int64(e.Stream.Unread())
	}
	if weight > 0 || p.backlog.streams {
		weight += entryWeight
	}
	p.backlog.weight.Add(weight - p.weight)
	p.weight = weight
}

func (e *Endpoint) leaveBacklog() {
	e.unaccepted.backlog.weight.Add(-e.unaccepted.weight)
	e.unaccepted = backlogPlace{}
}

func (b *backlog) push(e *Endpoint) {
	e.conn.Loop.Lock()
	e.unaccepted.backlog = b
	e.weigh()
	e.conn.Loop.Unlock()
	if b.queue = append(b.queue, e); len(b.queue) >= max(b.pruneAt, 2*keepEmpty) {
		b.prune()
	}
}

func (b *backlog) pop() *Endpoint {
	e := b.queue[0]
	b.queue[0], b.queue, b.fullSince = nil, b.queue[1:], time.Time{}
	e.conn.Loop.Lock()
	defer e.conn.Loop.Unlock()
	e.leaveBacklog()
	return e
}

// prune notices what has been received without an Accept, and forgets the older
// endpoints that have ended and hold nothing.
func (b *backlog) prune() {
	old := len(b.queue) - keepEmpty
	b.queue = slices.DeleteFunc(b.queue, func(e *Endpoint) bool {
		old--
		e.conn.Loop.Lock()
		defer e.conn.Loop.Unlock()
		if e.weigh(); old < 0 || e.conn.Err == nil || e.unaccepted.weight > 0 {
			return false
		}
		e.leaveBacklog()
		return true
	})
	b.pruneAt = 2 * len(b.queue)
}

// hasRoom fails once the backlog has been full for too long, and has been weighed
// again since the dialler came.
func (b *backlog) hasRoom(limit int64, came time.Time) (bool, error) {
	now := time.Now()
	if b.weight.Load() >= limit && !now.Before(b.nextPrune) {
		b.prune()
		b.prunedAt, b.nextPrune = now, now.Add(backlogCheck+10*time.Since(now))
	}
	switch {
	case b.weight.Load() < limit:
		b.fullSince = time.Time{}
		return true, nil
	case b.fullSince.IsZero():
		b.fullSince = now
	case now.Sub(b.fullSince) >= backlogPatience && !b.prunedAt.Before(came):
		return false, wireup.ErrBusy
	}
	return false, nil
}

// orphan deals with an endpoint whose listener has closed before accepting it. One
// that has had messages lives on, since the application may know of it. Otherwise
// nobody will read its stream, and its peer must learn so, as from a TCP reset.
func (e *Endpoint) orphan() {
	l := &e.conn
	l.Loop.Lock()
	streams := e.unaccepted.backlog.streams
	e.leaveBacklog()
	messages := l.Arrivals > e.Stream.Received() || e.Offered || e.Arriving() || e.OneSided.Opened
	unread, reset := e.Stream.Unread() > 0, false
	switch {
	case e.Stream.EverRead(), messages && (!streams || !unread || l.Err != nil):
	case streams || unread:
		reset = true
	case l.Err == nil:
		e.sayBye()
	}
	if l.Loop.Unlock(); reset {
		e.Abort()
	}
}
