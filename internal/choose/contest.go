package choose

// Between processes of one host, a long message goes either through the ring, in two
// copies that run at once, or directly, in one copy that the kernel makes. Which is
// faster depends on whether the cores share a cache, and on what the program does with
// the buffers before and after. Both change as it runs, and no table can know either.
// So a sender now and then tries the way that the table did not pick, and keeps the one
// under which its messages follow each other faster.

import (
	"math/bits"
	"time"

	"github.com/weft-hpc/weft/internal/mem/layout"
)

const (
	// Each power of two from contestedFrom on has a contest, and the last takes all longer messages.
	contestedFrom = 32 << 10
	contestCount  = 10

	// maxRingEager bounds a message that goes through the ring without an offer,
	// since later ones cannot pass it.
	maxRingEager = 512 << 10

	// roundBytes is the least that a round measures. It is more than a ring holds.
	roundBytes = 2 << 20
	// idleCost is the nanoseconds for each byte from which the program, and not the
	// link, is taken to set the pace. All such rounds are alike.
	idleCost = 1.0

	// margin is how much of the leader's cost a challenger must stay under.
	margin = 0.97
	// shift is the change in the leader's cost that suggests other conditions.
	shift = 1.5

	// Between trials, the leader carries so many times the bytes of the last trial.
	// Each that the challenger loses makes it four times as many.
	minPatience, maxPatience = 16, 256
)

// Contests are those of one sender. The zero value is ready to use.
type Contests struct{ bySize *[contestCount]contest }

// An Entry is a message's part in a contest. The zero value takes no part.
type Entry struct {
	contest *contest
	round   uint32
	rival   bool
}

// A contest measures in rounds. One ends when a message that began in it has been
// sent, so that it takes in a whole window of messages, however they interleave.
type contest struct {
	rivalLeads, trying bool

	round      uint32
	cleanEnds  int // how many rounds have ended since a message last went the other way
	roundStart time.Duration
	sent       int64 // in this round

	lastCost, leaderCost, costAtVerdict float64 // in nanoseconds for each byte

	begun, trialBytes int64 // since the way last changed, and in the last trial
	patience          int64
}

// Enter returns the protocol for a message of size bytes, for which the table of k picks p.
func (cs *Contests) Enter(r *Route, k Key, size int, p Protocol) (Protocol, Entry) {
	if size < contestedFrom || !r.contested || k.Flags()&^More != 0 || k.Class() != layout.Contiguous || k.Local() == Shared {
		return p, Entry{}
	}
	if cs.bySize == nil {
		cs.bySize = new([contestCount]contest)
	}
	c := &cs.bySize[min(bits.Len(uint(size/contestedFrom)), contestCount)-1]
	c.begun += int64(size)
	e := Entry{c, c.round, c.rivalLeads != c.trying}
	switch {
	case !e.rival:
		return p, e
	case p == EagerBuffered && size <= MaxEagerGet:
		return EagerGet, e // which does not wait for its receive either
	case p == EagerBuffered, p == RndvPipeline:
		return RndvSplit, e
	case k.Operation() == Send && size <= maxRingEager:
		return EagerBuffered, e
	}
	return RndvPipeline, e
}

// Contested reports whether the message takes part in a contest.
func (e Entry) Contested() bool { return e.contest != nil }

// Sent records that a contested message of size bytes has been sent. It reports
// whether that ends a round, and then [Entry.EndRound] must follow.
func (e Entry) Sent(size int) bool {
	c := e.contest
	if e.rival != (c.rivalLeads != c.trying) {
		c.cleanEnds, c.sent = 0, 0
		return false
	}
	c.sent += int64(size)
	return c.sent >= roundBytes && (e.round == c.round || c.cleanEnds == 0)
}

// EndRound takes the time at which the round ended.
func (e Entry) EndRound(now time.Duration) {
	c := e.contest
	cost := min(float64(now-c.roundStart)/float64(c.sent), idleCost)
	c.round, c.roundStart, c.sent = c.round+1, now, 0
	switch c.cleanEnds++; {
	case c.cleanEnds == 1: // That round only warmed the caches up.
	case c.trying:
		c.judge(cost)
	case c.cleanEnds > 2:
		c.watch(min(cost, c.lastCost)) // An interruption can spoil one round.
	}
	c.lastCost = cost
}

// watch follows the leader's cost, and starts a trial when one is due.
func (c *contest) watch(cost float64) {
	if c.leaderCost = cost; cost > shift*c.costAtVerdict || shift*cost < c.costAtVerdict {
		c.patience = minPatience
	}
	if cost < idleCost && c.begun >= c.patience*c.trialBytes {
		c.trying, c.begun, c.cleanEnds = true, 0, 0
	}
}

// judge ends a trial in which the challenger had this cost.
func (c *contest) judge(cost float64) {
	if cost < margin*c.leaderCost {
		c.rivalLeads, c.costAtVerdict, c.patience = !c.rivalLeads, cost, minPatience
	} else {
		c.costAtVerdict, c.patience = c.leaderCost, min(4*c.patience, maxPatience)
	}
	c.trying, c.trialBytes, c.begun, c.cleanEnds = false, c.begun, 0, 0
}
