//go:build cgo && linux

package bridge

// #include "bridge.h"
import "C"

import (
	"bytes"
	"cmp"
	"context"
	"time"

	"github.com/weft-hpc/weft"
	"github.com/weft-hpc/weft/internal/connect/wireup"
)

// The flags of weft.h are package weft's.
var _ = [1]int{}[(weft.Sync^C.WEFT_SYNC)|(weft.More^C.WEFT_MORE)|(weft.FreeSoon^C.WEFT_FREE_SOON)]

const knownFlags = C.WEFT_SYNC | C.WEFT_MORE | C.WEFT_FREE_SOON | C.WEFT_START

//export weft_go_operate
func weft_go_operate(operation *C.struct_operation) C.int {
	c := call{args: operation}
	if unknown := c.args.options.flags &^ knownFlags; unknown != 0 {
		return c.refuse(invalid("%#x is not a flag", unknown))
	}
	switch c.args.verb {
	case C.verb_send, C.verb_recv, C.verb_send_active, C.verb_call, C.verb_call_message, C.verb_flush, C.verb_open, C.verb_watch:
		return c.onEndpoint()
	case C.verb_read, C.verb_reply:
		return c.onMessage()
	case C.verb_put, C.verb_get, C.verb_put_spans, C.verb_get_spans, C.verb_atomic:
		return c.onRemote()
	case C.verb_accept:
		return c.accept()
	case C.verb_dial, C.verb_peer:
		return c.dial()
	}
	return c.match()
}

// begin notes the worker, and checks the queue and the buffer against it.
func (c *call) begin(w *worker) (b weft.Buffer, err error) {
	if c.worker = w; c.args.options.queue.id != 0 {
		if c.queue, err = queues.getOf(w, uint64(c.args.options.queue.id)); err != nil {
			return b, err
		}
	}
	return w.buffer(&c.args.buffer)
}

// plain reports whether the engine's blocking calls, which are the fastest, can serve this one.
func (c *call) plain() bool {
	return c.args.options.flags == 0 && c.args.options.queue.id == 0 && c.args.options.timeout == 0 && c.args.buffer.region.id == 0
}

func (c *call) header() ([]byte, error) {
	return sliceAt[byte](&c.args.details.bytes, c.args.details.len, "header")
}

func (c *call) onEndpoint() C.int {
	near, e, err := getEndpoint(uint64(c.args.handle))
	if err != nil {
		return c.refuse(err)
	}
	c.near, c.worker = near, near.worker
	tag := weft.Tag(c.args.number)
	if c.args.verb <= C.verb_recv && c.plain() {
		data, err := sliceAt[byte](&c.args.buffer.data, c.args.buffer.len, "buffer")
		st := weft.Status{Tag: tag, Len: len(data)}
		if err == nil && c.args.verb == C.verb_send {
			err = e.Send(context.Background(), tag, data)
		} else if err == nil {
			st, err = c.worker.Recv(context.Background(), weft.Match{Tag: tag, From: e}, data)
		}
		return c.end(outcome{Status: st, err: err})
	}
	b, err := c.begin(near.worker)
	if err != nil {
		return c.refuse(err)
	}
	switch c.args.verb {
	case C.verb_send:
		return c.await(e.StartSend(tag, b, c.flags()), nil)
	case C.verb_recv:
		return c.await(c.worker.StartRecv(weft.Match{Tag: tag, From: e}, b), nil)
	case C.verb_flush:
		return c.runSoon(func(ctx context.Context) (product, error) { return nil, e.Flush(ctx) })
	case C.verb_open:
		return c.open(e)
	case C.verb_watch:
		return c.run(func(ctx context.Context) (product, error) {
			select {
			case <-e.Done():
			case <-ctx.Done():
			}
			return nil, cmp.Or(e.Err(), ctx.Err())
		})
	}
	return c.active(e, b)
}

func (c *call) active(e *weft.Endpoint, data weft.Buffer) C.int {
	header, err := c.header()
	if err != nil {
		return c.refuse(err)
	}
	id := uint16(c.args.number)
	switch c.args.verb {
	case C.verb_send_active:
		return c.await(e.StartActive(id, header, data, c.flags()), nil)
	case C.verb_call:
		answer, err := c.worker.buffer(&c.args.details.answer)
		if err != nil {
			return c.refuse(err)
		}
		return c.await(startCall(e, c.deadline(), id, header, data, answer, c.flags()), nil)
	}
	m := newClaimed()
	return c.await(startCallMessage(e, c.deadline(), id, header, data, &m.value.Message), m)
}

// deadline is what the server learns of the timeout, or zero.
func (c *call) deadline() time.Time {
	if c.timeout() == 0 || c.timeout() == forever {
		return time.Time{}
	}
	return time.Now().Add(c.timeout())
}

func (c *call) open(e *weft.Endpoint) C.int {
	key, err := sliceAt[byte](&c.args.details.bytes, c.args.details.len, "key")
	if err != nil {
		return c.refuse(err)
	}
	key = bytes.Clone(key)
	near := c.near
	return c.run(func(ctx context.Context) (product, error) {
		r, err := e.Open(ctx, key)
		return remote{r, near}, err
	})
}

func (c *call) match() C.int {
	w, err := workers.get(uint64(c.args.handle))
	if err != nil {
		return c.refuse(err)
	}
	b, err := c.begin(w.value)
	m := weft.Match{Tag: weft.Tag(c.args.details.match.tag), Ignore: weft.Mask(c.args.details.match.ignore)}
	if from := uint64(c.args.details.match.from.id); from != 0 && err == nil {
		if c.near, m.From, err = getEndpoint(from); err == nil && c.near.worker != c.worker {
			err = invalid("the endpoint belongs to another worker")
		}
	}
	if err != nil {
		return c.refuse(err)
	}
	if c.args.verb == C.verb_recv_match {
		return c.await(c.worker.StartRecv(m, b), nil)
	}
	claimed := newClaimed()
	return c.await(startClaim(c.worker.Worker, m, &claimed.value.Message), claimed)
}

func (c *call) accept() C.int {
	l, err := listeners.get(uint64(c.args.handle))
	if err == nil {
		_, err = c.begin(l.worker)
	}
	if err != nil {
		return c.refuse(err)
	}
	return c.run(func(ctx context.Context) (product, error) {
		e, err := l.value.Accept(ctx)
		return connected{e, true}, err
	})
}

func (c *call) dial() C.int {
	w, err := workers.get(uint64(c.args.handle))
	if err == nil {
		_, err = c.begin(w.value)
	}
	if err == nil && c.args.details.bytes == nil {
		err = invalid("the address is NULL")
	}
	var secret []byte
	if s := c.args.details.secret; s != nil && err == nil {
		if secret, err = sliceAt[byte](&s.data, s.len, "secret"); secret == nil && err == nil {
			err = invalid("the secret is empty; pass NULL to dial with the worker's")
		}
	}
	if err != nil {
		return c.refuse(err)
	}
	address := C.GoString((*C.char)(c.args.details.bytes))
	if c.args.verb == C.verb_peer {
		return c.runSoon(func(ctx context.Context) (product, error) {
			e, err := w.value.Peer(ctx, address)
			return connected{e, false}, err
		})
	}
	secret = bytes.Clone(secret)
	return c.run(func(ctx context.Context) (product, error) {
		if secret != nil {
			ctx = wireup.WithSecret(ctx, secret)
		}
		e, err := w.value.Dial(ctx, address)
		return connected{e, true}, err
	})
}
