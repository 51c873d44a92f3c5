package main

import (
	"context"
	"errors"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/tools/perf/child"
)

// A way waits for one call of a worker, and is made once for each caller.
type way func(ctx context.Context, w *weft.Worker) func(weft.Request) error

// ways are the ways to wait. Each becomes a protocol that makes calls.
var ways = map[string]way{
	"wait": func(ctx context.Context, _ *weft.Worker) func(weft.Request) error {
		return func(r weft.Request) error { return waitFor(ctx, r) }
	},
	"ready": func(ctx context.Context, _ *weft.Worker) func(weft.Request) error {
		return func(r weft.Request) error {
			r.Ready()
			return waitFor(ctx, r)
		}
	},
	"done": func(ctx context.Context, _ *weft.Worker) func(weft.Request) error {
		return func(r weft.Request) error {
			<-r.Done()
			return waitFor(ctx, r)
		}
	},
	"accompanied": func(ctx context.Context, w *weft.Worker) func(weft.Request) error {
		go func() {
			for ctx.Err() == nil {
				brief, cancel := context.WithTimeout(ctx, 5*time.Millisecond)
				_, _ = w.Recv(brief, weft.Match{}, nil) // Nothing ever comes.
				cancel()
			}
		}()
		return func(r weft.Request) error { return waitFor(ctx, r) }
	},
	"queue": func(ctx context.Context, w *weft.Worker) func(weft.Request) error {
		q, out := w.NewQueue(), make([]weft.Completion, 8)
		for tag := range weft.Tag(999) {
			q.Add(w.StartRecv(weft.Match{Tag: tag}, weft.Buffer{}), 0)
		}
		return func(r weft.Request) error {
			q.Add(r, 1)
			if _, err := q.Wait(ctx, out); err != nil {
				return err
			}
			return out[0].Err
		}
	},
}

func waitFor(ctx context.Context, r weft.Request) error {
	_, err := r.Wait(ctx)
	return err
}

// handlings are the ways to answer. Behind "slow", the caller's wait has time to sleep.
var handlings = map[string]func(m *weft.Message, answer weft.Buffer){
	"quick": func(m *weft.Message, answer weft.Buffer) { m.StartReply(answer) },
	"kept":  func(m *weft.Message, answer weft.Buffer) { go m.Keep().StartReply(answer) },
	"brisk": answerAfter(100 * time.Microsecond),
	"slow":  answerAfter(400 * time.Microsecond),
}

func answerAfter(work time.Duration) func(*weft.Message, weft.Buffer) {
	return func(m *weft.Message, answer weft.Buffer) {
		for start := time.Now(); time.Since(start) < work; {
			continue
		}
		m.StartReply(answer)
	}
}

func init() {
	protocols["calls-from-first-core"] = protocol{protocols["calls"].listen, dialEndpoint(callsFromServersCore)}
	protocols["sleeps"] = protocol{protocols["calls"].listen, sleepsBesideBulk}
	protocols["call-after-1"], protocols["call-after-40"] = receivesThenCall(1), receivesThenCall(40)
	for handling, handle := range handlings {
		for name, wait := range ways {
			protocols[name+"/"+handling] = protocol{listenHandling(handle), dialWaiting(wait)}
		}
	}
}

// sleepsBesideBulk has one processor, on which a caller sleeps for a millisecond while the bulk callers call.
func sleepsBesideBulk(ctx context.Context, e end) (func() (caller, error), error) {
	runtime.GOMAXPROCS(1)
	newCaller, err := protocols["calls"].dial(ctx, e)
	return func() (caller, error) {
		call, err := newCaller()
		return func(value []byte, last bool) error {
			if len(value) == maxValue {
				return call(value, last)
			}
			time.Sleep(time.Millisecond)
			return nil
		}, err
	}, err
}

// callsFromServersCore begins each run on the first core, as a thread does that has been woken from there.
func callsFromServersCore(ctx context.Context, ep *weft.Endpoint) (caller, error) {
	call, err := calls(ctx, ep)
	first := true
	return func(value []byte, last bool) error {
		if first {
			if err := visitFirstCore(); err != nil {
				return err
			}
		}
		first = last
		return call(value, last)
	}, err
}

// visitFirstCore moves this thread there, and leaves it free to go.
func visitFirstCore() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.CPUSet
	cpus, err := child.CPUs()
	if err := errors.Join(err, unix.SchedGetaffinity(0, &before)); err != nil {
		return err
	}
	return errors.Join(child.PinThread(cpus[0]), unix.SchedSetaffinity(0, &before))
}

// receivesThenCall is a protocol whose server takes n messages, and then polls no more until it has had a call.
func receivesThenCall(n int) protocol {
	serve := func(ctx context.Context, e end, ep *weft.Endpoint) (err error) {
		called := make(chan struct{}, 1)
		e.worker.Handle(0, func(m *weft.Message) {
			m.StartReply(weft.Buffer{})
			called <- struct{}{}
		})
		for i, value := 1, written(e.Size); err == nil; i++ {
			if err = plainRecv(ctx, nil, ep, value); err == nil {
				err = ep.Send(ctx, 0, nil)
			}
			if err == nil && i%n == 0 {
				<-called
			}
		}
		return err
	}
	return protocol{acceptEndpoint(serve), dialEndpoint(func(ctx context.Context, ep *weft.Endpoint) (caller, error) {
		ping, err := pings(ctx, ep)
		return func(value []byte, last bool) error {
			for range n {
				if err := ping(value, last); err != nil {
					return err
				}
			}
			return errOf(ep.Call(ctx, 0, nil, nil, nil))
		}, err
	})}
}

func listenHandling(handle func(*weft.Message, weft.Buffer)) func(context.Context, end) (string, error) {
	return func(_ context.Context, e end) (string, error) {
		answer := weft.Bytes(written(e.Size))
		e.worker.Handle(0, func(m *weft.Message) { handle(m, answer) })
		ln, err := e.worker.Listen(e.Address)
		if err != nil {
			return "", err
		}
		return ln.Addr().String(), nil
	}
}

func dialWaiting(way way) func(context.Context, end) (func() (caller, error), error) {
	return func(ctx context.Context, e end) (func() (caller, error), error) {
		server, err := e.worker.Dial(ctx, e.Address)
		return func() (caller, error) {
			wait := way(ctx, e.worker)
			return func(value []byte, _ bool) error {
				return wait(server.StartCall(0, nil, weft.Buffer{}, weft.Bytes(value)))
			}, nil
		}, err
	}
}

// waitingRows set each way to wait for a call, or to answer one, beside the plain way.
func waitingRows() (rows []row) {
	for _, transport := range transports {
		add := func(name, ours, plain string, target float64) {
			s := service{Protocol: ours, Transport: transport, load: load{Callers: 1, Size: 100, Timed: true}}
			r := row{name: transport + "/waiting/" + name, unit: nanos, target: target, weft: s.as("", byP50, loopback{})}
			s.Protocol = plain
			r.peers = []contender{s.as("the plain way", byP50, loopback{})}
			rows = append(rows, r)
		}
		add("ready-then-sleep", "ready/slow", "wait/slow", 0.9)
		add("done", "done/quick", "wait/quick", 0.5)
		add("queue-of-1000", "queue/quick", "wait/quick", 0.7)
		add("kept-call", "wait/kept", "wait/quick", 0)
		byCount := func(name string, ours service, plainProtocol string) {
			ours.Transport, ours.load = transport, load{Callers: 1, Size: 100}
			plain := service{Protocol: plainProtocol, Transport: transport, load: ours.load}
			rows = append(rows, row{
				name: transport + "/waiting/" + name, unit: rate,
				weft: ours.as("", byRate, loopback{}), peers: []contender{plain.as("the plain way", byRate, loopback{})},
			})
		}
		byCount("beside-a-waiter", service{Protocol: "accompanied/quick"}, "wait/quick")
		byCount("on-one-core", service{Protocol: "wait/quick", Pinned: []string{clientRole, serverRole}}, "wait/quick")
		byCount("from-the-servers-core", service{Protocol: "calls-from-first-core", Pinned: []string{serverRole}}, "calls")
		alone := func(name, protocol string, perSecond int) {
			s := service{Protocol: protocol, Transport: transport, load: load{Callers: 1, Size: 100, Timed: true, PerSecond: perSecond}}
			rows = append(rows, row{name: transport + "/waiting/" + name, unit: nanos, weft: s.as("", byP50, loopback{})})
		}
		alone("call-after-1", "call-after-1", 0)
		alone("call-after-40", "call-after-40", 0)
		alone("call-every-40us", "wait/quick", 25_000)
		alone("answer-after-100us", "wait/brisk", 0)
		sleeps := service{Protocol: "sleeps", Transport: transport, load: load{Callers: 1, BulkCallers: 1, Timed: true}}
		rows = append(rows, row{name: transport + "/waiting/1ms-sleep-beside-1MiB", unit: nanos, weft: sleeps.as("", byP50, loopback{})})
	}
	return grouped("Ways to wait", rows)
}
