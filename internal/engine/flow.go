package engine

import (
	"math"

	"github.com/weft-hpc/weft/internal/credit"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// flow is both ends of the credit that eager messages need.
type flow struct {
	credit  int64 // what this side may send
	asking  bool  // a Want has not been answered
	denied  bool  // the last one was refused, and nothing has been granted since
	crowded bool  // large messages should be offered

	account     credit.Account // what the peer may send
	holding     int            // its messages that take memory here
	toldCrowded bool
	refusedNeed bool // the peer waits to hear of room
	recalling   bool
	quietAt     uint64 // arrivals at the last slow tick
	starving    node[Endpoint]
}

func (e *Endpoint) openCredit() {
	e.credit, e.account = credit.Own, e.w.pool.Open()
}

func (e *Endpoint) closeCredit() {
	if e.link != nil {
		e.account.Close()
		e.starving.remove()
		e.w.relieveStarved()
	}
}

// expectsCredit reports whether a poll might bring credit for a message of this size.
func (e *Endpoint) expectsCredit(size int) bool {
	return e.link != nil && e.err == nil && size <= e.route.maxEager() && !e.denied && e.sends.empty()
}

type verdict uint8

const (
	affordable verdict = iota
	askedForCredit
	mustOffer
)

func (o *op) cost() int64 { return int64(len(o.staging) + o.size + credit.Overhead) }

// afford decides about an eager message that has not started. A small one waits
// for the receiver's answer; a large one is offered meanwhile.
func (e *Endpoint) afford(o *op) verdict {
	small := o.size <= smallSend
	switch {
	case e.crowded && !small:
		return mustOffer
	case o.cost() <= e.credit:
		return affordable
	case e.denied:
		return mustOffer
	case !e.asking:
		e.asking = true
		e.post(transport.Header{Op: wire.Want, A: uint64(o.cost())}, nil)
	}
	if small {
		return askedForCredit
	}
	return mustOffer
}

func (e *Endpoint) onGrant(h transport.Header) {
	if h.A > math.MaxInt64/2-uint64(e.credit) {
		e.broke("it granted more credit than there can be")
		return
	}
	e.credit += int64(h.A)
	e.crowded = h.Aux&wire.Crowded != 0
	if h.Aux&wire.Answer != 0 {
		// Being refused room for a large message says nothing about small ones.
		e.asking, e.denied = false, h.B != 0 && e.credit < smallSend+wire.MaxHeader+credit.Overhead
	} else if h.A > 0 {
		e.denied = false
	}
	if !e.sends.empty() {
		e.stir()
	}
}

func (e *Endpoint) onRecall() {
	spare := max(0, e.credit-credit.Own)
	e.credit -= spare
	e.post(transport.Header{Op: wire.Return, A: uint64(spare)}, nil)
}

// charge takes the credit for an eager message of n bytes.
func (e *Endpoint) charge(n int) bool {
	if !e.account.Spend(int64(n + credit.Overhead)) {
		e.broke("it sent more than its credit")
		return false
	}
	return true
}

// topUp grants more credit once half has been used.
func (e *Endpoint) topUp() {
	if e.account.Due() {
		if n := e.account.TopUp(); n > 0 {
			e.grant(n, 0, 0)
		}
	}
}

func (e *Endpoint) grant(n int64, flags uint16, refused uint64) {
	if e.toldCrowded = e.account.Crowded(); e.toldCrowded {
		flags |= wire.Crowded
	}
	e.refusedNeed = refused != 0
	e.post(transport.Header{Op: wire.Grant, Aux: flags, A: uint64(n), B: refused}, nil)
}

func (e *Endpoint) onWant(need uint64) {
	need = min(max(need, 1), math.MaxInt32)
	granted, enough := e.account.Ask(int64(need))
	if enough {
		e.grant(granted, wire.Answer, 0)
		return
	}
	e.grant(granted, wire.Answer, need)
	e.starve()
}

func (e *Endpoint) onReturn(n uint64) {
	if !e.recalling || n > math.MaxInt64 || !e.account.Spend(int64(n)) {
		e.broke("it returned credit that it did not have")
		return
	}
	e.recalling = false
	e.account.Narrow()
	e.w.relieveStarved()
}

// hold records memory taken by a message that was paid for.
func (e *Endpoint) hold(n int64) {
	e.account.Hold(n)
	e.holding++
	if !e.toldCrowded && e.account.Crowded() {
		e.tellCrowding()
	}
}

func (e *Endpoint) tellCrowding() {
	waits := e.refusedNeed
	e.grant(0, 0, 0)
	e.refusedNeed = waits
}

// unhold gives a message's memory back, to its sender or to those that lack room.
func (e *Endpoint) unhold(n int64) {
	e.account.Release(n)
	e.holding--
	if e.err == nil {
		if e.starving.listed() {
			e.stir()
		} else {
			e.topUp()
		}
		if e.toldCrowded && e.holding == 0 {
			e.tellCrowding()
		}
	}
	if !e.w.starved.empty() {
		e.w.relieveStarved()
	}
}

// starve notes that the peer lacks room, and takes back what others are not using.
func (e *Endpoint) starve() {
	w := e.w
	if e.starving.listed() {
		return
	}
	first := w.starved.empty()
	w.starved.push(&e.starving, e)
	if first && !w.pool.Roomy() {
		for n := w.endpoints.head; n != nil; n = n.next {
			if other := n.value; other != e {
				other.recall()
			}
		}
	}
}

// relieveStarved offers room to the endpoint that has waited longest.
func (w *Worker) relieveStarved() {
	if e := w.starved.first(); e != nil && w.pool.Roomy() {
		e.starving.remove()
		w.starved.push(&e.starving, e)
		e.stir()
	}
}

// relieve uses room that has come free: for offers that wait, and then as credit.
func (e *Endpoint) relieve() {
	if !e.starving.listed() || !e.prefetchWaiting(&e.unfetched) {
		return
	}
	if e.refusedNeed {
		n := e.account.Grant()
		if n == 0 && e.account.Due() {
			return
		}
		e.grant(n, 0, 0)
	}
	if e.prefetchWaiting(&e.unfetchedLarge) {
		e.starving.remove()
		e.w.relieveStarved()
	}
}

func (e *Endpoint) recall() {
	if e.err == nil && !e.recalling && e.account.Narrow() {
		e.recalling = true
		e.post(transport.Header{Op: wire.Recall}, nil)
	}
}

func (e *Endpoint) recallIdleCredit() {
	if e.arrivals == e.quietAt {
		e.recall()
	}
	if e.quietAt = e.arrivals; e.starving.listed() {
		e.stir()
	}
}
