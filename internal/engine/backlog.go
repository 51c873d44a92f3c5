package engine

// A listener's backlog is the endpoints that wait for Accept. Each weighs what
// it holds for the application, and a full backlog keeps new diallers out, so
// nothing that a dialler was told had arrived is ever dropped. A stream's window
// weighs as if it were full, and is widened only while the backlog has room.

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/list"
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

// A backlog is guarded by its worker's mu, apart from the fields that say otherwise.
type backlog struct {
	limit   int64
	streams bool          // Accept returns only the endpoints whose diallers use their streams
	weight  atomic.Int64  // each endpoint adds its own, under its shard's lock
	arrived chan struct{} // holds a token while ready may not be empty

	mu     sync.Mutex // guards the next three, and comes after a shard's lock
	ready  list.List[*Endpoint]
	unused list.List[*Endpoint] // those whose streams are still to be asked for
	len    int

	pruneAt                        int
	fullSince, prunedAt, nextPrune time.Time // of a backlog that is full
}

// A backlogPlace is an endpoint's part in a backlog. Its shard's lock guards it, and the backlog's mu its node.
type backlogPlace struct {
	backlog *backlog
	node    list.Node[*Endpoint]
	weight  int64
	in      bool // The endpoint has been pushed, and has not left.
	ready   bool
}

func (b *backlog) hasRoom() bool { return b.weight.Load() < b.limit }

// TakeRoom implements [stream.Backlog]. The room counts at once, since an endpoint
// of another shard may ask before this one has been weighed.
func (p *backlogPlace) TakeRoom(n int) bool {
	b := p.backlog
	for was := b.weight.Load(); was < b.limit; was = b.weight.Load() {
		if b.weight.CompareAndSwap(was, was+int64(n)) {
			p.weight += int64(n)
			return true
		}
	}
	return false
}

// weigh brings the endpoint's weight and place up to date. The messages of one that
// is alive weigh nothing, since it is being served and MaxBuffered bounds them.
func (e *Endpoint) weigh() {
	p := &e.unaccepted
	if !p.in {
		return
	}
	b := p.backlog
	var weight int64
	switch {
	case e.conn.Err() == nil:
		weight = int64(e.Stream.Promised())
	case !e.conn.ClosedHere():
		weight = e.Held() + int64(e.Stream.Unread())
	}
	if !p.ready && (!b.streams || e.Stream.PeerUses()) {
		p.ready = true
		b.mu.Lock()
		p.node.Remove()
		b.ready.Push(&p.node, e)
		b.mu.Unlock()
		signal(b.arrived)
	}
	if weight > 0 || p.ready && b.streams {
		weight += entryWeight
	}
	b.weight.Add(weight - p.weight)
	if p.weight = weight; weight == 0 && !p.ready && e.conn.Err() != nil {
		e.leaveBacklog()
	}
}

func (e *Endpoint) leaveBacklog() {
	p := &e.unaccepted
	if b := p.backlog; p.in {
		b.weight.Add(-p.weight)
		b.mu.Lock()
		p.node.Remove()
		b.len--
		b.mu.Unlock()
		p.in = false
	}
}

// push adds an endpoint that has started.
func (b *backlog) push(e *Endpoint) {
	e.conn.Loop.Lock()
	b.mu.Lock()
	b.unused.Push(&e.unaccepted.node, e)
	b.len++
	crowded := b.len >= max(b.pruneAt, 2*keepEmpty)
	b.mu.Unlock()
	e.unaccepted.in = true
	e.weigh()
	e.conn.Loop.Unlock()
	if crowded {
		b.prune()
	}
}

// pop returns the next endpoint for Accept, or nil.
func (b *backlog) pop() *Endpoint {
	b.mu.Lock()
	e, more := b.ready.First(), b.ready.Several()
	b.mu.Unlock()
	if e == nil {
		return nil
	}
	if b.fullSince = (time.Time{}); more {
		signal(b.arrived)
	}
	e.conn.Loop.Lock()
	defer e.conn.Loop.Unlock()
	e.leaveBacklog()
	e.Stream.Accepted()
	return e
}

// all returns the endpoints, with the ready ones last and oldest first.
func (b *backlog) all() []*Endpoint {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.AppendSeq(slices.Collect(b.unused.All), b.ready.All)
}

// prune notices what has been received without an Accept, and forgets the older
// endpoints that have ended and hold nothing.
func (b *backlog) prune() {
	all := b.all()
	kept := len(all)
	for i, e := range all {
		e.conn.Loop.Lock()
		if e.weigh(); i < len(all)-keepEmpty && e.conn.Err() != nil && e.unaccepted.weight == 0 {
			e.leaveBacklog()
			kept--
		}
		e.conn.Loop.Unlock()
	}
	b.pruneAt = 2 * kept
}

// dropUnhandled makes room by dropping what peers that have gone had sent to ids without a handler.
func (b *backlog) dropUnhandled() {
	for _, e := range b.all() {
		if b.hasRoom() {
			return
		}
		e.conn.Loop.Lock()
		e.DropUnhandled()
		e.weigh()
		e.conn.Loop.Unlock()
	}
}

// admits fails once the backlog has been full for too long, and has been weighed
// again since the dialler came.
func (b *backlog) admits(came time.Time) (bool, error) {
	now := time.Now()
	if !b.hasRoom() && !now.Before(b.nextPrune) {
		b.prune()
		b.dropUnhandled()
		b.prunedAt, b.nextPrune = now, now.Add(backlogCheck+10*time.Since(now))
	}
	switch {
	case b.hasRoom():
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
func (e *Endpoint) orphan(streams, spareCallers bool) {
	l := &e.conn
	l.Loop.Lock()
	e.leaveBacklog()
	messages := l.Arrivals() > e.Stream.Received() || e.Offered || e.Arriving() || e.OneSided.Opened
	unread, reset := e.Stream.Unread() > 0, false
	switch {
	case spareCallers && !e.Stream.PeerUses(), e.Stream.EverRead(), messages && (!streams || !unread || l.Err() != nil):
		e.Stream.Accepted()
	case streams && e.Stream.PeerUses() || unread:
		reset = true
	case l.Err() == nil:
		e.sayBye()
	}
	if l.Loop.Unlock(); reset {
		e.Abort()
	}
}
