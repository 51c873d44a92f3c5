package engine

import (
	"context"
	"fmt"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/credit"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// smallSend is the longest message that must not wait for its receive.
const smallSend = 4 << 10

// Send sends a tagged message.
func (e *Endpoint) Send(ctx context.Context, tag uint64, data []byte) error {
	if err := ctx.Err(); err != nil {
		return describe("send", e, err)
	}
	w := e.w
	w.lock()
	if e.sendNow(tag, data, 0) {
		w.set.Mu.Unlock()
		return nil
	}
	_, err := w.run(ctx, e.startSend(opSend, tag, nil, layout.Bytes(data), 0))
	return err
}

// StartSend is Send without waiting. Its own code is sendNow, without the call.
func (e *Endpoint) StartSend(tag uint64, buf layout.Buffer, flags choose.Flags) Request {
	if !e.w.set.Mu.TryLock() {
		e.w.lock()
		return e.startSendSlowly(tag, buf, flags)
	}
	n := buf.Len()
	if !buf.Plain() || flags&choose.Sync != 0 || !e.affordsNow(n) {
		return e.startSendSlowly(tag, buf, flags)
	}
	data := buf.Run()
	if cpu.RaceRelease(); !e.link.Send(transport.Header{Op: wire.Tag, A: tag, B: uint64(n)}, data) {
		return e.startSendSlowly(tag, layout.Bytes(data), flags)
	}
	if e.sentNow(n, n); e.batches {
		e.release(flags)
	}
	r := e.instantRequest(tag, n)
	e.w.set.Mu.Unlock()
	return r
}

// startSendSlowly unlocks.
func (e *Endpoint) startSendSlowly(tag uint64, buf layout.Buffer, flags choose.Flags) (r Request) {
	if e.sendPackedNow(tag, buf, flags) {
		r = e.instantRequest(tag, buf.Len())
	} else {
		r = e.startSend(opSend, tag, nil, buf, flags).request()
	}
	e.w.unlock()
	return r
}

// sendNow is the short path: one frame, no op and no choice to make.
func (e *Endpoint) sendNow(tag uint64, data []byte, flags choose.Flags) bool {
	n := len(data)
	if cpu.RaceRelease(); !e.affordsNow(n) || !e.link.Send(transport.Header{Op: wire.Tag, A: tag, B: uint64(n)}, data) {
		return false
	}
	if e.sentNow(n, n); e.batches {
		e.release(flags)
	}
	return true
}

func (e *Endpoint) affordsNow(n int) bool {
	return n <= e.quick && int64(n+credit.Overhead) <= e.credit
}

// sentNow accounts for a frame of n bytes, of which size are the message's data.
func (e *Endpoint) sentNow(n, size int) {
	e.credit -= int64(n + credit.Overhead)
	e.issued++
	e.route.countQuick(size)
}

// SendActive sends an active message.
func (e *Endpoint) SendActive(ctx context.Context, id uint16, header, data []byte) error {
	if err := ctx.Err(); err != nil {
		return describe(opNames[opActive], e, err)
	}
	w := e.w
	w.lock()
	if e.sendActiveNow(id, header, data, 0) {
		w.set.Mu.Unlock()
		return nil
	}
	_, err := w.run(ctx, e.startSend(opActive, uint64(id), header, layout.Bytes(data), 0))
	return err
}

// StartActive is SendActive without waiting.
func (e *Endpoint) StartActive(id uint16, header []byte, buf layout.Buffer, flags choose.Flags) (r Request) {
	e.w.lock()
	if data, ok := buf.Contiguous(); ok && flags&choose.Sync == 0 && e.sendActiveNow(id, header, data, flags) {
		r = e.instantRequest(uint64(id), len(data))
	} else {
		r = e.startSend(opActive, uint64(id), header, buf, flags).request()
	}
	e.w.unlock()
	return r
}

func (e *Endpoint) sendActiveNow(id uint16, header, data []byte, flags choose.Flags) bool {
	n := len(header) + len(data)
	if len(data) > e.quick || len(header) > wire.MaxHeader || int64(n+credit.Overhead) > e.credit {
		return false
	}
	h := transport.Header{Op: wire.Active, Aux: id, A: uint64(len(header)), B: uint64(len(data))}
	if len(header) == 0 {
		if cpu.RaceRelease(); !e.link.Send(h, data) {
			return false
		}
	} else {
		room := e.reserve(n)
		if room == nil {
			return false
		}
		copy(room[copy(room, header):], data)
		e.link.Commit(h)
	}
	if e.sentNow(n, len(data)); e.batches {
		e.release(flags)
	}
	return true
}

func (e *Endpoint) startSend(kind opKind, tag uint64, header []byte, buf layout.Buffer, flags choose.Flags) *op {
	w := e.w
	if cost := int64(len(header) + buf.Len() + credit.Overhead); cost > e.credit && e.expectsCredit(buf.Len()) {
		w.glance()
	}
	o := e.begin(kind, buf, flags)
	o.tag = tag
	switch {
	case o.done:
	case len(header) > wire.MaxHeader:
		w.finish(o, fmt.Errorf("a header of %d bytes is longer than the limit of %d", len(header), wire.MaxHeader))
	case e.choose(o, flags):
		o.staging = w.buffers.Get(len(header))
		copy(o.staging, header)
		o.end = o.size
		e.submit(o)
	}
	return o
}

// stepSend moves the oldest unsent message on.
func (e *Endpoint) stepSend(o *op) int {
	if !o.protocol.eager() {
		return e.stepOffer(o)
	}
	if !o.started {
		switch e.afford(o) {
		case askedForCredit:
			return blocked
		case mustOffer:
			e.choose(o, o.flags|choose.Sync) // those protocols need no credit
			return 0
		}
	}
	return e.stepEager(o)
}

// sent ends a send that has succeeded.
func (e *Endpoint) sent(o *op) {
	e.route.counts.messagesSent++
	e.route.counts.bytesSent += uint64(o.size)
	e.w.finish(o, nil)
}

// withdraw takes back a send that is being cancelled.
func (e *Endpoint) withdraw(o *op) {
	switch {
	case !o.started:
	case o.protocol.eager():
		e.post(transport.Header{Op: wire.Abandon}, nil)
	default:
		e.withdrawOffer(o)
	}
}
