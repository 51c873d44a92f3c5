package lane

// Work waits in one of several queues. Nothing in one waits for another, except
// that the gate feeds them. The queue that has waited longest goes first, so each
// gets its turn at a link that is full.

import (
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/list"
	"github.com/weft-hpc/weft/internal/progress"
)

// A Queue names one of a lane's queues.
type Queue uint8

// The queues. Long work goes to the back of its own after each Turn.
const (
	Messages     Queue = iota // eager messages, offers and calls, in the order that they must match
	Answers                   // to calls: short ones and offers
	Accesses                  // short puts and gets, atomics and queries, in order
	LongAccesses              // other puts and gets
	Flushes                   // that wait for earlier long puts
	Stream                    // the byte stream
	Bulk                      // data that the peer has asked for
	Copies                    // data that moves without frames
	queueCount
)

// Turn is how many bytes long work moves before the next in its queue may go.
const Turn = 1 << 20

// Blocked is what a Mover returns when it must wait. Whatever it waits for schedules the lane.
const Blocked = -1

// A Mover is what a [Work] does.
type Mover interface {
	// Move takes one step of at most about budget bytes, and returns how many it
	// moved, or Blocked. It leaves its queue when it has finished.
	Move(budget int) int
}

// A Guard holds its work at the gate, and all later work too.
type Guard interface {
	// Pass is asked until it reports true. Whatever it waits for calls RetryGate.
	Pass() bool
}

// Work is a place in a queue.
type Work struct {
	Mover Mover // nil for work that has only to pass the gate
	Guard Guard // may be nil
	Queue Queue
	node  list.Node[*Work]
}

// Queued reports whether w is in a queue or at the gate.
func (w *Work) Queued() bool { return w.node.Listed() }

// Leave takes w out of its queue, from within its Move.
func (w *Work) Leave() { w.node.Remove() }

// Advanced ends w's turn if the n bytes that have brought it to off complete one.
func (w *Work) Advanced(off, n int) {
	if off/Turn != (off-n)/Turn {
		w.node.MoveToBack()
	}
}

type queues struct {
	gate  list.List[*Work] // behind a fence
	all   [queueCount]queue
	turns list.List[*queue] // those that may have work, the longest waiting first
}

type queue struct {
	work list.List[*Work]
	turn list.Node[*queue]
}

// Empty reports whether a queue has no work.
func (l *Lane) Empty(q Queue) bool { return l.all[q].work.Empty() }

// LastAtGate returns the newest work that the gate holds, or nil.
func (l *Lane) LastAtGate() *Work { return l.gate.Last() }

// Unfenced reports whether a frame may go to the link without waiting for a fence.
func (l *Lane) Unfenced() bool { return l.gate.Empty() }

// RetryGate has the work at the head of the gate asked again.
func (l *Lane) RetryGate() {
	if !l.gate.Empty() {
		l.Schedule()
	}
}

// Retry has a queue looked at, unless it is empty.
func (l *Lane) Retry(q Queue) {
	if !l.Empty(q) {
		l.Schedule()
	}
}

// refresh recomputes which operations may skip the queues.
func (l *Lane) refresh() {
	free := l.Err == nil && l.control.empty() && l.gate.Empty()
	l.ShortSendLimit, l.CanBypassQueues = -1, free && l.Empty(Accesses)
	if free && l.Empty(Messages) {
		l.ShortSendLimit = l.Route.Unchosen
	}
	l.refreshHeld()
}

// Submit queues a caller's work behind any fence, and takes its first steps if it is next.
func (l *Lane) Submit(w *Work, flags choose.Flags) {
	switch {
	case !l.gate.Empty() || w.Guard != nil && !w.Guard.Pass():
		l.gate.Push(&w.node, w)
	case w.Mover == nil:
	case !l.Empty(w.Queue):
		l.all[w.Queue].work.Push(&w.node, w)
		return
	default:
		l.drain(l.push(w), l.Loop.Budget())
		if l.Batches && l.Link != nil {
			l.Release(flags)
		}
	}
	l.refresh()
}

// Enqueue queues work that no fence concerns.
func (l *Lane) Enqueue(w *Work, q Queue) {
	w.Queue = q
	l.push(w)
	l.Schedule()
}

// EnqueueFirst puts work back at the head of its queue.
func (l *Lane) EnqueueFirst(w *Work) {
	q := l.push(w)
	w.node.Remove()
	q.work.PushFront(&w.node, w)
	l.refresh()
	l.Schedule()
}

// Withdraw takes w out of wherever it waits, and may have held others up.
func (l *Lane) Withdraw(w *Work) {
	if w.node.Listed() {
		w.node.Remove()
		l.Schedule()
	}
}

func (l *Lane) push(w *Work) *queue {
	q := &l.all[w.Queue]
	q.work.Push(&w.node, w)
	if !q.turn.Listed() {
		l.turns.PushFront(&q.turn, q)
	}
	return q
}

// pump gives each queue a turn of at most budget bytes.
func (l *Lane) pump(budget int) {
	if l.pumpControl(); l.Err == nil {
		l.openGate()
		var order [queueCount]*queue
		n := 0
		for q := range l.turns.All {
			order[n] = q
			n++
		}
		for _, q := range order[:n] {
			l.drain(q, budget)
		}
		if l.Err == nil && l.openGate() {
			l.Schedule()
		}
	}
	l.refresh()
}

// openGate moves work from the gate to its queues, and reports whether it did.
func (l *Lane) openGate() (opened bool) {
	const maxOpened = 1024
	for n := 0; !l.gate.Empty(); n++ {
		w := l.gate.First()
		if n == maxOpened || w.Guard != nil && !w.Guard.Pass() {
			break
		}
		if w.node.Remove(); w.Mover != nil {
			l.push(w)
		}
		opened = true
	}
	return opened
}

func (l *Lane) drain(q *queue, budget int) {
	left := budget
	for !q.work.Empty() && l.Err == nil {
		if left <= 0 {
			l.Schedule()
			break
		}
		n := q.work.First().Mover.Move(budget)
		if n == Blocked {
			break
		}
		left -= n + progress.RecordCost
	}
	if q.work.Empty() {
		q.turn.Remove()
	} else if left < budget {
		q.turn.MoveToBack()
	}
	l.Loop.Moved(budget - left)
}
