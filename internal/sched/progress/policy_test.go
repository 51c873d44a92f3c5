package progress

import (
	"testing"
	"time"
)

const (
	soon = 5 * time.Microsecond
	late = time.Millisecond
)

// A waiterModel drives a policy as a loop does, on a clock of its own.
type waiterModel struct {
	policy
	now time.Duration
}

func newModel(setting time.Duration) *waiterModel {
	return &waiterModel{newPolicy(setting), time.Hour}
}

// wait is one whose work comes after a gap, or a wake later if it has slept. It returns how long it spun.
func (m *waiterModel) wait(style Style, gap, wake time.Duration) (spun time.Duration) {
	began := m.now
	if m.spins(style) {
		spun = min(gap, m.plan(m.now, situation{style: style}).spinFor)
	}
	if m.now += gap; spun == gap {
		m.found(style, gap)
		return spun
	}
	m.park(style, began)
	m.resume(m.now)
	m.now += wake
	m.awake(m.now)
	return spun
}

func (m *waiterModel) waits(n int, style Style, gap time.Duration) (spun time.Duration) {
	for range n {
		spun += m.wait(style, gap, soon)
	}
	return spun
}

func TestSpinsOnlyWhileItPays(t *testing.T) {
	m := newModel(0)
	if spun := m.waits(1000, 0, soon); spun != 1000*soon {
		t.Errorf("at heavy load it spun for %v of %v", spun, 1000*soon)
	}
	if spun := m.waits(10_000, 0, late); spun > 10_000*late/1000 {
		t.Errorf("at light load it spun for %v of %v", spun, 10_000*late)
	}
	if !m.spins(AwaitsAnswer) {
		t.Error("rare arrivals keep it from spinning for an answer")
	}
	m.waits(maxScore, 0, soon)
	if spun := m.waits(1000, 0, soon); spun != 1000*soon {
		t.Errorf("once the load was back it spun for %v of %v", spun, 1000*soon)
	}
}

func TestOneLongWaitChangesNothing(t *testing.T) {
	m := newModel(0)
	for range 100 {
		if m.waits(10, 0, soon); m.wait(0, late, soon) != arrivalSpin || !m.spins(0) {
			t.Fatal("it stopped spinning")
		}
	}
}

// Two ends that sleep each see long waits only because the other must wake.
func TestSleepersTrySpinningAgain(t *testing.T) {
	m := newModel(0)
	m.waits(10_000, 0, late)
	for range maxTrialEvery {
		if m.wait(0, late, soon) > 0 {
			return
		}
	}
	t.Errorf("no trial in %d waits", maxTrialEvery)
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
		slow.wait(0, late, 4*usualWake)
		loaded.wait(0, late, soon+time.Duration(min(i, 1))*late)
	}
	if got := slow.plan(slow.now, situation{}).spinFor; got != 5*arrivalSpin {
		t.Errorf("a slow machine spins for %v", got)
	}
	if got := loaded.plan(loaded.now, situation{}).spinFor; got != arrivalSpin {
		t.Errorf("a fast machine under load spins for %v", got)
	}
}

func TestHogsAreRememberedForAWhile(t *testing.T) {
	for name, s := range map[string]situation{"thread": {}, "goroutine": {runnable: true}} {
		m := newModel(0)
		usual := m.plan(m.now, s)
		m.learn(usual, 2*slowYield, m.now)
		if p := m.plan(m.now+hogMemory/2, s); p.spinFor != hogSpin || p.gosched || !s.runnable && p.yieldThread {
			t.Errorf("beside a %s that hogs, the plan is %+v", name, p)
		}
		if p := m.plan(m.now, situation{worked: true, runnable: true}); !p.gosched {
			t.Errorf("beside a %s that hogs, a busy poller does not yield", name)
		}
		if p := m.plan(m.now+hogMemory, s); p != usual {
			t.Errorf("after a %s has hogged, the plan stays %+v", name, p)
		}
	}
}

func TestMovesOffASharedProcessorEverMoreRarely(t *testing.T) {
	m := newModel(0)
	movesIn := func(d, eachYield time.Duration) (moves int) {
		for end := m.now + d; m.now < end; m.now += 20 * time.Microsecond {
			if m.learn(plan{yieldThread: true}, eachYield, m.now) {
				moves++
			}
		}
		return moves
	}
	if n := movesIn(time.Second, sharedYield/2); n != 0 {
		t.Errorf("it moved %d times from a processor of its own", n)
	}
	if movesIn(time.Millisecond, 3*sharedYield) == 0 {
		t.Error("it stayed on a shared processor")
	}
	if n := movesIn(10*time.Second, 3*sharedYield); n > 25 {
		t.Errorf("it moved %d times where no processor is free", n)
	}
}
