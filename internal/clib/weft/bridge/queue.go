//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"
	"unsafe" // for C's array of statuses

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// The tokens of a queue's completions are the handles of requests and of messages.
type queue struct {
	inner  *progress.Queue
	serves atomic.Bool // it has had a handler, so its waiters poll all of the worker's links
}

//export weft_go_new_queue
func weft_go_new_queue(f *C.struct_failure, worker C.uint64_t, id *C.uint64_t) C.int {
	w, err := workers.get(uint64(worker))
	if err == nil {
		*id = C.uint64_t(queues.add(w.value, &entry[queue]{value: queue{inner: innerQueue(w.value.NewQueue())}}))
	}
	return report(f, err)
}

//export weft_go_queue_fd
func weft_go_queue_fd(f *C.struct_failure, id C.uint64_t, out *C.int) C.int {
	return report(f, with(queues.get, uint64(id), func(q *queue) error {
		fd, err := q.inner.Descriptor()
		*out = C.int(fd)
		return err
	}))
}

//export weft_go_handle
func weft_go_handle(f *C.struct_failure, worker C.uint64_t, id C.uint16_t, queueID, token C.uint64_t) C.int {
	found, err := workers.get(uint64(worker))
	if err != nil {
		return report(f, err)
	}
	w := found.value
	w.handling.Lock()
	defer w.handling.Unlock()
	if queueID == 0 {
		delete(w.handlers, uint16(id))
		w.Handle(uint16(id), nil)
		return C.WEFT_OK
	}
	q, err := queues.getOf(w, uint64(queueID))
	if err == nil {
		q.value.serves.Store(true)
		q.value.inner.RunHandlers()
		w.handlers[uint16(id)] = q
		w.HandleInline(uint16(id), func(m *weft.Message) { arrive(q, uint64(token), m) })
	}
	return report(f, err)
}

// arrive leaves the message unread, so that it goes on counting against its sender's credit.
func arrive(q *entry[queue], token uint64, m *weft.Message) {
	kept := &entry[message]{value: message{Message: *m.Keep(), call: isCall(m), near: q.worker.endpoint(m.From), token: token}}
	kept.value.queue.Store(q)
	id := messages.add(q.worker, kept)
	if queues.find(q.id) != nil {
		q.value.inner.Post(progress.Completion{Token: id})
		return
	}
	// Whoever is closing the queue may have missed it.
	if _, err := messages.take(id); err == nil {
		_ = kept.value.close()
	}
}

// batch is the most completions that are taken in one step.
const batch = 32

//export weft_go_take
func weft_go_take(f *C.struct_failure, id C.uint64_t, first *C.weft_status, room C.size_t, count *C.size_t, length C.int64_t, sleeps C.bool) C.int {
	q, err := queues.get(uint64(id))
	if err != nil {
		return report(f, err)
	}
	out, err := sliceAt[C.weft_status]((*unsafe.Pointer)(unsafe.Pointer(&first)), room, "array of statuses")
	if err != nil || room == 0 {
		return report(f, cmp.Or(err, invalid("there is no room for a status")))
	}
	inner := q.value.inner
	if q.value.serves.Load() {
		_, _ = inner.Descriptor() // If this fails, the links are still served, though later.
	}
	var taken [batch]progress.Completion
	put := func(i int, c *progress.Completion) { taken[i] = *c }
	var n int
	if length <= 0 {
		if n = inner.Poll(min(batch, len(out)), put); n == 0 && sleeps {
			err = errNothing
		}
	} else {
		l := newLimit(time.Duration(length), bool(sleeps))
		n, err = inner.Wait(l, min(batch, len(out)), put)
		if l.free(); !bool(sleeps) && errors.Is(err, context.DeadlineExceeded) {
			err = nil
		}
	}
	stored := 0
	for n > 0 {
		for i := range taken[:n] {
			if complete(q.worker, &taken[i], &out[stored]) {
				stored++
			}
		}
		if n < batch || stored == len(out) {
			break
		}
		n = inner.Take(min(batch, len(out)-stored), put)
	}
	if *count = C.size_t(stored); stored == 0 && err == nil && sleeps {
		err = queues.missing(q.id) // What it had was dropped by a close.
	}
	return report(f, err)
}

var errNothing = progress.Describe("wait", nil, context.DeadlineExceeded)

// complete fills a status, unless the queue has just been closed.
func complete(w *worker, c *progress.Completion, out *C.weft_status) bool {
	wipe(out)
	if m := messages.find(c.Token); m != nil {
		if m.value.queue.Swap(nil) == nil {
			return false
		}
		(&outcome{Status: m.value.Status}).store(w, m.value.near, out)
		(*claimed)(m).describe(out)
		out.token = C.uint64_t(m.value.token)
		return true
	}
	e, err := requests.take(c.Token)
	if err != nil {
		return false
	}
	r := &e.value
	if r.done == nil {
		r.ended(c.Status, c.Err)
	}
	out.token, out.request.id = C.uint64_t(r.token), C.uint64_t(e.id)
	if r.store(w, r.near, out); r.err != nil {
		out.error = C.CString(explain(r.err))
	}
	return true
}

func closeQueue(id uint64) error {
	q, err := queues.take(id)
	if err != nil {
		return err
	}
	w := q.worker
	w.handling.Lock()
	for id, to := range w.handlers {
		if to == q {
			delete(w.handlers, id)
			w.Handle(id, nil)
		}
	}
	w.handling.Unlock()
	err = q.value.inner.Close()
	// The sender of a message that was claimed would wait for good if nobody read or discarded it.
	var last progress.Completion
	for q.value.inner.Take(1, func(_ int, c *progress.Completion) { last = *c }) > 0 {
		if r, missing := requests.take(last.Token); missing == nil {
			r.value.forget()
			if r.value.done == nil && last.Err == nil {
				if m, ok := r.value.product.(*claimed); ok {
					m.value.Discard()
				}
			}
		}
	}
	for _, r := range requests.takeAll(w, func(r *request) bool { return r.queue == q }) {
		r.value.forget()
	}
	for _, m := range messages.takeAll(w, func(m *message) bool { return m.queue.CompareAndSwap(q, nil) }) {
		_ = m.value.close()
	}
	return err
}
