package msg

// The short paths of sending: one frame, no record and no choice to make.

import (
	"context"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/flow"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// Send sends a tagged message. Its own code is the short path, for a small one.
func (e *Messages) Send(ctx context.Context, tag uint64, data []byte) error {
	if err := ctx.Err(); err != nil {
		return e.conn.Describe("send", err)
	}
	n := len(data)
	e.loop.Lock()
	if e.affordsNow(n) && e.conn.SendMessage(transport.Header{Op: wire.Tag, A: tag, B: uint64(n)}, data, 0) {
		e.spend(n)
		e.loop.UnlockOnly()
		return nil
	}
	if e.sendWithoutRecord(tag, layout.Bytes(data), 0) {
		e.loop.Unlock()
		return nil
	}
	_, err := e.loop.RunAndUnlock(ctx, &e.startSend(wire.Tag, tag, nil, layout.Bytes(data), 0).Op)
	return err
}

// StartSend is Send without waiting, and has the same short path.
func (e *Messages) StartSend(tag uint64, buf layout.Buffer, flags choose.Flags) progress.Request {
	if !e.loop.TryLock() {
		e.loop.Lock()
		return e.startSendAndUnlock(tag, buf, flags)
	}
	n := buf.Len()
	if !buf.Plain() || flags&choose.Sync != 0 || !e.affordsNow(n) {
		return e.startSendAndUnlock(tag, buf, flags)
	}
	if !e.conn.SendOrDefer(transport.Header{Op: wire.Tag, A: tag, B: uint64(n)}, buf.Run(), flags) {
		return e.startSendAndUnlock(tag, buf, flags)
	}
	e.spend(n)
	r := e.conn.Instant.Request(e.loop, tag, n)
	e.loop.UnlockOnly()
	return r
}

func (e *Messages) startSendAndUnlock(tag uint64, buf layout.Buffer, flags choose.Flags) (r progress.Request) {
	if e.sendWithoutRecord(tag, buf, flags) {
		r = e.conn.Instant.Request(e.loop, tag, buf.Len())
	} else {
		r = e.startSend(wire.Tag, tag, nil, buf, flags).Request()
	}
	e.loop.Unlock()
	return r
}

func (e *Messages) sendWithoutRecord(tag uint64, buf layout.Buffer, flags choose.Flags) bool {
	try := func() bool { return e.sendNow(tag, buf, flags) }
	return try() || flags&choose.Sync == 0 && e.sendSoon(buf, try)
}

// sendSoon is for a small message that the link has no room for. While the peer
// keeps reading, a moment's wait costs less than a place in the queue, behind
// which the messages of all other goroutines would have to queue too.
func (e *Messages) sendSoon(buf layout.Buffer, try func() bool) bool {
	l := e.conn
	if l.Usable() != nil || buf.Len() > l.Route.Unchosen || !l.Unfenced() || e.denied || e.stuckAt == l.Issued() || buf.Err() != nil {
		return false
	}
	if e.loop.RetryAside(try, l.Issued) {
		return true
	}
	e.stuckAt = l.Issued()
	return false
}

// oneRun returns the bytes of a message that can leave at once, in one frame.
func (e *Messages) oneRun(buf layout.Buffer, flags choose.Flags) ([]byte, bool) {
	l := e.conn
	if buf.Plain() && buf.Len() <= l.ShortSendLimit {
		return buf.Run(), flags&choose.Sync == 0
	}
	if l.ShortSendLimit < 0 || flags&choose.Sync != 0 || buf.Len() > max(l.ShortSendLimit, l.Route.Copied) || buf.Err() != nil || buf.Staged() {
		return nil, false
	}
	switch {
	case buf.Len() <= l.ShortSendLimit:
	case buf.Plain():
		return buf.Run(), e.isMedium(0, buf.Run())
	case e.crowded || buf.Class() == layout.Contiguous || l.Route.Caps.MaxGather > 0:
		return nil, false // Otherwise the pieces would be packed in any case.
	}
	if data, ok := buf.Contiguous(); ok {
		return data, true
	}
	var c layout.Cursor
	c.Reset(buf)
	data := e.path.PackAside(&c, 0, buf.Len())
	return data, c.Fault() == nil
}

// isMedium reports whether data that is not small can still leave at once, in one
// frame with its header. A record and a choice would take longer than its copy.
func (e *Messages) isMedium(header int, data []byte) bool {
	l := e.conn
	return len(data) > choose.SmallSend && l.ShortSendLimit >= 0 && header+len(data) <= l.Route.Copied && !e.crowded &&
		fault.Immune(data) && e.path.RegionOf(layout.Bytes(data)) == nil
}

func (e *Messages) sendNow(tag uint64, buf layout.Buffer, flags choose.Flags) bool {
	data, ok := e.oneRun(buf, flags)
	return ok && e.sendOnCredit(transport.Header{Op: wire.Tag, A: tag, B: uint64(len(data))}, nil, data, flags)
}

// sendOnCredit sends a message that may skip the queues, if the peer has room for it.
func (e *Messages) sendOnCredit(h transport.Header, header, data []byte, flags choose.Flags) bool {
	n := len(header) + len(data)
	if !e.hasCreditFor(n) || !e.conn.SendJoined(h, header, data, flags) {
		return false
	}
	e.spend(n)
	return true
}

func (e *Messages) affordsNow(n int) bool { return n <= e.conn.ShortSendLimit && e.hasCreditFor(n) }

func (e *Messages) spend(n int) { e.credit -= int64(n + flow.Overhead) }

// SendActive sends an active message, and has the short path of Send.
func (e *Messages) SendActive(ctx context.Context, id uint16, header, data []byte) error {
	if err := ctx.Err(); err != nil {
		return e.conn.Describe(nameActive, err)
	}
	e.loop.Lock()
	switch n := len(data); {
	case len(header) == 0 && e.affordsNow(n) && e.conn.SendMessage(transport.Header{Op: wire.Active, Aux: id, B: uint64(n)}, data, 0):
		e.spend(n)
		fallthrough
	case e.sendActiveNow(id, header, data, 0):
		e.loop.UnlockOnly()
		return nil
	}
	_, err := e.loop.RunAndUnlock(ctx, &e.startSend(wire.Active, uint64(id), header, layout.Bytes(data), 0).Op)
	return err
}

// StartActive is SendActive without waiting.
func (e *Messages) StartActive(id uint16, header []byte, buf layout.Buffer, flags choose.Flags) (r progress.Request) {
	e.loop.Lock()
	if buf.Plain() && flags&choose.Sync == 0 && e.sendActiveNow(id, header, buf.Run(), flags) {
		r = e.conn.Instant.Request(e.loop, uint64(id), buf.Len())
		e.loop.UnlockOnly()
		return r
	}
	r = e.startSend(wire.Active, uint64(id), header, buf, flags).Request()
	e.loop.Unlock()
	return r
}

func (e *Messages) sendActiveNow(id uint16, header, data []byte, flags choose.Flags) bool {
	h := transport.Header{Op: wire.Active, Aux: id, A: uint64(len(header)), B: uint64(len(data))}
	fits := len(data) <= e.conn.ShortSendLimit || e.isMedium(len(header), data)
	return fits && len(header) <= wire.MaxHeader && e.sendOnCredit(h, header, data, flags)
}
