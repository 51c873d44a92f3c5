package msg

// A receive from any endpoint of several shards is an op of the hub, and is posted there. The
// shard that finds a message for it takes it out, and then treats it as one of its own.

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/engine/match"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
)

// anywhere is guarded by the hub's lock, which may be taken under a shard's.
type anywhere struct {
	posted     match.Posted[*receive]
	nobody     match.Source[*receive] // It is the source that no receive names.
	receives   progress.Pool
	unfinished int
	closed     bool

	// Wanted has a bit for each tag that an unfinished receive may take, so that other
	// messages need not ask. Its stores pair with those of a shard's holding.
	wanted atomic.Uint64
}

// tagBits returns the bits of wanted that stand for the tags of a match.
func tagBits(tag, ignore uint64) uint64 {
	if ignore != 0 {
		return math.MaxUint64
	}
	return 1 << (tag * 0x9e3779b97f4a7c15 >> 58)
}

func (d *Domain) mayWant(tag, ignore uint64) bool { return d.wanted.Load()&tagBits(tag, ignore) != 0 }

// fix keeps further shards from being added, and returns the only one if there is just one.
func (d *Domain) fix() *Shard {
	if !d.fixed.Load() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if shards := *d.shards.Load(); len(shards) == 1 {
			d.only.Store(shards[0])
		}
		d.fixed.Store(true)
	}
	return d.only.Load()
}

// byAge yields the shards that may hold a match, beginning with that whose match has waited longest.
func (d *Domain) byAge(m Match, yield func(*Shard) bool) {
	shards, first, holding := *d.shards.Load(), 0, 0
	for _, s := range shards {
		if s.holding.Load() {
			holding++
		}
	}
	oldest := time.Duration(math.MaxInt64)
	for i := 0; holding > 1 && i < len(shards); i++ {
		if s := shards[i]; s.holding.Load() {
			s.loop.Lock()
			if found := s.findMessage(m); found != nil && found.arrivedAt < oldest {
				oldest, first = found.arrivedAt, i
			}
			s.loop.Unlock()
		}
	}
	for i := 0; holding > 0 && i < len(shards); i++ {
		if s := shards[(first+i)%len(shards)]; s.holding.Load() && !yield(s) {
			return
		}
	}
}

// startAnywhere starts a receive or a claim whose shard is not known.
func (d *Domain) startAnywhere(m Match, buf layout.Buffer, into *Claimed) progress.Request {
	err := buf.Err()
	if m.From != nil {
		err = errForeign
	}
	switch {
	case err != nil:
		return progress.Failed(m.describe(receiveName(into != nil), err))
	case d.fix() == nil:
		return d.startAtHub(m, buf, into)
	case into != nil:
		return d.StartClaim(m, into)
	}
	return d.StartRecv(m, buf)
}

func (d *Domain) startAtHub(m Match, buf layout.Buffer, into *Claimed) progress.Request {
	hub := &d.group.Hub
	hub.Lock()
	r, _ := d.receives.Get().(*receive)
	if r == nil {
		r = &receive{hub: d}
		r.entry.Init(r, 0)
		r.Init(hub, &d.receives, r, 0)
	}
	r.match, r.into, r.rank, r.lostAt = m, into, d.posted.Next(), math.MaxUint64
	r.buf.Reset(buf)
	d.unfinished++
	if wanted, bits := d.wanted.Load(), tagBits(m.Tag, m.Ignore); bits&^wanted != 0 {
		d.wanted.Store(wanted | bits)
	}
	request, rank := r.Request(), r.rank
	r.postAtHub(nil)
	hub.UnlockOnly()
	d.search(r, m, rank, math.MaxUint64)
	return request
}

// postAtHub needs the hub's lock, and that of by unless it is nil.
func (r *receive) postAtHub(by *Shard) {
	d := r.hub
	r.shard = nil
	if d.closed {
		r.failAtHub(by, transport.ErrClosed)
	} else {
		d.posted.AddAt(r.rank, &r.entry, r.match.Tag, r.match.Ignore, nil)
	}
}

// search gives r, if it is still posted with this rank, a message that has arrived. It takes the locks.
func (d *Domain) search(r *receive, m Match, rank, lostAt uint64) {
	d.byAge(m, func(s *Shard) (goOn bool) {
		s.loop.Lock()
		defer s.loop.Unlock()
		found := s.findStanding(m, lostAt)
		if found == nil {
			s.holding.Store(!s.unexpected.Empty())
			return true
		}
		d.group.Hub.Lock()
		posted := r.rank == rank && r.shard == nil && r.entry.Queued()
		if posted {
			s.adopt(r)
		}
		d.group.Hub.UnlockOnly()
		if posted {
			r.takeQueued(found)
		}
		return false
	})
}

// adopt takes a receive from the hub, whose lock it needs too.
func (s *Shard) adopt(r *receive) {
	s.domain.posted.Remove(&r.entry)
	r.shard = s
	s.posted.Next() // A receive of the shard's that loses its message must see that another may have passed it.
}

// rankAtHub orders a shard's own receive among those of the hub.
func (d *Domain) rankAtHub() uint64 {
	d.group.Hub.Lock()
	defer d.group.Hub.UnlockOnly()
	d.forgetTags()
	return d.posted.Next()
}

// forgetTags clears wanted if it can. That is left to whoever has asked in vain, which spares a server's loop two stores a message.
func (d *Domain) forgetTags() {
	if d.unfinished == 0 {
		d.wanted.Store(0)
	}
}

// takeFromHub is the part of receiveFor that asks the hub. Earlier says whether a receive
// there comes before own, which may be nil.
func (s *Shard) takeFromHub(tag uint64, size int, own *receive) (r *receive, earlier bool) {
	d := s.domain
	for d.mayWant(tag, 0) && (own == nil || own.rank != 0) {
		d.group.Hub.Lock()
		found := d.posted.Find(tag, &d.nobody)
		earlier = found != nil && (own == nil || found.Value.rank < own.rank)
		r = nil
		if earlier && found.Value.stores(size) {
			r = found.Value
			s.adopt(r)
		}
		d.forgetTags()
		d.group.Hub.UnlockOnly()
		if r == nil {
			return nil, earlier
		}
		// It may have been posted so lately that its search has yet to come here.
		older := s.findInOrder(r.match, r.lostAt)
		if older == nil {
			return r, true
		}
		r.takeQueued(older)
	}
	return nil, false
}

// retryAtHub has a receive that has lost its message wait again, with the rank that it had. Unless
// overtaken is nil, it fails with that error where a later receive has had, or could get, a message first.
func (r *receive) retryAtHub(overtaken error) {
	s, d, m, rank := r.shard, r.hub, r.match, r.rank
	r.lostAt = rank
	found := s.findInOrder(m, rank)
	d.group.Hub.Lock()
	switch {
	case overtaken != nil && (!d.posted.Newest(rank) || found == nil && d.heldBeside(s)):
		r.failAtHub(s, overtaken)
		found = nil
	case found == nil:
		r.postAtHub(s)
		s.loop.Offload(func() { d.search(r, m, rank, rank) }, nil)
	}
	d.group.Hub.UnlockOnly()
	if found != nil {
		r.takeQueued(found)
	}
}

func (d *Domain) heldBeside(s *Shard) bool {
	return slices.ContainsFunc(*d.shards.Load(), func(other *Shard) bool { return other != s && other.holding.Load() })
}

// cancelAtHub needs the hub's lock, and lets go of it if a shard has the receive.
func (r *receive) cancelAtHub(err error) {
	hub := &r.hub.group.Hub
	for canceled, gen := false, r.Generation(); !canceled && r.Generation() == gen && !r.Done(); {
		s := r.shard
		if s == nil {
			r.hub.posted.Remove(&r.entry)
			r.failAtHub(nil, err)
			return
		}
		hub.UnlockOnly()
		s.loop.Lock()
		hub.Lock()
		canceled = r.Generation() == gen && !r.Done() && r.shard == s
		hub.UnlockOnly()
		if canceled {
			r.cancelInShard(err)
		}
		s.loop.Unlock()
		hub.Lock()
	}
}

func (r *receive) failAtHub(by *Shard, err error) {
	r.SetStatus(0, 0, nil)
	r.completeAtHub(by, err)
}

// completeAtHub needs the hub's lock, and that of by unless it is nil.
func (r *receive) completeAtHub(by *Shard, err error) {
	d, loop := r.hub, &r.hub.group.Hub
	if by != nil {
		loop = by.loop
	}
	r.buf.Forget()
	r.into = nil
	d.unfinished--
	r.CompleteFor(loop, err)
}

// closeHub fails the receives that are posted there, and all later ones.
func (d *Domain) closeHub() {
	d.group.Hub.Lock()
	defer d.group.Hub.UnlockOnly()
	d.closed = true
	for found := d.posted.Naming(nil); found != nil; found = d.posted.Naming(nil) {
		d.posted.Remove(found)
		found.Value.failAtHub(nil, transport.ErrClosed)
	}
}
