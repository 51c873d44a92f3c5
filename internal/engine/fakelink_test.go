package engine

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"runtime"
	"testing"
	"time"

	"github.com/weft-hpc/weft/internal/config"
	"github.com/weft-hpc/weft/internal/connect/wireup"
	"github.com/weft-hpc/weft/internal/engine/msg"
	"github.com/weft-hpc/weft/internal/engine/rma"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/testing/rig"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// A fakeLink has the test for its peer. What the engine sends to it is dropped.
type fakeLink struct {
	caps   transport.Caps
	full   bool // it refuses everything
	closed bool
	room   []byte
	named  []uint64 // the ids of the engine's latest offers, queries and calls

	copyErr     error // of every copy to or from the peer's memory
	tickets     transport.Ticket
	completions []transport.Completion
}

type linkKind uint8

const (
	framesOnly linkKind = iota
	withPeerMemory
	withDevice
	linkKinds
)

func newFakeLink(kind linkKind) *fakeLink {
	c := transport.Caps{
		Name: "fake", MaxShort: 32, MaxFrame: transport.MinFrame,
		Costs: transport.Costs{Latency: 200, Frame: 20, Byte: 0.3, GatherByte: 0.1, Direct: 500, DirectByte: 0.1},
	}
	switch kind {
	case withPeerMemory:
		c.PeerRead, c.PeerWrite, c.PeerMap = true, true, true
	case withDevice:
		c.MaxBounce, c.MaxTransfer, c.GetAlign, c.Atomics = 4<<10, 64<<10, 1, true
	default:
		c.MaxGather, c.MaxParts, c.Batches = 64<<10, 4, true
	}
	return &fakeLink{caps: c, room: make([]byte, c.MaxFrame)}
}

func (l *fakeLink) Caps() transport.Caps                      { return l.caps }
func (l *fakeLink) Start(*poll.Set, transport.Receiver) error { return nil }
func (l *fakeLink) Gather(transport.Header, [][]byte) bool    { return !l.full }
func (l *fakeLink) Flush()                                    {}
func (l *fakeLink) Tick()                                     {}

func (l *fakeLink) Commit(h transport.Header) { l.Send(h, l.room) }

func (l *fakeLink) Send(h transport.Header, payload []byte) bool {
	if l.full {
		return false
	}
	switch h.Op {
	case wire.Offer:
		l.named = append(l.named, h.B)
	case wire.Open, wire.Get, wire.Probe, wire.Atomic, wire.GetSpans, wire.CopySpans:
		l.named = append(l.named, h.A)
	case wire.Call:
		call, _ := wire.ParseCallHeader(payload)
		l.named = append(l.named, call.ID)
	}
	return true
}

func (l *fakeLink) Reserve(n int) []byte {
	if l.full {
		return nil
	}
	return l.room[:n]
}

func (l *fakeLink) Close() {
	l.closed = true
	for len(l.completions) > 0 {
		l.complete(transport.ErrClosed)
	}
}

// complete ends the device's oldest operation.
func (l *fakeLink) complete(err error) {
	if len(l.completions) > 0 {
		done := l.completions[0]
		l.completions = l.completions[1:]
		done.Complete(0, err)
	}
}

func (l *fakeLink) PeerMemory() transport.PeerMemory {
	if !l.caps.PeerRead {
		return nil
	}
	return fakeMemory{l}
}

func (l *fakeLink) RDMA() transport.RDMA {
	if l.caps.MaxTransfer == 0 {
		return nil
	}
	return fakeDevice{l: l}
}

type fakeMemory struct{ l *fakeLink }

func (m fakeMemory) Issue() transport.Ticket                      { m.l.tickets++; return m.l.tickets }
func (m fakeMemory) Revoke(transport.Ticket) bool                 { return true }
func (m fakeMemory) Valid(t transport.Ticket) bool                { return t != 0 }
func (m fakeMemory) Write(transport.Ticket, uint64, []byte) error { return m.l.copyErr }
func (m fakeMemory) Share(uint64, int) bool                       { return true }
func (m fakeMemory) Take(uint64) (int, bool)                      { return -1, false }

func (m fakeMemory) CopyList(transport.Ticket, []transport.Piece, bool) error { return m.l.copyErr }

func (m fakeMemory) Read(_ transport.Ticket, _ uint64, dst []byte) (bool, error) {
	clear(dst)
	return true, m.l.copyErr
}

type fakeDevice struct {
	transport.RDMA
	l *fakeLink
}

func (d fakeDevice) post(done transport.Completion) bool {
	if done != nil && !d.l.full {
		d.Drain(done)
	}
	return !d.l.full
}

func (fakeDevice) Width() int                                  { return 1 }
func (fakeDevice) Push(transport.Target, transport.Completion) {}
func (d fakeDevice) Fabric() transport.Fabric                  { return fakeFabric{} }
func (d fakeDevice) Fence()                                    {}
func (d fakeDevice) Drain(done transport.Completion)           { d.l.completions = append(d.l.completions, done) }

func (d fakeDevice) Put(_ []byte, _ transport.Registration, _ transport.Target, done transport.Completion) bool {
	return d.post(done)
}

func (d fakeDevice) Get(dst []byte, _ transport.Registration, _ transport.Target, done transport.Completion) bool {
	clear(dst)
	return d.post(done)
}

func (d fakeDevice) PutList(list []transport.Piece, _ transport.Registration, done transport.Completion) int {
	if !d.post(done) {
		return 0
	}
	return (len(list) + 1) / 2
}

func (d fakeDevice) GetList(list []transport.Piece, local transport.Registration, done transport.Completion) int {
	return d.PutList(list, local, done)
}

func (d fakeDevice) Atomic(_ transport.AtomicOp, _ transport.Target, _, _ uint64, done transport.Completion) bool {
	return d.post(done)
}

// A fakeFabric is its own registrations.
type fakeFabric struct{ transport.Fabric }

func (f fakeFabric) Register([]byte, transport.Rights) (transport.Registration, error) { return f, nil }
func (fakeFabric) PreparePath(int) (transport.Pending, error)                          { return nil, transport.ErrClosed }
func (fakeFabric) Port() transport.Port                                                { return transport.Port{Name: "fake"} }
func (fakeFabric) Atomics() bool                                                       { return true }
func (fakeFabric) Target([]byte) transport.Target                                      { return transport.Target{} }
func (fakeFabric) Close()                                                              {}

var testHooks = Hooks{
	Wrap:  func(e *Endpoint) any { return e },
	Admit: func(*Endpoint) error { return nil },
	Hooks: msg.Hooks{Failure: errors.New, NewMessage: func() (any, *msg.Claimed) {
		c := new(msg.Claimed)
		return c, c
	}},
}

const fakeBuffered = 256 << 10

// A bench is a worker that only the test drives, with one well-behaved peer.
type bench struct {
	*Worker
	t         testing.TB
	bystander *fakePeer
	peers     []*fakePeer
}

type fakePeer struct {
	*Endpoint
	fake *fakeLink
}

func newBench(t testing.TB, buffered int64) *bench {
	w, err := newWorker(config.Settings{
		Transports: []string{"tcp"}, Shards: 1, MaxBuffered: buffered, PeerTimeout: -1, Logger: slog.New(slog.DiscardHandler),
	}, testHooks)
	if err != nil {
		t.Fatal(err)
	}
	b := &bench{Worker: w, t: t}
	b.bystander = b.connect(framesOnly)
	return b
}

func (b *bench) connect(kind linkKind) *fakePeer {
	p := &fakePeer{b.newEndpoint(wireup.Peer{Remote: &net.TCPAddr{}, Timeout: -1}), newFakeLink(kind)}
	if err := p.start(p.fake); err != nil {
		b.t.Fatal(err)
	}
	b.peers = append(b.peers, p)
	return p
}

// close checks that the bystander has come to no harm, and that no peer leaves memory behind.
func (b *bench) close() {
	b.t.Helper()
	const tag = 12345
	b.bystander.deliver(transport.Header{Op: wire.Tag, A: tag, B: 2}, []byte("ok"))
	buf := make([]byte, 2)
	r := b.Messages.StartRecv(msg.Match{Tag: tag, From: &b.bystander.Messages}, layout.Bytes(buf))
	if !r.Ready() || string(buf) != "ok" || b.bystander.Send(context.Background(), tag, buf) != nil {
		b.t.Errorf("another peer's endpoint does not work: %v", b.bystander.Err())
	}
	for _, p := range b.peers {
		p.Abort()
		p.inPoll(func() { p.Fail(transport.ErrPeerLost) }) // one that said Bye lingers
	}
	b.group.AwaitOffloaded()
	var held, lent int64
	// A handler that is still running on its own goroutine holds its message.
	if !rig.Eventually(10*time.Second, func() bool {
		_, gauges := b.Stats()
		held, lent = gauges["buffered_bytes"], gauges["lent_bytes"]
		return held == 0 && lent == 0
	}) {
		b.t.Errorf("%d bytes are still held and %d lent", held, lent)
	}
	b.shards[0].Loop.Watch()
	if err := b.Close(); err != nil {
		b.t.Error(err)
	}
}

// inPoll runs f as a link's poll would, and then lets the engine do all that it can.
func (p *fakePeer) inPoll(f func()) {
	loop := p.conn.Loop
	loop.Lock()
	defer loop.Unlock()
	if !p.fake.closed {
		f()
	}
	for loop.HasPending() {
		loop.PollOnce()
	}
}

// lastID returns the id of the engine's latest offer, query or call.
func (p *fakePeer) lastID() (id uint64) {
	p.inPoll(func() {
		if named := p.fake.named; len(named) > 0 {
			id = named[len(named)-1]
		}
	})
	return id
}

// open has the engine open a region of the peer, which describes it as given.
func (p *fakePeer) open(info wire.RegionInfo, more ...byte) *rma.Remote {
	opened, before := make(chan *rma.Remote), p.lastID()
	go func() {
		r, _ := p.OneSided.Open(context.Background(), wire.Key{}.Append(nil))
		opened <- r
	}()
	for p.lastID() == before {
		runtime.Gosched()
	}
	p.deliver(transport.Header{Op: wire.Reply, A: p.lastID()}, append(info.Append(nil), more...))
	return <-opened
}

func (p *fakePeer) deliver(h transport.Header, payload []byte) {
	p.inPoll(func() { p.Receive(h, payload) })
}
