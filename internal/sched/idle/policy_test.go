package idle

import (
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/sched/tuning"
)

const (
	soon = 5 * time.Microsecond
	late = time.Millisecond
)

// A waiterModel drives a policy as a loop does, on a clock of its own.
type waiterModel struct {
	Policy
	now time.Duration
}

func newModel(setting time.Duration) *waiterModel {
	return &waiterModel{New(setting), time.Hour}
}

// wait is one whose work comes after a gap, or a wake later if it has slept. It returns how long it spun.
func (m *waiterModel) wait(kind Kind, gap, wake time.Duration) (spun time.Duration) {
	began := m.now
	if m.Spins(kind) {
		spun = min(gap, m.Plan(m.now, Situation{Kind: kind}).SpinFor)
	}
	if m.now += gap; spun == gap {
		m.Found(kind, gap)
		return spun
	}
	m.Park(kind, began)
	m.Resume(m.now)
	m.now += wake
	m.Awake(m.now)
	return spun
}

func (m *waiterModel) waits(n int, kind Kind, gap time.Duration) (spun time.Duration) {
	for range n {
		spun += m.wait(kind, gap, soon)
	}
	return spun
}

func TestSpinsOnlyWhileItPays(t *testing.T) {
	m := newModel(0)
	if spun := m.waits(1000, 0, soon); spun != 1000*soon {
		t.Errorf("at heavy load it spun for %v of %v", spun, 1000*soon)
	}
	if spun := m.waits(10_000, 0, late); spun > 10_000*late/500 {
		t.Errorf("at light load it spun for %v of %v", spun, 10_000*late)
	}
	if !m.Spins(Answer) {
		t.Error("rare arrivals keep it from spinning for an answer")
	}
	m.waits(2, 0, soon)
	if spun := m.waits(1000, 0, soon); spun != 1000*soon {
		t.Errorf("once the load was back it spun for %v of %v", spun, 1000*soon)
	}
}

func TestOneLongWaitChangesNothing(t *testing.T) {
	m := newModel(0)
	for range 100 {
		if m.waits(10, 0, soon); m.wait(0, late, soon) != tuning.ArrivalSpin || !m.Spins(0) {
			t.Fatal("it stopped spinning")
		}
	}
}

// Two ends that sleep each see long waits only because the other must wake.
func TestSleepersTrySpinningAgain(t *testing.T) {
	m := newModel(0)
	const twoWakes = 2 * tuning.ArrivalSpin
	m.waits(10_000, 0, twoWakes)
	for range 2 * tuning.Seldom * tuning.Seldom {
		if m.wait(0, twoWakes, soon) > 0 {
			return
		}
	}
	t.Errorf("no trial in %d waits", 2*tuning.Seldom*tuning.Seldom)
}

func TestSettingDecides(t *testing.T) {
	for setting, want := range map[time.Duration]time.Duration{-1: 0, 200 * time.Microsecond: 200 * time.Microsecond, time.Second: late} {
		if spun := newModel(setting).waits(100, 0, late); spun != 100*want {
			t.Errorf("with %v each wait spun for %v, want %v", setting, spun/100, want)
		}
	}
}

func TestSlowMachineSpinsLonger(t *testing.T) {
	slow, loaded := newModel(0), newModel(0)
	for i := range 100 {
		slow.wait(0, late, 4*(tuning.ArrivalSpin/3))
		loaded.wait(0, late, soon+time.Duration(min(i, 1))*late)
	}
	if got := slow.Plan(slow.now, Situation{Unrung: true}).SpinFor; got != 5*tuning.ArrivalSpin {
		t.Errorf("a slow machine spins for %v", got)
	}
	if got := loaded.Plan(loaded.now, Situation{Unrung: true}).SpinFor; got != tuning.ArrivalSpin {
		t.Errorf("a fast machine under load spins for %v", got)
	}
}

func TestHogsAreRememberedForAWhile(t *testing.T) {
	for name, s := range map[string]Situation{"thread": {}, "goroutine": {Runnable: true}} {
		m := newModel(0)
		usual := m.Plan(m.now, s)
		m.Learn(usual, tuning.Tick, m.now)
		if p := m.Plan(m.now, s); p != usual {
			t.Errorf("one slow yield to a %s has changed the plan to %+v", name, p)
		}
		m.Learn(usual, tuning.Tick, m.now)
		if p := m.Plan(m.now+tuning.Memory/2, s); p.SpinFor != tuning.ArrivalSpin/2 || p.Gosched || !s.Runnable && p.YieldThread {
			t.Errorf("beside a %s that hogs, the plan is %+v", name, p)
		}
		if p := m.Plan(m.now, Situation{Worked: true, Runnable: true}); !p.Gosched {
			t.Errorf("beside a %s that hogs, a busy poller does not yield", name)
		}
		if p := m.Plan(m.now+tuning.Memory, s); p != usual {
			t.Errorf("after a %s has hogged, the plan stays %+v", name, p)
		}
	}
}

func TestMovesOffASharedProcessorEverMoreRarely(t *testing.T) {
	m := newModel(0)
	movesIn := func(d, eachYield time.Duration) (moves int) {
		for end := m.now + d; m.now < end; m.now += 20 * time.Microsecond {
			if m.Learn(Plan{YieldThread: true}, eachYield, m.now) {
				moves++
			}
		}
		return moves
	}
	if n := movesIn(time.Second, tuning.SharedYield/2); n != 0 {
		t.Errorf("it moved %d times from a processor of its own", n)
	}
	if movesIn(time.Millisecond, 3*tuning.SharedYield) == 0 {
		t.Error("it stayed on a shared processor")
	}
	if n := movesIn(10*time.Second, 3*tuning.SharedYield); n > 25 {
		t.Errorf("it moved %d times where no processor is free", n)
	}
}

// Each end's wait lasts as long as the other works and, if that one slept, wakes.
// A sleeper hears of the answer only once it has woken itself.
func TestTwoEndsThatBothSleepFindBackToSpinning(t *testing.T) {
	const wake, work = 60 * time.Microsecond, 15 * time.Microsecond
	ends := [2]*waiterModel{newModel(0), newModel(0)}
	ends[0].waits(5000, Arrival, late)
	ends[1].waits(5300, Arrival, late)
	slept, sleeps := true, 0
	for i := range 400 {
		m, gap := ends[i%2], work/2
		if slept {
			gap = wake + work
		}
		if !m.Spins(Arrival) {
			gap += wake
		}
		slept = m.wait(Arrival, gap, 0) < gap
		if slept && i >= 100 {
			sleeps++
		}
	}
	if sleeps > 0 {
		t.Errorf("%d of the last 300 waits slept", sleeps)
	}
}
