package engine

// The protocols of puts and gets that need no device: through a mapping, or in
// frames that the owner's library serves.

import (
	"math"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

func costMappedAccess(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: math.MaxInt, Overhead: c.packing(), PerByte: memoryByte}
	return line, c.caps.PeerMap && c.key.Remote() == choose.Shared
}

// served is the cost of involving the owner's processor where a device would do.
func (c costing) served() float64 {
	if c.caps.MaxTransfer > 0 {
		return c.Latency
	}
	return c.Frame
}

func costPutBuffered(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: math.MaxInt, Overhead: c.trip() + c.served() + c.packing(), PerByte: c.Byte}
	return line, c.key.Operation() == choose.Put
}

func costPutInPlace(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: math.MaxInt, Overhead: c.trip() + c.served() + c.gathering(), PerByte: c.GatherByte}
	return line, c.key.Operation() == choose.Put && c.caps.MaxGather > 0
}

func costGetServed(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: math.MaxInt, Overhead: c.trips() + c.served() + c.packing(), PerByte: c.Byte}
	if c.caps.MaxGather > 0 {
		line.PerByte = min(c.Byte, c.GatherByte)
	}
	return line, c.key.Operation() == choose.Get
}

// framesFor returns the protocol that always works for a put or get.
func framesFor(kind opKind) protocol {
	if kind == opPut {
		return protoPutBuffered
	}
	return protoGetServed
}

// stepMappedAccess copies one piece of a put or get that could not go without the lock.
func (e *Endpoint) stepMappedAccess(o *op) int {
	r := o.remote
	if r.closed { // and so unmapped
		o.protocol, o.off = framesFor(o.kind), 0
		return 0
	}
	n := min(o.end-o.off, quantum)
	piece := r.view.Data[int(o.at)+o.off:][:n]
	if o.kind == opPut {
		cpu.RaceRelease()
		o.buf.Pack(piece, o.off)
	} else {
		o.buf.Unpack(o.off, piece)
		cpu.RaceAcquire()
	}
	cpu.Fence()
	if o.off += n; !r.view.Live() {
		e.w.finish(o, refusal(wire.NoRegion))
	} else if o.off == o.end {
		e.route.counts.protocols[protoMappedAccess]++
		e.accessed(o)
	}
	return n
}

func (e *Endpoint) stepPut(o *op) int {
	region, synced := o.remote.info.Region, o.flags&choose.Sync != 0
	if o.off == o.end {
		return e.ask(o, transport.Header{Op: wire.Probe, B: region}, nil)
	}
	h := transport.Header{Op: wire.Put, A: region, B: o.at + uint64(o.off)}
	if synced {
		h.Aux = wire.PutQuiet
	}
	n := e.emit(h, o, o.protocol == protoPutInPlace)
	if n == blocked {
		return blocked
	}
	if o.off == 0 {
		e.route.countUse(o.protocol, o.size, o.protocol == protoPutInPlace)
	}
	e.wrote(n)
	if o.off += n; o.off == o.end && !synced {
		e.accessed(o)
	}
	return n
}

func (e *Endpoint) stepGet(o *op) int {
	w := e.w
	w.scratch = wire.Range{Offset: o.at, Length: uint64(o.size)}.Append(w.scratch[:0])
	if e.ask(o, transport.Header{Op: wire.Get, B: o.remote.info.Region}, w.scratch) == blocked {
		return blocked
	}
	o.pulled = span{0, o.size}
	e.route.counts.protocols[protoGetServed]++
	return 0
}

// getting returns the get that asked a question, or nil.
func (e *Endpoint) getting(id uint64) *op {
	if o := e.asked[id]; o != nil && o.kind == opGet {
		return o
	}
	return nil
}

func (e *Endpoint) onGetData(id, off uint64, data []byte) {
	if o := e.getting(id); o != nil {
		e.storePulled(o, off, data)
	}
}

// gotten handles a get's reply, which holds whatever data has not come before it.
func (e *Endpoint) gotten(o *op, data []byte) {
	if len(data) != o.pulled.end-o.pulled.off {
		e.broke("it answered a get with the wrong length")
		return
	}
	o.buf.Unpack(o.pulled.off, data)
	e.accessed(o)
}
