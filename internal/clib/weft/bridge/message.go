//go:build cgo && linux

package bridge

// #include <stdlib.h>
// #include "bridge.h"
import "C"

import (
	"errors"
	"sync/atomic"
	"time"
	"unsafe" // for C's copy of a header

	"github.com/weft-hpc/weft"
)

var errUnanswered = errors.New("the handler returned without an answer")

type message struct {
	weft.Message
	header         unsafe.Pointer // a copy in C's memory, from when the program hears of the message
	near           *entry[endpoint]
	read, answered atomic.Bool
	call           bool

	// These are set for a message that has arrived for a handler. The queue is nil once it has been taken.
	queue atomic.Pointer[entry[queue]]
	token uint64
}

// claimed is the product of a claim, and of a call whose answer comes unread.
type claimed entry[message]

func newClaimed() *claimed { return new(claimed) }

func (c *claimed) deliver(w *worker, st weft.Status, out *C.weft_status) {
	m := &c.value
	m.Status, m.Header, m.near = st, answerHeader(&m.Message), endpoints.find(uint64(out.endpoint.id))
	messages.add(w, (*entry[message])(c))
	c.describe(out)
}

func (c *claimed) describe(out *C.weft_status) {
	m := &c.value
	out.message.id, out.is_call = C.uint64_t(c.id), C.bool(m.call)
	if len(m.Header) > 0 {
		out.header, out.header_len = C.CBytes(m.Header), C.size_t(len(m.Header))
		atomic.StorePointer(&m.header, out.header)
	}
}

func (m *message) close() error {
	if m.call && !m.answered.Load() {
		m.Fail(errUnanswered)
	}
	if !m.read.Load() {
		m.Discard()
	}
	m.freeHeader()
	return nil
}

func (m *message) freeHeader() {
	if header := atomic.SwapPointer(&m.header, nil); header != nil {
		C.free(header)
	}
}

func (c *call) onMessage() C.int {
	e, err := messages.get(uint64(c.args.handle))
	if err != nil {
		return c.refuse(err)
	}
	m := &e.value
	c.near = m.near
	b, err := c.begin(e.worker)
	if err != nil {
		return c.refuse(err)
	}
	// Spans that are out of bounds leave the message as it was.
	used := c.args.buffer.region.id == 0
	if c.args.verb == C.verb_read {
		m.read.Store(used)
		return c.await(m.StartRecv(b), nil)
	}
	header, err := c.header()
	if err != nil {
		return c.refuse(err)
	}
	m.answered.Store(used && header == nil)
	return c.await(m.StartReplyHeader(header, b, c.flags()), nil)
}

//export weft_go_fail
func weft_go_fail(f *C.struct_failure, id C.uint64_t, reason *C.char) C.int {
	m, err := messages.get(uint64(id))
	if err == nil {
		m.value.Fail(errors.New(C.GoString(reason)))
	}
	return report(f, err)
}

//export weft_go_time_left
func weft_go_time_left(f *C.struct_failure, id C.uint64_t, left *C.int64_t) C.int {
	m, err := messages.get(uint64(id))
	if err != nil {
		return report(f, err)
	}
	ctx := m.value.Context()
	switch deadline, ok := ctx.Deadline(); {
	case ctx.Err() != nil:
		*left = 0
	case ok:
		*left = C.int64_t(max(0, time.Until(deadline)))
	default:
		*left = C.int64_t(forever)
	}
	return C.WEFT_OK
}
