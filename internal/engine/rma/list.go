package rma

// Puts and gets of lists. Each is one access, which checks its list before it takes the lock.

import (
	"fmt"
	"sync"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/progress"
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
	far   *layout.Selection // nil unless the other side has several runs
	name  uint64            // by which the owner reports a fault in far
	parts list.List[*part]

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
	case err == nil && far.Count() > 1 && !put && buf.InFile():
		far.Cut(conn.Turn) // so that it can be asked for bit by bit
	case err != nil || far.Count() <= 1:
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
