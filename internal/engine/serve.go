package engine

// The owner's side of one-sided access. It checks everything for itself.

import (
	"crypto/subtle"
	"unsafe" // atomics work on a word in the region's bytes

	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// grants is what the peer may reach here.
type grants struct {
	granted     map[uint64]*grant
	lastReached *Region
	serving     int  // gets whose data is still to be sent
	faulted     bool // a Fault has been sent since the last Probe
}

type grant struct {
	region *Region
	opens  int
	shared bool // the peer maps it to read messages
	device bool // the peer's device may use it
}

func (e *Endpoint) grantFor(r *Region) *grant {
	g := e.granted[r.id]
	if g == nil {
		if e.granted == nil {
			e.granted = make(map[uint64]*grant)
		}
		if r.peers == nil {
			r.peers = make(map[*Endpoint]struct{})
		}
		g = &grant{region: r}
		e.granted[r.id], r.peers[e] = g, struct{}{}
	}
	return g
}

func (e *Endpoint) dropGrant(r *Region) {
	delete(e.granted, r.id)
	delete(r.peers, e)
	e.lastReached = nil
}

func (e *Endpoint) dropGrants() {
	for _, g := range e.granted {
		e.dropGrant(g.region)
	}
}

// revoke tells the peer that r is closed. If the peer's device may be using r,
// it returns an op that succeeds once that has stopped.
func (e *Endpoint) revoke(r *Region) *op {
	device := e.granted[r.id].device
	e.dropGrant(r)
	for _, o := range e.bulk.values() {
		if o.kind == opServe && o.at == r.id {
			e.endServe(o, wire.NoRegion)
		}
	}
	if !device {
		e.post(transport.Header{Op: wire.Revoke, A: r.id}, nil)
		return nil
	}
	o := e.begin(opRevoke, layout.Buffer{}, 0)
	if !o.done {
		e.remember(o)
		e.post(transport.Header{Op: wire.Revoke, A: r.id, B: o.id}, nil)
	}
	return o
}

func (e *Endpoint) onRevoked(id uint64) {
	if o := e.asked[id]; o != nil && o.kind == opRevoke && o.id == id {
		delete(e.asked, id)
		e.w.finish(o, nil)
	}
}

func (e *Endpoint) reply(id uint64, result wire.Result, old uint64, payload []byte) {
	e.post(transport.Header{Op: wire.Reply, Aux: uint16(result), A: id, B: old}, payload)
}

func (e *Endpoint) onOpen(id uint64, payload []byte) {
	w := e.w
	e.used = true
	key, ok := wire.ParseKey(payload)
	r := w.byID[key.Region]
	switch {
	case id == wire.SegmentName(id):
		e.broke("a question's id is out of range")
		return
	case !ok || r == nil || r.closed || subtle.ConstantTimeCompare(key.Secret[:], r.secret[:]) != 1:
		e.reply(id, e.tally(wire.NoRegion), 0, nil)
		return
	case r.access&(Read|Write|Atomic) == 0:
		e.reply(id, e.tally(wire.NoRight), 0, nil)
		return
	}
	g := e.grantFor(r)
	g.opens++
	info := wire.RegionInfo{Region: r.id, Size: len(r.data), Access: uint8(r.access), Skew: uint8(memory.Address(r.data) % 8)}
	info.Mapped = e.shared != nil && r.mappable() && e.shared.Share(id, r.segment.FD)
	if e.rdma != nil && len(r.data) > 0 {
		if _, err := r.registeredWith(e.rdma.Fabric()); err != nil {
			w.counts.registrationFailures++
			w.log.Debug("a region is served by messages instead of the device", "bytes", len(r.data), "reason", err)
		}
	}
	if r.registration != nil && (e.rdma != nil || r.access&DeviceAtomics != 0) {
		at := r.registration.Target(r.data)
		info.Addr, info.Key, info.Device, g.device = at.Addr, at.Key, true, true
	}
	w.scratch = info.Append(w.scratch[:0])
	e.reply(id, wire.OK, 0, w.scratch)
}

func (e *Endpoint) onForget(region uint64) {
	g := e.granted[region]
	if g == nil || g.opens == 0 {
		return
	}
	if g.opens--; g.opens == 0 {
		if g.device, e.lastReached = false, nil; !g.shared {
			e.dropGrant(g.region)
		}
	}
}

// reach checks an access to n bytes at off.
func (e *Endpoint) reach(region uint64, right Access, off, n uint64) (*Region, wire.Result) {
	r := e.lastReached
	if r == nil || r.id != region {
		g := e.granted[region]
		if g == nil || g.opens == 0 {
			return nil, wire.NoRegion
		}
		r, e.lastReached = g.region, g.region
	}
	switch {
	case r.access&right != right:
		return nil, wire.NoRight
	case !wire.Within(off, n, len(r.data)):
		return nil, wire.OutOfBounds
	}
	return r, wire.OK
}

// tally counts an access and passes its result on.
func (e *Endpoint) tally(result wire.Result) wire.Result {
	if result != wire.OK {
		e.route.counts.refused++
		return result
	}
	e.route.counts.served++
	e.w.served = true
	e.w.signalWatchers()
	return result
}

// fault reports an operation that has no reply. The peer keeps only the first.
func (e *Endpoint) fault(result wire.Result) {
	if !e.faulted {
		e.faulted = true
		e.post(transport.Header{Op: wire.Fault, Aux: uint16(result)}, nil)
	}
}

func (e *Endpoint) onPut(h transport.Header, data []byte) {
	e.arrivals += uint64(len(data))
	r, result := e.reach(h.A, Write, h.B, uint64(len(data)))
	switch {
	case e.tally(result) != wire.OK:
		if h.Aux&wire.PutQuiet == 0 {
			e.fault(result)
		}
	case len(data) > 0 && &r.data[h.B] != &data[0]: // not read in place
		cpu.Copy(r.data[h.B:], data)
	default:
		cpu.RaceRelease() // the detector may have seen the link write it
	}
}

func (e *Endpoint) onGet(h transport.Header, payload []byte) {
	want, ok := wire.ParseRange(payload)
	if !ok || e.serving >= wire.MaxQuestions {
		e.broke("a get is malformed or one too many")
		return
	}
	r, result := e.reach(h.B, Read, want.Offset, want.Length)
	if e.tally(result) != wire.OK || want.Length == 0 {
		e.reply(h.A, result, 0, nil)
		return
	}
	data := r.data[want.Offset:][:want.Length]
	if len(data) <= transport.MinFrame {
		if room := e.reserve(len(data)); room != nil {
			cpu.Copy(room, data)
			e.link.Commit(transport.Header{Op: wire.Reply, A: h.A})
			if e.batches {
				e.stir()
			}
			return
		}
	}
	o := e.own(opServe)
	o.id, o.at, o.end = h.A, r.id, len(data)
	o.buf.Reset(layout.Bytes(data))
	e.serving++
	e.bulk.push(&o.queue, o)
	e.stir()
}

func (e *Endpoint) endServe(o *op, result wire.Result) {
	id := o.id
	e.serving--
	e.w.finish(o, nil)
	e.reply(id, result, 0, nil)
}

func (e *Endpoint) onCancel(id uint64) {
	for n := e.bulk.head; n != nil; n = n.next {
		if o := n.value; o.kind == opServe && o.id == id {
			e.endServe(o, wire.Canceled)
			return
		}
	}
}

func (e *Endpoint) onAtomic(h transport.Header, payload []byte) {
	args, ok := wire.ParseOperands(payload)
	op, width := cpu.Op(h.Aux>>8), uint64(h.Aux&0xff)
	if !ok || op > cpu.Load || width == 0 || width > 8 || width&(width-1) != 0 {
		e.broke("an atomic is malformed")
		return
	}
	e.arrivals++
	var old uint64
	r, result := e.reach(h.B, Atomic, args.Offset, width)
	switch {
	case result != wire.OK:
	case r.access&DeviceAtomics != 0:
		result = wire.NoDevice
	case (memory.Address(r.data)+args.Offset)%width != 0:
		result = wire.Misaligned
	default:
		old = cpu.Atomic(unsafe.Pointer(&r.data[args.Offset]), int(width), op, args.Value, args.Compare)
	}
	if e.tally(result); h.A != 0 {
		e.reply(h.A, result, old, nil)
	} else if result != wire.OK {
		e.fault(result)
	}
}

func (e *Endpoint) onProbe(id, region uint64) {
	result := wire.OK
	if region != 0 {
		_, result = e.reach(region, 0, 0, 0)
	}
	e.faulted = false
	e.reply(id, result, 0, nil)
}
