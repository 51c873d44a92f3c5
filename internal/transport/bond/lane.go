package bond

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/transport"
)

// A slot is one path. Its figures run on from one lane to the next.
type slot struct {
	lane  *lane  // nil while it is down
	floor uint64 // no lane of this generation or an earlier one may join
	LaneInfo
}

// LaneInfo describes one path of a bond.
type LaneInfo struct {
	Transport      string
	Local, Remote  string
	Up             bool
	Sent, Received uint64
}

// Lanes describes each path that has worked and may carry data.
func (b *Bond) Lanes() (lanes []LaneInfo) {
	for i, s := range b.slots {
		if s.Transport != "" && b.opt.Slots[i] != Watch {
			lanes = append(lanes, s.LaneInfo)
		}
	}
	return lanes
}

// Counts are what has happened to lanes. Reading them needs no lock.
type Counts struct {
	Up, Down           atomic.Int64 // of the paths that have worked
	Failures, Restored atomic.Uint64
	ResentBytes        atomic.Uint64
}

// AddTo adds the counts under their names in Stats, on which users rely.
func (c *Counts) AddTo(counters map[string]uint64, gauges map[string]int64) {
	counters["lane_failures"] += c.Failures.Load()
	counters["lanes_restored"] += c.Restored.Load()
	counters["lane_resent_bytes"] += c.ResentBytes.Load()
	gauges["lanes_up"] += c.Up.Load()
	gauges["lanes_down"] += c.Down.Load()
}

// Counts returns this bond's share of Options.Totals.
func (b *Bond) Counts() *Counts { return &b.counts }

func (b *Bond) count(change func(*Counts)) {
	change(&b.counts)
	change(b.opt.Totals)
}

// A lane is a started link, and its [transport.Receiver].
type lane struct {
	Lane
	bond *Bond
	slot *slot
	caps transport.Caps
	dead bool // whatever it still delivers is ignored

	todo    span // assigned, and not yet taken by the link
	ledger  ledger
	gauge   gauge
	blocked bool // the link owes a Writable
	parts   [2][]byte

	received, told uint64 // bytes of data, and how many the peer knows of
	ackOwed        bool
	ackFlags       uint16
	pace

	rdma      transport.RDMA // nil if it has none
	transfers gauge
	tasks     tally
	acked     []*task // puts that have completed here, and that no push covers yet
	pushes    int     // under way
	fenced    bool    // the peer has been, or will be, asked to destroy its end
}

// owe has the next push begin with an opAck.
func (l *lane) owe(flags uint16) { l.ackOwed, l.ackFlags = true, l.ackFlags|flags }

func (b *Bond) attach(n Lane) {
	s := &b.slots[n.Slot]
	l := &lane{Lane: n, bond: b, slot: s, caps: n.Link.Caps(), gauge: gauge{owedFrom: ackEvery}}
	if b.device != nil {
		l.rdma, l.transfers.owedFrom = n.Link.RDMA(), 1
	}
	err := errors.New("the peer has given the lane up")
	if n.Generation > s.floor {
		err = n.Link.Start(b.set, l)
	}
	if err != nil {
		n.Link.Close()
		b.health.missed(n.Slot, false)
		if b.lastLoss == nil {
			b.lastLoss = err
		}
		return
	}
	if s.lane != nil {
		b.abandon(s.lane, errors.New("replaced by a new connection"))
	}
	restored := s.Transport != ""
	s.lane, s.floor = l, n.Generation
	s.Transport, s.Local, s.Remote, s.Up = l.caps.Name, n.Local, n.Remote, true
	b.lastMiss = nil
	b.wake()
	b.health.joined(n.Slot, l.rdma == nil)
	b.chooseCarriers()
	b.count(func(c *Counts) {
		c.Up.Add(1)
		if restored {
			c.Down.Add(-1)
			c.Restored.Add(1)
		}
	})
	if restored {
		b.opt.Lines.Print(b.opt.Log, slog.LevelInfo, "lane", "lane restored", "transport", s.Transport, "local", s.Local, "remote", s.Remote)
	} else {
		b.opt.Log.Debug("lane opened", "transport", s.Transport, "local", s.Local, "remote", s.Remote)
	}
}

// detach stops all use of a lane, whose link is closed by closeRetired.
func (b *Bond) detach(l *lane) {
	l.dead, l.slot.lane, l.slot.Up = true, nil, false
	b.retired = append(b.retired, l)
	b.chooseCarriers()
	b.count(func(c *Counts) {
		c.Up.Add(-1)
		c.Down.Add(1)
	})
}

// lose moves the work of a lane to the others.
func (b *Bond) lose(l *lane, cause error, broke bool) {
	b.detach(l)
	b.wake()
	b.health.left(l.Slot, broke)
	b.lastLoss = cause
	b.handle.Heat()
	if b.peerClosed || b.err != nil {
		return
	}
	b.takeBack(l)
	b.count(func(c *Counts) { c.Failures.Add(1) })
	b.opt.Lines.Print(b.opt.Log, slog.LevelWarn, "lane", "lane failed",
		"transport", l.caps.Name, "local", l.Local, "remote", l.Remote, "reason", cause, "left", len(b.carriers))
}

// abandon gives up a lane that may look sound to the peer, and says so on the others.
func (b *Bond) abandon(l *lane, cause error) {
	b.lose(l, cause, false)
	b.broadcast(transport.Header{Op: opDrop, Aux: uint16(l.Slot), B: l.Generation}, nil)
}

// fence sees to it that no lane of a slot, up to a generation, is used again.
func (b *Bond) fence(slot int, generation uint64) error {
	if slot >= len(b.slots) {
		return violation("it gave up lane %d of %d", slot, len(b.slots))
	}
	s := &b.slots[slot]
	s.floor = max(s.floor, generation)
	if s.lane != nil && s.lane.Generation <= generation {
		b.lose(s.lane, errors.New("the peer has given it up"), false)
	}
	return nil
}

// broadcast sends a frame on each lane that has room. Without it the peer learns the same, later.
func (b *Bond) broadcast(h transport.Header, payload []byte) {
	h.A = b.inbox.delivered
	for i := range b.slots {
		if l := b.slots[i].lane; l != nil {
			l.Link.Send(h, payload)
			l.Link.Flush()
		}
	}
}

func (b *Bond) closeRetired() {
	for len(b.retired) > 0 {
		l := b.retired[0]
		b.retired[0], b.retired = nil, b.retired[1:]
		l.Link.Close()
	}
}

// uncount takes the paths of a bond that has ended out of the gauges.
func (b *Bond) uncount() {
	down := b.counts.Down.Load()
	b.count(func(c *Counts) { c.Down.Add(-down) })
}

// Writable implements [transport.Receiver].
func (l *lane) Writable() {
	l.blocked = false
	l.bond.handle.Heat()
}

// Fail implements [transport.Receiver].
func (l *lane) Fail(err error) {
	switch {
	case l.dead:
	case errors.Is(err, transport.ErrProtocol):
		l.bond.violated(err)
	default:
		l.bond.lose(l, err, true)
	}
}
