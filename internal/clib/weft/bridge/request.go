//go:build cgo && linux

package bridge

// How an operation ends: at once, in weft_wait, or through a queue.

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A product is what an operation makes if it succeeds. It gets its handle only when the program hears of it.
type product interface {
	deliver(w *worker, st weft.Status, out *C.weft_status)
}

// An outcome is how an operation has ended.
type outcome struct {
	weft.Status
	err     error
	product product // may be nil
}

// store fills a status that is zero. The peer is likely to be near, which may be nil.
func (o *outcome) store(w *worker, near *entry[endpoint], out *C.weft_status) {
	out.tag, out.len = C.uint64_t(o.Tag), C.size_t(o.Len)
	if near != nil && (o.From == nil || o.From == near.value.get()) {
		out.endpoint.id = C.uint64_t(near.id)
	} else if o.From != nil {
		out.endpoint.id = C.uint64_t(w.endpoint(o.From).id)
	}
	if o.err != nil {
		out.code, out.system_error = classify(o.err)
		out.not_run = C.bool(errors.Is(o.err, weft.ErrNotRun))
	} else if o.product != nil {
		o.product.deliver(w, o.Status, out)
	}
}

// A request is an operation that was still pending when its function returned.
type request struct {
	outcome
	near  *entry[endpoint]
	queue *entry[queue] // may be nil
	token uint64
	busy  atomic.Bool // a thread is in weft_wait for it

	// Most are the engine's.
	inner   weft.Request
	timer   *time.Timer
	expired atomic.Bool

	// The others run on a goroutine, which closes done once it has set the outcome.
	stop context.CancelFunc
	done chan struct{}
}

func (r *request) cancel() {
	if r.stop != nil {
		r.stop()
	} else {
		r.inner.Cancel()
	}
}

// forget lets go of a request whose queue or worker has closed.
func (r *request) forget() {
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.stop != nil {
		r.stop()
	}
}

// ended notes the end of a request of the engine's.
func (r *request) ended(st progress.Status, err error) {
	if r.timer != nil {
		r.timer.Stop()
	}
	if r.expired.Load() && errors.Is(err, context.Canceled) {
		err = timedOut{err}
	}
	r.Status, r.err = publicStatus(st), err
}

// timedOut is the error of a request that its timer has cancelled.
type timedOut struct{ error }

func (e timedOut) Error() string {
	return strings.Replace(e.error.Error(), context.Canceled.Error(), context.DeadlineExceeded.Error(), 1)
}

func (e timedOut) Unwrap() []error { return []error{context.DeadlineExceeded, e.error} }

// A call is one call of an operation's function.
type call struct {
	args   *C.struct_operation
	worker *worker
	near   *entry[endpoint]
	queue  *entry[queue]
}

func (c *call) timeout() time.Duration { return time.Duration(c.args.options.timeout) }

func (c *call) starts() bool { return c.args.options.flags&C.WEFT_START != 0 }

func (c *call) blocks() bool { return !c.starts() && c.args.options.queue.id == 0 }

func (c *call) flags() weft.Flag {
	return weft.Flag(c.args.options.flags) & (weft.Sync | weft.More | weft.FreeSoon)
}

// end reports an outcome through the function's own result.
func (c *call) end(o outcome) C.int {
	if c.args.status != nil {
		wipe(c.args.status)
		c.args.status.token = c.args.options.token
		o.store(c.worker, c.near, c.args.status)
	}
	return report(c.args.failure, o.err)
}

func (c *call) refuse(err error) C.int { return c.end(outcome{err: err}) }

// pend gives a new request its handle.
func (c *call) pend(r *entry[request]) C.int {
	r.value.near, r.value.queue, r.value.token = c.near, c.queue, uint64(c.args.options.token)
	requests.add(c.worker, r)
	if c.args.status != nil {
		wipe(c.args.status)
		c.args.status.code, c.args.status.token, c.args.status.request.id = C.WEFT_PENDING, c.args.options.token, C.uint64_t(r.id)
	}
	return C.WEFT_PENDING
}

// await waits for as long as the options say.
func (c *call) await(inner weft.Request, p product) C.int {
	timeout := c.timeout()
	switch {
	case c.blocks() && timeout == 0:
		st, err := inner.Wait(context.Background())
		return c.end(outcome{st, err, p})
	case c.blocks():
		l := newLimit(timeout, true)
		st, err := inner.Wait(l)
		l.free()
		return c.end(outcome{st, err, p})
	case c.starts():
		if st, ended, err := c.poll(innerRequest(&inner)); ended {
			return c.end(outcome{publicStatus(st), err, p})
		}
	}
	r := &entry[request]{value: request{inner: inner, outcome: outcome{product: p}}}
	if timeout != 0 {
		r.value.timer = time.AfterFunc(timeout, func() {
			r.value.expired.Store(true)
			r.value.inner.Cancel()
		})
	}
	code := c.pend(r)
	if c.queue != nil {
		c.queue.value.inner.Add(*innerRequest(&inner), r.id)
	}
	return code
}

// poll waits for as long as the options allow without sleeping.
func (c *call) poll(r *progress.Request) (st progress.Status, ended bool, err error) {
	length := time.Duration(c.args.options.poll)
	// A send has usually ended by now, and then a limit would be much of its cost.
	if length <= 0 || c.args.verb == C.verb_send {
		if st, ended, err = r.Await(expired); ended || length <= 0 {
			return st, ended, err
		}
	}
	l := newLimit(length, false)
	st, ended, err = r.Await(l)
	l.free()
	return st, ended, err
}

// run is await for what the engine offers only as a blocking call.
func (c *call) run(work func(context.Context) (product, error)) C.int {
	if c.blocks() && c.timeout() == 0 {
		return c.runHere(work)
	}
	ctx, stop := within(c.timeout())
	if c.blocks() {
		defer stop()
		p, err := work(ctx)
		return c.end(outcome{err: err, product: p})
	}
	r := &entry[request]{value: request{stop: stop, done: make(chan struct{})}}
	code := c.pend(r)
	go func() {
		defer stop()
		r.value.product, r.value.err = work(ctx)
		close(r.value.done)
		if q := r.value.queue; q != nil {
			q.value.inner.Post(progress.Completion{Token: r.id})
		}
	}()
	return code
}

// runHere is run for work that nothing will cancel.
func (c *call) runHere(work func(context.Context) (product, error)) C.int {
	p, err := work(context.Background())
	return c.end(outcome{err: err, product: p})
}

// runSoon is run for work that is quick as a rule, and can be given up and repeated.
func (c *call) runSoon(work func(context.Context) (product, error)) C.int {
	if c.starts() && c.args.options.poll > 0 {
		l := newLimit(time.Duration(c.args.options.poll), false)
		p, err := work(l)
		if l.free(); !errors.Is(err, context.DeadlineExceeded) {
			return c.end(outcome{err: err, product: p})
		}
	}
	return c.run(work)
}

//export weft_go_wait
func weft_go_wait(f *C.struct_failure, id C.uint64_t, timeout C.int64_t, out *C.weft_status) C.int {
	wipe(out)
	e, err := requests.get(uint64(id))
	if err != nil {
		return report(f, err)
	}
	r := &e.value
	if r.queue != nil || r.busy.Swap(true) {
		return report(f, invalid("the request has a queue, or another thread is waiting for it"))
	}
	if out.token = C.uint64_t(r.token); !r.wait(time.Duration(timeout)) {
		r.busy.Store(false)
		out.request.id = id
		return C.WEFT_PENDING
	}
	requests.drop(e.id)
	r.store(e.worker, r.near, out)
	return report(f, r.err)
}

func (r *request) wait(timeout time.Duration) (ended bool) {
	l := newLimit(timeout, true)
	defer l.free()
	if r.done == nil {
		if timeout <= 0 && !r.inner.Ready() {
			return false
		}
		st, ended, err := innerRequest(&r.inner).Await(l)
		if ended {
			r.ended(st, err)
		}
		return ended
	}
	select {
	case <-r.done:
		return true
	default:
	}
	select {
	case <-r.done:
		return true
	case <-l.Done():
		return false
	}
}
