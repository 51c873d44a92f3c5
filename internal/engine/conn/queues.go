package conn

// Work waits in one of several queues. Nothing in one waits for another, except
// that the gate feeds them. The queue that has waited longest goes first, so each
// gets its turn at a link that is full.

import (
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/sched/progress"
)

// A Queue names one of a conn's queues.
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

// Blocked is what a Mover returns when it must wait. Whatever it waits for schedules the conn.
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
	mover Mover // nil for work that has only to pass the gate
	guard Guard // may be nil
	queue Queue
	node  list.Node[*Work]
}

// NewWork returns work for a queue. Either of mover and guard may be nil.
func NewWork(mover Mover, guard Guard, q Queue) Work {
	return Work{mover: mover, guard: guard, queue: q}
}

// Aim chooses the queue of work that is in none.
func (w *Work) Aim(q Queue) { w.queue = q }

// GuardBy gives work that is in no queue a guard.
func (w *Work) GuardBy(g Guard) { w.guard = g }

// Queue returns the queue that w is in, or was last aimed at.
func (w *Work) Queue() Queue { return w.queue }

// OnlyGuards reports whether w has nothing to do but pass the gate.
func (w *Work) OnlyGuards() bool { return w.mover == nil }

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
func (c *Conn) Empty(q Queue) bool { return c.all[q].work.Empty() }

// LastAtGate returns the newest work that the gate holds, or nil.
func (c *Conn) LastAtGate() *Work { return c.gate.Last() }

// Unfenced reports whether a frame may go to the link without waiting for a fence.
func (c *Conn) Unfenced() bool { return c.gate.Empty() }

// RetryGate has the work at the head of the gate asked again.
func (c *Conn) RetryGate() {
	if !c.gate.Empty() {
		c.Schedule()
	}
}

// Retry has a queue looked at, unless it is empty.
func (c *Conn) Retry(q Queue) {
	if !c.Empty(q) {
		c.Schedule()
	}
}

// refresh recomputes which operations may skip the queues.
func (c *Conn) refresh() {
	free := c.err == nil && c.control.empty() && c.gate.Empty()
	c.ShortSendLimit, c.CanBypassQueues = -1, free && c.Empty(Accesses)
	if free && c.Empty(Messages) {
		c.ShortSendLimit = c.Route.Unchosen
	}
	c.refreshHeld()
}

// Submit queues a caller's work behind any fence, and takes its first steps if it is next.
func (c *Conn) Submit(w *Work, flags choose.Flags) {
	switch {
	case !c.gate.Empty() || w.guard != nil && !w.guard.Pass():
		c.gate.Push(&w.node, w)
	case w.mover == nil:
	case !c.Empty(w.queue):
		c.all[w.queue].work.Push(&w.node, w)
		return
	default:
		c.drain(c.push(w), c.Loop.Budget())
		if c.Batches && c.Link != nil {
			c.Release(flags)
		}
	}
	c.refresh()
}

// Enqueue queues work that no fence concerns.
func (c *Conn) Enqueue(w *Work, q Queue) {
	w.queue = q
	c.push(w)
	c.Schedule()
}

// EnqueueFirst puts work back at the head of its queue.
func (c *Conn) EnqueueFirst(w *Work) {
	q := c.push(w)
	w.node.Remove()
	q.work.PushFront(&w.node, w)
	c.refresh()
	c.Schedule()
}

// Withdraw takes w out of wherever it waits, and may have held others up.
func (c *Conn) Withdraw(w *Work) {
	if w.node.Listed() {
		w.node.Remove()
		c.Schedule()
	}
}

func (c *Conn) push(w *Work) *queue {
	q := &c.all[w.queue]
	q.work.Push(&w.node, w)
	if !q.turn.Listed() {
		c.turns.PushFront(&q.turn, q)
	}
	return q
}

// pump gives each queue a turn of at most budget bytes.
func (c *Conn) pump(budget int) {
	if c.pumpControl(); c.err == nil {
		c.openGate()
		var order [queueCount]*queue
		n := 0
		for q := range c.turns.All {
			order[n] = q
			n++
		}
		for _, q := range order[:n] {
			c.drain(q, budget)
		}
		if c.err == nil && c.openGate() {
			c.Schedule()
		}
	}
	c.refresh()
}

// openGate moves work from the gate to its queues, and reports whether it did.
func (c *Conn) openGate() (opened bool) {
	const maxOpened = 1024
	for n := 0; !c.gate.Empty(); n++ {
		w := c.gate.First()
		if n == maxOpened || w.guard != nil && !w.guard.Pass() {
			break
		}
		if w.node.Remove(); w.mover != nil {
			c.push(w)
		}
		opened = true
	}
	return opened
}

func (c *Conn) drain(q *queue, budget int) {
	left := budget
	for !q.work.Empty() && c.err == nil {
		if left <= 0 {
			c.Schedule()
			break
		}
		n := q.work.First().mover.Move(budget)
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
	c.Loop.Moved(budget - left)
}
