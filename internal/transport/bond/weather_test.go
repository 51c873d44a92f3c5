package bond

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/testing/rig"
)

// weather runs a network in steps of a millisecond, over lanes that have rates.
type weather struct {
	*network
	t     *testing.T
	rates []int // bytes a millisecond, by slot; a slot with none cannot be dialled either
}

const (
	fastRate    = 200_000
	trickleRate = 20
)

func newWeather(t *testing.T, r *rand.Rand, reconnect bool, rates ...int) *weather {
	return &weather{newNetwork(t, r, reconnect, DefaultRest, make([]Role, len(rates))...), t, rates}
}

func (w *weather) pass(d time.Duration) {
	w.t.Helper()
	w.a.pass(d)
	w.b.pass(d)
	w.step(func(slot int) int { return w.rates[slot] * int(d/time.Millisecond) })
	if len(w.sought) > 0 && !w.a.stopped && !w.b.stopped {
		down := make([]bool, len(w.rates))
		for slot, rate := range w.rates {
			down[slot] = rate == 0
		}
		w.sought.answer(w.a.Bond, w.connect, down)
	}
	if err := errors.Join(w.a.failure, w.b.failure); err != nil {
		w.t.Fatalf("at %v: %v", w.a.clock.now, err)
	}
}

func (w *weather) wait(d time.Duration) {
	w.t.Helper()
	for end := w.a.clock.now + d; w.a.clock.now < end; {
		w.pass(10 * time.Millisecond)
	}
}

// exchange sends some frames one way and then as many back, and returns how long that took.
func (w *weather) exchange(frames int) time.Duration {
	w.t.Helper()
	start := w.a.clock.now
	for _, pair := range [][2]*party{{w.a, w.b}, {w.b, w.a}} {
		for total := pair[0].sent + frames; pair[1].whole < total; w.pass(time.Millisecond) {
			if pair[0].send(total); w.a.clock.now-start > time.Minute {
				w.t.Fatalf("%d of %d frames have arrived, with lanes %+v", pair[1].whole, total, pair[0].Lanes())
			}
		}
	}
	return w.a.clock.now - start
}

func (w *weather) newest(slot int) [2]*wire {
	i := len(w.slotOf) - 1
	for w.slotOf[i] != slot {
		i--
	}
	return w.wires[i]
}

func forEachSeed(t *testing.T, seeds int, f func(*testing.T, *rand.Rand)) {
	if rig.Race {
		seeds /= 6
	}
	for seed := range seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { f(t, rand.New(rand.NewPCG(uint64(seed), 29))) })
	}
}

// A small message may wait for a beat until the slow lane is found out, once each way.
func TestTwoLanesAreNoWorseThanTheBetter(t *testing.T) {
	forEachSeed(t, 12, func(t *testing.T, r *rand.Rand) {
		rates := []int{fastRate, fastRate}
		rates[r.IntN(2)] = []int{0, trickleRate, 1000, 10_000}[r.IntN(4)]
		alone, both := newWeather(t, r, false, fastRate), newWeather(t, r, false, rates...)
		var want, got time.Duration
		for range 20 {
			frames, pause := 1+r.IntN(12), time.Duration(r.IntN(2)*r.IntN(2000))*time.Millisecond
			want += alone.exchange(frames)
			got += both.exchange(frames)
			both.wait(pause)
		}
		if got > want*3/2+5*DefaultBeat/2 {
			t.Errorf("lanes of %v took %v, and the better one alone %v", rates, got, want)
		}
	})
}

func TestLaneThatRecoversIsUsedAgain(t *testing.T) {
	w := newWeather(t, rand.New(rand.NewPCG(1, 1)), false, fastRate, trickleRate)
	w.exchange(50)
	w.rates[1] = fastRate
	for range 3 {
		w.wait(staleAfter + DefaultBeat)
		w.exchange(30)
	}
	before, resent := w.a.Lanes(), w.a.counts.ResentBytes.Load()
	w.exchange(100)
	after := w.a.Lanes()
	if first, second := after[0].Sent-before[0].Sent, after[1].Sent-before[1].Sent; second < first/3 || w.a.counts.ResentBytes.Load() > resent {
		t.Errorf("the lanes carried %d and %d bytes, of which %d twice", first, second, w.a.counts.ResentBytes.Load()-resent)
	}
}

// TestBadWeather draws what a bond must outlive, between spells of traffic and of rest.
func TestBadWeather(t *testing.T) {
	forEachSeed(t, 18, func(t *testing.T, r *rand.Rand) {
		reconnect := r.IntN(2) == 0
		w := newWeather(t, r, reconnect, fastRate, fastRate)
		for range 8 {
			slot, p, length := r.IntN(2), []*party{w.a, w.b}[r.IntN(2)], time.Duration(r.IntN(8000))*time.Millisecond
			p.send(p.sent + r.IntN(4))
			switch kind := r.IntN(5); {
			case kind == 0: // a reset beside a stopped peer
				p.stopped = true
				w.newest(slot)[0].reset()
				w.newest(slot)[1].reset()
			case kind == 1:
				w.rates[slot] = trickleRate
			case kind == 2:
				w.rates[slot] = 0
			case kind == 3 && reconnect: // an outage, with a reset or in silence
				w.rates[0], w.rates[1] = 0, 0
				if r.IntN(2) == 0 {
					w.newest(0)[0].reset()
					w.newest(1)[0].reset()
				}
			}
			w.wait(length)
			if p.stopped = false; w.rates[1-slot] == 0 {
				w.rates[1-slot] = fastRate
			}
			if took := w.exchange(1 + r.IntN(8)); took > failover {
				t.Fatalf("at %v an exchange took %v, over lanes of %v", w.a.clock.now, took, w.rates)
			}
			w.rates[slot] = fastRate
			for start := w.a.clock.now; !w.a.health.allUp() || !w.b.health.allUp() || w.a.clock.now-start < time.Second; w.wait(DefaultBeat) {
				if w.a.clock.now-start > maxUnprovedPause+time.Second {
					t.Fatalf("the lanes are still %+v", w.a.Lanes())
				}
			}
		}
	})
}

func TestIdleBondRestsAndStillFindsASilentLane(t *testing.T) {
	w := newWeather(t, rand.New(rand.NewPCG(1, 1)), false, fastRate, fastRate)
	w.exchange(20)
	w.wait(time.Second)
	before := w.wires[1][0].frames
	if w.wait(time.Minute); w.wires[1][0].frames-before > 3*int(time.Minute/DefaultRest) {
		t.Errorf("an idle lane carried %d frames in a minute", w.wires[1][0].frames-before)
	}
	w.rates[1] = 0
	if w.wait(DefaultRest + tickPeriod + failover); w.a.Lanes()[1].Up || w.b.Lanes()[1].Up {
		t.Fatalf("the lanes are %+v", w.a.Lanes())
	}
	w.wait(10 * time.Second)
	w.rates[1] = fastRate
	if w.wait(tickPeriod + DefaultBeat); !w.a.Lanes()[1].Up {
		t.Errorf("the lanes are %+v", w.a.Lanes())
	}
}
