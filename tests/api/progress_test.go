package api_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// converse plays ping-pong between two goroutines for each of n tags.
func converse(a, b side, n, rounds, maxSize int) {
	var wg sync.WaitGroup
	for lane := range n {
		tag := weft.Tag(lane)
		sizes := make([]int, rounds)
		rng := testbed.Rand(100 + lane)
		for i := range sizes {
			sizes[i] = testbed.Spread(rng, maxSize)
		}
		wg.Go(func() {
			for i, size := range sizes {
				a.Send(tag, testbed.Pattern(size, lane+i))
				a.Expect(tag, size, lane+i)
			}
		})
		wg.Go(func() {
			for range sizes {
				b.Send(tag, b.Recv(tag))
			}
		})
	}
	wg.Wait()
}

func TestManyGoroutinesOnOneEndpoint(t *testing.T) {
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		converse(a, b, 64, tr.Scale(24), 256*kib)
	})
}

func TestCompetingReceiversGetEachMessageOnce(t *testing.T) {
	const senders, receivers = 4, 8
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		each := tr.Scale(2000)
		seen := make([]atomic.Int32, senders*each)
		var left atomic.Int64
		left.Store(int64(len(seen)))
		ctx, stop := context.WithCancel(server.Ctx)
		defer stop()
		var wg sync.WaitGroup
		for sender := range senders {
			client, _ := server.Connect()
			wg.Go(func() {
				for i := range each {
					client.Send(weft.Tag(sender*each+i), make([]byte, i*131%(20*kib)))
				}
			})
		}
		for receiver := range receivers {
			wg.Go(func() {
				rng, buf := testbed.Rand(200+receiver), make([]byte, 20*kib)
				for ctx.Err() == nil {
					// Receivers that come and go pass the polling from one to another.
					turn, cancel := context.WithTimeout(ctx, testbed.Spread(rng, glance))
					m, err := server.W.Claim(turn, anyMessage)
					cancel()
					if err != nil {
						want(t, err, context.DeadlineExceeded, context.Canceled)
						continue
					}
					check(t, errOf(m.Recv(server.Ctx, buf)))
					seen[m.Tag].Add(1)
					if left.Add(-1) == 0 {
						stop()
					}
				}
			})
		}
		wg.Wait()
		for i := range seen {
			equal(t, "deliveries of a message", seen[i].Load(), 1)
		}
	})
}

func TestOneProcessor(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	t.Setenv("GOMAXPROCS", "1")
	testbed.ForEachLink(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		converse(a, b, 1, tr.Scale(200), large)
		converse(a, b, 8, tr.Scale(20), 256*kib)
		s, _ := echo.Start(t, tr)
		for _, size := range mixedSizes(13, tr.Scale(60)) {
			roundTrip(s, 1, size)
		}
	})
}

// idler reports the processor time that it uses while it waits in three ways.
var idler = testbed.NewRole("idler", func(p *testbed.Peer) {
	p.Send(1, p.Recv(1))
	for range 3 {
		go p.W.Recv(p.Ctx, anyMessage, nil) //nolint:errcheck // It ends with the worker.
	}
	time.Sleep(5 * glance)
	before := rig.CPUTime()
	time.Sleep(20 * glance)
	p.Say(int64(rig.CPUTime() - before))
})

func TestWaitingDoesNotSpin(t *testing.T) {
	rig.NeedLinux(t)
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP, testbed.TLS}, func(t *testing.T, tr transport) {
		s, child := idler.Start(t, tr)
		roundTrip(s, 1, 8)
		var used time.Duration
		child.Scan(&used)
		if used > 2*glance {
			t.Fatalf("an idle process used %v of %v", used, 20*glance)
		}
	})
}

// Under -race this fails unless weft tells the detector what each operation
// orders: both ends touch plain memory with nothing else between them.
func TestOperationsOrderMemoryForTheRaceDetector(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 300*kib, weft.RemoteAll)
		remote := a.Open(region.Key())
		var shared int
		handled := make(chan int)
		b.W.Handle(1, func(*weft.Message) { handled <- shared })
		sizes := []int{0, 8, 3000, 300 * kib}
		other := background(b, func() error {
			for i, size := range sizes {
				b.Recv(1)
				shared++
				testbed.CheckPattern(t, region.Bytes()[:size], i)
				testbed.Fill(region.Bytes()[:size], -i)
				b.Send(1, make([]byte, size))
				shared = <-handled + 1
				b.Recv(2) // The sender learns of this by Sync alone.
			}
			return nil
		})
		for i, size := range sizes {
			buf := testbed.Pattern(size, i)
			check(t, remote.Put(a.Ctx, 0, buf))
			a.E.Fence()
			shared++
			a.Send(1, buf)
			a.Recv(1)
			check(t, remote.Get(a.Ctx, 0, buf))
			testbed.CheckPattern(t, buf, -i)
			shared++
			check(t, a.E.SendActive(a.Ctx, 1, nil, buf))
			a.Wait(a.E.StartSend(2, weft.Bytes(buf), weft.Sync))
		}
		check(t, other())
		equal(t, "count", shared, 4*len(sizes))
	})
}

// Under -race this fails if weft's store of a flag is taken to race with the
// atomic load that watches it, or not to order the data before it.
func TestFlagOrdersMemoryForTheRaceDetector(t *testing.T) {
	testbed.ForEach(t, []transport{testbed.Shm, testbed.TCP, testbed.TLS}, func(t *testing.T, tr transport) {
		testbed.ForEachMemory(t, func(t *testing.T, memory testbed.Memory) {
			a, b := testbed.Pair(t, tr)
			for _, signal := range []string{"put", "atomic"} {
				region := b.Region(memory, 8+300*kib, weft.RemoteAll)
				remote, shared := a.Open(region.Key()), 0
				watched := background(b, func() error {
					err := region.Wait(b.Ctx, func() bool { return loadWord(region.Bytes()) == 1 })
					testbed.CheckPattern(t, region.Bytes()[8:], shared)
					return err
				})
				time.Sleep(glance / 4)
				shared = 5
				check(t, remote.Put(a.Ctx, 8, testbed.Pattern(300*kib, 5)))
				a.E.Fence()
				check(t, signals[signal](a, remote, 1))
				check(t, watched())
			}
		})
	})
}
