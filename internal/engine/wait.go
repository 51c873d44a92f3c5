package engine

import "context"

const (
	// A poller that leaves arms the set, which costs system calls on both sides,
	// only if it has not been back this often. If it has, it will be again, and
	// the watchdog's tick is enough. More is spent when others depend on polling.
	shortStreak = 2
	longStreak  = 16

	// A displaced poller is woken this often to poll again. Then it just sleeps.
	maxReliefs = 4
	// Waits that end without a rest would keep the processor from a waiter that
	// has yielded it. One in this many gives it back.
	fairTurns = 61
)

// observers are those who learn of an op's completion without polling.
type observers struct {
	asleep   bool
	wake     chan struct{} // holds one token; stays with the pooled op
	follower node[op]
	doneChan chan struct{}
	bells    []*bell
}

// await returns when o is done, having cancelled it if ctx ended first.
func (w *Worker) await(ctx context.Context, o *op) {
	o.waited = true
	w.giveUp(o, w.wait(ctx, o))
}

// giveUp cancels o if its wait ended with an error, and returns when it is done.
func (w *Worker) giveUp(o *op, err error) {
	if err != nil {
		w.glance() // an operation that has finished reports success
		w.cancel(o, err)
		_ = w.wait(context.Background(), o)
	}
}

// wait polls, and then sleeps, until o is done or ctx ends. The newest waiter
// takes the poller's role, since its reply is likely to come first.
func (w *Worker) wait(ctx context.Context, o *op) error {
	if o.done {
		return nil
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return w.waitOn(ctx, o, w.spin(ctx, o))
}

// waitOn is the rest of wait, after a spin.
func (w *Worker) waitOn(ctx context.Context, o *op, end spinEnd) error {
	for reliefs := 0; !o.done; reliefs++ {
		if err := ctx.Err(); err != nil {
			return err
		}
		w.sleep(ctx, o, end == displaced && reliefs < maxReliefs)
		if end = displaced; !o.done && w.poller == 0 && ctx.Err() == nil {
			end = w.spin(ctx, o)
		}
	}
	return nil
}

type spinEnd uint8

const (
	left      spinEnd = iota // done, cancelled, or tired with the set armed
	displaced                // another goroutine has the role
)

// spin polls with the poller's role. It holds the lock except while it rests.
func (w *Worker) spin(ctx context.Context, o *op) spinEnd {
	w.turn++
	turn := w.turn
	w.poller, w.awaited = turn, o
	if !w.corked.empty() {
		w.uncork()
	}
	if !w.ready.empty() {
		w.chores = true
	}
	if w.yielders > 0 && turn%fairTurns == 0 {
		w.roused = true // which makes this wait rest
	}
	if !w.chores {
		w.set.Expect()
	}
	b := backoff{burst: pollBurst, courteous: o.kind == opRead}
	for {
		// This is stepFor, without the call.
		w.halt = false
		worked := w.set.Spin(w.burstOf(&b))
		if w.chores {
			worked = w.service() || worked
		}
		if o.done || worked && ctx.Err() != nil {
			break
		}
		if w.spinOn(&b, worked) {
			continue
		}
		tired := w.rest(&b, worked)
		if w.poller != turn {
			return displaced
		}
		if o.done || w.stopped || ctx.Err() != nil {
			break
		}
		w.uncork()
		if tired && w.arm() {
			w.poller, w.awaited, w.streak = 0, nil, 0
			return left
		}
	}
	w.poller, w.awaited = 0, nil
	if (w.streak <= longStreak || !w.ticking || !w.followers.empty()) && o.kind != opLend {
		w.handOver()
	}
	return left
}

// handOver sees to progress after a poller has left.
func (w *Worker) handOver() {
	w.streak++
	switch {
	case w.relief != nil:
	case !w.followers.empty():
		w.relief = w.followers.tail.value
		w.rouse(w.relief)
	case w.dependents > 0 && w.streak <= longStreak:
		w.armOrHand()
		return
	case !w.ticking && w.streak <= shortStreak && w.arm():
		return
	}
	w.alert()
}

// sleep returns when o is done, ctx ends or, for a follower, the role is free.
func (w *Worker) sleep(ctx context.Context, o *op, follow bool) {
	if w.poller == 0 && !w.set.Armed() && follow {
		// The goroutine that took the role has left already.
		w.standDown()
		if o.done {
			return
		}
	}
	if o.wake == nil {
		o.wake = make(chan struct{}, 1)
	}
	o.asleep, o.observed = true, true
	w.dependents++
	if follow {
		w.followers.push(&o.follower, o)
	}
	w.unlock()
	woken := true
	if done := ctx.Done(); done == nil {
		<-o.wake
	} else {
		select {
		case <-o.wake:
		case <-done:
			woken = false
		}
	}
	w.lock()
	if o.asleep {
		w.rouse(o)
	}
	if !woken {
		<-o.wake
	}
	if w.relief == o {
		w.relief = nil
	}
}

func (w *Worker) rouse(o *op) {
	o.asleep, w.roused = false, true
	o.follower.remove()
	w.dependents--
	o.wake <- struct{}{}
}

// notify tells o's observers that it is done.
func (w *Worker) notify(o *op) {
	o.observed = false
	if o.asleep {
		w.rouse(o)
	}
	if o.doneChan != nil {
		close(o.doneChan)
		o.doneChan, w.roused = nil, true
		w.dependents--
	}
	for _, b := range o.bells {
		signal(b.c)
		w.roused = true
	}
	clear(o.bells)
	o.bells = o.bells[:0]
}
