package msg

// A receive from any endpoint of several shards posts a stub in each. The first
// stub to match wins, by compare-and-swap, and the others are dropped when they
// are next met.

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// An anyReceive is an op of the hub.
type anyReceive struct {
	progress.Op
	domain *Domain
	claims bool

	// state is a ticket, which stubs carry, plus one more than the index of the
	// shard whose stub has won. Each new ticket makes the earlier stubs stale.
	state  atomic.Uint64
	winner *receive // guarded by the lock of that shard
	places []uint64 // in each shard's order of receives
}

// MaxShards is what the low byte of a state can name.
const MaxShards = nextTicket - 1

const nextTicket = 256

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

// byAge returns the shards, and the one to try first: that whose match has waited
// longest. It reserves a place in each, unless places is nil.
func (d *Domain) byAge(m Match, places []uint64) (shards []*Shard, first int) {
	if shards = *d.shards.Load(); len(shards) == 1 {
		return shards, 0
	}
	oldest := time.Duration(math.MaxInt64)
	for i, s := range shards {
		s.loop.Lock()
		if found := s.findMessage(m); found != nil && found.arrivedAt < oldest {
			oldest, first = found.arrivedAt, i
		}
		if places != nil {
			places[i] = s.posted.Next()
		}
		s.loop.Unlock()
	}
	return shards, first
}

func (d *Domain) startAnywhere(m Match, buf layout.Buffer, into *Claimed) progress.Request {
	err := buf.Err()
	if m.From != nil {
		err = errForeign
	}
	switch {
	case err != nil:
		return progress.Failed(m.describe(receiveName(into != nil), err))
	case d.fix() == nil:
		return d.spread(m, buf, into)
	case into != nil:
		return d.StartClaim(m, into)
	}
	return d.StartRecv(m, buf)
}

func (d *Domain) spread(m Match, buf layout.Buffer, into *Claimed) progress.Request {
	hub := &d.group.Hub
	hub.Lock()
	a, _ := d.anyReceives.Get().(*anyReceive)
	if a == nil {
		a = &anyReceive{domain: d, places: make([]uint64, len(*d.shards.Load()))}
		a.Init(hub, &d.anyReceives, a, 0)
	}
	a.claims = into != nil
	d.waiting++
	request, ticket := a.Request(), a.state.Load()
	hub.Unlock()

	shards, first := d.byAge(m, a.places)
	for i := 0; i < len(shards) && a.state.Load() == ticket; i++ {
		s := shards[(first+i)%len(shards)]
		s.loop.Lock()
		s.newStub(a, ticket, m, buf, into, a.places[s.index]).findOrPost()
		s.loop.Unlock()
	}
	return request
}

func (s *Shard) newStub(a *anyReceive, ticket uint64, m Match, buf layout.Buffer, into *Claimed, place uint64) *receive {
	s.sweepStub()
	s.sweepStub()
	r := s.newReceive(m, buf)
	r.special, r.into, r.any, r.ticket, r.place = true, into, a, ticket, place
	r.list()
	return r
}

func (r *receive) list() {
	r.shard.stubs.Push(&r.stub, r)
	r.shard.stubCount++
}

// sweepStub looks at the stub that has gone longest without, and reports whether it dropped it.
func (s *Shard) sweepStub() bool {
	r := s.stubs.First()
	if r == nil {
		return false
	}
	if r.any.state.Load() == r.ticket || !r.entry.Queued() {
		r.stub.MoveToBack()
		return false
	}
	s.posted.Remove(&r.entry)
	r.unlist()
	r.free()
	return true
}

func (r *receive) unlist() {
	r.stub.Remove()
	r.shard.stubCount--
}

func (r *receive) free() {
	r.special, r.into, r.any = false, nil, nil
	r.buf.Forget()
	r.Free()
}

// win makes a stub that is not posted the one that ends its receive, or else frees it.
func (r *receive) win() bool {
	if r.unlist(); !r.any.state.CompareAndSwap(r.ticket, r.ticket+uint64(r.shard.index)+1) {
		r.free()
		return false
	}
	r.any.winner = r
	return true
}

// completeAnywhere ends the receive that a stub has won.
func (r *receive) completeAnywhere(err error) {
	a, hub := r.any, &r.shard.domain.group.Hub
	hub.Lock()
	a.SetStatus(r.Tag, r.Len, r.From)
	a.winner = nil
	a.state.Store(r.ticket + nextTicket)
	a.complete(err)
	hub.UnlockOnly()
	r.shard.heat()
	r.shard.loop.NoteWoken()
	r.free()
}

func (a *anyReceive) complete(err error) {
	a.domain.waiting--
	a.Complete(err)
}

// retryAnywhere has the receive of a stub that has lost its message wait again,
// in the places that it had. Unless overtaken is nil, it fails with that error
// if a later receive has started in another shard.
func (r *receive) retryAnywhere(overtaken error) {
	home, a, m, buf, into := r.shard, r.any, r.match, r.buf.Buffer(), r.into
	ticket, places := r.ticket+nextTicket, slices.Clone(a.places)
	r.ticket, a.winner = ticket, nil
	a.state.Store(ticket)
	r.list()
	r.takeOrPost(home.findInOrder(m, r.place))
	home.loop.Offload(func() {
		for i, s := range *home.domain.shards.Load() {
			if s == home || a.state.Load() != ticket {
				continue
			}
			s.loop.Lock()
			if r := s.newStub(a, ticket, m, buf, into, places[i]); overtaken == nil || s.posted.Newest(r.place) {
				r.takeOrPost(s.findInOrder(m, r.place))
			} else if r.win() {
				r.fail(overtaken)
			}
			s.loop.Unlock()
		}
	}, nil)
}

// Name implements [progress.Owner].
func (a *anyReceive) Name() string { return receiveName(a.claims) }

// Cancel implements [progress.Owner]. It lets go of the hub's lock meanwhile.
func (a *anyReceive) Cancel(err error) {
	hub := &a.domain.group.Hub
	for canceled, gen := false, a.Generation(); !canceled && a.Generation() == gen && !a.Done(); {
		state := a.state.Load()
		if state%nextTicket == 0 {
			if a.state.CompareAndSwap(state, state+nextTicket) {
				a.SetStatus(0, 0, nil)
				a.complete(err)
			}
			continue
		}
		s := (*a.domain.shards.Load())[state%nextTicket-1]
		hub.UnlockOnly()
		s.loop.Lock()
		if canceled = a.state.Load() == state; canceled {
			a.winner.Cancel(err)
		}
		s.loop.Unlock()
		hub.Lock()
	}
}
