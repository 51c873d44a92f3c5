package progress

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/sched/tuning"
	"github.com/weft-hpc/weft/internal/testing/rig"
)

// A busyLoop has long work without end, a source, and an op to wait for. It has no watchdog.
type busyLoop struct {
	Loop
	op      Op
	task    list.Node[Task]
	budgets []int       // of the steps so far
	arrived func() bool // whether a poll ends op
}

func newBusyLoop(t *testing.T, arrived func() bool) *busyLoop {
	b := &busyLoop{arrived: arrived}
	if err := NewGroup(0).Add(&b.Loop); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Set.Close)
	if _, err := b.Set.Add(busySource{b}, poll.NoFD, poll.Memory); err != nil {
		t.Fatal(err)
	}
	b.op.Init(&b.Loop, nil, nil, 0)
	b.Schedule(&b.task, b)
	return b
}

func (b *busyLoop) Step(budget int) bool {
	for start := time.Now(); time.Since(start) < tuning.Slice; {
		cpu.Pause()
	}
	b.budgets = append(b.budgets, budget)
	b.Moved(budget)
	return true
}

type busySource struct{ *busyLoop }

func (busySource) Arm()    {}
func (busySource) Notify() {}

func (s busySource) Poll() bool {
	ends := !s.op.done && s.arrived()
	if ends {
		s.op.Complete(nil)
	}
	return ends
}

func (b *busyLoop) wait(t *testing.T) {
	b.Lock()
	if _, err := b.RunAndUnlock(t.Context(), &b.op); err != nil {
		t.Fatal(err)
	}
}

func TestSmallOperationWaitsForOneShortStepOnceItHasEnded(t *testing.T) {
	var b *busyLoop
	b = newBusyLoop(t, func() bool { return len(b.budgets) > 0 })
	if b.wait(t); !slices.Equal(b.budgets, []int{LongStep, ShortStep}) {
		t.Errorf("the steps had budgets of %v", b.budgets)
	}
}

func TestTimersFireBesideLongWorkOnTheOnlyProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for range 5 {
		var fired atomic.Bool
		b := newBusyLoop(t, fired.Load)
		time.AfterFunc(3*tuning.Slice, func() { fired.Store(true) })
		// Go would preempt the poller after a hundred.
		if b.wait(t); len(b.budgets) > 20 {
			t.Fatalf("a timer of 3 slices fired after %d", len(b.budgets))
		}
	}
}

// A waiter cannot park while a poll is paused, and the handler needs the lock to end that.
func TestWaiterThatMayNotSpinLetsAnInlineHandlerHaveTheLock(t *testing.T) {
	var (
		l Loop
		o Op
	)
	if err := NewGroup(-1).Add(&l); err != nil {
		t.Fatal(err)
	}
	defer l.Set.Close()
	o.Init(&l, nil, nil, 0)
	l.Lock()
	l.EnterInline()

	l.Lock()
	l.NoteKept()
	go func() {
		l.LeaveInline()
		o.Complete(nil)
		l.Unlock()
	}()
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if err := l.Wait(ctx, &o); err != nil {
		t.Error(err)
	}
	l.Unlock()
}

// A tick that went on would keep the whole worker alive, and wake the process for ever.
func TestLoopThatStoppedInItsSleepDoesNotTickAgain(t *testing.T) {
	var l Loop
	g := NewGroup(0)
	if err := g.Add(&l); err != nil {
		t.Fatal(err)
	}
	defer l.Set.Close()
	l.Watch()
	for l.warm.Load() {
		runtime.Gosched()
	}
	l.Stop()

	l.Lock()
	l.StartWatchdog()
	l.Unlock()
	if !rig.Eventually(10*time.Second, func() bool { return !l.warm.Load() && !g.ticks.Load() }) {
		t.Error("the group still ticks")
	}
}
