package rma

// The owner's side of puts, gets and atomics in frames. It checks everything for itself.

import (
	"errors"
	"unsafe" // atomics work on a word in the region's bytes

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/base/list"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/move"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/gpu"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

func (e *OneSided) reply(id uint64, result wire.Result, old uint64, payload []byte) {
	e.conn.Post(transport.Header{Op: wire.Reply, Aux: uint16(result), A: id, B: old}, payload)
}

// reach checks an access to n bytes at off.
func (e *OneSided) reach(id uint64, right region.Access, off, n uint64) (*grant, wire.Result) {
	g := e.lastReached
	if g == nil || g.region.ID != id {
		if g = e.granted.Get(id); g == nil {
			return nil, wire.NoRegion
		}
		e.lastReached = g
	}
	switch {
	case g.region.Access&right != right:
		return nil, wire.NoRight
	case !wire.Within(off, n, g.size):
		return nil, wire.OutOfBounds
	}
	return g, wire.OK
}

// tally counts an access and passes its result on.
func (e *OneSided) tally(result wire.Result) wire.Result {
	if result != wire.OK {
		e.conn.Count(count.AccessesRefused, 1)
		return result
	}
	e.conn.Count(count.AccessesServed, 1)
	e.loop.NoteServed()
	return result
}

// fault reports a write that has no reply.
func (e *OneSided) fault(result wire.Result, regionID uint64) {
	e.conn.Post(transport.Header{Op: wire.Fault, Aux: uint16(result), A: regionID, B: nowhere}, nil)
}

func (e *OneSided) placePut(h transport.Header, n int) []byte {
	if g, result := e.reach(h.A, region.Write, h.B, uint64(n)); result == wire.OK {
		return place(g.region.Buffer(), h.B, n)
	}
	return nil
}

func (e *OneSided) onPut(h transport.Header, data []byte) {
	e.conn.NoteArrived(len(data))
	g, result := e.reach(h.A, region.Write, h.B, uint64(len(data)))
	switch {
	case result != wire.OK:
	case g.region.Leased != nil:
		result = scatter(g.region.Buffer(), h.B, data)
	case len(data) == 0 || &g.region.Data[h.B] == &data[0]: // read in place
		cpu.RaceRelease() // the detector may have seen the link write it
	case !fault.Store(g.region.Data[h.B:], data):
		result = wire.Faulted
	}
	if e.tally(result) != wire.OK {
		e.refusePut(h, result)
	}
}

func (e *OneSided) refusePut(h transport.Header, result wire.Result) {
	if h.Aux&wire.PutQuiet == 0 {
		e.fault(result, h.A)
	} else if result == wire.Faulted {
		e.conn.Post(transport.Header{Op: wire.Fault, Aux: uint16(result), A: h.A, B: h.B}, nil)
	}
}

func (e *OneSided) onGet(h transport.Header, payload []byte) {
	l := e.conn
	want, ok := wire.ParseRange(payload)
	if !ok || !e.mayServeGet(h.A) {
		l.Broke("a get is malformed, repeated or one too many")
		return
	}
	g, result := e.reach(h.B, region.Read, want.Offset, want.Length)
	if e.tally(result) != wire.OK || want.Length == 0 {
		e.reply(h.A, result, 0, nil)
		return
	}
	n, queue := int(want.Length), conn.Answers
	if n <= transport.MinFrame && g.region.Leased == nil && h.Aux == 0 {
		if room := l.Reserve(n); room != nil {
			if !fault.Load(room, g.region.Data[want.Offset:][:n]) {
				clear(room)
				result = e.tally(wire.Faulted)
			}
			l.Link.Commit(transport.Header{Op: wire.Reply, Aux: uint16(result), A: h.A})
			l.FlushSoon()
			return
		}
	}
	if n > maxShortAccess {
		queue = conn.Bulk
	}
	g.serveGet(h, g.region.Buffer(), int(want.Offset), n, queue)
}

func (e *OneSided) mayServeGet(id uint64) bool {
	return e.servedGets.Len() < wire.MaxQuestions && e.servedGets.Get(id) == nil
}

// serveGet queues the answer to a get of the n bytes at off of buf.
func (g *grant) serveGet(h transport.Header, buf layout.Buffer, off, n int, queue conn.Queue) *servedGet {
	e, id := g.e, h.A
	s := e.shard.servedGets.Get()
	s.e, s.id, s.transfer = e, id, e.path.New(s, buf)
	e.servedGets.Set(s.id, s)
	g.gets.Push(&s.inGrant, s)
	s.transfer.Only(off, n)
	s.transfer.ToGPU(wire.GPU(h.Aux))
	s.transfer.Frames(transport.Header{Op: wire.GetData, A: id}, -uint64(off), e.path.Gathers(buf, n))
	e.conn.Enqueue(&s.transfer.Work, queue)
	return s
}

// A servedGet is a peer's get whose data is still to be sent.
type servedGet struct {
	e        *OneSided
	id       uint64
	transfer *move.Transfer
	window   *layout.Selection // of a GetSpans
	inGrant  list.Node[*servedGet]
}

func (s *servedGet) end(result wire.Result) {
	e := s.e
	e.servedGets.Remove(s.id)
	if s.inGrant.Remove(); s.window != nil {
		e.servedWindows--
	}
	e.reply(s.id, result, 0, nil)
	s.transfer.Release()
}

// Moved implements [move.Sink].
func (s *servedGet) Moved(error) { s.end(wire.OK) }

// Cancel implements [move.Sink].
func (s *servedGet) Cancel(err error) {
	switch {
	case errors.Is(err, fault.Err):
		s.end(s.e.tally(wire.Faulted))
	case errors.Is(err, gpu.ErrCopy):
		s.e.conn.Debug("a get was not served from the GPU", err)
		s.end(s.e.tally(wire.NoCopy))
	default:
		s.end(wire.NoRegion)
	}
}

// Released implements [move.Sink].
func (s *servedGet) Released(bool) {
	shard := s.e.shard
	freeSelection(s.window)
	s.e, s.transfer, s.window = nil, nil, nil
	shard.servedGets.Put(s)
}

func (e *OneSided) onCancel(id uint64) {
	if s := e.servedGets.Get(id); s != nil {
		s.end(wire.Canceled)
	}
}

func (e *OneSided) onAtomic(h transport.Header, payload []byte) {
	args, ok := wire.ParseOperands(payload)
	op, width := cpu.Op(h.Aux>>8), uint64(h.Aux&0xff)
	if !ok || op > cpu.Load || width == 0 || width > 8 || width&(width-1) != 0 {
		e.conn.Broke("an atomic is malformed")
		return
	}
	e.conn.NoteArrived(1)
	var old uint64
	g, result := e.reach(h.B, region.Atomic, args.Offset, width)
	switch {
	case result != wire.OK:
	case g.region.Access&region.DeviceAtomics != 0:
		result = wire.NoDevice
	case g.region.Leased != nil:
		old, result = serveAtomic(g.bytesAt(int(args.Offset), int(width)), int(width), op, args)
	default:
		old, result = serveAtomic(g.region.Data[args.Offset:], int(width), op, args)
	}
	if e.tally(result); h.A != 0 {
		e.reply(h.A, result, old, nil)
	} else if result != wire.OK {
		e.fault(result, h.B)
	}
}

func serveAtomic(at []byte, width int, op cpu.Op, args wire.Operands) (old uint64, _ wire.Result) {
	if len(at) < width || memory.Address(at)&uint64(width-1) != 0 {
		return 0, wire.Misaligned
	}
	word := unsafe.Pointer(&at[0])
	if fault.ImmuneAt(word) {
		return cpu.Atomic(word, width, op, args.Value, args.Compare), wire.OK
	}
	if !fault.Try(func() { old = cpu.Atomic(word, width, op, args.Value, args.Compare) }) {
		return 0, wire.Faulted
	}
	return old, wire.OK
}

func (e *OneSided) onProbe(id, regionID uint64) {
	if e.path.Writing() {
		e.probeLater(id, regionID)
	} else {
		e.answerProbe(id, regionID)
	}
}

func (e *OneSided) answerProbe(id, regionID uint64) {
	result := wire.OK
	if regionID != 0 {
		var g *grant
		if g, result = e.reach(regionID, 0, 0, 0); g != nil {
			result = g.failed
		}
	}
	e.reply(id, result, 0, nil)
}
