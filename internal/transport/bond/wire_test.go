package bond

import (
	"bytes"
	"fmt"

	"github.com/weft-hpc/weft/internal/sched/poll"
	"github.com/weft-hpc/weft/internal/transport"
)

var errCut = fmt.Errorf("%w: cut", transport.ErrPeerLost)

// A wire is one end of a link in memory, which moves only as far as a test lets it.
type wire struct {
	transport.Link // nil: a bond needs no more than the methods below
	peer           *wire
	handle         *poll.Handle
	to             transport.Receiver

	queue   []wireFrame // on their way to this end
	queued  int
	frames  int  // that it has taken
	budget  int  // bytes that it may deliver
	stuck   bool // it delivers nothing, whatever the budget
	refused bool
	broken  bool // it fails once the queue is empty
	ended   bool
}

type wireFrame struct {
	transport.Header
	payload []byte
}

const wireRoom = 300 << 10

var wireCaps = transport.Caps{Name: "wire", MaxFrame: transport.MinFrame, MaxGather: 128 << 10, MaxParts: 2}

func newWires() (a, b *wire) {
	a, b = new(wire), new(wire)
	a.peer, b.peer = b, a
	return a, b
}

func (w *wire) Caps() transport.Caps { return wireCaps }
func (w *wire) RDMA() transport.RDMA { return nil }
func (w *wire) Flush()               {}
func (w *wire) Tick()                {}
func (w *wire) Arm()                 {}
func (w *wire) Notify()              {}

func (w *wire) Start(set *poll.Set, r transport.Receiver) (err error) {
	w.to = r
	w.handle, err = set.Add(w, poll.NoFD, poll.Never)
	return err
}

func (w *wire) Send(h transport.Header, payload []byte) bool { return w.Gather(h, [][]byte{payload}) }

func (w *wire) Gather(h transport.Header, parts [][]byte) bool {
	if w.ended || w.peer.queued >= wireRoom {
		w.refused = true
		return false
	}
	w.frames++
	if !w.peer.broken {
		f := wireFrame{h, bytes.Join(parts, nil)}
		w.peer.queue = append(w.peer.queue, f)
		w.peer.queued += headerSize + len(f.payload)
	}
	return true
}

func (w *wire) Close() {
	if w.ended, w.peer.broken = true, true; w.handle != nil {
		w.handle.Remove()
	}
}

// allow lets n more bytes arrive.
func (w *wire) allow(n int) {
	if w.budget = n; w.handle != nil {
		w.handle.Heat()
	}
}

// reset loses what is under way to this end, which then fails.
func (w *wire) reset() { w.queue, w.queued, w.broken = nil, 0, true }

func (w *wire) Poll() bool {
	if w.ended || w.stuck || w.budget <= 0 {
		return false
	}
	if w.refused && w.peer.queued < wireRoom {
		w.refused = false
		w.to.Writable()
	}
	if len(w.queue) == 0 {
		if w.ended = w.broken; w.ended {
			w.to.Fail(errCut)
		}
		return false
	}
	f := &w.queue[0]
	h, piece := f.Header, f.payload[:min(len(f.payload), w.budget)]
	if h.Op == opData && w.budget%2 == 0 {
		if room := w.to.Place(h, len(piece)); len(room) > 0 {
			piece = room[:copy(room, piece)]
		}
	}
	w.budget -= headerSize + len(piece)
	w.queued -= len(piece)
	f.B += uint64(len(piece))
	if f.payload = f.payload[len(piece):]; len(f.payload) == 0 {
		w.queue, w.queued = w.queue[1:], w.queued-headerSize
	}
	w.to.Receive(h, piece)
	return true
}
