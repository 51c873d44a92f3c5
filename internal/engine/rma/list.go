package rma

// Puts and gets of lists. Each is one access, which checks its list before it takes the lock.

import (
	"fmt"
	"sync"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// maxShares keeps an owner busy while this side makes a copy of its own.
const maxShares = 3

// A Notice is an active message that follows a list which has taken effect.
type Notice struct {
	ID     uint16
	Header []byte
}

// A Notifier sends notices, as msg.Messages does.
type Notifier interface {
	Notify(id uint16, header []byte, done func(error)) progress.Owner
}

// selections keeps the memory of lists, which can be large, for only as long as it is in demand.
var selections = sync.Pool{New: func() any { return new(layout.Selection) }}

func freeSelection(s *layout.Selection) {
	if s != nil {
		s.Memory, s.Outer, s.GPU = nil, nil, nil
		selections.Put(s)
	}
}

// lists is what an endpoint knows of those that it has started.
type lists struct {
	lastList           uint64
	windowGets, shares int // unanswered
}

// spread is an access's list and its notice.
type spread struct {
	far     *layout.Selection // nil unless the other side has several runs
	name    uint64            // by which the owner reports a fault in far
	parts   list.List[*part]
	awaited *part // the one whose data the transfer expects

	notifies  bool
	notice    Notice
	notifying progress.Owner
	notified  func(error) // the access's complete, bound once
}

// StartSpans starts a put to those spans of the region, or a get from them. It
// ends once that has taken effect and any notice has been sent.
func (r *Remote) StartSpans(put bool, spans []layout.Span, buf layout.Buffer, then *Notice) progress.Request {
	far := selections.Get().(*layout.Selection)
	err, off, flags := checkList(&far.List, spans, r.info.Size, buf, then), 0, choose.Flags(0)
	switch {
	case err == nil && !put && buf.InFile():
		far.Cut(conn.Turn) // so that it can be asked for bit by bit
	case err == nil && far.Count() > 1:
	default:
		if err == nil && far.Count() == 1 {
			off = far.Runs()[0].Off
		}
		freeSelection(far)
		far = nil
	}
	if put {
		flags = choose.Sync
	}
	e := r.e
	e.loop.Lock()
	defer e.loop.Unlock()
	a := e.newAccess(put)
	e.lastList++
	a.far, a.name = far, e.lastList|1<<63
	if a.notifies = then != nil && err == nil; a.notifies {
		a.notice = Notice{then.ID, append(a.notice.Header[:0], then.Header...)}
	}
	a.start(r, off, buf, flags, err)
	return a.Request()
}

func checkList(far *layout.List, spans []layout.Span, size int, buf layout.Buffer, then *Notice) error {
	if err := far.Set(spans, size); err != nil {
		return err
	}
	switch err := buf.Err(); {
	case err != nil:
		return err
	case far.Len() != buf.Len():
		return fmt.Errorf("the spans have %d bytes in all, and the buffer has %d", far.Len(), buf.Len())
	case then != nil && len(then.Header) > wire.MaxHeader:
		return fmt.Errorf("a notice's header of %d bytes is longer than the limit of %d", len(then.Header), wire.MaxHeader)
	}
	return nil
}

// notify sends the notice of an access that has succeeded, and then completes it.
func (a *access) notify() {
	if a.notified == nil {
		a.notified = func(err error) {
			a.notifying = nil
			a.complete(err)
		}
	}
	a.inRegion.Remove()
	a.notifying = a.e.notifier.Notify(a.notice.ID, a.notice.Header, a.notified)
}

// A part is a query about some of an access: a window of a get, or a share of its copies.
type part struct {
	e       *OneSided
	of      *access // nil once that has ended
	id      uint64
	isShare bool
	start   int // the offset in the buffer that the window's data counts from
	owed    move.Span
	node    list.Node[*part]
}

// askPart returns nil if the query must wait.
func (a *access) askPart(h transport.Header, payload []byte) *part {
	e := a.e
	h.A, h.B = e.queries.Next(), a.remote.info.Region
	if e.queries.Len() >= wire.MaxQuestions || !e.conn.Send(h, payload) {
		return nil
	}
	p := e.shard.parts.Get()
	*p = part{e: e, of: a, id: e.queries.Add(p)}
	a.parts.Push(&p.node, p)
	return p
}

// askWindow asks for the next spans of a get.
func (a *access) askWindow() int {
	e, t, env := a.e, a.transfer, a.e.conn.Env
	if e.windowGets == wire.MaxWindowGets || !t.MayAsk() {
		return conn.Blocked
	}
	spans, window := t.Window(env.Scratch())
	p := a.askPart(transport.Header{Op: wire.GetSpans, Aux: t.Destination()}, spans)
	if p == nil {
		return conn.Blocked
	}
	e.windowGets++
	if p.start, p.owed = window.Off, window; t.Asked(window) {
		a.work.Leave()
		e.conn.Counts.Chose(choose.GetServed)
	} else {
		a.work.Advanced(window.End, window.Len())
	}
	const encodingCost = 16 // of a byte, in a budget
	return encodingCost * len(spans)
}

// CanShare implements [move.Helper].
func (a *access) CanShare() bool { return a.e.shares < maxShares }

// Share implements [move.Helper].
func (a *access) Share(payload []byte) bool {
	h := transport.Header{Op: wire.CopySpans}
	if !a.writes {
		h.Aux = wire.CopyOut
	}
	p := a.askPart(h, payload)
	if p != nil {
		p.isShare = true
		a.e.shares++
	}
	return p != nil
}

// await has the transfer expect the window's data, and returns it. It returns nil if that is not wanted.
func (p *part) await() *move.Transfer {
	a := p.of
	if a == nil || p.isShare {
		return nil
	}
	if a.awaited != p {
		if a.awaited != nil {
			a.awaited.owed = a.transfer.Owed()
		}
		a.awaited = p
		a.transfer.Await(p.owed)
	}
	return a.transfer
}

func (p *part) replied(h transport.Header, data []byte) {
	e, a, isShare := p.e, p.of, p.isShare
	if isShare {
		e.shares--
	} else {
		e.windowGets--
		e.conn.Retry(conn.LongAccesses)
	}
	p.await()
	p.node.Remove()
	*p = part{}
	switch e.shard.parts.Put(p); {
	case a == nil:
	case isShare:
		a.transfer.Helped(wire.Result(h.Aux))
	default:
		a.awaited = nil
		a.gotRest(wire.Result(h.Aux), data)
	}
}

// abandonParts leaves the answers that an access has not had to be dropped.
func (a *access) abandonParts() {
	for a.awaited = nil; !a.parts.Empty(); {
		p := a.parts.Pop()
		if p.of = nil; !p.isShare {
			a.e.conn.Post(transport.Header{Op: wire.Cancel, A: p.id}, nil)
		}
	}
}
