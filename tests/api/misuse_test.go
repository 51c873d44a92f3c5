package api_test

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

func wantAll(t *testing.T, target error, errs map[string]error) {
	t.Helper()
	for name, err := range errs {
		if !errors.Is(err, target) {
			t.Errorf("%s gave %v, want %v", name, err, target)
		}
	}
}

// remoteCalls makes every call of a Remote, at one offset. Calls that have no
// reply are flushed, since their error may come that way.
func remoteCalls(s side, r *weft.Remote, off int) map[string]error {
	flushed := func(err error) error { return errors.Join(err, s.E.Flush(s.Ctx)) }
	var old int64
	return map[string]error{
		"Put":            flushed(r.Put(s.Ctx, off, word(-1))),
		"StartPut":       flushed(errOf(r.StartPut(off, weft.Bytes(word(-1))).Wait(s.Ctx))),
		"Update":         flushed(weft.Update(s.Ctx, r, off, weft.Xor, int64(-1))),
		"StartPut, Sync": errOf(r.StartPut(off, weft.Bytes(word(-1)), weft.Sync).Wait(s.Ctx)),
		"Get":            r.Get(s.Ctx, off, make([]byte, 8)),
		"StartGet":       errOf(r.StartGet(off, weft.Bytes(make([]byte, 8))).Wait(s.Ctx)),
		"Load":           errOf(weft.Load[int64](s.Ctx, r, off)),
		"Fetch":          errOf(weft.Fetch(s.Ctx, r, off, weft.Swap, int64(-1))),
		"CompareAndSwap": errOf(weft.CompareAndSwap(s.Ctx, r, off, 0, int64(-1))),
		"StartFetch":     errOf(weft.StartFetch(r, off, weft.Or, -1, &old).Wait(s.Ctx)),
	}
}

func endpointCalls(s side, key []byte) map[string]error {
	return map[string]error{
		"Send":        s.E.Send(s.Ctx, 1, nil),
		"large Send":  s.E.Send(s.Ctx, 1, make([]byte, large)),
		"StartSend":   errOf(s.E.StartSend(1, weft.Bytes(nil)).Wait(s.Ctx)),
		"SendActive":  s.E.SendActive(s.Ctx, 1, nil, nil),
		"StartActive": errOf(s.E.StartActive(1, nil, weft.Bytes(nil)).Wait(s.Ctx)),
		"Recv":        errOf(s.E.Recv(s.Ctx, 1, nil)),
		"Claim":       errOf(s.W.Claim(s.Ctx, from(s, 1))),
		"Flush":       s.E.Flush(s.Ctx),
		"Open":        errOf(s.E.Open(s.Ctx, key)),
		"Close":       s.E.Close(),
	}
}

func TestClosedEndpoint(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8, weft.RemoteAll)
		remote := a.Open(region.Key())
		startPattern(b, 1, large, 0)
		m := a.Claim(anyMessage)
		check(t, a.E.Close())

		wantAll(t, weft.ErrClosed, endpointCalls(a, region.Key()))
		wantAll(t, weft.ErrClosed, remoteCalls(a, remote, 0))
		want(t, errOf(m.Recv(a.Ctx, make([]byte, large))), weft.ErrClosed)
		want(t, remote.Close(), nil, weft.ErrClosed)
		a.E.Fence()
		a.E.Abort()
		equal(t, "transport", a.E.Transport(), tr.Link)
		equal(t, "the region's word", wordAt(region.Bytes()), 0)
	})
}

func TestClosedWorker(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		server := testbed.Listen(t, tr)
		b, s := server.Connect()
		key := b.Alloc(8, weft.RemoteAll).Key()
		remote, own := s.Open(key), s.Alloc(8, weft.RemoteAll)
		b.Send(1, make([]byte, 100))
		b.Send(1, make([]byte, 100))
		read, discarded := s.Claim(anyMessage), s.Claim(anyMessage)
		check(t, s.W.Close())

		wantAll(t, weft.ErrClosed, endpointCalls(s, key))
		wantAll(t, weft.ErrClosed, remoteCalls(s, remote, 0))
		wantAll(t, weft.ErrClosed, map[string]error{
			"Listen":         errOf(s.W.Listen("127.0.0.1:0")),
			"Dial":           errOf(s.W.Dial(s.Ctx, server.L.Addr().String())),
			"Accept":         errOf(server.L.Accept(s.Ctx)),
			"Recv":           errOf(s.W.Recv(s.Ctx, anyMessage, nil)),
			"StartRecv":      errOf(s.W.StartRecv(anyMessage, weft.Bytes(nil)).Wait(s.Ctx)),
			"Claim":          errOf(s.W.Claim(s.Ctx, anyMessage)),
			"Alloc":          errOf(s.W.Alloc(8, 0)),
			"Register":       errOf(s.W.Register(make([]byte, 8), 0)),
			"Region.Wait":    own.Wait(s.Ctx, func() bool { return false }),
			"Region.Close":   own.Close(),
			"Listener.Close": server.L.Close(),
			"Close":          s.W.Close(),
		})
		if _, ok := s.W.TryClaim(anyMessage); ok {
			t.Error("claimed a message of a closed worker")
		}
		want(t, errOf(read.Recv(s.Ctx, make([]byte, 100))), nil, weft.ErrClosed)
		discarded.Discard()
		s.W.Handle(1, func(*weft.Message) {})
		s.W.Info()
		s.W.Stats()
	})
}

func TestEndedRequest(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		stale := b.W.StartRecv(anyMessage, weft.Bytes(nil))
		a.Send(1, nil)
		b.Wait(stale)

		// The next receive may get the state that the first one had.
		live := b.W.StartRecv(anyMessage, weft.Bytes(nil))
		for _, r := range []weft.Request{stale, {}} {
			equal(t, "Ready of an ended request", r.Ready(), true)
			b.Await(r.Done())
			wantError(b, "Wait", errOf(r.Wait(b.Ctx)))
			wantError(b, "Wait with an ended context", errOf(r.Wait(ended)))
			_, _, err := weft.WaitAny(b.Ctx, r)
			wantError(b, "WaitAny", err)
		}
		wantError(b, "WaitAll", weft.WaitAll(b.Ctx, stale))
		a.Send(2, nil)
		equal(t, "tag", b.Wait(live).Tag, 2)
	})
}

func TestTwoWaitersOnOneRequest(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		rng := testbed.Rand(15)
		for range tr.Scale(60) {
			r := b.W.StartRecv(anyMessage, weft.Bytes(nil))
			var successes atomic.Int32
			var wg sync.WaitGroup
			for i := range 3 {
				wg.Go(func() {
					var err error
					if i == 0 {
						_, _, err = weft.WaitAny(b.Ctx, r)
					} else {
						_, err = r.Wait(b.Ctx)
					}
					if err == nil {
						successes.Add(1)
					}
				})
			}
			testbed.Pause(testbed.Spread(rng, glance/4))
			a.Send(1, nil)
			wg.Wait()
			check(t, b.Ctx.Err())
			equal(t, "number of waiters that got the result", successes.Load(), 1)
		}
	})
}

func TestMessageIsReadOnce(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		a, b := testbed.Pair(t, tr)
		for i, size := range sizeClasses {
			for _, use := range []func(*weft.Message){(*weft.Message).Discard, func(m *weft.Message) { b.Read(m) }} {
				first := startPattern(a, 1, size, 0)
				m := b.Claim(anyMessage)
				copied := *m
				use(m)
				second := startPattern(a, 1, size, i)
				next := b.Claim(anyMessage)
				for _, used := range []*weft.Message{m, &copied, m.Keep()} {
					wantError(b, "Recv", errOf(used.Recv(b.Ctx, make([]byte, size))))
					wantError(b, "StartRecv", errOf(used.StartRecv(weft.Bytes(nil)).Wait(b.Ctx)))
					used.Discard()
				}
				testbed.CheckPattern(t, b.Read(next), i)
				check(t, weft.WaitAll(a.Ctx, first, second))
			}
		}
	})
}

func TestBadArguments(t *testing.T) {
	forEachRegion(t, func(t *testing.T, tr transport, memory testbed.Memory) {
		a, b := testbed.Pair(t, tr)
		region := b.Region(memory, 8, weft.RemoteAll)
		remote := a.Open(region.Key())
		var unclaimed weft.Message
		unclaimed.Discard()
		for name, err := range map[string]error{
			"a receive from another worker's endpoint": errOf(a.W.Recv(a.Ctx, from(b, 1), nil)),
			"a claim from another worker's endpoint":   errOf(a.W.Claim(a.Ctx, from(b, 1))),
			"a header over 4 KiB":                      a.E.SendActive(a.Ctx, 1, make([]byte, 4*kib+1), nil),
			"a negative size":                          errOf(a.W.Alloc(-1, 0)),
			"an impossible size":                       errOf(a.W.Alloc(math.MaxInt, 0)),
			"an unknown right":                         errOf(a.W.Alloc(8, 1<<7)),
			"an unknown operation":                     errOf(weft.Fetch(a.Ctx, remote, 0, 5, int64(1))),
			"an unknown operation without reply":       weft.Update(a.Ctx, remote, 0, 255, int64(1)),
			"a message that was never claimed":         errOf(unclaimed.Recv(a.Ctx, nil)),
			"a wait without a condition":               region.Wait(a.Ctx, nil),
		} {
			wantError(a, name, err)
		}
		if _, ok := a.W.TryClaim(from(b, 1)); ok {
			t.Error("claimed from another worker's endpoint")
		}
		_, _ = weft.StartFetch[int64](remote, 0, weft.Add, 0, nil).Wait(a.Ctx) // It may refuse, but not crash.
		a.Flush()
		equal(t, "the region's word", wordAt(region.Bytes()), 0)
		exercise(a, b)
	})
}

// Every method runs at once with the end of its endpoint and of its worker.
func TestEverythingRacesWithClose(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		rng := testbed.Rand(16)
		for round := range tr.Scale(16) {
			a, b := testbed.Pair(t, tr)
			var wg sync.WaitGroup
			for _, pair := range [][2]side{{a, b}, {b, a}} {
				s, peer := pair[0], pair[1]
				s.W.Handle(1, func(m *weft.Message) { _, _ = m.Recv(s.Ctx, make([]byte, m.Len)) })
				key := peer.Region([]testbed.Memory{testbed.Allocated, testbed.Registered}[round%2], 200*kib, weft.RemoteAll).Key()
				for _, call := range everyCall(s, key) {
					wg.Go(func() {
						for call() == nil {
							if s.E.Err() != nil {
								return
							}
						}
					})
				}
			}
			testbed.Pause(testbed.Spread(rng, glance))
			for range 2 {
				wg.Go([]func(){func() { a.E.Close() }, a.E.Abort, func() { a.W.Close() }, func() { b.W.Close() }}[rng.IntN(4)])
			}
			wg.Wait()
			check(t, a.Ctx.Err())
		}
	})
}

// everyCall returns calls that go on succeeding while both ends make them all.
func everyCall(s side, key []byte) []func() error {
	buf := func() []byte { return make([]byte, 100*kib) }
	return []func() error{
		func() error { return s.E.Send(s.Ctx, 1, buf()) },
		func() error { return errOf(s.E.StartSend(1, weft.Bytes(word(1)), weft.Sync).Wait(s.Ctx)) },
		func() error { return errOf(s.E.Recv(s.Ctx, 1, buf())) },
		func() error { return s.E.SendActive(s.Ctx, 1, word(1), buf()) },
		func() error {
			s.W.Stats()
			s.E.Fence()
			return s.E.Flush(s.Ctx)
		},
		func() error {
			r, err := s.W.Alloc(100*kib, 0)
			if err != nil {
				return err
			}
			return errors.Join(s.E.Send(s.Ctx, 1, r.Bytes()), r.Close())
		},
		func() error {
			r, err := s.E.Open(s.Ctx, key)
			if err != nil {
				return err
			}
			return errors.Join(r.Put(s.Ctx, 8, buf()), r.Get(s.Ctx, 8, buf()), weft.Update(s.Ctx, r, 0, weft.Add, int64(1)), r.Close())
		},
	}
}

// An endpoint has no link until Admit returns.
func TestCallsInsideAdmit(t *testing.T) {
	testbed.ForEachTransport(t, func(t *testing.T, tr transport) {
		var s side
		cfg := tr.Config()
		cfg.Admit = func(e *weft.Endpoint) (any, error) {
			e.Fence()
			for name, err := range map[string]error{
				"Send":       e.Send(s.Ctx, 1, nil),
				"large Send": e.Send(s.Ctx, 1, make([]byte, large)),
				"SendActive": e.SendActive(s.Ctx, 1, nil, nil),
				"Flush":      e.Flush(s.Ctx),
				"Open":       errOf(e.Open(s.Ctx, s.Alloc(8, weft.RemoteAll).Key())),
			} {
				wantError(s, name, err)
			}
			return nil, e.Err()
		}
		server := testbed.ListenWith(t, tr, cfg)
		s = server.Side
		exercise(server.Connect())
	})
}
