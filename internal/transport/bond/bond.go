// Package bond makes one link of several, its lanes. It writes frames into a
// numbered stream, spreads that over the lanes by how fast each drains, and
// keeps it until the peer has delivered it, so that any lane may fail.
//
// A bond neither dials nor authenticates. It asks its owner for the lanes that
// it lacks. docs/lanes.md describes the behaviour and the wire format.
package bond

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/base/throttle"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

// A Role says when a lane carries data.
type Role uint8

// The roles of lanes. All have heartbeats.
const (
	Carrier Role = iota // always
	Standby             // while no Carrier is up
	Watch               // never: it only tells whether the peer lives
)

// Options describe a bond.
type Options struct {
	Caps      transport.Caps // of a typical Carrier
	Fabric    *Fabric        // of the lanes that have RDMA, or nil if none will
	Slots     []Role         // each holds at most one lane at a time; the same on both sides
	Beat      time.Duration  // the same on both sides
	Rest      time.Duration  // how long a lane of an idle bond may go unheard; zero if the bond never stops beating
	Keepalive transport.Op   // of the frames that nobody waits for, which do not end a rest
	Reconnect bool           // outlive the last lane
	Dialler   bool           // this side replaces lanes
	Clock     Clock          // nil for the system's

	// Seek starts an attempt at a slot that lacks a lane. A dialler's ends in Join or
	// Miss. A listener cannot dial, so its attempt ends in Hint or Miss, and the
	// dialler's Hinted gets the hint if it arrives. A probe only learns whether the peer
	// is there, and ends in Reach or Miss. Closed says that no more lanes are wanted.
	// None of them may block.
	Seek   func(slot int, probe bool)
	Hinted func(hint []byte) // may be nil
	Closed func()

	Log    *slog.Logger
	Lines  *throttle.Log // shared with other bonds, since one port fails for all of them at once
	Totals *Counts       // likewise
}

// A Lane is a link for one slot, not yet started.
type Lane struct {
	Link          transport.Link
	Slot          int
	Generation    uint64 // higher than that of each earlier attempt at the slot, and not zero
	Local, Remote string
}

// A Bond is a [transport.Link] over lanes.
type Bond struct {
	opt    Options
	now    func() time.Duration
	caps   transport.Caps
	set    *poll.Set
	handle *poll.Handle
	to     transport.Receiver
	slots  []slot
	counts Counts

	output
	input
	timing
	health health
	device *device // nil without RDMA

	retired  []*lane // given up, and still to be closed outside their own poll
	lastLoss error   // why the last lane ended, or the peer is gone
	lastMiss error   // why the last attempt failed, if no lane has joined since
	err      error   // why it takes no more frames
	closed   bool
	reported bool // nothing more is delivered

	// news is what other goroutines have for the next poll.
	newsMu  sync.Mutex
	news    []news
	ended   bool
	anyNews atomic.Bool // set before a Wake, and cleared by the Poll that follows
	timeDue atomic.Bool // likewise
}

// news is the outcome of an attempt.
type news struct {
	Lane
	reached bool
	hint    []byte
	why     error
}

// ErrGone marks an answer from the peer's own address that the peer would not have given.
var ErrGone = errors.New("its host answers, but its end of the endpoint is gone")

// New returns a bond without lanes. At least one must join before Start.
func New(opt Options) *Bond {
	if opt.Clock == nil {
		opt.Clock = systemClock{}
	}
	b := &Bond{opt: opt, now: opt.Clock.Now, caps: bondCaps(opt.Caps), slots: make([]slot, len(opt.Slots))}
	b.health = health{beat: opt.Beat, reconnect: opt.Reconnect, dialler: opt.Dialler, slots: make([]vitals, len(opt.Slots))}
	if opt.Fabric != nil {
		b.device = &device{bond: b, fabric: opt.Fabric}
	}
	return b
}

func bondCaps(lane transport.Caps) transport.Caps {
	const keepByte, keepFrame = 0.1, 30 // the copy that is kept for resending
	costs := lane.Costs
	costs.Frame += keepFrame
	costs.Byte += keepByte
	costs.GatherByte += keepByte
	if lane.MaxGather == 0 { // The bond gathers, but such a lane then copies.
		costs.GatherByte = costs.Byte
	}
	return transport.Caps{
		Name: lane.Name, MaxShort: lane.MaxShort, MaxFrame: maxFrame,
		MaxGather: maxGather, MaxParts: maxParts, Batches: true, Costs: costs,
		MaxBounce: min(lane.MaxBounce, maxStreamed), MaxTransfer: min(lane.MaxTransfer, maxTransfer),
		GetAlign: lane.GetAlign, Atomics: lane.Atomics, Paging: lane.Paging, Failover: failover,
	}
}

// Reconnect sets Options.Reconnect on a bond that has not been started.
func (b *Bond) Reconnect() { b.opt.Reconnect, b.health.reconnect = true, true }

// Caps implements [transport.Link].
func (b *Bond) Caps() transport.Caps { return b.caps }

// PeerMemory implements [transport.Link].
func (b *Bond) PeerMemory() transport.PeerMemory { return nil }

// RDMA implements [transport.Link].
func (b *Bond) RDMA() transport.RDMA {
	if b.device == nil {
		return nil
	}
	return b.device
}

// Join gives the bond a lane, in place of any older one in its slot. It needs
// no lock. If it reports false the bond is closed, and the link still the caller's.
func (b *Bond) Join(l Lane) bool { return b.tell(news{Lane: l}) }

// Miss ends an attempt that brought no lane. The reason may be nil, and matches
// [ErrGone] if the peer's host has shown that the peer is not there. It needs no lock.
func (b *Bond) Miss(slot int, why error) { b.tell(news{Lane: Lane{Slot: slot}, why: why}) }

// Hint ends a listener's attempt with what may help the dialler's, in at most
// [transport.MinFrame] bytes. It needs no lock.
func (b *Bond) Hint(slot int, hint []byte) { b.tell(news{Lane: Lane{Slot: slot}, hint: hint}) }

// Reach ends a probe that the peer has answered. It needs no lock.
func (b *Bond) Reach(slot int) { b.tell(news{Lane: Lane{Slot: slot}, reached: true}) }

func (b *Bond) tell(n news) bool {
	b.newsMu.Lock()
	defer b.newsMu.Unlock()
	if b.ended {
		return false
	}
	b.news = append(b.news, n)
	b.anyNews.Store(true)
	if b.handle != nil {
		b.handle.Wake()
	}
	return true
}

func (b *Bond) takeNews() []news {
	b.newsMu.Lock()
	defer b.newsMu.Unlock()
	all := b.news
	b.news = nil
	b.anyNews.Store(false)
	return all
}

func (b *Bond) readNews() {
	for _, n := range b.takeNews() {
		switch {
		case n.Link != nil:
			b.attach(n.Lane)
		case n.reached:
			b.health.reached(n.Slot)
		case n.hint != nil:
			b.health.missed(n.Slot, false)
			b.broadcast(transport.Header{Op: opHint}, n.hint)
		default:
			b.missed(n.Slot, n.why)
		}
	}
}

func (b *Bond) missed(slot int, why error) {
	gone := errors.Is(why, ErrGone)
	b.health.missed(slot, gone)
	b.lastMiss = cmp.Or(why, b.lastMiss)
	if gone {
		b.lastLoss = why
	} else if errors.Is(why, transport.ErrAuth) { // which waiting will not mend
		b.opt.Lines.Print(b.opt.Log, slog.LevelWarn, "lane refused", "lane cannot be opened", "reason", why)
	}
}

// Trouble implements [transport.TroubleTeller].
func (b *Bond) Trouble() error {
	switch {
	case b.err != nil, len(b.carriers) > 0 && !b.health.allSilent():
		return nil
	case b.lastMiss != nil:
		return fmt.Errorf("the last attempt to reach it: %v", b.lastMiss) //nolint:errorlint // a timeout or io.EOF in it is not the endpoint's
	case len(b.carriers) == 0:
		return fmt.Errorf("its last lane ended: %v", b.lastLoss) //nolint:errorlint // likewise
	}
	return nil
}

// Start implements [transport.Link].
func (b *Bond) Start(set *poll.Set, r transport.Receiver) (err error) {
	b.newsMu.Lock()
	err = transport.ErrClosed
	if !b.ended {
		b.handle, err = set.Add((*source)(b), poll.NoFD, poll.Never)
	}
	b.newsMu.Unlock()
	if err != nil {
		return err
	}
	b.set, b.to = set, r
	now := b.now()
	b.beatAt = b.nextBeat(now)
	b.timer = b.opt.Clock.AfterFunc(b.beatAt-now, func() {
		b.timeDue.Store(true)
		b.handle.Wake()
	})
	b.readNews()
	return nil
}

// source is a Bond as its set sees it. It does what lanes must not do within their own polls.
type source Bond

func (*source) Arm()    {}
func (*source) Notify() {}

func (s *source) Poll() bool {
	b := (*Bond)(s)
	if b.reported {
		return b.abort()
	}
	if b.anyNews.Load() {
		b.readNews()
	}
	if b.timeDue.Load() {
		b.timeDue.Store(false)
		b.runTimers()
	}
	worked := b.inbox.ready() || len(b.retired) > 0
	b.drain()
	b.closeRetired()
	if b.device != nil && b.err == nil {
		worked = b.device.advance() || worked
	}
	b.review()
	if b.err != nil && !b.inbox.ready() {
		b.report()
		return true
	}
	b.pump()
	return b.unrefuse() || worked
}

// review ends a bond that has no future, and otherwise asks for the lanes that it lacks.
func (b *Bond) review() {
	switch {
	case b.err != nil, b.inbox.ready() && (b.peerClosed || len(b.carriers) == 0):
	case b.peerClosed:
		if b.inbox.delivered >= b.peerEnd || !b.health.anyUp() || b.health.quiet() >= refusedFor {
			b.fail(errors.New("it closed its lanes"))
		}
	case b.health.gone(), len(b.carriers) == 0 && !b.opt.Reconnect:
		b.fail(b.lastLoss)
	default:
		for i := range b.slots {
			if b.health.seek(i, len(b.carriers) > 0) {
				b.opt.Seek(i, b.health.probes(i))
			}
		}
	}
}

// fail breaks the bond. A later poll delivers what is in order, and then reports it.
func (b *Bond) fail(err error) {
	if b.err != nil {
		return
	}
	if !errors.Is(err, transport.ErrPeerLost) && !errors.Is(err, transport.ErrProtocol) {
		err = fmt.Errorf("%w: %w", transport.ErrPeerLost, err)
	}
	b.err = err
	b.handle.Heat()
}

// violated breaks a bond whose peer sent what no correct peer sends, and delivers no more.
func (b *Bond) violated(err error) {
	b.inbox.islands = nil
	b.fail(err)
}

func (b *Bond) report() {
	b.end()
	b.abort()
	b.to.Fail(b.err)
}

// abort fails the RDMA operations of a bond that has ended, and reports whether there were any.
func (b *Bond) abort() bool { return b.device != nil && b.device.abort(b.err) }

// Tick implements [transport.Link].
func (b *Bond) Tick() {
	if b.err != nil {
		return
	}
	for i := range b.slots {
		if l := b.slots[i].lane; l != nil {
			l.Link.Tick()
		}
	}
	if b.resting() {
		b.doze()
	}
	b.outbox.trim(b.outbox.live())
	b.inbox.trim(b.inbox.live())
	b.parser.trim()
	b.scratch = nil
	if b.device != nil {
		b.device.keys.age(b.deviceLanes())
	}
}

// Close implements [transport.Link].
func (b *Bond) Close() {
	if b.err == nil {
		b.err = transport.ErrClosed
	}
	b.end()
	b.closed = true
	b.abort()
	if b.handle != nil {
		b.handle.Remove()
	}
}

// end tells the peer, so that it does not wait for lanes to come back, and frees them.
func (b *Bond) end() {
	b.newsMu.Lock()
	again := b.ended
	b.ended = true
	b.newsMu.Unlock()
	if again {
		return
	}
	b.reported = true
	b.opt.Closed()
	b.broadcast(transport.Header{Op: opClose, B: b.outbox.assigned}, nil)
	for i := range b.slots {
		if l := b.slots[i].lane; l != nil {
			b.detach(l)
		}
	}
	b.closeRetired()
	b.uncount()
	for _, n := range b.takeNews() {
		if n.Link != nil {
			n.Link.Close()
		}
	}
	if b.timer != nil {
		b.timer.Stop()
	}
	b.output, b.input = output{}, input{}
}
