package poll

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/sched/tuning"
)

const patience = 20 * time.Second

// A source has counted work. Like a ring, it signals only after Arm.
type source struct {
	*Handle
	work        atomic.Int64
	armed       atomic.Bool
	polls, done int

	signal, notify func()
	onWork, onArm  func()
}

func (s *source) add() {
	if s.work.Add(1); s.armed.Swap(false) {
		s.signal()
	}
}

func (s *source) Poll() bool {
	if s.polls++; s.work.Load() == 0 {
		return false
	}
	s.work.Add(-1)
	if s.done++; s.onWork != nil {
		s.onWork()
	}
	return true
}

func (s *source) Arm() {
	if s.onArm != nil {
		s.onArm()
	}
	s.armed.Store(true)
}

func (s *source) Notify() { s.notify() }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSet(t *testing.T) *Set {
	set := new(Set)
	must(t, set.Open())
	t.Cleanup(set.Close)
	return set
}

// A kind adds a source to a set.
type kind func(t *testing.T, set *Set) *source

func waking(t *testing.T, set *Set) *source {
	s := new(source)
	var err error
	s.Handle, err = set.Add(s, NoFD, Memory)
	must(t, err)
	s.signal = s.Wake
	return s
}

var kinds = map[string]kind{"waking": waking}

func eachKind(t *testing.T, test func(t *testing.T, set *Set, add kind)) {
	for name, add := range kinds {
		t.Run(name, func(t *testing.T) { test(t, newSet(t), add) })
	}
}

// serve polls and sleeps until done.
func serve(t *testing.T, set *Set, done func() bool) {
	t.Helper()
	for !done() {
		if !set.Poll() && set.Arm() {
			if !set.Wait(patience) {
				t.Fatal("a wake-up was lost")
			}
			set.Woke()
		}
	}
}

func TestNoWakeUpIsLost(t *testing.T) {
	eachKind(t, func(t *testing.T, set *Set, add kind) {
		const sources, each = 5, 1000
		var producers sync.WaitGroup
		defer producers.Wait()
		total := 0
		for range sources {
			s, taken := add(t, set), make(chan struct{}, 1)
			s.onWork = func() { total++; taken <- struct{}{} }
			defer close(taken)
			producers.Go(func() {
				for range each {
					s.add()
					<-taken
				}
			})
		}
		serve(t, set, func() bool { return total == sources*each })
	})
}

func TestIdleSourcesCostNothingAndAreNotStarved(t *testing.T) {
	eachKind(t, func(t *testing.T, set *Set, add kind) {
		busy, idle := add(t, set), make([]*source, 100)
		busy.onWork = busy.add
		busy.add()
		for i := range idle {
			idle[i] = add(t, set)
		}
		for range 2 * tuning.CoolAfter {
			set.Poll()
		}
		for _, s := range idle {
			s.polls = 0
		}
		for range 2 * tuning.CheckEvery {
			set.Poll()
		}
		for i, s := range idle {
			if s.polls > 0 || !set.Blind() {
				t.Fatalf("idle source %d was polled %d times; blind: %v", i, s.polls, set.Blind())
			}
			s.add()
		}
		for range 2*tuning.CheckEvery + 4 { // one Check takes only so many events
			set.Poll()
		}
		for i, s := range idle {
			if s.done != 1 {
				t.Fatalf("cold source %d was not served beside a busy one", i)
			}
		}
	})
}

func TestArm(t *testing.T) {
	eachKind(t, func(t *testing.T, set *Set, add kind) {
		s := add(t, set)
		s.onArm = s.add // too early to signal
		if set.Arm() || set.Armed() || s.done != 1 {
			t.Fatal("Arm missed work that slipped in")
		}
		if s.onArm = nil; !set.Arm() || !set.Armed() || set.Wait(time.Millisecond) {
			t.Fatal("an idle set does not sleep")
		}
		if s.Heat(); set.Armed() || !set.Wait(patience) {
			t.Fatal("Heat does not end a Wait")
		}
	})
}

// TestBusySourceStillWakes covers whatever a set stops watching while a source is hot.
func TestBusySourceStillWakes(t *testing.T) {
	eachKind(t, func(t *testing.T, set *Set, add kind) {
		s := add(t, set)
		for range 3 {
			want := s.done + 1001
			s.work.Add(1000)
			s.Heat()
			serve(t, set, set.Arm)
			s.add()
			serve(t, set, func() bool { return s.done == want })
		}
	})
}

func TestStopTakesTurns(t *testing.T) {
	set := newSet(t)
	all := []*source{waking(t, set), waking(t, set), waking(t, set)}
	for _, s := range all {
		s.work.Store(100)
		s.onWork = set.Stop
	}
	for range 30 {
		set.Poll()
	}
	for i, s := range all {
		if s.done != 10 {
			t.Errorf("source %d was served in %d of 30 rounds", i, s.done)
		}
	}
}

func TestRemoveDuringPoll(t *testing.T) {
	eachKind(t, func(t *testing.T, set *Set, add kind) {
		first, second, third := add(t, set), add(t, set), add(t, set)
		first.onWork = func() {
			first.Remove()
			second.Remove()
			second.Remove()
		}
		for _, s := range []*source{first, second, third} {
			s.work.Store(2)
			s.signal()
		}
		serve(t, set, func() bool { return third.done == 2 })
		second.Heat()
		second.Wake()
		if set.Poll(); first.done != 1 || second.polls != 0 || len(set.handles) != 1 {
			t.Errorf("removed sources were served %d and %d times", first.done, second.polls)
		}
	})
}

func TestInterrupt(t *testing.T) {
	set := newSet(t)
	set.Interrupt()
	set.Interrupt()
	if !set.Wait(patience) || set.Wait(time.Millisecond) {
		t.Fatal("interrupts must end the next Wait, and only that")
	}
	for i := range 2000 {
		go set.Interrupt()
		if i%2 == 0 {
			runtime.Gosched()
		}
		if !set.Wait(patience) {
			t.Fatal("an interrupt was lost")
		}
	}
	closed := new(Set)
	must(t, closed.Open())
	closed.Close()
	closed.Interrupt()
}

func TestMutex(t *testing.T) {
	var mu Mutex
	var group sync.WaitGroup
	count := 0
	mu.Lock()
	for range 4 {
		group.Go(func() {
			for range 10000 {
				mu.Lock()
				count++
				mu.Unlock()
			}
		})
	}
	for start := time.Now(); !mu.Wanted(); runtime.Gosched() {
		if time.Since(start) > patience {
			t.Fatal("the holder does not see that the lock is wanted")
		}
	}
	mu.Unlock()
	if group.Wait(); count != 40000 || mu.Wanted() {
		t.Errorf("count %d; still wanted: %v", count, mu.Wanted())
	}
}

func TestMutexIsHandedToAStarvingWaiter(t *testing.T) {
	var m Mutex
	served := false
	m.Lock()
	go func() {
		m.Lock()
		served = true
		m.Unlock()
	}()
	for turns := 0; !served; turns++ {
		if turns == 1000 {
			t.Fatal("a holder that locks again at once keeps the lock for ever")
		}
		time.Sleep(time.Millisecond)
		m.Unlock()
		m.Lock()
	}
	m.Unlock()
}
