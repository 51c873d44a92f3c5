package msg

// Both ends of the credit that eager messages need.

import (
	"math"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/flow"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

type crediting struct {
	credit  int64        // what this side may send
	account flow.Account // what the peer may send
	opened  bool         // the account is open

	asking  bool // a Want has not been answered
	denied  bool // the last one was refused, and nothing has been granted since
	crowded bool // large messages should be offered

	refusedLast bool // The last Want was refused, so large messages do not wait for credit.

	holding     int // the peer's messages that take memory here
	toldCrowded bool
	refusedNeed bool // the peer waits to hear of room
	recalling   bool
	stopped     bool // the peer's sends wait for receives here
	everStopped bool
	quietAt     uint64 // arrivals at the last Trim

	unfetched      list.List[*offer] // to be fetched unmatched, when there is room
	unfetchedLarge list.List[*offer] // likewise, but no small message waits for these
	starving       list.Node[*Messages]
	borrowing      list.Node[*Messages]
	relief         list.Node[progress.Task]
}

// lending is a shard's part in sharing MaxBuffered.
type lending struct {
	pool      flow.Pool
	starved   list.List[*Messages] // waiting for room
	borrowers list.List[*Messages] // granted credit since it was last recalled
	recall    list.Node[progress.Task]

	// For other shards, which cannot take this one's lock.
	anyStarved             atomic.Bool
	toldOfRoom, toldOfNeed atomic.Bool
}

// hasCreditFor reports whether an eager message of n bytes, with its header, may be sent.
func (e *Messages) hasCreditFor(n int) bool { return int64(n+flow.Overhead) <= e.credit }

// pollForCredit polls once if that might bring the credit that a message lacks.
func (e *Messages) pollForCredit(header, size int) {
	l := e.conn
	if !e.hasCreditFor(header+size) && l.Link != nil && l.Err() == nil && size <= l.Route.Eager && !e.denied && l.Empty(conn.Messages) {
		e.loop.PollAside()
	}
}

type verdict uint8

const (
	affordable verdict = iota
	askedForCredit
	mustOffer
)

// afford decides about an eager message that has not started. A small one waits
// for the receiver's answer; a large one is offered meanwhile, except on a long path.
func (e *Messages) afford(s *send) verdict {
	small := s.Len <= choose.SmallSend
	switch {
	case e.crowded && !small:
		return mustOffer
	case s.cost() <= e.credit:
		return affordable
	case e.denied:
		return mustOffer
	case !e.asking:
		e.asking = true
		e.conn.Post(transport.Header{Op: wire.Want, A: uint64(s.cost())}, nil)
	}
	if small || e.longPath.roundTrip > 0 && !e.refusedLast {
		return askedForCredit
	}
	return mustOffer
}

func (e *Messages) onGrant(h transport.Header) {
	if h.A > math.MaxInt64/2-uint64(e.credit) {
		e.conn.Broke("it granted more credit than there can be")
		return
	}
	e.credit += int64(h.A)
	e.crowded = h.Aux&wire.Crowded != 0
	if h.Aux&wire.Wanted != 0 {
		// Being refused room for a large message says nothing about small ones.
		const largestSmall = choose.SmallSend + wire.CallHeaderSize + wire.MaxHeader + flow.Overhead
		e.asking, e.denied = false, h.B != 0 && e.credit < largestSmall
		e.refusedLast = h.B != 0
	} else if h.A > 0 {
		e.denied = false
	}
	e.conn.Retry(conn.Messages)
}

func (e *Messages) onRecall() {
	spare := max(0, e.credit-flow.Own)
	e.credit -= spare
	e.conn.Post(transport.Header{Op: wire.Return, A: uint64(spare)}, nil)
}

// topUp grants more credit once half has been used.
func (e *Messages) topUp() {
	if e.account.Due() {
		e.topUpNow()
	}
}

func (e *Messages) topUpNow() {
	if !e.opened {
		return
	}
	if n := e.account.TopUp(); n > 0 {
		e.grant(n, 0, 0)
	}
}

func (e *Messages) grant(n int64, flags uint16, refused uint64) {
	if e.toldCrowded = e.account.Crowded(); e.toldCrowded {
		flags |= wire.Crowded
	}
	if n > 0 && !e.borrowing.Listed() {
		e.shard.borrowers.Push(&e.borrowing, e)
	}
	e.refusedNeed = refused != 0
	e.conn.Post(transport.Header{Op: wire.Grant, Aux: flags, A: uint64(n), B: refused}, nil)
}

func (e *Messages) onWant(need uint64) {
	need = min(max(need, 1), math.MaxInt32)
	granted, enough := e.account.Ask(int64(need))
	if enough {
		e.grant(granted, wire.Wanted, 0)
		return
	}
	e.grant(granted, wire.Wanted, need)
	e.starve()
}

func (e *Messages) onReturn(n uint64) {
	if !e.recalling || n > math.MaxInt64 || !e.account.Spend(int64(n)) {
		e.conn.Broke("it returned credit that it did not have")
		return
	}
	e.recalling = false
	e.account.Narrow()
	e.shard.offerRoom()
}

func (e *Messages) closeCredit() {
	if e.opened {
		e.opened = false
		e.account.Close()
		e.borrowing.Remove()
		e.stopStarving()
	}
}

// hold records memory taken by a message that was paid for.
func (e *Messages) hold(n int64) {
	e.account.Hold(n)
	e.holding++
	if !e.toldCrowded && e.account.Crowded() {
		e.tellCrowding()
	}
}

func (e *Messages) tellCrowding() {
	waits := e.refusedNeed
	e.grant(0, 0, 0)
	e.refusedNeed = waits
}

// unhold gives a message's memory back, to its sender or to those that lack room.
func (e *Messages) unhold(n int64) {
	e.account.Release(n)
	if e.holding--; e.opened {
		if e.starving.Listed() {
			e.scheduleRelief()
		} else {
			e.topUp()
		}
		if e.toldCrowded && e.holding == 0 {
			e.tellCrowding()
		}
	}
	if e.shard.domain.starved.Load() > 0 {
		e.shard.offerRoom()
	}
}

// starve notes that the peer lacks room, and takes back what others are not using.
func (e *Messages) starve() {
	s := e.shard
	if e.starving.Listed() || !e.opened {
		return
	}
	first := s.starved.Empty()
	if s.starved.Push(&e.starving, e); !first {
		return
	}
	s.anyStarved.Store(true)
	s.domain.starved.Add(1)
	if s.pool.Roomy() {
		return
	}
	for _, each := range *s.domain.shards.Load() {
		s.tell(each, &each.toldOfNeed, (*Shard).recallAll)
	}
}

// tell has f called under the lock of a shard, which may be this one, unless it has been told already.
func (s *Shard) tell(to *Shard, told *atomic.Bool, f func(*Shard)) {
	if to == s {
		f(s)
	} else if !told.Load() && !told.Swap(true) {
		to.loop.Offload(nil, func() {
			told.Store(false)
			f(to)
		})
	}
}

func (e *Messages) stopStarving() {
	s := e.shard
	if e.stopped = false; e.starving.Listed() {
		if e.starving.Remove(); s.starved.Empty() {
			s.anyStarved.Store(false)
			s.domain.starved.Add(-1)
		}
	}
	s.offerRoom()
}

// offerRoom offers what has come free to the endpoint of each shard that has waited longest.
func (s *Shard) offerRoom() {
	if s.domain.starved.Load() == 0 || !s.pool.Roomy() {
		return
	}
	for _, each := range *s.domain.shards.Load() {
		if each.anyStarved.Load() {
			s.tell(each, &each.toldOfRoom, (*Shard).relieveFirst)
		}
	}
}

func (s *Shard) relieveFirst() {
	if e := s.starved.First(); e != nil {
		e.starving.MoveToBack()
		e.scheduleRelief()
	}
}

// freedCredit is the task that uses room that has come free.
type freedCredit Messages

func (e *Messages) scheduleRelief() { e.loop.Schedule(&e.relief, (*freedCredit)(e)) }

// Step implements [progress.Task].
func (t *freedCredit) Step(int) bool {
	(*Messages)(t).grantFreedCredit()
	return false
}

// grantFreedCredit uses room for offers that wait, and then as credit.
func (e *Messages) grantFreedCredit() {
	if !e.starving.Listed() || !e.fetchWaiting(&e.unfetched) {
		return
	}
	if e.refusedNeed {
		n := e.account.Grant()
		if n == 0 && e.account.Due() {
			return
		}
		e.grant(n, 0, 0)
	}
	if e.fetchWaiting(&e.unfetchedLarge) {
		e.stopStarving()
	}
}

// noteSenderStopped tells the operator that the peer's sends now wait until this side receives.
func (e *Messages) noteSenderStopped() {
	if e.stopped {
		return
	}
	e.stopped = true
	e.conn.Count(count.SendersStopped, 1)
	if !e.everStopped {
		e.everStopped = true
		e.conn.Env.Log.Warn("a peer's sends wait, because its tagged messages are not being received and MaxBuffered is used up",
			"peer", e.conn.Peer.Addr, "messages", e.holding)
	}
}

// recaller is the task that takes back a shard's unused credit, and the room that nobody will use.
type recaller Shard

func (s *Shard) recallAll() { s.loop.Schedule(&s.recall, (*recaller)(s)) }

// Step implements [progress.Task].
func (s *recaller) Step(budget int) bool {
	for ; budget > 0 && !s.borrowers.Empty(); budget -= 8 * progress.RecordCost {
		if e := s.borrowers.Pop(); !e.starving.Listed() {
			e.recall()
		}
	}
	return (*Shard)(s).dropLeftovers(progress.ShortStep/progress.RecordCost) || !s.borrowers.Empty()
}

func (e *Messages) recall() {
	if e.opened && !e.recalling && e.account.Narrow() {
		e.recalling = true
		e.conn.Post(transport.Header{Op: wire.Recall}, nil)
	}
}

func (e *Messages) recallIdleCredit() {
	if e.conn.Arrivals() == e.quietAt {
		e.recall()
	}
	e.quietAt = e.conn.Arrivals()
	if e.starving.Listed() {
		e.scheduleRelief()
	}
}
