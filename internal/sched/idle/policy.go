// Package idle decides what a waiter does while it has no work: spin, yield,
// move to another processor, or park.
package idle

import (
	"math/bits"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A Kind says what a wait is for.
type Kind uint8

// The kinds of wait.
const (
	Arrival Kind = iota // something that a peer's application may send at any time
	Answer              // something that is known to be on its way
)

// A Policy learns from the waits that it is told of. It reads no clock and makes no system call.
type Policy struct {
	// Heavy says that much data has moved. NoteHeavy sets it, and Park clears it.
	Heavy bool

	rounds   int
	doubtful bool
	setting  time.Duration // Config.Spin
	payoffs  [2]payoff     // by kind
	parked   *payoff       // of the wait that parked last, until work comes
	parkedAt time.Duration

	threadHog, goroutineHog hog
	moves                   *moves // Copies of a policy share it.
	pace                    pace
}

// New returns a policy. A setting that is not zero is the time to spin for.
func New(setting time.Duration) Policy {
	return Policy{
		rounds: tuning.MaxRounds, setting: setting, doubtful: setting < 0, pace: pace{factor: 1}, moves: new(moves),
		payoffs: [2]payoff{Arrival: {within: tuning.ArrivalSpin}, Answer: {within: tuning.AnswerSpin}},
	}
}

// CopyOf reports whether p began as a copy of another.
func (p *Policy) CopyOf(other *Policy) bool { return p.moves == other.moves }

// Rounds returns how many idle polls to make between yields.
func (p *Policy) Rounds() int { return p.rounds }

// Doubtful reports whether spinning has not always paid of late, or is forbidden.
// Otherwise a waiter need neither ask Spins nor call Found.
func (p *Policy) Doubtful() bool { return p.doubtful }

// Forbidden reports whether the setting rules spinning out.
func (p *Policy) Forbidden() bool { return p.setting < 0 }

// A payoff remembers whether spinning would have paid in recent waits of one kind.
type payoff struct {
	within      time.Duration
	misses      uint8         // It has a bit for each of the last waits, the newest lowest.
	last, usual time.Duration // They are how long waits have taken.
	dry         uint          // It counts the waits since spinning last paid without fail.
}

func (p *payoff) pays() bool { return p.misses&3 == 0 || bits.OnesCount8(p.misses) < tuning.MaxMisses }

// limit returns how long the next wait should spin. If both ends sleep, each sees long waits
// only because the other must wake. So now and then one spins for long enough, several times
// in a row. The other sees its waits shorten, and that makes it try too.
func (p *payoff) limit() time.Duration {
	seldom := uint(tuning.Seldom)
	switch {
	case p.pays():
		return p.within
	case p.usual > 4*p.within:
		return 0
	case isDue(p.dry/seldom) && p.dry%seldom < seldom/2:
		return 3 * p.within
	case p.last < p.usual*5/8:
		return p.within / 2
	}
	return 0
}

// isDue reports whether something that has failed so often should be tried again.
func isDue(failures uint) bool {
	return bits.OnesCount(failures) <= 1 || failures%uint(2*tuning.Seldom) == 0
}

func (p *payoff) note(idle time.Duration, spun bool) {
	p.last, p.usual = idle, p.usual+(min(idle, tuning.Tick)-p.usual)/8
	p.misses <<= 1
	if idle > p.within {
		p.misses |= 1
	} else if spun {
		p.misses &^= 2
	}
	p.dry++
	if p.misses == 0 || p.usual > 8*p.within {
		p.dry = 0
	}
}

// Spins reports whether a wait should spin at all.
func (p *Policy) Spins(k Kind) bool {
	if p.setting != 0 {
		return p.setting > 0
	}
	return p.Heavy || p.payoffs[k].limit() > 0
}

// Found notes a wait that met its work after being idle for so long.
func (p *Policy) Found(k Kind, idle time.Duration) { p.note(&p.payoffs[k], idle, true) }

// Park notes a wait that has been idle since the given time, and now sleeps.
func (p *Policy) Park(k Kind, idleSince time.Duration) {
	p.parked, p.parkedAt, p.Heavy = &p.payoffs[k], idleSince, false
}

// Parked reports whether Resume has anything to note.
func (p *Policy) Parked() bool { return p.parked != nil }

// Resume notes that work has come while nobody was spinning.
func (p *Policy) Resume(now time.Duration) {
	if p.parked != nil {
		p.note(p.parked, now-p.parkedAt, false)
		p.pace.resumedAt = now
	}
}

func (p *Policy) note(to *payoff, idle time.Duration, spun bool) {
	p.parked = nil
	if p.setting == 0 {
		to.note(idle/p.pace.factor, spun)
		p.doubtful = p.payoffs[Arrival].misses|p.payoffs[Answer].misses != 0
	}
}

// On a slow machine, such as an emulator, both ends of every exchange would sleep,
// at ten times the latency. So all times stretch with the fastest wake, which
// neither load nor a cold cache lengthens.
type pace struct {
	factor    time.Duration
	resumedAt time.Duration // zero unless a wake is being timed
	fastest   time.Duration
	wakes     int
}

// TimesWake reports whether Awake has anything to note.
func (p *Policy) TimesWake() bool { return p.pace.resumedAt != 0 }

// Awake notes that a sleeper runs again.
func (p *Policy) Awake(now time.Duration) {
	t := &p.pace
	if t.resumedAt == 0 {
		return
	}
	if took := now - t.resumedAt; t.wakes == 0 || took < t.fastest {
		t.fastest = took
	}
	t.resumedAt = 0
	t.wakes++
	if t.wakes >= tuning.Seldom {
		t.factor = min(1+t.fastest/(tuning.ArrivalSpin/3), tuning.Tick/tuning.ArrivalSpin)
	}
}

// A Situation is what a waiter knows when it is about to yield.
type Situation struct {
	Kind     Kind
	Unrung   bool // It spins whether or not that has paid, since its work may wake nobody.
	Worked   bool // its last poll had work
	Wanted   bool // a goroutine wants its lock, or has just been woken
	Runnable bool // some goroutine lacks a processor
	Owed     bool // such a goroutine is likely to be one that it works with, and no hog
}

// A Plan is how to yield, and how long to stay idle before parking.
type Plan struct {
	Gosched, YieldThread bool
	SpinFor              time.Duration
}

// Plan precedes a yield.
func (p *Policy) Plan(now time.Duration, s Situation) Plan {
	r := Plan{Gosched: s.Wanted, YieldThread: !s.Worked, SpinFor: p.payoffs[s.Kind].limit()}
	if p.Heavy {
		r.SpinFor = max(r.SpinFor, 2*tuning.AnswerSpin) // Beside large transfers, a longer spin is a small share of the work.
	}
	if s.Unrung {
		r.SpinFor = max(r.SpinFor, p.payoffs[s.Kind].within)
	}
	hogged := now < p.threadHog.until && p.setting == 0 // A spin that is not cut short must go on yielding.
	if hogged {
		r.YieldThread = false
	}
	if s.Runnable {
		// A busy poller always yields, or it would be the hog.
		r.Gosched = s.Worked || s.Owed || now >= p.goroutineHog.until
		hogged = hogged || !r.Gosched
	}
	if hogged {
		r.SpinFor = tuning.ArrivalSpin / 2
	}
	r.SpinFor *= p.pace.factor
	if p.setting != 0 {
		r.SpinFor = p.setting
	}
	return r
}

// Learn follows a yield, and reports whether the thread should move to another processor.
func (p *Policy) Learn(did Plan, took, now time.Duration) (move bool) {
	switch {
	case !did.Gosched && !did.YieldThread:
		return false
	case took <= p.pace.factor*tuning.SharedYield:
		p.rounds = min(2*p.rounds, tuning.MaxRounds)
		return false
	case took <= p.pace.factor*tuning.Tick/2:
		move = !did.Gosched && p.moves.due(now)
	case did.Gosched:
		p.goroutineHog.note(now)
	default:
		p.threadHog.note(now)
	}
	p.rounds = tuning.MinRounds
	return move
}

// A yield to a hog costs its whole time slice, so a waiter does without for a while, and parks sooner
// instead. One slow yield proves nothing, since a hypervisor or a collection can cause it.
type hog struct{ until, suspectUntil time.Duration }

func (h *hog) note(now time.Duration) {
	if now < h.suspectUntil {
		h.until = now + tuning.Memory
	}
	h.suspectUntil = max(now, h.until) + tuning.Memory
}

// A goroutine may wait in several shards, whose policies would otherwise each move its thread.
type moves struct {
	mu        sync.Mutex
	at, every time.Duration
}

// due follows a yield that let another thread run. In a virtual machine an
// idle processor looks busy to the scheduler, which therefore wakes a thread beside
// its waker. Two ends that spin then take turns on one processor for tens of
// milliseconds, at ten times the latency. Chance keeps them from moving together,
// and where every processor is taken, moving does not help and becomes rare.
func (m *moves) due(now time.Duration) bool {
	if rand.IntN(tuning.Seldom) != 0 {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch since := now - m.at; {
	case since < m.every:
		return false
	case since < 2*m.every:
		m.every = min(2*m.every, time.Second)
	default:
		m.every = max(m.every/4, tuning.Tick)
	}
	m.at = now
	return true
}

// NoteHeavy follows the moving of much data.
func (p *Policy) NoteHeavy() { p.Heavy = true }

// A Backoff has something tried ever more rarely while it keeps failing.
type Backoff struct{ failures uint }

// Due reports whether to try now. Note must then follow.
func (b *Backoff) Due() bool {
	due := isDue(b.failures)
	if !due {
		b.failures++
	}
	return due
}

// Note follows a try.
func (b *Backoff) Note(succeeded bool) {
	b.failures++
	if succeeded {
		b.failures = 0
	}
}
