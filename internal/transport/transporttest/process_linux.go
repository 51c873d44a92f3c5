package transporttest

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
)

var scale = flag.Int("scale", 1, "multiplies the rounds of tests across processes")

// Child is the other process of [RunProcesses] and [Benchmark]. A role calls it
// with its end of the link.
func Child(parent *rig.Parent, link transport.Link) error {
	s, err := open(link)
	if err != nil {
		return err
	}
	var job string
	var n int
	if err := parent.Scan(&job, &n); err != nil {
		return err
	}
	switch job {
	case "exchange":
		s.Spins = 100
		err = s.Exchange(2, 1, n)
		if err == nil {
			err = s.Send(transport.Header{}, nil) // all was well
		}
	case "serve":
		s.Spins = n
	case "spin":
		s.Spins = math.MaxInt
		_, err = pin(1)
	}
	if err != nil {
		return err
	}
	return NewTalker(s).Serve()
}

// open starts a link in a set that lasts as long as the process.
func open(link transport.Link) (*Side, error) {
	set := new(poll.Set)
	if err := set.Open(); err != nil {
		return nil, err
	}
	return Start(End{link, set})
}

// A Spawn starts a process that runs [Child], and connects to it.
type Spawn func(t testing.TB) (transport.Link, *rig.Child)

func (spawn Spawn) begin(t testing.TB, job string, n int) (*Side, *rig.Child) {
	t.Helper()
	link, child := spawn(t)
	child.Say(job, n)
	return Begin(t, link), child
}

// RunProcesses tests what only two processes show: memory ordering, lost
// wake-ups, and a peer that is frozen or killed.
func RunProcesses(t *testing.T, spawn Spawn) {
	t.Run("Exchange", func(t *testing.T) { testExchange(t, spawn) })
	t.Run("WakeUps", func(t *testing.T) { testWakeUps(t, spawn) })
	t.Run("Frozen", func(t *testing.T) { testFrozen(t, spawn) })
	t.Run("Killed", func(t *testing.T) {
		for round := range 5 * *scale {
			testKilled(t, spawn, round)
		}
	})
}

func testExchange(t *testing.T, spawn Spawn) {
	n := 20000 * *scale
	s, child := spawn.begin(t, "exchange", n)
	s.Spins = 100
	heard := s.expect(func(i int) frame {
		if i == n {
			return frame{}
		}
		return s.randomFrames(2)(i)
	})
	must(t, errors.Join(s.play(s.randomFrames(1), n), heard.await(n+1)))
	s.closeLink()
	child.Wait()
}

// testWakeUps has each frame arrive at about the moment when its receiver arms.
func testWakeUps(t *testing.T, spawn Spawn) {
	r := rand.New(rand.NewPCG(1, 1))
	for _, spins := range []int{0, 10, 40} {
		s, _ := spawn.begin(t, "serve", spins)
		talker := NewTalker(s)
		// A crowded machine makes each round slow, and no more telling.
		deadline := time.Now().Add(time.Duration(*scale) * 200 * time.Millisecond)
		for i := 0; i < 10000**scale && time.Now().Before(deadline); i++ {
			s.Spins = r.IntN(2000)
			for range r.IntN(2*spins + 20) {
				s.Poll()
			}
			if i%16 == 0 {
				must(t, talker.Stream(1+r.IntN(1500), 8))
			} else {
				must(t, talker.Ping(8))
			}
		}
	}
}

func testFrozen(t *testing.T, spawn Spawn) {
	s, child := spawn.begin(t, "serve", 0)
	talker := NewTalker(s)
	must(t, talker.Ping(8))
	child.Freeze()
	(&pair{T: t, a: s}).fill(func(int) frame { return frame{payload: Pattern(0, s.Caps.MaxFrame)} })
	child.Resume()
	must(t, talker.Ping(maxMessage))
}

// testKilled needs no Tick to learn of the death, whether asleep, spinning or refused.
func testKilled(t *testing.T, spawn Spawn, round int) {
	s, child := spawn.begin(t, "serve", 0)
	talker := NewTalker(s)
	must(t, talker.Ping(8))
	if round%2 == 1 {
		s.Spins = math.MaxInt
	}
	dead := make(chan struct{})
	defer func() { <-dead }()
	time.AfterFunc(time.Duration(round%7)*300*time.Microsecond, func() {
		child.Kill()
		close(dead)
	})
	var err error
	for err == nil {
		err = talker.Ping(1 << (round % 5 * 5))
	}
	if !errors.Is(err, transport.ErrPeerLost) {
		t.Fatalf("round %d: %v, want ErrPeerLost", round, err)
	}
}

// pin keeps the calling goroutine on the nth core that it may use.
func pin(nth int) (undo func(), err error) {
	runtime.LockOSThread()
	var usable, one unix.CPUSet
	if err := unix.SchedGetaffinity(0, &usable); err != nil {
		return nil, err
	}
	if usable.Count() <= nth {
		return nil, fmt.Errorf("benchmarks need %d cores", nth+1)
	}
	for core := 0; nth >= 0; core++ {
		if usable.IsSet(core) {
			one.Zero()
			one.Set(core)
			nth--
		}
	}
	return func() {
		_ = unix.SchedSetaffinity(0, &usable) // it was allowed a moment ago
		runtime.UnlockOSThread()
	}, unix.SchedSetaffinity(0, &one)
}

// Benchmark measures a link between two spinning processes on a core each. An
// operation of Latency is half a round trip, and one of Stream is a message. The
// median is that of short batches, and leaves out other programs' interruptions.
func Benchmark(b *testing.B, spawn Spawn) {
	s, _ := spawn.begin(b, "spin", 0)
	s.Spins = math.MaxInt
	talker := NewTalker(s)
	run := func(name string, size int, work func(n int) error) {
		b.Run(fmt.Sprintf("%s/%d", name, size), func(b *testing.B) {
			undo, err := pin(0)
			must(b, err)
			defer undo()
			b.SetBytes(int64(size))
			b.ResetTimer()
			batch := 2 * max(min(4000, 4<<20/size), 8)
			var times []float64
			for left := b.N; left > 0 && err == nil; left -= batch {
				start, n := time.Now(), min(left, batch)
				err = work(n)
				times = append(times, float64(time.Since(start))/float64(n))
			}
			must(b, err)
			slices.Sort(times)
			b.ReportMetric(times[len(times)/2], "median-ns/op")
		})
	}
	for _, size := range []int{8, 1 << 10, 8 << 10, 64 << 10, 1 << 20} {
		run("Latency", size, func(n int) (err error) {
			for i := 0; i < n && err == nil; i += 2 {
				err = talker.Ping(size)
			}
			return err
		})
		run("Stream", size, func(n int) error { return talker.Stream(n, size) })
	}
}
