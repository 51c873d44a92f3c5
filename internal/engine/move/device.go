package move

// Over RDMA the device moves the data: it reads offered messages, and does puts
// and gets, straight from registered memory or through the link's own buffers.

import (
	"errors"

	"github.com/weft-hpc/weft/internal/base/count"
	"github.com/weft-hpc/weft/internal/base/cpu"
	"github.com/weft-hpc/weft/internal/choose"
	"github.com/weft-hpc/weft/internal/engine/conn"
	"github.com/weft-hpc/weft/internal/engine/region"
	"github.com/weft-hpc/weft/internal/mem/fault"
	"github.com/weft-hpc/weft/internal/mem/layout"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// What a device has been given cannot be passed or taken back. So a request is at
// most maxDeviceStep, and an endpoint has about maxDeviceBytes under way on each lane:
// several round trips' worth at 400 Gbit/s.
const (
	maxDeviceStep  = 1 << 20
	maxDeviceBytes = 2 << 20
)

// ErrNoDevice is what Moved gets if the device can reach the buffer in no way. The transfer
// is back at its start.
var ErrNoDevice = errors.New("the device cannot reach the buffer")

// device is a transfer's use of the RDMA device.
type device struct {
	registration transport.Registration
	pin          *pin // the registration that is being made
	registered   bool // registration is final, though perhaps nil
	owned        bool // and lasts only for this transfer
	fetches      bool // it reads an offered message
	paged        bool // registration pins nothing, so the buffer may fault
	toDevice     bool // the other side's memory is a GPU's
	unreachable  bool // no lane could do one of its requests
	inflight     int  // requests that have not completed
	deviceBytes  int  // of the registered buffer, in those
}

// A pin is a registration that is being made off the lock.
type pin struct {
	transfer     *Transfer // nil once that has been released
	registration transport.Registration
	err          error
}

// register gets a registration of data, which is the buffer or its fragment: the
// region's or the fragment's own, or else one for this transfer. It reports false
// while that takes its time, and schedules the conn when it has ended.
func (t *Transfer) register(data []byte, rights transport.Rights) (ended bool) {
	if t.registered || t.pin != nil {
		return t.registered
	}
	loop, fabric := t.path.Conn.Loop, t.path.RDMA.Fabric()
	purpose := region.AsSource
	if rights&transport.RemoteRead != 0 {
		purpose = region.ForOffers
	} else if rights&transport.LocalWrite != 0 {
		purpose = region.AsDestination
	}
	r := t.hold.Region()
	if f := t.fragment; f != nil {
		if f.fabric != fabric {
			f.deregister(loop)
		}
		r, data, t.registration, t.registered = nil, f.data, f.registration, f.registration != nil
	} else if r != nil {
		t.registration, t.registered = r.Pinned(fabric, purpose)
	} else if t.OnGPU() {
		t.registered = true // its region has closed
	} else if purpose != region.ForOffers && t.path.Conn.Route.Caps.Paging {
		t.registration, _ = fabric.Register(data, rights)
		t.registered, t.paged = true, true
	}
	if !t.registered {
		t.pinAside(fabric, r, purpose, data, rights)
	}
	return t.registered
}

func (t *Transfer) pinAside(fabric transport.Fabric, r *region.Region, purpose region.Purpose, data []byte, rights transport.Rights) {
	loop, p := t.path.Conn.Loop, &pin{transfer: t}
	t.pin = p
	loop.Offload(func() {
		if r != nil {
			p.registration, p.err = r.Pin(fabric, purpose)
		} else {
			p.registration, p.err = fabric.Register(data, rights)
		}
	}, func() {
		if p.transfer != nil {
			t.pinned(fabric, r == nil)
		} else if p.err == nil && r == nil {
			loop.Offload(p.registration.Close, nil)
		}
	})
	loop.Offloaded()
}

func (t *Transfer) pinned(fabric transport.Fabric, fresh bool) {
	p, l := t.pin, t.path.Conn
	t.pin, t.registered = nil, true
	l.Schedule()
	if p.err != nil {
		l.Count(count.RegistrationFailures, 1)
		l.Debug("memory is copied instead of registered", p.err)
		return
	}
	if t.registration = p.registration; t.fragment != nil {
		t.fragment.fabric, t.fragment.registration = fabric, p.registration
	} else if t.owned = fresh; fresh {
		t.path.Shard.Registrations++
	}
}

// abandonPin lets the transfer end without waiting for its registration, which
// neither reads nor writes the buffer.
func (t *Transfer) abandonPin() {
	if t.pin != nil {
		t.pin.transfer, t.pin = nil, nil
	}
}

// deregister reports whether the transfer must wait for its registration to end, and then settles again.
func (t *Transfer) deregister() bool {
	if !t.owned {
		return false
	}
	loop := t.path.Conn.Loop
	t.owned = false
	loop.Offload(t.registration.Close, func() {
		t.path.Shard.Registrations--
		t.settle()
	})
	loop.Offloaded()
	return true
}

// Device readies the transfer to put to or get from a target, on the buffer
// itself if inPlace is set and it can be registered. A synced put is Moved only
// once it has taken effect. The caller queues its Work.
func (t *Transfer) Device(target transport.Target, put, synced, inPlace bool) {
	t.step, t.at, t.grant = (*Transfer).stepDevice, target.Addr, transport.Ticket(target.Key)
	t.writes, t.synced, t.inPlace, t.toDevice = put, synced, inPlace, target.OnDevice
	if t.scattered() {
		t.step = (*Transfer).stepChain
	}
}

// fetchByDevice reports whether the device will read the message.
func (t *Transfer) fetchByDevice(o *Offer) bool {
	p := t.path
	dst, ok := t.Buf.Buffer().Contiguous()
	if o.Flags&wire.OfferDevice == 0 || p.RDMA == nil {
		return false
	}
	if t.OnGPU() {
		return t.fetchToGPU(o)
	}
	if !ok {
		return false
	}
	t.step, t.at, t.fetches = (*Transfer).stepDevice, o.Source.Addr, true
	// Like any get, it goes through the link's registered buffers if pinning costs more.
	dst = dst[:t.end]
	protocol, _ := p.Choose(choose.Get, 0, layout.Bytes(dst), t.Hold(p.Shard.Regions.Holding(dst)), choose.Registered)
	if t.inPlace = protocol != choose.RDMACopy; t.inPlace {
		t.register(dst, transport.LocalWrite) // so that several are pinned at once
	}
	return true
}

// stepDevice posts one put or get.
func (t *Transfer) stepDevice(int) int {
	p := t.path
	if t.inPlace && !t.registered {
		rights := transport.LocalWrite
		if t.writes {
			rights = 0
		}
		if !t.register(t.Buf.Buffer().Run()[:t.end], rights) {
			return conn.Blocked
		}
	}
	limit := p.deviceStep()
	switch {
	case t.registration == nil:
		limit = p.Conn.Route.Caps.MaxBounce // and the link has few such buffers
	case p.deviceFull():
		return conn.Blocked
	}
	if limit == 0 {
		t.Work.Leave()
		t.deviceDone(ErrNoDevice)
		return 0
	}
	if piece, _ := t.piece(limit); (t.registration == nil || t.paged) && t.faults(piece) {
		t.sink.Cancel(fault.Err)
		return 0
	}
	n := t.post(limit)
	if n != conn.Blocked && t.advance(n) {
		if t.writes && t.synced {
			t.inflight++
			p.RDMA.Drain(t)
		} else if t.inflight == 0 {
			t.deviceDone(nil)
		}
	}
	return n
}

// faults reports whether a piece that is not pinned would fault, which would cost the link.
func (t *Transfer) faults(piece []byte) bool {
	return t.writes && !fault.Readable(piece) || !t.writes && !fault.Writable(piece)
}

func (t *Transfer) target(at uint64) transport.Target {
	return transport.Target{Addr: at, Key: uint32(t.grant), OnDevice: t.toDevice}
}

func (p *Path) deviceFull() bool { return p.deviceBytes >= maxDeviceBytes*p.RDMA.Width() }

func (t *Transfer) post(limit int) int {
	p := t.path
	piece, at := t.piece(limit)
	target := t.target(at)
	var done transport.Completion = t
	if t.writes && t.registration == nil && !t.toDevice {
		done = nil // the link has made a copy
	}
	cpu.RaceRelease()
	if t.writes && !p.RDMA.Put(piece, t.registration, target, done) || !t.writes && !p.RDMA.Get(piece, t.registration, target, done) {
		return conn.Blocked
	}
	if done != nil {
		t.inflight++
	}
	if t.registration != nil {
		t.deviceBytes += len(piece)
		p.deviceBytes += len(piece)
	}
	if t.touched = true; t.writes {
		p.DeviceWrites++
	}
	if t.off == 0 && !t.fetches {
		protocol := choose.RDMACopy
		if t.registration != nil {
			protocol = choose.RDMADirect
		}
		p.Conn.Counts.Prepared(protocol, t.end, t.registration != nil)
	}
	return len(piece)
}

func (p *Path) deviceStep() int { return min(p.Conn.Route.Caps.MaxTransfer, maxDeviceStep) }

func (t *Transfer) deviceDone(err error) {
	if err == nil && !t.writes {
		t.flushWrites()
	}
	switch {
	case t.fetches:
		t.continueFetch()
	case err != nil:
		t.sink.Moved(err)
	default:
		t.Finish()
	}
}

// startAgain leaves the whole transfer to frames, once the device has finished with it.
func (t *Transfer) startAgain() {
	t.unreachable = true
	t.path.Conn.Withdraw(&t.Work)
	if t.inflight == 0 {
		t.off = 0
		t.deviceDone(ErrNoDevice)
	}
}

// Complete implements [transport.Completion]. Each request but a transfer's last is a whole step.
func (t *Transfer) Complete(_ uint64, err error) {
	p := t.path
	cpu.RaceAcquire()
	if p.deviceBytes >= maxDeviceBytes {
		p.Conn.Schedule()
	}
	n := min(t.deviceBytes, p.deviceStep())
	t.inflight--
	t.deviceBytes -= n
	p.deviceBytes -= n
	switch {
	case t.released:
		t.settle()
	case err != nil && !errors.Is(err, transport.ErrUnreachable):
		p.Conn.Owner.Fail(err)
	case err != nil || t.unreachable:
		t.startAgain()
	case t.inflight == 0 && t.off == t.end:
		t.deviceDone(nil)
	}
}
