package bond

// A bond asks questions, which the peer answers at once on the same lane. They
// wait behind the lane's data, so an answer that comes much later than another
// lane's shows a lane that holds the stream up. The others then carry its bytes too.

import (
	"slices"
	"time"
)

const (
	// checkEvery is how often lanes are compared while they share bulk data. A lane
	// may be that much slower than another without being late.
	checkEvery = 5 * time.Millisecond
	// A lane that was last measured this many times slower than another is tried only with copies.
	slowFactor = 4
	// Small messages leave a lane whose answers have lagged by more than lagLimit for lagBeats in a row.
	lagLimit = 500 * time.Microsecond
	lagBeats = 4
)

// pace is what a lane's questions have shown.
type pace struct {
	asking   bool // a question is owed or unanswered
	askedAt  time.Duration
	answered time.Duration // when the last question that has an answer was asked
	trip     time.Duration // how long that answer took; zero before the first
	lagging  int           // beats

	late      bool // it gets no data until all that it has taken has arrived
	lateSince time.Duration
	lateBytes int
}

// ask has a question sent, unless one is open.
func (l *lane) ask(now time.Duration) {
	if !l.asking {
		l.asking, l.askedAt = true, now
		l.owe(ackQuestion)
	}
}

func (l *lane) takeAnswer(now time.Duration) {
	if !l.asking {
		return
	}
	l.asking, l.answered, l.trip = false, l.askedAt, max(now-l.askedAt, 1)
	switch {
	case !l.late:
	case l.ledger.arrived < l.ledger.sent:
		l.ask(now)
	default:
		l.gauge.learn(l.lateBytes, now-l.lateSince, now)
		l.late = false
		l.bond.chooseSwift()
	}
}

// chooseSwift lists the carriers that are not late. If all are, none is.
func (b *Bond) chooseSwift() {
	b.swift = slices.DeleteFunc(append(b.swift[:0], b.carriers...), func(l *lane) bool { return l.late })
	if len(b.swift) == 0 {
		for _, l := range b.carriers {
			l.late, b.swift = false, append(b.swift, l)
		}
	}
	if !slices.Contains(b.swift, b.current) {
		b.current = nil
	}
	if len(b.swift) > 0 && !slices.Contains(b.swift, b.favourite) {
		b.favourite = b.swift[0]
	}
}

// checkSoon has the lanes compared after a while, if there are several.
func (b *Bond) checkSoon(now, after time.Duration) {
	if b.checkAt == 0 && len(b.swift) > 1 {
		b.checkAt = now + after
		b.setTimer(now)
	}
}

// check takes the data from lanes that are late, and goes on asking while some may become so.
func (b *Bond) check(now time.Duration) {
	b.checkAt = 0
	for _, l := range b.carriers {
		if !l.late && slices.ContainsFunc(b.swift, func(other *lane) bool { return other.outruns(l, now) }) {
			b.sideline(l, l.askedAt)
		}
	}
	doubtful := func(l *lane) bool { return l.asking || l.gauge.flying >= stripeFrom }
	if b.outbox.acked == b.outbox.assigned || len(b.swift) < 2 || !slices.ContainsFunc(b.swift, doubtful) {
		return
	}
	// The longer an answer takes, the less there is to gain from looking often.
	after := checkEvery
	for _, l := range b.swift {
		l.ask(now)
		after = max(after, (now-l.askedAt)/4)
	}
	b.checkSoon(now, after)
}

// outruns reports whether l could have carried the other lane's bytes in the time that this has left a question open.
func (l *lane) outruns(other *lane, now time.Duration) bool {
	if l == other || !other.asking || l.trip == 0 || l.answered < other.askedAt {
		return false
	}
	return now-other.askedAt >= checkEvery+2*l.trip+time.Duration(l.gauge.eta(other.gauge.flying, now))
}

// sideline has the other lanes carry what l has had since some time, and gives it no more for now.
func (b *Bond) sideline(l *lane, since time.Duration) {
	l.gauge.flying -= l.todo.len()
	b.takeBack(l)
	l.late, l.lateSince, l.lateBytes = true, since, l.gauge.flying
	b.chooseSwift()
}

// takeBack has whatever may still be on its way through l sent again.
func (b *Bond) takeBack(l *lane) {
	resent := b.outbox.takeBack(append(l.ledger.release(), l.todo))
	l.todo = span{}
	b.count(func(c *Counts) { c.ResentBytes.Add(uint64(resent)) })
}

// suspect reports whether l is due to be measured again, and was slow the last time.
func (b *Bond) suspect(l *lane, now time.Duration) bool {
	return l.gauge.stale(now) && slices.ContainsFunc(b.swift, func(other *lane) bool {
		return l.gauge.cost() > slowFactor*other.gauge.cost()
	})
}

// reviewFavourite follows a beat. It moves the small messages to a lane that keeps answering sooner.
func (b *Bond) reviewFavourite() {
	f := b.favourite
	i := slices.IndexFunc(b.swift, func(l *lane) bool { return l.trip > 0 && f.trip > 2*l.trip+lagLimit })
	switch {
	case i < 0:
		f.lagging = 0
	case f.lagging+1 < lagBeats:
		f.lagging++
	default:
		f.lagging, b.favourite = 0, b.swift[i]
	}
}
