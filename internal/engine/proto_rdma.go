package engine

// Over RDMA the device moves the data: it reads offered messages, and does puts
// and gets, straight from registered memory or through the link's own buffers.

import (
	"math"

	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/cpu"
	"github.com/weft-hpc/weft/internal/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// What a device has been given cannot be passed or taken back. So a request is at
// most maxDeviceStep, and an endpoint has about maxDeviceBytes under way: several
// round trips' worth at 400 Gbit/s.
const (
	maxDeviceStep  = 512 << 10
	maxDeviceBytes = 2 << 20
)

func (c costing) reachesDevice() bool {
	return c.caps.MaxTransfer > 0 && c.key.Remote() == choose.Registered && c.key.Class() == layout.Contiguous
}

func costRDMACopy(c costing) (choose.Line, bool) {
	line := choose.Line{Min: 1, Max: math.MaxInt, Overhead: c.trips(), PerByte: c.DirectByte + 2*memoryByte}
	return line, c.reachesDevice() && c.caps.MaxBounce > 0
}

func costRDMADirect(c costing) (choose.Line, bool) {
	line := c.direct()
	line.Min, line.Max = 1, math.MaxInt
	line.Overhead += c.trips()
	return line, c.reachesDevice()
}

// register gives o a registration of data, its buffer: its region's if it has
// one, and otherwise one that lasts for this transfer.
func (e *Endpoint) register(o *op, data []byte, rights transport.Rights) bool {
	if o.registration != nil {
		return true
	}
	var err error
	fabric := e.rdma.Fabric()
	switch f, r := o.fragment, o.region; {
	case f != nil:
		if f.registration == nil {
			f.registration, err = fabric.Register(f.data, transport.RemoteRead)
		}
		o.registration = f.registration
	case r != nil && rights&transport.RemoteRead != 0:
		o.registration, err = r.readableBy(fabric)
	case r != nil:
		o.registration, err = r.registeredWith(fabric)
	default:
		if o.registration, err = fabric.Register(data, rights); err == nil {
			o.ownsReg = true
			e.w.counts.registrations++
		}
	}
	if err != nil {
		o.registration = nil
		e.w.counts.registrationFailures++
		e.w.log.Debug("memory is copied instead of registered", "bytes", len(data), "reason", err)
	}
	return err == nil
}

func (w *Worker) unregister(o *op) {
	if o.ownsReg {
		o.registration.Close()
		w.counts.registrations--
	}
	o.registration, o.ownsReg = nil, false
}

// exposeToDevice returns the flags of an offer, or none if it cannot be read.
func (e *Endpoint) exposeToDevice(o *op, data []byte, source *wire.Source) (flags uint16) {
	if !e.register(o, data, transport.RemoteRead) {
		return 0
	}
	at := o.registration.Target(data)
	source.Addr, source.Key = at.Addr, uint64(at.Key)
	return wire.OfferDevice
}

// fetchByDevice reports whether o will be read by the device.
func (e *Endpoint) fetchByDevice(o *op, f *offer) bool {
	dst, ok := o.buf.Buffer().Contiguous()
	if f.flags&wire.OfferDevice == 0 || e.rdma == nil || !ok {
		return false
	}
	// Without a registration the link's buffers do, a piece at a time.
	if o.end > 4*e.route.caps.MaxBounce {
		o.useRegion(dst)
		if !e.register(o, dst[:o.end], transport.LocalWrite) && e.route.caps.MaxBounce == 0 {
			return false
		}
	}
	o.protocol, o.at, o.grant = protoRDMADirect, f.source.Addr, transport.Ticket(f.source.Key)
	return true
}

func (e *Endpoint) stepDeviceFetch(o *op) int {
	n := e.stepDevice(o, transport.Target{Addr: o.at, Key: uint32(o.grant)})
	if n != blocked {
		o.touched = true
		e.copied(o, n)
	}
	return n
}

// stepDevice posts one put or get for the next bytes of o, which start at base.
func (e *Endpoint) stepDevice(o *op, base transport.Target) int {
	limit := e.deviceStep()
	if o.registration == nil {
		limit = e.route.caps.MaxBounce // and the link has few such buffers
	} else if e.deviceBytes >= maxDeviceBytes {
		return blocked
	}
	piece := o.buf.Piece(o.off, min(o.end-o.off, limit))
	base.Addr += uint64(o.off)
	var done transport.Completion = o
	var posted bool
	cpu.RaceRelease()
	switch {
	case o.kind != opPut:
		posted = e.rdma.Get(piece, o.registration, base, done)
	case o.registration == nil && o.flags&choose.Sync == 0:
		done = nil
		fallthrough
	default:
		posted = e.rdma.Put(piece, o.registration, base, done)
	}
	if !posted {
		return blocked
	}
	if done != nil {
		o.inflight++
	}
	if o.registration != nil {
		o.deviceBytes += len(piece)
		e.deviceBytes += len(piece)
	}
	return len(piece)
}

func (e *Endpoint) deviceStep() int { return min(e.route.caps.MaxTransfer, maxDeviceStep) }

// landed accounts for o's oldest request. Each but its last is a whole step.
func (e *Endpoint) landed(o *op) {
	if e.deviceBytes >= maxDeviceBytes && e.err == nil {
		e.stir()
	}
	n := min(o.deviceBytes, e.deviceStep())
	o.deviceBytes -= n
	e.deviceBytes -= n
}

// stepDeviceAccess posts one piece of a put or get.
func (e *Endpoint) stepDeviceAccess(o *op) int {
	if !o.started && o.protocol == protoRDMADirect {
		data, _ := o.buf.Buffer().Contiguous()
		rights := transport.LocalWrite
		if o.kind == opPut {
			rights = 0
		}
		if !e.register(o, data, rights) {
			if o.protocol = protoRDMACopy; e.route.caps.MaxBounce == 0 {
				o.protocol = framesFor(o.kind)
				return 0
			}
		}
	}
	info := &o.remote.info
	n := e.stepDevice(o, transport.Target{Addr: info.Addr + o.at, Key: info.Key})
	if n == blocked {
		return blocked
	}
	if !o.started {
		o.started = true
		e.route.countUse(o.protocol, o.size, o.protocol == protoRDMADirect)
	}
	if o.kind == opPut {
		e.deviceWrites++
	}
	if o.off += n; o.off == o.end {
		if o.queue.remove(); o.inflight == 0 {
			e.accessed(o)
		}
	}
	return n
}

// Complete implements [transport.Completion].
func (o *op) Complete(old uint64, err error) {
	e := o.ep
	cpu.RaceAcquire()
	o.inflight--
	e.landed(o)
	switch {
	case o.ending:
		e.w.chores = true
	case err != nil:
		e.Fail(err)
	case o.kind == opAtomic:
		e.deviceAtomicDone(o, old)
	case o.kind == opFlush:
		e.flushed(o)
	case o.kind == opPut || o.kind == opGet:
		if o.inflight == 0 && o.off == o.end {
			e.accessed(o)
		}
	default:
		e.continueFetch(o)
	}
}
