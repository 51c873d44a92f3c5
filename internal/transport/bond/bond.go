// Package bond makes one link of several, its lanes. It writes frames into a
// numbered stream, spreads that over the lanes by how fast each drains, and
// keeps it until the peer has delivered it, so that any lane may fail.
//
// A bond neither dials nor authenticates. It asks its owner for the lanes that
// it lacks. docs/lanes.md describes the behaviour and the wire format.
package bond

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weft-hpc/weft/internal/poll"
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
	Slots     []Role         // each holds at most one lane at a time; the same on both sides
	Beat      time.Duration  // the same on both sides
	Reconnect bool           // outlive the last lane
	Dialler   bool           // this side replaces lanes

	// Seek starts an attempt that ends in Join or Miss. A dialler tries to make a
	// lane for the slot, and a listener only learns whether the peer is there.
	// Closed says that no more lanes are wanted. Neither may block.
	Seek   func(slot int)
	Closed func()

	Log    *slog.Logger
	Totals *Counts // shared with other bonds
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
	caps   transport.Caps
	set    *poll.Set
	handle *poll.Handle
	to     transport.Receiver
	slots  []slot
	counts Counts

	output
	input
	health health

	retired  []*lane // given up, and still to be closed outside their own poll
	lastLoss error   // why the last lane ended, or cannot be replaced
	timer    *time.Timer
	err      error // why it takes no more frames
	reported bool  // nothing more is delivered

	// news is what other goroutines have for the next poll.
	newsMu  sync.Mutex
	news    []news
	closed  bool
	anyNews atomic.Bool // set before a Wake, and cleared by the Poll that follows
	beatDue atomic.Bool // likewise
}

// news is the outcome of an attempt. Without a link it failed.
type news struct {
	Lane
	gone error
}

// New returns a bond without lanes. At least one must join before Start.
func New(opt Options) *Bond {
	b := &Bond{opt: opt, caps: bondCaps(opt.Caps), slots: make([]slot, len(opt.Slots))}
	b.health = health{beat: opt.Beat, reconnect: opt.Reconnect, dialler: opt.Dialler, slots: make([]vitals, len(opt.Slots))}
	return b
}

func bondCaps(lane transport.Caps) transport.Caps {
	const keepByte, keepFrame = 0.1, 30 // the copy that is kept for resending
	costs := lane.Costs
	costs.Frame += keepFrame
	costs.Byte += keepByte
	costs.GatherByte = costs.Byte
	return transport.Caps{
		Name: lane.Name, MaxShort: lane.MaxShort, MaxFrame: maxFrame,
		MaxGather: maxGather, MaxParts: maxParts, Batches: true, Costs: costs,
	}
}

// Caps implements [transport.Link].
func (b *Bond) Caps() transport.Caps { return b.caps }

// PeerMemory implements [transport.Link].
func (b *Bond) PeerMemory() transport.PeerMemory { return nil }

// RDMA implements [transport.Link].
func (b *Bond) RDMA() transport.RDMA { return nil }

// Join gives the bond a lane, in place of any older one in its slot. It needs
// no lock. If it reports false the bond is closed, and the link still the caller's.
func (b *Bond) Join(l Lane) bool { return b.tell(news{Lane: l}) }

// Miss ends an attempt that brought no lane. Unless gone is nil, it says how the
// peer's host has shown that the peer is not there. It needs no lock.
func (b *Bond) Miss(slot int, gone error) { b.tell(news{Lane{Slot: slot}, gone}) }

func (b *Bond) tell(n news) bool {
	b.newsMu.Lock()
	defer b.newsMu.Unlock()
	if b.closed {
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
		if n.Link != nil {
			b.attach(n.Lane)
			continue
		}
		b.health.missed(n.Slot, n.gone != nil)
		if n.gone != nil {
			b.lastLoss = n.gone
		}
	}
}

// Start implements [transport.Link].
func (b *Bond) Start(set *poll.Set, r transport.Receiver) (err error) {
	b.newsMu.Lock()
	if err = transport.ErrClosed; !b.closed {
		b.handle, err = set.Add((*source)(b), poll.NoFD, poll.Never)
	}
	b.newsMu.Unlock()
	if err != nil {
		return err
	}
	b.set, b.to = set, r
	b.timer = time.AfterFunc(b.untilBeat(), func() {
		b.beatDue.Store(true)
		b.handle.Wake()
	})
	b.readNews()
	return nil
}

var epoch = time.Now()

func clock() time.Duration { return time.Since(epoch) }

// untilBeat makes the bonds of a process beat together, so that it wakes once for all.
func (b *Bond) untilBeat() time.Duration {
	beat := b.opt.Beat
	return beat/2 + beat - (clock()+beat/2)%beat
}

// source is a Bond as its set sees it. It does what lanes must not do within their own polls.
type source Bond

func (*source) Arm()    {}
func (*source) Notify() {}

func (s *source) Poll() bool {
	b := (*Bond)(s)
	if b.reported {
		return false
	}
	if b.anyNews.Load() {
		b.readNews()
	}
	if b.beatDue.Load() {
		b.beatDue.Store(false)
		b.beat()
		b.timer.Reset(b.untilBeat())
	}
	worked := len(b.retired) > 0
	b.closeRetired()
	if b.inbox.ready() {
		b.drain()
		worked = true
	} else if b.review(); b.err != nil {
		b.report()
		return true
	}
	b.pump()
	return b.unrefuse() || worked
}

func (b *Bond) beat() {
	b.health.tick()
	for i := range b.slots {
		l := b.slots[i].lane
		switch {
		case l == nil:
		case b.health.silent(i):
			b.abandon(l, fmt.Errorf("silent for %v", silentBeats*b.opt.Beat))
		default:
			l.ackOwed = true
		}
	}
}

// review ends a bond that has no future, and otherwise asks for the lanes that it lacks.
func (b *Bond) review() {
	switch {
	case b.err != nil:
	case b.peerClosed:
		if b.inbox.delivered >= b.peerEnd || !b.health.anyUp() || b.health.quiet() >= refusedFor {
			b.fail(errors.New("it closed its lanes"))
		}
	case b.health.gone(), len(b.carriers) == 0 && !b.opt.Reconnect:
		b.fail(b.lastLoss)
	default:
		for i := range b.slots {
			if b.health.seek(i) {
				b.opt.Seek(i)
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
	b.to.Fail(b.err)
}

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
	b.outbox.trim(b.outbox.live())
	b.inbox.trim(b.inbox.live())
	b.parser.trim()
	b.scratch = nil
}

// Close implements [transport.Link].
func (b *Bond) Close() {
	if b.err == nil {
		b.err = transport.ErrClosed
	}
	b.end()
}

// end tells the peer, so that it does not wait for lanes to come back, and frees them.
func (b *Bond) end() {
	b.newsMu.Lock()
	again := b.closed
	b.closed = true
	b.newsMu.Unlock()
	if again {
		return
	}
	b.reported = true
	b.opt.Closed()
	b.broadcast(transport.Header{Op: opClose, B: b.outbox.assigned})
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
	if b.handle != nil {
		b.timer.Stop()
		b.handle.Remove()
	}
	b.output, b.input = output{}, input{}
}
