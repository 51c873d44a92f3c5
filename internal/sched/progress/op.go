package progress

import (
	"fmt"
	"io"
	"net"

	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/sched/idle"
	"github.com/weft-hpc/weft/internal/sched/tuning"
)

// A Peer is the other end of an endpoint, as statuses and errors name it.
type Peer struct {
	Public any // the public endpoint, whose type this package cannot name
	Addr   net.Addr
}

// Status describes a finished operation.
type Status struct {
	Tag  uint64
	Len  int
	From *Peer
}

// Describe names the operation and, if there is one, the peer.
func Describe(operation string, peer *Peer, err error) error {
	described := &describedError{operation: operation, err: err}
	if peer != nil {
		described.peer = peer.Addr
	}
	return described
}

// A describedError is formatted only if somebody reads it, since cancelling can be routine.
type describedError struct {
	operation string
	peer      net.Addr
	err       error
}

func (e *describedError) Unwrap() error { return e.err }

func (e *describedError) Error() string {
	if e.peer == nil {
		return fmt.Sprintf("weft: %s: %v", e.operation, e.err)
	}
	return fmt.Sprintf("weft: %s, peer %v: %v", e.operation, e.peer, e.err)
}

// IsEOF is true only of the bare io.EOF, and not of an error that wraps one.
func IsEOF(err error) bool { return err == io.EOF } //nolint:errorlint // as said

// An Owner is the record that an [Op] is part of. Only slow paths use it.
type Owner interface {
	// Name is what errors call the operation.
	Name() string
	// Cancel has the op complete with err as soon as it can, unless its outcome is known.
	Cancel(err error)
}

// A Style says how to wait for an op.
type Style uint8

// The styles of waiting.
const (
	// AwaitsAnswer is for an op that the peer's library ends as soon as it can.
	AwaitsAnswer Style = Style(idle.Answer) << iota
	// BatchesReceives is for one whose waiter gains if others complete in the same poll.
	BatchesReceives
	// YieldsFirst is for one whose waiter has just handed work to other goroutines.
	YieldsFirst
	// The rest are for watches.
	runsHandlers // It runs the handlers that become ready.
	unrung       // Its condition may change with nobody to ring, as it does by a mapped store.
	brief        // It gives up where another would sleep.
)

func (s Style) kind() idle.Kind { return idle.Kind(s & AwaitsAnswer) }

// An Op is an operation that could not finish when it started. Its owner lets go
// of whatever it refers to before completing it.
type Op struct {
	Status
	loop *Loop // nil in the op that stands for instant requests
	gen  uint64
	state
	style Style
	pool  *Pool
	next  *Op // in pool, or among the collected
	owner Owner
	watch *watch // It is set if the op only stands for one.
	err   error
	observers
	membership
}

type state struct {
	done     bool
	clean    bool // it succeeded, and is small
	waited   bool // a call owns it, and will free it
	observed bool // completing it takes more than setting done
	canceled bool // its owner has been asked to cancel it
	batching bool // as BatchesReceives, for this wait
}

// observers are those who learn of an op's completion without polling.
type observers struct {
	asleep   bool
	yielding bool          // its waiter has let go of the lock in the middle of a spin
	resuming bool          // and counts as waking, since the op has ended meanwhile
	wake     chan struct{} // holds one token; stays with the pooled op
	standby  list.Node[*Op]
	doneChan chan struct{}
	watches  []*watch
}

// A Pool keeps the idle ops of one kind of record. The zero value is empty.
type Pool struct {
	head  *Op
	count int
}

// Empty reports whether Get would return nil.
func (p *Pool) Empty() bool { return p.head == nil }

// Get returns the owner of an idle op, or nil.
func (p *Pool) Get() Owner {
	if p.head == nil {
		return nil
	}
	return p.Take()
}

// Take is Get for a pool that is not empty.
func (p *Pool) Take() Owner {
	o := p.head
	p.head = o.next
	p.count--
	return o.owner
}

// Trim lets go of the idle ops.
func (p *Pool) Trim() { *p = Pool{} }

// Init readies the op of a new record. Free returns it to pool, unless that is nil.
func (o *Op) Init(l *Loop, pool *Pool, owner Owner, style Style) {
	o.loop, o.pool, o.owner, o.style = l, pool, owner, style
}

// SetStatus says what the op is about.
func (o *Op) SetStatus(tag uint64, size int, from *Peer) { o.Status = Status{tag, size, from} }

// SetLen says how many bytes it is about.
func (o *Op) SetLen(n int) { o.Len = n }

// Done reports whether the op has completed.
func (o *Op) Done() bool { return o.done }

// Err returns the bare error of an op that has completed.
func (o *Op) Err() error { return o.err }

// Complete hands the op back to whoever started it.
func (o *Op) Complete(err error) {
	o.done, o.clean, o.err = true, err == nil && o.Len < tuning.Heavy, err
	if l := o.loop; o == l.awaited && !o.batching && o.style&BatchesReceives == 0 {
		l.Halt()
	}
	if o.observed {
		o.Notify()
	}
}

// CompleteFor is Complete for an op of the hub that work under l's lock has ended. It needs both locks.
func (o *Op) CompleteFor(l *Loop, err error) {
	o.done, o.clean, o.err = true, err == nil && o.Len < tuning.Heavy, err
	if o.observed {
		o.notify(l)
	}
}

// Succeed is Complete for a short path, which goes on to halt the poll if it
// should, and to call Notify if the op is Observed.
func (o *Op) Succeed() { o.done, o.clean = true, true }

// Observed reports whether Notify has anything to do.
func (o *Op) Observed() bool { return o.observed }

// Satisfied reports whether the poller's own op is done. If it is, batching
// says that the poller also gains from others.
func (l *Loop) Satisfied() (done, batching bool) {
	o := l.awaited
	if o == nil || !o.done {
		return false, false
	}
	return true, o.batching
}

// Notify tells the op's observers that it is done.
func (o *Op) Notify() { o.notify(o.loop) }

func (o *Op) notify(by *Loop) {
	l := o.loop
	woke := o.queue != nil && o.queue.collect(o)
	woke = woke || o.doneChan != nil || o.asleep || o.yielding
	o.observed = false
	if o.asleep {
		l.wake(o)
	} else if o.yielding && l.Set.Costly() { // Over memory there is no write to share.
		o.yielding, o.resuming = false, true
		l.waking++
	}
	if o.doneChan != nil {
		close(o.doneChan)
		o.doneChan = nil
		l.depend(-1)
	}
	for _, w := range o.watches {
		if by.awaited == &w.Op { // Its own poll has ended the op.
			w.done, w.met = true, true
			by.Halt()
		} else {
			w.ring()
			woke, by.rangSpinner = true, by.sleepers == 0
		}
	}
	clear(o.watches)
	o.watches = o.watches[:0]
	if woke {
		by.woke, by.shared = true, by.shared || o.Len < tuning.Heavy
	}
}

// End frees an op that is done, and returns its outcome.
func (o *Op) End() (Status, error) {
	st, err := o.Status, o.describedErr()
	o.Free()
	return st, err
}

func (o *Op) describedErr() error {
	if o.err == nil || IsEOF(o.err) {
		return o.err
	}
	return Describe(o.owner.Name(), o.From, o.err)
}

// cancel asks the owner to cancel. An op that a Request can name is asked only once.
func (o *Op) cancel(err error) {
	if !o.canceled {
		o.canceled = o.pool != nil
		o.owner.Cancel(err)
	}
}

// Generation changes when the op is freed. An owner whose Cancel lets go of the
// lock must look at it, since the waiter may end the op meanwhile.
func (o *Op) Generation() uint64 { return o.gen }

// Free ends every Request for the op, and gives it back to its pool.
func (o *Op) Free() {
	o.From, o.err = nil, nil
	if o.pool == nil {
		o.gen++
		return
	}
	o.freeClean()
}

func (o *Op) freeClean() {
	o.gen++
	o.state = state{}
	if p := o.pool; p.count < list.MaxSpare {
		o.next, p.head = p.head, o
		p.count++
	}
}
