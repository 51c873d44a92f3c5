package msg

import (
	"context"
	"errors"
	"math"
	"sync"

	"github.com/weft-hpc/weft/internal/engine/match"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

var errForeign = errors.New("Match.From is an endpoint of another worker")

// Match says which messages a receive takes.
type Match struct {
	Tag, Ignore uint64
	From        *Messages
}

func (m Match) describe(operation string, err error) error {
	if m.From == nil {
		return progress.Describe(operation, nil, err)
	}
	return m.From.conn.Describe(operation, err)
}

// source returns where m's receives are posted, and whether more can arrive from there.
func (m Match) source() (from *match.Source[*receive], open bool) {
	if m.From == nil {
		return nil, true
	}
	return &m.From.asPosted, m.From.conn.Err() == nil
}

// A receive waits for a message, and then for its data.
type receive struct {
	progress.Op
	buf    layout.Cursor
	entry  match.Entry[*receive]
	match  Match
	place  uint64 // in its shard's order of starting; zero if it has no criteria to wait with
	lostAt uint64 // For a receive of the hub, it is what findInOrder needs: its rank once it has lost a message.
	rank   uint64 // It is its place in the hub's order, if it could want the same message as a receive there.

	special bool     // the short path must leave it alone: it is a claim or has a rank
	into    *Claimed // It is where a claim stores its message.
	shard   *Shard   // For a receive of the hub, it is nil while that is posted.
	hub     *Domain  // It is set for a receive of the hub.

	// These are set while its message is not whole.
	e        *Messages
	message  *message
	canceled error
}

// Name implements [progress.Owner].
func (r *receive) Name() string { return receiveName(r.into != nil) }

func receiveName(claims bool) string {
	if claims {
		return "claim"
	}
	return "receive"
}

// shardFor returns the one shard that could satisfy m, or nil if that is not known.
func (d *Domain) shardFor(m Match) *Shard {
	if m.From == nil {
		return d.only.Load()
	}
	if s := m.From.shard; s.domain == d {
		return s
	}
	return nil
}

// Recv receives the next match into buf.
func (d *Domain) Recv(ctx context.Context, m Match, buf []byte) (progress.Status, error) {
	if s := d.shardFor(m); s != nil {
		return s.recv(ctx, m, buf)
	}
	if err := ctx.Err(); err != nil {
		return progress.Status{}, m.describe("receive", err)
	}
	return d.startAnywhere(m, layout.Bytes(buf), nil).Wait(ctx)
}

// Recv is the domain's Recv for one tag of this endpoint.
func (e *Messages) Recv(ctx context.Context, tag uint64, buf []byte) (progress.Status, error) {
	return e.shard.recv(ctx, Match{Tag: tag, From: e}, buf)
}

// recv has a short path of its own, for when there is nothing to do but post.
func (s *Shard) recv(ctx context.Context, m Match, buf []byte) (progress.Status, error) {
	if err := ctx.Err(); err != nil {
		return progress.Status{}, m.describe("receive", err)
	}
	s.loop.Lock()
	from, open := m.source()
	if !open || !s.onlyPosts() {
		return s.loop.RunAndUnlock(ctx, &s.startReceive(m, layout.Bytes(buf), nil).Op)
	}
	r := s.receives.Take().(*receive)
	r.match = m
	r.buf.Reset(layout.Bytes(buf))
	r.place = s.posted.Add(&r.entry, m.Tag, m.Ignore, from)
	return s.loop.RunAndUnlock(ctx, &r.Op)
}

// onlyPosts reports whether a new receive has a record to use and no message to look at.
func (s *Shard) onlyPosts() bool {
	return !s.receives.Empty() && !s.closed && s.unexpected.Empty() && s.domain.wanted.Load() == 0
}

// StartRecv is Recv without waiting. Its own code is the short path, for when
// there is nothing to do but post.
func (d *Domain) StartRecv(m Match, buf layout.Buffer) progress.Request {
	s := d.shardFor(m)
	if s == nil {
		return d.startAnywhere(m, buf, nil)
	}
	if !s.loop.TryLock() {
		s.loop.Lock()
		return s.startRecvAndUnlock(m, buf)
	}
	from, open := m.source()
	if !open || !buf.Plain() || !s.onlyPosts() {
		return s.startRecvAndUnlock(m, buf)
	}
	r := s.receives.Take().(*receive)
	r.match = m
	r.buf.Reset(buf)
	r.place = s.posted.Add(&r.entry, m.Tag, m.Ignore, from)
	request := r.Request()
	s.loop.UnlockOnly()
	return request
}

func (s *Shard) startRecvAndUnlock(m Match, buf layout.Buffer) (r progress.Request) {
	if err := buf.Err(); err != nil {
		r = progress.Failed(m.describe("receive", err))
	} else {
		r = s.startReceive(m, buf, nil).Request()
	}
	s.loop.Unlock()
	return r
}

// StartClaim takes the next match without reading it, and stores it in into.
func (d *Domain) StartClaim(m Match, into *Claimed) progress.Request {
	s := d.shardFor(m)
	if s == nil {
		return d.startAnywhere(m, layout.Buffer{}, into)
	}
	s.loop.Lock()
	defer s.loop.Unlock()
	return s.startReceive(m, layout.Buffer{}, into).Request()
}

// claimSlots keep a caller's Claimed off the heap.
var claimSlots = sync.Pool{New: func() any { return new(Claimed) }}

// Claim is StartClaim that waits.
func (d *Domain) Claim(ctx context.Context, m Match) (c Claimed, err error) {
	if err := ctx.Err(); err != nil {
		return c, m.describe("claim", err)
	}
	// A poll with nothing posted reads many messages, where that of a wait would stop at the first.
	s := d.shardFor(m)
	if s != nil {
		if c, ok := s.tryClaim(m); ok {
			return c, nil
		}
	}
	into := claimSlots.Get().(*Claimed)
	if s == nil {
		_, err = d.startAnywhere(m, layout.Buffer{}, into).Wait(ctx)
	} else {
		s.loop.Lock()
		_, err = s.loop.RunAndUnlock(ctx, &s.startReceive(m, layout.Buffer{}, into).Op)
	}
	c, *into = *into, Claimed{}
	claimSlots.Put(into)
	return c, err
}

// TryClaim is Claim for a message that has arrived.
func (d *Domain) TryClaim(m Match) (Claimed, bool) {
	if m.From != nil {
		if s := d.shardFor(m); s != nil {
			return s.tryClaim(m)
		}
		return Claimed{}, false
	}
	var c Claimed
	var ok bool
	try := func(s *Shard) (goOn bool) {
		c, ok = s.tryClaim(m)
		return !ok
	}
	d.byAge(m, try)
	for _, s := range *d.shards.Load() {
		if ok || !try(s) {
			break
		}
	}
	return c, ok
}

func (s *Shard) tryClaim(m Match) (Claimed, bool) {
	s.loop.Lock()
	defer s.loop.Unlock()
	if s.closed {
		return Claimed{}, false
	}
	found := s.findStanding(m, math.MaxUint64)
	if found == nil {
		s.loop.PollOnce()
		if found = s.findMessage(m); found == nil {
			return Claimed{}, false
		}
	}
	s.unexpected.Remove(&found.entry)
	s.loop.NoteTaken()
	found.e.latestPlace = s.posted.Next()
	if s.domain.mayWant(found.entry.Tag, 0) {
		found.e.latestRank = s.domain.rankAtHub()
	}
	return found.claimed(), true
}

// findMessage returns the earliest message that has arrived and matches, or nil.
func (s *Shard) findMessage(m Match) *message {
	var from *match.Source[*message]
	if m.From != nil {
		from = &m.From.asUnexpected
	}
	for !s.unexpected.Empty() {
		found := s.unexpected.Find(m.Tag, m.Ignore, from)
		if found == nil {
			break
		}
		if !found.Value.gone() {
			return found.Value
		}
		found.Value.drop()
	}
	return nil
}

func (s *Shard) newReceive(m Match, buf layout.Buffer) *receive {
	r, _ := s.receives.Get().(*receive)
	if r == nil {
		r = &receive{shard: s}
		r.entry.Init(r, 0)
		r.Init(s.loop, &s.receives, r, 0)
	}
	r.match = m
	r.buf.Reset(buf)
	return r
}

func (s *Shard) startReceive(m Match, buf layout.Buffer, into *Claimed) *receive {
	r := s.newReceive(m, buf)
	if s.domain.mayWant(m.Tag, m.Ignore) {
		r.rank = s.domain.rankAtHub()
	}
	r.into, r.special, r.place = into, into != nil || r.rank != 0, s.posted.Next()
	r.takeOrPost(s.findStanding(m, math.MaxUint64))
	return r
}

// findStanding is findInOrder that first reads any word that an offer has been withdrawn.
func (s *Shard) findStanding(m Match, place uint64) *message {
	if s.unexpected.Empty() {
		return nil
	}
	found := s.findInOrder(m, place)
	if found != nil && !found.stands() {
		s.loop.PollAside()
		found = s.findInOrder(m, place)
	}
	return found
}

// takeOrPost gives a receive the message that it has found, or else posts it.
func (r *receive) takeOrPost(found *message) {
	s, e := r.shard, r.match.From
	switch from, open := r.match.source(); {
	case found != nil:
		r.takeQueued(found)
	case open && !s.closed:
		s.posted.AddAt(r.place, &r.entry, r.match.Tag, r.match.Ignore, from)
	case s.closed || e.conn.ClosedHere():
		r.fail(transport.ErrClosed)
	default:
		r.fail(e.conn.Err())
	}
}

func (r *receive) takeQueued(m *message) {
	r.shard.unexpected.Remove(&m.entry)
	r.shard.loop.NoteTaken()
	r.take(m)
}

// receiveFor takes out the earliest receive for a new message. With a size that is not negative, it
// leaves one that cannot store so many bytes as they come. If there is none, the message may be
// queued, and a receive that is posted at the hub later will look here.
func (e *Messages) receiveFor(tag uint64, size int) *receive {
	s := e.shard
	var own *receive
	if found := s.posted.Find(tag, &e.asPosted); found != nil {
		own = found.Value
	}
	r, earlier := s.takeFromHub(tag, size, own)
	if !earlier && own == nil && !s.holding.Load() {
		s.holding.Store(true)
		r, earlier = s.takeFromHub(tag, size, nil)
	}
	if earlier || own == nil || !own.stores(size) {
		return r
	}
	s.posted.Remove(&own.entry)
	return own
}

func (r *receive) stores(size int) bool {
	return size < 0 || r.into == nil && size <= r.buf.Buffer().Len() && !r.buf.Buffer().Staged()
}

// matched records the message that the receive has got.
func (r *receive) matched(e *Messages, tag uint64, size int) {
	r.SetStatus(tag, size, &e.conn.Peer)
	e.latestPlace = max(e.latestPlace, r.place)
}

// take gives a message that is in no queue to the receive or claim that has matched it.
func (r *receive) take(m *message) {
	r.matched(m.e, m.entry.Tag, m.size)
	m.e.latestRank = max(m.e.latestRank, r.rank)
	if r.into != nil {
		*r.into = m.claimed()
		r.complete(nil)
		return
	}
	r.e, r.message = m.e, m
	m.readInto(r)
}

func (r *receive) buffer() *layout.Cursor { return &r.buf }

// filled ends a receive that has all that fits of its message.
func (r *receive) filled() {
	if r.Len > r.buf.Buffer().Len() {
		r.finish(transport.ErrTruncated)
	} else {
		r.finish(nil)
	}
}

// lost deals with a receive whose message will never be whole. It goes on
// waiting where that disturbs nothing, or if it takes any endpoint's messages
// and this one has ended.
func (r *receive) lost(cause error, touched bool) {
	s, ended := r.shard, r.e.conn.Err()
	switch {
	case r.canceled != nil:
		r.finish(r.canceled)
	case r.place == 0 && r.hub == nil:
		r.finish(cause)
	case ended != nil && r.match.From == nil:
		r.retry(nil)
	case !touched && (r.hub != nil || s.posted.Newest(r.place)):
		r.retry(cause)
	case progress.IsEOF(ended):
		r.finish(ended)
	default:
		r.finish(cause)
	}
}

func (r *receive) retry(overtaken error) {
	r.e, r.message = nil, nil
	if r.hub != nil {
		r.retryAtHub(overtaken)
	} else {
		r.takeOrPost(r.shard.findInOrder(r.match, r.place))
	}
}

// findInOrder is findMessage for a receive that has lost its message. If a later
// receive has had one of an endpoint that has ended, the rest of that endpoint's
// are left to later ones still.
func (s *Shard) findInOrder(m Match, place uint64) *message {
	found := s.findMessage(m)
	for found != nil && m.From == nil && (found.gone() || found.e.conn.Err() != nil && found.e.latest() > place) {
		next := s.unexpected.Later(&found.entry, m.Tag, m.Ignore)
		if found = nil; next != nil {
			found = next.Value
		}
	}
	return found
}

// latest returns the last receive that has had a message, in the order of those from any endpoint.
func (e *Messages) latest() uint64 {
	if e.shard.domain.only.Load() != nil {
		return e.latestPlace
	}
	return e.latestRank
}

// Cancel implements [progress.Owner].
func (r *receive) Cancel(err error) {
	if r.hub != nil {
		r.cancelAtHub(err)
	} else {
		r.cancelInShard(err)
	}
}

func (r *receive) cancelInShard(err error) {
	switch {
	case r.entry.Queued():
		r.shard.posted.Remove(&r.entry)
		r.fail(err)
	case r.e.partial.into == r:
		r.e.detachPartial()
		r.finish(err)
	case r.message == nil: // see upload
	default:
		r.canceled = err
		r.message.offer.lose(err)
	}
}

// fail ends a receive that has no message.
func (r *receive) fail(err error) {
	var from *progress.Peer
	if r.match.From != nil {
		from = &r.match.From.conn.Peer
	}
	r.SetStatus(0, 0, from)
	r.finish(err)
}

func (r *receive) finish(err error) {
	r.e, r.message, r.canceled = nil, nil, nil
	if faulted := r.buf.Fault(); faulted != nil {
		err = faulted
	}
	r.complete(err)
}

func (r *receive) complete(err error) {
	if r.hub != nil {
		hub := &r.hub.group.Hub
		hub.Lock()
		r.completeAtHub(r.shard, err)
		hub.UnlockOnly()
		return
	}
	r.buf.Forget()
	r.into, r.special, r.rank = nil, false, 0
	r.Complete(err)
}
