package scale

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// overtaker starts a large transfer to a second worker of its own, then something
// small that no fence orders behind it, and says which ended first.
var overtaker = testbed.NewBareRole("overtaker", func(p *testbed.Peer) {
	const size = 64 * mib
	other := p.Side
	var err error
	other.W, err = weft.NewWorker(p.Transport.Config())
	testbed.Check(p.T, err)
	l, err := other.W.Listen("127.0.0.1:0")
	testbed.Check(p.T, err)
	p.Addr = l.Addr().String()
	p.Dial()
	region := other.Register(make([]byte, size), weft.RemoteAll)
	counter := other.Register(make([]byte, 16), weft.RemoteAll)
	remote, remoteCounter := p.Open(region.Key()), p.Open(counter.Key())

	var large weft.Request
	switch data := weft.Bytes(make([]byte, size)); p.Args[0] {
	case "send":
		large = other.W.StartRecv(weft.Match{Tag: 1}, weft.Bytes(region.Bytes()))
		p.E.StartSend(1, data)
	case "put":
		large = remote.StartPut(0, data, weft.Sync)
	case "get":
		large = remote.StartGet(0, data)
	}
	var longest time.Duration
	for range 3 {
		time.Sleep(100 * time.Millisecond)
		start := time.Now()
		switch p.Args[1] {
		case "message":
			p.E.StartSend(2, weft.Buffer{})
			_, err = other.W.Recv(p.Ctx, weft.Match{Tag: 2}, nil)
		case "atomic":
			_, err = weft.Fetch(p.Ctx, remoteCounter, 0, weft.Add, uint64(1))
		case "open":
			_, err = p.E.Open(p.Ctx, counter.Key())
		}
		testbed.Check(p.T, err)
		longest = max(longest, time.Since(start))
	}
	p.Say(large.Ready(), int64(longest))
	p.Hear()
})

func TestSmallOvertakesLargeOnSlowLink(t *testing.T) {
	var cases sync.WaitGroup // They mostly sleep, so all run at once.
	defer cases.Wait()
	for _, c := range [][2]string{{"send", "message"}, {"put", "message"}, {"put", "atomic"}, {"put", "open"}, {"get", "atomic"}} {
		cases.Go(func() {
			t.Run(c[1]+" behind "+c[0], func(t *testing.T) {
				const whole = 27 * time.Second // 64 MiB at this rate
				o := testbed.Args(c[0], c[1])
				o.Net = rig.NewNetns(t)
				o.Net.IP("link set lo mtu 1500")
				o.Net.TC("qdisc add dev lo root tbf rate 20mbit burst 32kb latency 20ms")
				var overtaken bool
				var waited time.Duration
				overtaker.Launch(t, testbed.TCP, "", o).Scan(&overtaken, &waited)
				if t.Logf("it waited %v", waited); overtaken || waited > whole/4 {
					t.Errorf("it waited for a transfer that takes %v", whole)
				}
			})
		})
	}
}

const handlerTime = 200 * time.Microsecond

// keepBusy gives the server a shm peer that has one more message whenever a
// handler returns, until the server closes.
func keepBusy(t *testing.T, server *testbed.Server) {
	peer := testbed.NewSide(t, testbed.Shm.Config())
	e, err := peer.W.Dial(peer.Ctx, server.L.Addr().String())
	testbed.Check(t, err)
	var handled atomic.Int64
	server.W.Handle(1, func(*weft.Message) {
		_ = e.SendActive(peer.Ctx, 1, nil, nil) // It fails only at the end.
		testbed.Pause(handlerTime)
		handled.Add(1)
	})
	testbed.Check(t, e.SendActive(peer.Ctx, 1, nil, nil))
	if !rig.Eventually(testbed.Patience, func() bool { return handled.Load() > 100 }) {
		t.Fatal("the busy peer did not begin")
	}
}

const probes = 4

// prober connects several endpoints. Each sends one message, with the time, when it is told to.
var prober = testbed.NewBareRole("prober", func(p *testbed.Peer) {
	var sides []testbed.Side
	for range probes {
		p.Dial()
		sides = append(sides, p.Side)
	}
	p.Say("connected")
	for _, s := range sides {
		p.Hear()
		time.Sleep(7 * time.Millisecond)
		testbed.Check(p.T, s.E.SendActive(p.Ctx, 2, fmt.Append(nil, time.Now().UnixNano()), nil))
	}
	p.Hear()
})

// idleDelay returns the longest time that a message from an idle peer of one worker
// takes to reach its handler, while a worker, which may be the same, is busy.
func idleDelay(t *testing.T, tr testbed.Transport, idle, busy *testbed.Server) time.Duration {
	defer idle.W.Close()
	defer busy.W.Close()
	seen := make(chan time.Duration, 1)
	idle.W.Handle(2, func(m *weft.Message) {
		var sent int64
		_, _ = fmt.Sscan(string(m.Header), &sent) // Without a number, the delay is far too long.
		seen <- time.Since(time.Unix(0, sent))
	})
	child := prober.Launch(t, tr, idle.L.Addr().String(), rig.Options{})
	defer child.Kill()
	child.Expect("connected")
	time.Sleep(20 * time.Millisecond)
	keepBusy(t, busy)
	delays := make([]time.Duration, probes)
	for i := range delays {
		child.Say("send")
		select {
		case delays[i] = <-seen:
		case <-idle.Ctx.Done():
			t.Fatal("an idle peer was never seen")
		}
	}
	return slices.Max(delays)
}

func listenOnBoth(t *testing.T) *testbed.Server {
	return testbed.ListenWith(t, testbed.Shm, weft.Config{Transports: []string{"shm", "tcp"}})
}

func TestIdlePeerBesideBusyHandlers(t *testing.T) {
	comparesTimes(t)
	testbed.ForEach(t, shmAndTCP, func(t *testing.T, tr testbed.Transport) {
		atBest(t, func() (string, bool) {
			server := listenOnBoth(t)
			return compare("an idle peer's delay, against one handler", idleDelay(t, tr, server, server), handlerTime, 40)
		})
	})
}

// While no processor is idle, Go looks at its sockets only every 10 ms.
func TestIdleWorkerBesideBusyWorker(t *testing.T) {
	comparesTimes(t)
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	testbed.ForEach(t, shmAndTCP, func(t *testing.T, tr testbed.Transport) {
		atBest(t, func() (string, bool) {
			return compare("the idle worker's delay, against one handler", idleDelay(t, tr, listenOnBoth(t), listenOnBoth(t)), handlerTime, 40)
		})
	})
}

const bulkSize = 64 * mib

// sink takes bulk messages and, beside them, echoes small ones.
var sink = testbed.NewRole("sink", func(p *testbed.Peer) {
	go echoOn(p.Side)
	for buf := make([]byte, bulkSize); p.E.Err() == nil; {
		_, _ = p.E.Recv(p.Ctx, 3, buf) // It fails only at the end.
	}
})

// A round trip is measured in the bytes of bulk that move meanwhile, which a busy
// machine slows down as well.
func TestSmallMessagesBesideBulk(t *testing.T) {
	comparesTimes(t)
	testbed.ForEach(t, shmAndTCP, func(t *testing.T, tr testbed.Transport) {
		s, _ := sink.Start(t, tr)
		data := testbed.Pattern(bulkSize, 1)
		s.Send(3, data)
		atBest(t, func() (string, bool) {
			const rounds = 8
			ctx, cancel := context.WithCancel(s.Ctx)
			defer cancel()
			go func() {
				defer cancel()
				for i := 0; i < rounds && s.E.Send(s.Ctx, 3, data) == nil; i++ { //nolint:revive // The condition is the work.
				}
			}()
			var trips []time.Duration
			start := time.Now()
			for len(trips) == 0 || ctx.Err() == nil {
				trips = append(trips, roundTrip(s))
			}
			perMiB := time.Since(start) / (rounds * bulkSize / mib)
			return compare("the typical round trip, against a MiB of bulk", typical(trips), perMiB, 1.5)
		})
	})
}

// typical returns the length that the trips which took half of the time did not
// exceed. A plain median would count mostly the many quick ones between two stalls.
func typical(trips []time.Duration) time.Duration {
	slices.Sort(trips)
	var total, sum time.Duration
	for _, d := range trips {
		total += d
	}
	return trips[slices.IndexFunc(trips, func(d time.Duration) bool { sum += d; return 2*sum >= total })]
}
