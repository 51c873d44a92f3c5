//go:build linux

package network

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/testing/sim/world"
	"github.com/weft-hpc/weft/internal/transport"
)

// FrameNames names frames in the trace. The simulator's build fills it from package wire.
var FrameNames map[transport.Op]string

var errReset = errors.New("the connection was reset")

// frameCost is the room that a frame takes beside its payload.
const frameCost = 32

type frame struct {
	transport.Header
	payload []byte
	due     time.Duration
	end     bool // the sender has closed
}

// A link is one end of a connection. It behaves as shared memory does, where a
// doorbell rings only for an end that has armed it, or else as a socket does.
type link struct {
	name   string
	node   *Node
	peer   *link
	rail   int
	isLane bool
	caps   transport.Caps
	memory *peerMemory // nil for a socket

	latency  time.Duration
	capacity int // bytes that the peer has not read
	perPoll  int // frames
	rate     int // bytes a second, unless zero

	held     []frame // until Flush
	coming   []frame // to this end
	arrived  []frame
	unread   int // of what this end has sent
	reserved []byte

	to     transport.Receiver
	handle *poll.Handle
	fd     int

	armed, bell bool
	wanted      int   // the room that a refused frame needs
	err         error // is reported once arrived is empty
	reported    bool
	closed      bool
}

func newLinks(name string, a, b *Node, shared bool, rail int) (*link, *link) {
	caps := transport.Caps{
		Name: "tcp", MaxShort: transport.MinFrame, MaxFrame: world.Pick(transport.MinFrame, 64<<10),
		MaxGather: world.Pick(32<<10, 1<<20), MaxParts: world.Pick(16, 1000), Batches: true,
		Costs: transport.Costs{Latency: 5000, Frame: 100, Byte: 0.4, GatherByte: 0.3},
	}
	latency := world.Pick(0, 5*time.Microsecond, 100*time.Microsecond)
	if shared {
		direct := !world.OneIn(4)
		caps, latency = transport.Caps{
			Name: "shm", MaxShort: 200, MaxFrame: world.Pick(transport.MinFrame, 16<<10),
			PeerRead: direct, PeerWrite: direct && !world.OneIn(4), PeerMap: true,
			Costs: transport.Costs{Latency: 180, Frame: 30, Byte: world.Pick(0.1, 1), Direct: 1500, DirectByte: 0.1},
		}, 0
	}
	ends := [2]*link{{node: a}, {node: b}}
	for i, l := range ends {
		l.name, l.peer, l.caps, l.latency, l.rail = name, ends[1-i], caps, latency, rail
		l.capacity, l.perPoll = world.Pick(20<<10, 256<<10, 1<<20), world.Pick(1, 8, 64)
		l.fd = world.NewDescriptor(l.ready)
		if shared {
			l.memory = newPeerMemory(l)
		}
		l.node.links = append(l.node.links, l)
	}
	return ends[0], ends[1]
}

func (l *link) Caps() transport.Caps { return l.caps }
func (l *link) RDMA() transport.RDMA { return nil }
func (l *link) Tick()                {}

func (l *link) PeerMemory() transport.PeerMemory {
	if l.memory == nil {
		return nil
	}
	return l.memory
}

func (l *link) Start(set *poll.Set, r transport.Receiver) (err error) {
	cost := poll.Syscall
	if l.memory != nil {
		cost = poll.Memory
	}
	l.to = r
	l.handle, err = set.Add(l, l.fd, cost)
	return err
}

func (l *link) trace(verb string, f frame) {
	if !world.Record(uint64(l.fd), uint64(f.Op), uint64(f.Aux), uint64(len(f.payload))) {
		return
	}
	name, known := FrameNames[f.Op]
	if l.isLane || !known {
		name = fmt.Sprintf("frame %#x", f.Op)
	}
	world.Trace("%s %s %s aux=%#x a=%#x b=%#x, %d bytes", l.name, verb, name, f.Aux, f.A, f.B, len(f.payload))
}

func (l *link) event(what string) {
	if world.Record(uint64(l.fd), uint64(len(what))) {
		world.Trace("%s %s", l.name, what)
	}
}

func (l *link) hasRoom(n int) bool { return l.unread == 0 || l.unread+n <= l.capacity }

func (l *link) admit(n, limit int) bool {
	world.Preempt()
	switch {
	case l.closed || l.reserved != nil || n > limit:
		world.Fail("%s is given %d bytes: it takes %d, closed %v, reserved %v", l.name, n, limit, l.closed, l.reserved != nil)
	case l.err == nil && l.hasRoom(n+frameCost):
		return true
	}
	l.event("refuses a frame")
	l.Flush()
	if l.wanted == 0 || n+frameCost < l.wanted {
		l.wanted = n + frameCost
	}
	l.handle.Heat()
	return false
}

func (l *link) Send(h transport.Header, payload []byte) bool {
	if !l.admit(len(payload), l.caps.MaxFrame) {
		return false
	}
	l.push(h, bytes.Clone(payload))
	return true
}

// Defer implements [transport.Deferrer].
func (l *link) Defer(h transport.Header, payload []byte) bool {
	if len(payload) > transport.MaxDeferred || l.err != nil || !l.hasRoom(len(payload)+frameCost) {
		return false
	}
	l.hold(h, bytes.Clone(payload))
	return true
}

func (l *link) Reserve(n int) []byte {
	if l.admit(n, l.caps.MaxFrame) {
		l.reserved = make([]byte, n)
	}
	return l.reserved
}

func (l *link) Commit(h transport.Header) {
	l.push(h, l.reserved)
	l.reserved = nil
}

func (l *link) Gather(h transport.Header, parts [][]byte) bool {
	n := 0
	for _, part := range parts {
		n += len(part)
	}
	if len(parts) > l.caps.MaxParts || h.Op&transport.Bulk == 0 {
		world.Fail("%s is to gather %d parts as frame %#x", l.name, len(parts), h.Op)
	}
	if !l.admit(n, l.caps.MaxGather) {
		return false
	}
	l.push(h, bytes.Join(parts, nil))
	l.Flush()
	return true
}

func (l *link) hold(h transport.Header, payload []byte) {
	f := frame{Header: h, payload: payload}
	l.trace("sends", f)
	l.unread += len(payload) + frameCost
	l.held = append(l.held, f)
}

func (l *link) push(h transport.Header, payload []byte) {
	l.hold(h, payload)
	if !l.caps.Batches {
		l.Flush()
	}
}

func (l *link) Flush() {
	if len(l.held) == 0 {
		return
	}
	if l.caps.Batches {
		l.event("flushes")
	}
	if l.rate > 0 {
		l.trickle()
		return
	}
	delay := l.latency/2 + world.Within(l.latency)
	for _, f := range l.held {
		f.due = world.Elapsed() + delay
		l.peer.coming = append(l.peer.coming, f)
	}
	l.held = l.held[:0]
	if delay == 0 {
		l.peer.arrive()
	} else {
		world.At(delay, l.peer.arrive)
	}
}

// arrive takes in what has crossed the network.
func (l *link) arrive() {
	for len(l.coming) > 0 && l.coming[0].due <= world.Elapsed() && !l.stalled() {
		f := l.coming[0]
		l.coming = l.coming[1:]
		switch {
		case l.err != nil:
		case f.end:
			l.err = io.EOF
		default:
			l.arrived = append(l.arrived, f)
			l.ring()
		}
	}
}

func (l *link) stalled() bool { return !l.node.reaches(l.peer.node, l.rail) }

func (l *link) ring() {
	if l.armed {
		l.armed, l.bell = false, true
	}
}

func (l *link) writable() bool { return l.wanted > 0 && l.hasRoom(l.wanted) }

func (l *link) ready() bool {
	if l.memory != nil {
		return l.bell || l.err != nil
	}
	return len(l.arrived) > 0 || l.writable() || l.err != nil
}

// Arm implements [poll.Source].
func (l *link) Arm() {
	l.event("goes cold")
	l.armed = true
}

// Notify implements [poll.Source].
func (l *link) Notify() { l.bell = false }

// Poll implements [poll.Source].
func (l *link) Poll() (worked bool) {
	world.Preempt()
	if l.reported || l.closed {
		return false
	}
	if l.writable() && l.err == nil {
		l.wanted, worked = 0, true
		l.to.Writable()
	}
	for n, more := l.perPoll, true; n > 0 && more && len(l.arrived) > 0; n-- {
		more, worked = l.deliver(), true
	}
	if !worked && l.err != nil {
		l.reported = true
		l.event("fails")
		l.handle.Remove()
		l.to.Fail(l.err)
		return true
	}
	return worked
}

// deliver passes on the first frame, or over a socket perhaps a piece of it.
func (l *link) deliver() (more bool) {
	f, rest := l.arrived[0], &l.arrived[0]
	placed := false
	if n := len(f.payload); l.memory == nil && f.Op&transport.Bulk != 0 && n > 1 {
		f.payload = f.payload[:world.Pick(n, n, 1+world.N(n))]
		if world.OneIn(2) {
			if place := l.to.Place(f.Header, len(f.payload)); len(place) > 0 {
				f.payload, placed = place[:copy(place, f.payload)], true
			}
		}
	}
	n := len(f.payload)
	l.peer.unread -= n
	if n < len(rest.payload) {
		rest.payload, rest.B = rest.payload[n:], rest.B+uint64(n)
	} else {
		l.arrived, l.peer.unread = l.arrived[1:], l.peer.unread-frameCost
	}
	if l.peer.writable() {
		l.peer.ring()
	}
	l.trace("delivers", f)
	more = l.to.Receive(f.Header, f.payload)
	if !placed {
		clear(f.payload) // Whoever has kept it must find it changed.
	}
	return more
}

// Departure implements [transport.DepartureTeller].
func (l *link) Departure() transport.Departure {
	switch {
	case len(l.held) > 0:
		return transport.InProcess
	case len(l.peer.coming) > 0:
		return transport.InSystem
	}
	return transport.Departed
}

func (l *link) Close() {
	if l.closed {
		return
	}
	l.event("closes")
	l.held = append(l.held[:0], frame{end: true})
	l.Flush()
	l.closed = true
	if l.handle != nil {
		l.handle.Remove()
	}
	if l.memory != nil {
		l.memory.close()
	}
}

// reset breaks the connection at both ends, and loses what is on its way.
func (l *link) reset() {
	for _, end := range []*link{l, l.peer} {
		end.coming = nil
		if end.err == nil {
			end.err = errReset
		}
	}
}
