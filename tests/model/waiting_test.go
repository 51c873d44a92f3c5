package model

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/testing/testbed"
)

// Several goroutines collect receives from one queue, which is then closed with
// some still posted. Each message gives one completion.
var _ = addOperation("queue", 2, func(d *draft) {
	to, over := d.fanIn()
	if !d.spares(over...) {
		return
	}
	sizes := make([]int, 1+d.IntN(20))
	for i := range sizes {
		sizes[i] = pick(d.Rand, 8, 8, d.size())
	}
	for first, l := range over {
		d.on(l.peerOf(to), func(a *actor) {
			var sends []weft.Request
			for i := first; i < len(sizes); i += len(over) {
				a.dawdle()
				sends = append(sends, a.endpoints[l].StartSend(a.tag(uint32(i)), weft.Bytes(testbed.Pattern(sizes[i], i)), a.flags()))
			}
			a.must(l, weft.WaitAll(a.ctx, sends...))
		})
	}
	d.on(to, func(a *actor) {
		q, bufs := a.w.NewQueue(), make([]*buffer, len(sizes)+a.IntN(3))
		for i := range bufs {
			bufs[i] = a.buffer(sizes[i%len(sizes)])
		}
		seen := make([]atomic.Bool, len(bufs))
		var collected atomic.Int32
		var waiters sync.WaitGroup
		for range 1 + a.IntN(3) {
			out := make([]weft.Completion, 1+a.IntN(4))
			waiters.Go(func() {
				n, err := q.Poll(out), error(nil)
				for ; !errors.Is(err, weft.ErrClosed); n, err = q.Wait(a.ctx, out) {
					a.must(noLink, err)
					for _, c := range out[:n] {
						if c.Err != nil || c.Status.Tag != a.tag(uint32(c.Token)) || seen[c.Token].Swap(true) {
							a.Fatalf("completion %+v is wrong, or came before", c)
						}
						testbed.CheckPattern(a, bufs[c.Token].release(), int(c.Token))
					}
					if n > 0 && int(collected.Add(int32(n))) == len(sizes) {
						testbed.Check(a, q.Close())
					}
				}
			})
		}
		for _, i := range a.Perm(len(bufs)) {
			a.dawdle()
			match := weft.Match{Tag: a.tag(uint32(i)), From: pick(a.Rand, nil, a.endpoints[over[i%len(over)]])}
			q.Add(a.w.StartRecv(match, bufs[i].Buffer), uint64(i))
		}
		waiters.Wait()
		if int(collected.Load()) != len(sizes) {
			a.Fatalf("%d of %d completions came", collected.Load(), len(sizes))
		}
	})
})

// Many goroutines exchange short messages over one link, and so share its poller.
var _ = addOperation("crowd", 1, func(d *draft) {
	l, from, to := d.direction()
	for who := range uint32(2 + d.IntN(6)) {
		trips := 1 + d.IntN(10)
		for turn, node := range []int{from, to} {
			d.on(node, func(a *actor) {
				for i := range 2 * trips {
					if b := []byte{byte(i)}; i%2 == turn {
						a.dawdle()
						a.must(l, a.endpoints[l].Send(a.ctx, a.tag(who), b))
					} else if _, err := a.endpoints[l].Recv(a.ctx, a.tag(who), b); a.ok(l, err) && b[0] != byte(i) {
						a.Fatalf("message %d came in place of %d", b[0], i)
					}
				}
			})
		}
	}
})

// A sender outruns its credit, and perhaps rests until that has been recalled.
var _ = addOperation("flood", 1, func(d *draft) {
	l, from, to := d.direction()
	count, size, rest := 1+d.IntN(150), testbed.Spread(d.Rand, 4096), d.rest(5*time.Second)
	d.on(from, func(a *actor) {
		for range 2 {
			sends := make([]weft.Request, count)
			for i := range sends {
				sends[i] = a.endpoints[l].StartSend(a.tag(0), weft.Bytes(testbed.Pattern(size, i)), pick(a.Rand, 0, weft.More))
			}
			a.must(l, weft.WaitAll(a.ctx, sends...))
			time.Sleep(rest)
		}
	})
	d.on(to, func(a *actor) {
		for i := range 2 * count {
			if i%count == 0 || oneIn(a.Rand, 20) {
				time.Sleep(testbed.Spread(a.Rand, 5*time.Millisecond))
			}
			testbed.CheckPattern(a, a.receiveNext(l, size), i%count)
		}
	})
})

// A call's deadline ends it on both sides, and a late answer harms nothing.
var _ = addOperation("deadline", 1, func(d *draft) {
	l, from, to := d.direction()
	id, back, limit := uint16(d.id), d.size(), testbed.Spread(d.Rand, 3*time.Millisecond)+d.rest(20*time.Second)
	fails, lead := oneIn(d.Rand, 2), testbed.Spread(d.Rand, time.Millisecond)
	d.on(to, func(a *actor) {
		w, e, hung := a.w, a.endpoints[l], a.ctx
		w.Handle(id, func(m *weft.Message) {
			if len(m.Header) == 0 {
				_ = m.Reply(hung, testbed.Pattern(back, 1)) // The caller checks what comes of it.
				return
			}
			kept := m.Keep()
			var early <-chan time.Time
			if !fails {
				early = time.After(limit - lead) // The answer crosses the caller's cancellation.
			}
			go func() {
				select {
				case <-kept.Context().Done():
				case <-early:
				case <-time.After(limit + testbed.Patience/2):
					a.Errorf("a call's context outlives its caller")
				}
				if fails {
					kept.Fail(kept.Context().Err())
				} else if _, err := kept.StartReply(weft.Bytes(testbed.Pattern(back, 2))).Wait(context.Background()); err != nil && e.Err() == nil {
					a.Errorf("a late answer gave %v", err)
				}
			}()
		})
		a.afterRound(func() { w.Handle(id, nil) })
		a.say(l, nil)
		a.hear(l)
	})
	d.on(from, func(a *actor) {
		a.hear(l)
		ctx, cancel := context.WithTimeout(a.ctx, limit)
		defer cancel()
		if _, err := a.endpoints[l].Call(ctx, id, []byte("late"), nil, nil); !errors.Is(err, context.DeadlineExceeded) {
			a.must(l, err) // The two sides' timers race, so the answer may just come.
		}
		answer, err := a.endpoints[l].Call(a.ctx, id, nil, nil, nil)
		a.must(l, err)
		if len(answer) != back {
			a.Fatalf("an answer has %d bytes, want %d", len(answer), back)
		}
		testbed.CheckPattern(a, answer, 1)
		a.say(l, nil)
	})
})
