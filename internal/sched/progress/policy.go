package progress

import (
	"math/rand/v2"
	"time"
)

// A policy decides whether an idle waiter spins, yields, moves to another
// processor or parks. It reads no clock and makes no system call.
type policy struct {
	rounds   int  // idle polls between yields
	doubtful bool // spinning has not always paid of late, or is forbidden
	heavy    bool // much data has moved since a waiter last parked

	setting                 time.Duration // Config.Spin
	answers, arrivals       payoff
	parked                  *payoff // of the wait that parked last, until work comes
	parkedAt                time.Duration
	threadHog, goroutineHog time.Duration // until when one is remembered
	migration               migration
	pace                    pace
}

const (
	// A waiter yields after this many idle polls of memory: the fewest while
	// yielding lets something else run, and the most while it does not.
	minSpinRounds = 16
	maxSpinRounds = 256
	sharedYield   = 3 * time.Microsecond // a longer yield has let something else run

	// Spinning pays if work comes within about the time that sleeping and waking
	// take. An answer is sure to come, and may have to wake the peer first; and
	// beside large transfers a longer spin is a small share of the work.
	arrivalSpin = 50 * time.Microsecond
	answerSpin  = 150 * time.Microsecond
	heavySpin   = 300 * time.Microsecond

	// A yield to a hog costs its whole time slice. After one, a waiter does
	// without for a while, and parks sooner instead.
	slowYield = 500 * time.Microsecond
	hogMemory = 20 * time.Millisecond
	hogSpin   = 25 * time.Microsecond
)

func newPolicy(setting time.Duration) policy {
	return policy{
		rounds: maxSpinRounds, setting: setting, doubtful: setting < 0, pace: pace{factor: 1},
		answers:  payoff{within: answerSpin, score: maxScore},
		arrivals: payoff{within: arrivalSpin, score: maxScore},
	}
}

// A payoff remembers whether spinning would have paid in recent waits of one kind.
type payoff struct {
	within     time.Duration
	score      int
	untilTrial int // waits
	trialEvery int
}

const (
	maxScore = 6
	minScore = -2
	missCost = 2
	// If both ends sleep, each sees long waits only because the other must wake.
	// So a waiter tries spinning again now and then, ever more rarely while it fails.
	minTrialEvery = 16
	maxTrialEvery = 1024
)

func (p *payoff) note(idle time.Duration) {
	if idle <= p.within {
		if p.score = min(p.score+1, maxScore); p.score == maxScore {
			p.trialEvery, p.untilTrial = 0, 0
		}
		return
	}
	if p.score = max(p.score-missCost, minScore); p.score > 0 {
		return
	}
	if p.untilTrial == 0 {
		p.trialEvery = min(max(2*p.trialEvery, minTrialEvery), maxTrialEvery)
		p.untilTrial = p.trialEvery
	}
	if p.untilTrial--; p.untilTrial == 0 {
		p.score = maxScore - 1
	}
}

func (p *policy) payoffOf(style Style) *payoff {
	if style&AwaitsAnswer != 0 {
		return &p.answers
	}
	return &p.arrivals
}

// spins reports whether a wait should spin at all.
func (p *policy) spins(style Style) bool {
	if p.setting != 0 {
		return p.setting > 0
	}
	return p.heavy || p.payoffOf(style).score > 0
}

// found notes a wait that met its work after being idle for so long.
func (p *policy) found(style Style, idle time.Duration) {
	p.parked = nil
	p.note(p.payoffOf(style), idle)
}

// park notes a wait that has been idle since the given time, and leaves the rest to the watchdog.
func (p *policy) park(style Style, idleSince time.Duration) {
	p.parked, p.parkedAt, p.heavy = p.payoffOf(style), idleSince, false
}

// resume notes that the watchdog has met work.
func (p *policy) resume(now time.Duration) {
	if p.parked != nil {
		p.note(p.parked, now-p.parkedAt)
		p.parked, p.pace.resumedAt = nil, now
	}
}

// awake notes that a sleeper runs again.
func (p *policy) awake(now time.Duration) {
	p.pace.note(now)
	p.answers.within, p.arrivals.within = p.pace.factor*answerSpin, p.pace.factor*arrivalSpin
}

// The times above suit a machine that gets from the watchdog's work to its sleeper
// within usualWake. On a slower one, such as an emulator, both ends of every exchange
// would sleep, at ten times the latency. So they stretch with the fastest wake of
// all, which neither load nor a cold cache lengthens.
type pace struct {
	factor    time.Duration
	resumedAt time.Duration // zero unless a wake is being timed
	fastest   time.Duration
	wakes     int
}

const (
	usualWake  = 15 * time.Microsecond
	leastWakes = 16
	maxPace    = 16
)

func (p *pace) note(now time.Duration) {
	if p.resumedAt == 0 {
		return
	}
	if took := now - p.resumedAt; p.wakes == 0 || took < p.fastest {
		p.fastest = took
	}
	p.resumedAt = 0
	if p.wakes++; p.wakes >= leastWakes {
		p.factor = min(1+p.fastest/usualWake, maxPace)
	}
}

func (p *policy) note(to *payoff, idle time.Duration) {
	if p.setting == 0 {
		to.note(idle)
		p.doubtful = p.answers.score < maxScore || p.arrivals.score < maxScore
	}
}

// A situation is what a waiter knows when it is about to yield.
type situation struct {
	style    Style
	worked   bool // its last poll had work
	wanted   bool // a goroutine wants the lock, or has just been woken
	runnable bool // some goroutine lacks a processor
	yielders bool // other waiters have yielded theirs
}

// A plan is how to yield, and how long to stay idle before parking.
type plan struct {
	gosched, yieldThread bool
	spinFor              time.Duration
}

func (p *policy) plan(now time.Duration, s situation) plan {
	r := plan{gosched: s.wanted, yieldThread: !s.worked, spinFor: p.payoffOf(s.style).within}
	if p.heavy {
		r.spinFor = p.pace.factor * heavySpin
	}
	if now < p.threadHog {
		r.spinFor, r.yieldThread = p.pace.factor*hogSpin, false
	}
	if s.runnable {
		// A busy poller always yields, or it would be the hog.
		if r.gosched = s.worked || s.style&YieldsFirst != 0 || s.yielders || now >= p.goroutineHog; !r.gosched {
			r.spinFor = p.pace.factor * hogSpin
		}
	}
	if p.setting != 0 {
		r.spinFor = p.setting
	}
	return r
}

// learn follows a yield, and reports whether the thread should move to another processor.
func (p *policy) learn(did plan, took, now time.Duration) (move bool) {
	switch {
	case !did.gosched && !did.yieldThread:
		return false
	case took <= p.pace.factor*sharedYield:
		p.rounds = min(2*p.rounds, maxSpinRounds)
		return false
	case took <= p.pace.factor*slowYield:
		move = !did.gosched && p.migration.oversubscribed(now)
	case did.gosched:
		p.goroutineHog = now + hogMemory
	default:
		p.threadHog = now + hogMemory
	}
	p.rounds = minSpinRounds
	return move
}

// In a virtual machine an idle processor looks busy to the scheduler, which
// therefore wakes a thread beside its waker. Two ends that spin then take turns
// on one processor for tens of milliseconds, at ten times the latency, until the
// scheduler parts them. So a waiter that keeps yielding to another thread moves.
type migration struct {
	left     int // shared yields until a move
	lastAt   time.Duration
	movedAt  time.Duration
	interval time.Duration // least time between moves
}

const (
	// A move takes between one and three times this many yields, so that the two
	// ends seldom move together.
	yieldsBeforeMove = 8
	// Where every processor is taken, moving does not help and becomes rare.
	minMoveInterval = time.Millisecond
	maxMoveInterval = time.Second
)

// oversubscribed notes a yield that let another thread run, and reports whether to move.
func (m *migration) oversubscribed(now time.Duration) (move bool) {
	if now-m.lastAt > slowYield || m.left == 0 {
		m.left = yieldsBeforeMove + rand.IntN(2*yieldsBeforeMove)
	}
	m.lastAt = now
	if m.left--; m.left > 0 || now-m.movedAt < m.interval {
		return false
	}
	if now-m.movedAt < 2*m.interval {
		m.interval = min(2*m.interval, maxMoveInterval)
	} else {
		m.interval = max(m.interval/4, minMoveInterval)
	}
	m.movedAt = now
	return true
}
