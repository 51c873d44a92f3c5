// Package msg is tagged messages, active messages and calls: matching, eager
// data, offers, credit and handlers. Exported methods that an application calls
// take the lock; the others, and those that handle frames, expect it.
//
// A small message goes from [Messages.Send] straight to its link, and from
// [Messages.Receive] straight into a posted receive. Anything else is a send
// record on one side (queued.go), and may wait as a message on the other (message.go).
package msg

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/ids"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/flow"
	"github.com/weft-hpc/weft/internal/engine/match"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/sched/progress"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A Domain is a worker's tag space and handlers, over all its shards.
type Domain struct {
	only    atomic.Pointer[Shard] // once it is known that there will be no other
	shards  atomic.Pointer[[]*Shard]
	fixed   atomic.Bool  // no shard may be added; stored under mu
	starved atomic.Int32 // shards with an endpoint that lacks room

	group       *progress.Group
	maxBuffered int64
	pool        flow.Pool
	hooks       Hooks
	lines       throttle.Log

	mu       sync.Mutex // comes before a shard's lock
	handlers map[uint16]registration
	labelled map[uint16]bool

	anywhere
}

// Hooks make the values of the public package.
type Hooks struct {
	// NewMessage makes what a handler is given, whose type this package cannot name, and returns its inner part.
	NewMessage func() (face any, inner *Claimed)
	// Failure makes the error of a call that the peer's handler has failed.
	Failure func(text string) error
}

// Init readies a domain without shards.
func (d *Domain) Init(g *progress.Group, maxBuffered int64, hooks Hooks) {
	d.group, d.maxBuffered, d.pool, d.hooks = g, maxBuffered, flow.NewPool(maxBuffered), hooks
	d.handlers, d.labelled = make(map[uint16]registration), make(map[uint16]bool)
	d.shards.Store(new([]*Shard))
}

// Pool returns a view of the memory that MaxBuffered bounds.
func (d *Domain) Pool() flow.Pool { return d.pool.Share() }

// A Shard matches the messages of the endpoints that share a lock.
type Shard struct {
	loop       *progress.Loop
	posted     match.Posted[*receive]
	unexpected match.Unexpected[*message]
	closed     bool

	receives, sends, calls progress.Pool
	messages               list.Spares[message]
	offers                 list.Spares[offer]
	servedCalls            list.Spares[servedCall]

	handlers      [256]*[256]handler // The bytes of an id index it.
	stations      []*station
	noHandler     handler
	unhandled     map[uint16]*list.List[*backlog]
	departed      list.List[*Messages]
	leaving       bool // Calls are refused.
	unanswered    int
	pausedInboxes int

	tallies                         map[uint16]*tally
	handlerPanics, unhandledDropped uint64

	lending

	domain *Domain
	env    *conn.Env

	// Holding is true while unexpected is not empty, and perhaps longer. It is loaded without the lock.
	_       [cpu.CacheLine]byte
	holding atomic.Bool
	_       [cpu.CacheLine]byte
}

// Grow adds s as a shard on env, if open succeeds. It declines once the worker
// has received from any endpoint, which is cheapest with one shard and needs to
// know them all.
func (d *Domain) Grow(s *Shard, env *conn.Env, open func() error) (added bool, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.fixed.Load() {
		return false, nil
	}
	if err := open(); err != nil {
		return false, err
	}
	old := *d.shards.Load()
	s.domain, s.env, s.loop, s.pool = d, env, &env.Loop, d.pool.Share()
	s.unhandled, s.tallies = make(map[uint16]*list.List[*backlog]), make(map[uint16]*tally)
	s.noHandler.tally = &tally{label: "other"}
	for id, r := range d.handlers {
		s.setHandler(id, r)
	}
	shards := append(old[:len(old):len(old)], s)
	d.shards.Store(&shards)
	return true, nil
}

// Gauges adds the figures that belong to no shard. It takes the hub's lock.
func (d *Domain) Gauges(gauges map[string]int64) {
	d.group.Hub.Lock()
	defer d.group.Hub.Unlock()
	gauges["lent_bytes"] = d.pool.Lent()
	gauges["posted_receives"] += int64(d.posted.Len())
}

// Trim lets go of an idle shard's memory.
func (s *Shard) Trim() {
	s.sends.Trim()
	s.offers.Trim()
	for _, st := range s.stations {
		st.seats.Trim()
	}
}

// Close fails the receives from any endpoint, and all later ones.
func (s *Shard) Close() {
	s.closed = true
	for found := s.posted.Naming(nil); found != nil; found = s.posted.Naming(nil) {
		found.Value.Cancel(transport.ErrClosed)
	}
	s.domain.closeHub()
}

// Drop frees what the endpoints of a closed shard have left.
func (s *Shard) Drop() {
	for found := s.unexpected.Oldest(nil); found != nil; found = s.unexpected.Oldest(nil) {
		found.Value.drop()
	}
	for !s.departed.Empty() {
		s.departed.First().backlogList.First().messages.First().drop()
	}
}

// Messages is an endpoint's messages and calls in both directions.
type Messages struct {
	conn  *conn.Conn
	loop  *progress.Loop
	shard *Shard
	path  *move.Path

	crediting
	longPath     longPath
	partial      partialMessage
	latestPlace  uint64 // the last receive, in the order of starting, that has matched one of its messages
	latestRank   uint64 // It is the same among the receives that have a rank.
	asPosted     match.Source[*receive]
	asUnexpected match.Source[*message]
	inbox

	sends          list.List[*send]
	stuckAt        uint64           // the conn's Issued, when waiting for room last failed
	outgoing       ids.Table[*send] // offers
	outgoingWeight int
	incoming       ids.Map[*offer]
	incomingWeight int

	calling
	serving

	// Offered says that an offer has arrived.
	Offered bool
	ctx     context.Context // made on first use; it ends with the endpoint
	endCtx  context.CancelFunc
}

// Init needs no lock.
func (e *Messages) Init(shard *Shard, path *move.Path) {
	e.conn, e.loop, e.shard, e.path = path.Conn, path.Conn.Loop, shard, path
	e.seat.init(shard.domain)
	e.stallTimer.Init(e.checkStall)
	e.asPosted, e.asUnexpected = match.NewSource[*receive](), match.NewSource[*message]()
}

// Start follows the start of the conn.
func (e *Messages) Start(roundTrip time.Duration) {
	e.credit, e.account, e.opened = flow.Own, e.shard.pool.Open(), true
	e.fitPath(roundTrip)
	e.SayLeaving()
}

// Gauges adds the endpoint's share of the figures of Stats.
func (e *Messages) Gauges(gauges map[string]int64) {
	gauges["buffered_bytes"], gauges["lent_bytes"] = e.account.Held(), e.account.Borrowed()
}

// Held returns the bytes of the messages that wait for a receive or a handler.
func (e *Messages) Held() int64 { return e.account.Held() }

// Arriving reports whether a message has begun to arrive and is not whole.
func (e *Messages) Arriving() bool { return e.partial.arriving() }

// Dispatch handles a frame, and reports whether it is one of this package's.
func (e *Messages) Dispatch(h transport.Header, payload []byte) bool {
	switch h.Op {
	case wire.Tag:
		e.onTag(h.A, h.B, payload)
	case wire.Active, wire.Call:
		e.onActive(h, payload)
	case wire.More:
		e.onMore(h.B, payload)
	case wire.Abandon:
		e.losePartial(transport.ErrCanceled)

	case wire.Answer:
		e.onAnswer(h, payload)
	case wire.AnswerData:
		e.onAnswerData(h.A, h.B, payload)
	case wire.CancelCall:
		e.onCancelCall(h)
	case wire.Leaving:
		e.peerLeaving.Store(true)

	case wire.Offer:
		e.onOffer(h, payload)
	case wire.Pull:
		e.onPull(h, payload)
	case wire.Data:
		e.fetching(h.A).Data(h.B, payload)
	case wire.Pushed:
		e.fetching(h.A).Pushed(h.B)
	case wire.Finish:
		e.onFinish(h)
	case wire.Withdraw:
		e.onWithdraw(h.A)
	case wire.Segment:
		e.path.OnSegment(h.A, h.B)

	case wire.Grant:
		e.onGrant(h)
	case wire.Want:
		e.onWant(h.A)
	case wire.Recall:
		e.onRecall()
	case wire.Return:
		e.onReturn(h.A)
	default:
		return false
	}
	return true
}

// PlaceData is [transport.Receiver.Place] for this package's frames.
func (e *Messages) PlaceData(h transport.Header, n int) []byte {
	switch h.Op {
	case wire.More:
		return e.placeMore(h.B, n)
	case wire.Data:
		return e.fetching(h.A).Place(h.B, n)
	case wire.AnswerData:
		return e.placeAnswer(h.A, h.B, n)
	}
	return nil
}

// Ended follows the end of the conn at once.
func (e *Messages) Ended() {
	e.closeCredit()
	e.noteLeftovers()
	if e.endCtx != nil {
		e.endCtx()
	}
}

// CancelSome fails about n of what is unfinished after the end, and returns how
// many. What has arrived stays receivable, unless the endpoint was closed here.
func (e *Messages) CancelSome(n int, cause error) (canceled int) {
	e.losePartial(cause)
	for f := range e.incoming.All {
		if canceled == n {
			return n
		}
		canceled++
		e.incoming.Remove(f.ID)
		f.lose(cause)
	}
	for canceled < n && e.cancelOne(cause) {
		canceled++
	}
	return canceled
}

func (e *Messages) cancelOne(cause error) bool {
	s := e.shard
	switch {
	case !e.calls.Empty():
		e.calls.Pop().Cancel(cause)
	case !e.sends.Empty():
		e.sends.Pop().Cancel(cause)
	case len(e.servedCalls) > 0:
		e.abandonLastCall()
	default:
		if found := s.posted.Naming(&e.asPosted); found != nil {
			found.Value.Cancel(e.conn.Err())
			return true
		}
		return (e.conn.ClosedHere() || s.closed) && e.dropOne()
	}
	return true
}

// dropOne drops a message that has arrived, and reports whether there was one.
func (e *Messages) dropOne() bool {
	e.queueBorrowed()
	m := e.actives.First()
	if found := e.shard.unexpected.Oldest(&e.asUnexpected); found != nil {
		m = found.Value
	}
	if b := e.backlogList.First(); b != nil {
		m = b.messages.First()
	}
	if m != nil {
		m.drop()
	}
	return m != nil
}

// LinkClosed follows the close of the conn.
func (e *Messages) LinkClosed() {
	e.outgoing.Clear()
	e.loop.StopTimer(&e.stallTimer)
}

// Trim gives back what an idle endpoint has borrowed or kept.
func (e *Messages) Trim() {
	e.recallIdleCredit()
	e.outgoing.Trim()
	e.incoming.Trim()
	e.callIDs.Trim()
	if e.servedCount == 0 && len(e.servedCalls) > keptServedCalls {
		e.servedCalls = nil
	}
}
