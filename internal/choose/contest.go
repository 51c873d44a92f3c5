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
	"github.com/weft-hpc/weft/internal/wire"
)

const (
	// Each power of two from contestedFrom on has a contest, and the last takes all longer messages.
	contestedFrom = 32 << 10
	contestCount  = 10

	// roundBytes is the least that a round measures. It is more than a ring holds.
	roundBytes = 2 << 20
	// A round of uncachedBytes needs no other before it to warm the caches up.
	uncachedBytes = 8 << 20
	// idleCost is the nanoseconds for each byte from which the program, and not the
	// link, is taken to set the pace. All such rounds are alike.
	idleCost = 1.0

	// margin is how much of the leader's cost a challenger must stay under.
	margin = 0.97

	// An interruption only makes a round slower, so the leader is judged by its best
	// of the last recentRounds rounds or more.
	recentRounds = 16
	// The first trial follows firstRounds rounds if the rival is thought to be faster.
	firstRounds = 5
	// A trial takes about trialRounds rounds. Trials are so far apart that they lose trialShare
	// of the time, given how far the rival is behind, but within these numbers of rounds.
	trialRounds              = 3
	trialShare               = 0.005
	minPatience, maxPatience = 48, 768
)

// Contests are those of one sender. The zero value is ready to use.
type Contests struct{ bySize *[contestCount]contest }

// An Entry is a message's part in a contest. The zero value takes no part.
type Entry struct {
	contest *contest
	round   uint32
	rival   bool
}

type phase uint8

const (
	leading    phase = iota
	trying           // messages go the challenger's way
	confirming       // it was faster, and the leader has one round to show that it had only been held up
)

// A contest measures in rounds. One ends when a message that began in it has been
// sent, so that it takes in a whole window of messages, however they interleave.
type contest struct {
	phase
	rivalLeads, tried bool
	mixed             bool // a message that went the other way has ended in this round

	round      uint32
	cleanEnds  int // how many rounds have ended since a message last went the other way
	roundStart time.Duration
	sent       int64 // in this round

	// These are nanoseconds for each byte.
	best       [2]float64 // the leader's, in the present and the last span of recentRounds rounds
	challenger float64    // in the last trial, or else its estimate
}

func (c *contest) rivalRuns() bool { return c.rivalLeads != (c.phase == trying) }

// Enter returns the protocol for a message of size bytes, for which the table of k picks p.
func (cs *Contests) Enter(r *Route, k Key, size int, p Protocol) (Protocol, Entry) {
	if size < contestedFrom || !r.contested || k.Flags()&^More != 0 || k.Class() != layout.Contiguous || k.Local() == Shared {
		return p, Entry{}
	}
	if cs.bySize == nil {
		cs.bySize = new([contestCount]contest)
	}
	c := &cs.bySize[min(bits.Len(uint(size/contestedFrom)), contestCount)-1]
	if !c.tried {
		c.challenger = r.rivalEstimate(p)
	}
	e := Entry{c, c.round, c.rivalRuns()}
	switch {
	case !e.rival:
		return p, e
	case p == EagerBuffered && size <= MaxEagerGet:
		return EagerGet, e // which does not wait for its receive either
	case p.throughRing():
		return RndvSplit, e
	case k.Operation() == Send && size <= wire.MaxEager:
		return EagerBuffered, e
	}
	return RndvPipeline, e
}

func (p Protocol) throughRing() bool { return p == EagerBuffered || p == RndvPipeline }

// rivalEstimate returns the built-in cost of a byte that does not go p's way. It is zero if the built-in
// costs would have taken that other way, so that a profile which errs is found out by the first trial.
func (r *Route) rivalEstimate(p Protocol) float64 {
	own, rival := r.Caps.Costs.DirectByte/splitSpeedUp, r.Caps.Costs.Byte
	if p.throughRing() {
		own, rival = rival, own
	}
	if rival < own {
		return 0
	}
	return rival
}

// Contested reports whether the message takes part in a contest.
func (e Entry) Contested() bool { return e.contest != nil }

// Sent records that a contested message of size bytes has been sent. It reports
// whether that ends a round, and then [Entry.EndRound] must follow.
func (e Entry) Sent(size int) bool {
	c := e.contest
	if e.rival != c.rivalRuns() {
		c.cleanEnds, c.sent, c.mixed = 0, 0, true
		return false
	}
	c.sent += int64(size)
	return c.sent >= roundBytes && (e.round == c.round || c.cleanEnds == 0)
}

// EndRound takes the time at which the round ended.
func (e Entry) EndRound(now time.Duration) {
	c := e.contest
	cost := min(float64(now-c.roundStart)/float64(c.sent), idleCost)
	if c.cleanEnds == 0 && c.round > 0 && !c.mixed && c.sent >= uncachedBytes {
		c.cleanEnds++
	}
	c.round, c.roundStart, c.sent, c.cleanEnds, c.mixed = c.round+1, now, 0, c.cleanEnds+1, false
	switch {
	case c.cleanEnds == 1: // That round only warmed the caches up.
	case c.phase == trying:
		c.challenger, c.tried, c.cleanEnds, c.phase = cost, true, 0, leading
		if cost < margin*min(c.best[0], c.best[1]) {
			c.phase = confirming
		}
	case c.phase == confirming && c.challenger < margin*cost:
		c.rivalLeads, c.challenger, c.cleanEnds, c.phase = !c.rivalLeads, min(cost, c.best[0], c.best[1]), 0, leading
	default:
		c.watch(cost)
	}
}

// watch follows the leader's cost, and starts a trial when one is due.
func (c *contest) watch(cost float64) {
	switch {
	case c.cleanEnds == 2:
		c.best, c.phase = [2]float64{cost, cost}, leading
	case c.cleanEnds%recentRounds == 0:
		c.best = [2]float64{cost, c.best[0]}
	default:
		c.best[0] = min(c.best[0], cost)
	}
	best := min(c.best[0], c.best[1])
	patience := min(max((c.challenger/best-1)*trialRounds/trialShare, minPatience), maxPatience)
	if !c.tried && c.challenger < best {
		patience = firstRounds
	}
	if best < idleCost && float64(c.cleanEnds) >= patience {
		c.phase, c.cleanEnds = trying, 0
	}
}
