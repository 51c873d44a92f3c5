package model

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// A server runs no more calls at once than its limit, and shuts down among them.
// Each call gets its own answer, or has not run, or was given up by its caller.
var _ = addOperation("shutdown", 2, func(d *draft) {
	if !d.calm() {
		return
	}
	type call struct {
		out, back      int
		work, deadline time.Duration
	}
	calls, limit := make([]call, 1+d.IntN(12)), 1+d.IntN(3)
	for i := range calls {
		calls[i] = call{d.size(), d.size(), testbed.Spread(d.Rand, 3*time.Millisecond), pick(d.Rand, 0, 0, testbed.Spread(d.Rand, 5*time.Millisecond))}
	}
	d.on(d.IntN(nodes), func(a *actor) {
		server, addr := a.newServer()
		ran := make([]atomic.Int32, len(calls))
		var running atomic.Int32
		server.HandleCalls(1, limit, func(m *weft.Message) {
			i := int(m.Header[0])
			if now := running.Add(1); int(now) > limit || ran[i].Add(1) > 1 {
				a.Errorf("call %d runs twice, or beyond the limit of %d", i, limit)
			}
			defer running.Add(-1)
			data := make([]byte, m.Len)
			if _, err := m.Recv(m.Context(), data); err != nil || !bytes.Equal(data, testbed.Pattern(calls[i].out, i)) {
				m.Fail(errors.Join(errors.New("the call's data is not what was sent"), err))
				return
			}
			time.Sleep(calls[i].work)
			m.StartReplyHeader([]byte{byte(i)}, weft.Bytes(testbed.Pattern(calls[i].back, -i)))
		})
		e, err := a.w.Dial(a.ctx, addr)
		testbed.Check(a, err)
		defer e.Close()
		errs := make([]error, len(calls))
		var callers sync.WaitGroup
		for i, c := range calls {
			a.dawdle()
			callers.Go(func() {
				ctx, cancel := context.WithTimeout(a.ctx, cmp.Or(c.deadline, testbed.Patience))
				defer cancel()
				answer, err := e.CallMessage(ctx, 1, []byte{byte(i)}, weft.Bytes(testbed.Pattern(c.out, i)))
				errs[i] = err
				if err != nil {
					return
				}
				data := make([]byte, answer.Len)
				if _, err := answer.Recv(a.ctx, data); err != nil && c.deadline > 0 {
					return // The server may give an answer up once its deadline has passed.
				} else if err != nil || !bytes.Equal(answer.Header, []byte{byte(i)}) || !bytes.Equal(data, testbed.Pattern(c.back, -i)) {
					a.Errorf("call %d got a wrong answer, and %v", i, err)
				}
			})
		}
		time.Sleep(testbed.Spread(a.Rand, 10*time.Millisecond))
		testbed.Check(a, server.Shutdown(a.ctx))
		callers.Wait()
		for i, err := range errs {
			switch notRun := errors.Is(err, weft.ErrNotRun); {
			case notRun && ran[i].Load() > 0:
				a.Errorf("call %d has run, and gave %v", i, err)
			case err != nil && !notRun && (calls[i].deadline == 0 || !errors.Is(err, context.DeadlineExceeded)):
				a.Errorf("call %d, which is %+v, gave %v", i, calls[i], err)
			}
		}
	})
})

// newServer starts a further worker in this node, and returns its address.
func (a *actor) newServer() (*weft.Worker, string) {
	w, err := weft.NewWorker(a.config)
	testbed.Check(a, err)
	a.afterRound(func() { w.Close() })
	listener, err := w.Listen(cmp.Or(a.Listen, "127.0.0.1:0"))
	testbed.Check(a, err)
	return w, listener.DialString()
}

// A handler reads every active message whose send returned nil, though the sender closes at once.
var _ = addOperation("send-and-close", 1, func(d *draft) {
	if !d.calm() {
		return
	}
	count, size, inline := 1+d.IntN(20), pick(d.Rand, testbed.Spread(d.Rand, 20<<10), 5000, 40<<10), oneIn(d.Rand, 2)
	d.on(d.IntN(nodes), func(a *actor) {
		server, addr := a.newServer()
		read, handle := make(chan error, count), server.Handle
		if inline {
			handle = server.HandleInline
		}
		handle(1, func(m *weft.Message) {
			_, err := m.Recv(m.Context(), make([]byte, m.Len))
			read <- err
		})
		e, err := a.w.Dial(a.ctx, addr)
		testbed.Check(a, err)
		sends := make([]weft.Request, count)
		for i := range sends {
			sends[i] = e.StartActive(1, nil, weft.Bytes(make([]byte, size)))
		}
		testbed.Check(a, weft.WaitAll(a.ctx, sends...))
		testbed.Check(a, e.Close())
		for range count {
			testbed.Check(a, <-read)
		}
	})
})

// Two inline handlers pass messages back and forth under a lock, which their own
// nodes also hold while they start some. No Start may run a handler.
var _ = addOperation("relay", 1, func(d *draft) {
	l, from, to := d.direction()
	if !d.spares(l) {
		return
	}
	id, count, hops, size := uint16(d.id), 1+d.IntN(30), byte(d.IntN(4)), testbed.Spread(d.Rand, 8<<10)
	for _, node := range []int{from, to} {
		d.on(node, func(a *actor) {
			var mu sync.Mutex
			w, e, data, over := a.w, a.endpoints[l], make([]byte, size), make(chan struct{}, count)
			w.HandleInline(id, func(m *weft.Message) {
				mu.Lock()
				defer mu.Unlock()
				if left := m.Header[0]; left > 0 {
					e.StartActive(id, []byte{left - 1}, weft.Bytes(data))
				} else {
					over <- struct{}{}
				}
			})
			a.afterRound(func() { w.Handle(id, nil) })
			for range count {
				mu.Lock()
				e.StartActive(id, []byte{hops}, weft.Bytes(data))
				mu.Unlock()
			}
			for range count {
				<-over
			}
			a.say(l, nil)
			a.hear(l)
		})
	}
})

// A call fails, and the next is served, whatever keeps its handler from answering.
var _ = addOperation("bad-handlers", 1, func(d *draft) {
	l, from, to := d.direction()
	if !d.spares(l) {
		return
	}
	id, inline, size := uint16(d.id), oneIn(d.Rand, 2), d.size()
	ways := []func(*weft.Message){
		func(m *weft.Message) { m.Keep().Discard() },
		func(*weft.Message) { panic("a handler of the model panics on purpose") },
		func(*weft.Message) { runtime.Goexit() },
	}
	if inline || !d.take(fmt.Sprint("exits on ", to)) {
		ways = ways[:2] // In an inline handler, Goexit would take along whichever part is polling.
	}
	missing := d.rest(time.Second) > 0
	d.on(to, func(a *actor) {
		w, handle := a.w, a.w.Handle
		a.hear(l)
		if inline {
			handle = w.HandleInline
		}
		handle(id, func(m *weft.Message) { ways[m.Header[0]](m) })
		a.afterRound(func() { w.Handle(id, nil) })
		a.say(l, nil)
		a.hear(l)
	})
	d.on(from, func(a *actor) {
		e, data := a.endpoints[l], make([]byte, size)
		if missing {
			_, err := e.Call(a.ctx, id, []byte{0}, data, nil)
			testbed.Want(a, err, weft.ErrNotRun)
		}
		a.say(l, nil)
		a.hear(l)
		for _, way := range a.Perm(len(ways)) {
			_, err := e.Call(a.ctx, id, []byte{byte(way)}, data, nil)
			if _, failed := errors.AsType[*weft.CallError](err); !failed {
				a.Fatalf("a call to bad handler %d gave %v", way, err)
			}
		}
		a.say(l, nil)
	})
})
