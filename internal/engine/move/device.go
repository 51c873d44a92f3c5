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
	"github.com/weft-hpc/weft/internal/mem/memory"
	"github.com/weft-hpc/weft/internal/transport"
	"github.com/weft-hpc/weft/internal/wire"
)

// What a device has been given cannot be passed or taken back. So a request is at
// most maxDeviceStep, and an endpoint has about maxDeviceBytes under way on each lane:
// several round trips' worth at 400 Gbit/s.
const (
	maxDeviceStep  = 1 << 20
	maxDeviceBytes = 2 << 20
	// Where either side is scattered, a request is a chain of up to maxChain pieces, with one
	// doorbell. Each counts as postCost bytes at least, in a budget and among those under way.
	maxChain = 64
	postCost = 2 << 10
)

// ErrNoDevice is what Moved gets if the device can reach the buffer in no way. The transfer
// is back at its start.
var ErrNoDevice = errors.New("the device cannot reach the buffer")

// device is a transfer's use of the RDMA device.
type device struct {
	registration transport.Registration
	pin          *pin   // the registration that is being made
	registered   bool   // registration is final, though perhaps nil
	owned        bool   // and lasts only for this transfer
	paged        bool   // registration pins nothing, so the buffer may fault
	toDevice     bool   // the other side's memory is a GPU's
	unreachable  bool   // no lane could do one of its requests
	base         uint64 // the address of the other side's region
	inflight     int    // requests that have not completed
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
	t.path.offload(func() {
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
	t.owned = false
	t.path.offload(t.registration.Close, func() {
		t.path.Shard.Registrations--
		t.settle()
	})
	return true
}

// Device readies the transfer to put to or get from the region at a target, on the buffer
// itself if inPlace is set and it can be registered. A synced put is Moved only
// once it has taken effect. The caller queues its Work.
func (t *Transfer) Device(target transport.Target, put, synced, inPlace bool) {
	t.step, t.base, t.grant = (*Transfer).stepDevice, target.Addr, transport.Ticket(target.Key)
	t.writes, t.synced, t.inPlace, t.toDevice = put, synced, inPlace, target.OnDevice
}

// fetchByDevice reports whether the device will try to read the message.
func (t *Transfer) fetchByDevice(o *Offer) bool {
	p, buf := t.path, t.Buf.Buffer()
	dst, contiguous := buf.Contiguous()
	switch {
	case o.Flags&wire.OfferDevice == 0 || p.RDMA == nil:
		return false
	case contiguous:
		// Like any get, it goes through the link's registered buffers if pinning costs more.
		dst = dst[:t.end]
		protocol, _ := p.Choose(choose.Get, 0, layout.Bytes(dst), t.Hold(p.Shard.Regions.Holding(dst)), choose.Registered)
		t.inPlace = protocol != choose.RDMACopy
		if t.inPlace {
			t.register(dst, transport.LocalWrite) // so that several are pinned at once
		}
	case t.OnGPU() && t.stage.region.GPU.Info.Direct && (buf.Pieces() == 1 || p.Conn.Route.Caps.GetAlign == 1):
		t.inPlace = true
	default:
		return false
	}
	t.step, t.at = (*Transfer).stepDevice, o.Source.Addr
	return true
}

// A request is what the device has been given in one step, and has not completed.
type request struct {
	transfer *Transfer
	weight   int
}

// scattered reports whether either side has several runs.
func (t *Transfer) scattered() bool { return t.far != nil || !t.Buf.Buffer().Plain() }

// stepDevice posts one request.
func (t *Transfer) stepDevice(int) int {
	p, rights := t.path, transport.LocalWrite
	if t.writes {
		rights = 0
	}
	// A lone piece that is copied needs no bound here, since the link has few buffers for those.
	if t.inPlace && !t.register(t.Buf.Buffer().Extent(), rights) ||
		(t.registration != nil || t.scattered()) && p.deviceBytes >= maxDeviceBytes*p.RDMA.Width() {
		return conn.Blocked
	}
	pieces, registration := t.nextPieces(p.Shard.pieces[:0])
	p.Shard.pieces = pieces
	defer clear(pieces)
	if t.failed() {
		return 0
	}
	if len(pieces) == 0 {
		t.startAgain()
		return 0
	}
	n, weight := t.post(pieces, registration)
	if n == 0 {
		return conn.Blocked
	}
	t.posted(registration != nil)
	switch {
	case !t.advance(n):
	case t.writes && t.synced:
		t.inflight++
		p.RDMA.Drain(t)
	case t.inflight == 0:
		t.done(nil)
	}
	return weight
}

// nextPieces appends the next pieces that all lie in registered memory, which it
// then returns too, or all outside it. Only a vector can have both kinds.
func (t *Transfer) nextPieces(pieces []transport.Piece) (_ []transport.Piece, registration transport.Registration) {
	caps, registered, most := &t.path.Conn.Route.Caps, t.Buf.Buffer().Extent(), 1
	if r := t.hold.Region(); r != nil {
		registered = r.Whole()
	}
	if t.scattered() {
		most = maxChain
	}
	for off := t.off; off < t.end && off-t.off < maxDeviceStep && len(pieces) < most; {
		local, at := t.pieceAt(off, min(caps.MaxTransfer, maxDeviceStep))
		inside := t.registration != nil && memory.Contains(registered, local)
		switch {
		case len(pieces) > 0 && inside != (registration != nil):
			return pieces, registration
		case inside:
			registration = t.registration
		case caps.MaxBounce == 0, t.OnGPU():
			return pieces, nil
		default:
			local = local[:min(len(local), caps.MaxBounce)]
		}
		// A fault in memory that is not pinned would cost the link.
		if (!inside || t.paged) && (t.writes && !fault.Readable(local) || !t.writes && !fault.Writable(local)) {
			t.Buf.SetFault()
			return pieces, nil
		}
		pieces = append(pieces, transport.Piece{Local: local, Remote: transport.Target{Addr: t.base + at, Key: uint32(t.grant), OnDevice: t.toDevice}})
		off += len(local)
	}
	return pieces, registration
}

// post gives the device as many of the pieces as it takes, and returns their length and what they count as.
func (t *Transfer) post(pieces []transport.Piece, local transport.Registration) (n, weight int) {
	p, first := t.path, pieces[0]
	cpu.RaceRelease()
	if t.writes && local == nil && !t.toDevice && len(pieces) == 1 { // The link makes a copy, so nothing need complete.
		if p.RDMA.Put(first.Local, nil, first.Remote, nil) {
			n = len(first.Local)
		}
		return n, n
	}
	r, taken := p.Shard.requests.Get(), 0
	switch {
	case len(pieces) > 1 && t.writes:
		taken = p.RDMA.PutList(pieces, local, r)
	case len(pieces) > 1:
		taken = p.RDMA.GetList(pieces, local, r)
	case t.writes && p.RDMA.Put(first.Local, local, first.Remote, r), !t.writes && p.RDMA.Get(first.Local, local, first.Remote, r):
		taken = 1
	}
	if taken == 0 {
		p.Shard.requests.Put(r)
		return 0, 0
	}
	for _, piece := range pieces[:taken] {
		n += len(piece.Local)
	}
	*r = request{t, max(n, taken*postCost)}
	t.inflight++
	p.deviceBytes += r.weight
	return n, r.weight
}

func (t *Transfer) posted(inPlace bool) {
	t.touched = true
	if t.writes {
		t.path.DeviceWrites++
	}
	if t.off == 0 && !t.fetches {
		protocol := choose.RDMACopy
		if inPlace {
			protocol = choose.RDMADirect
		}
		t.path.Conn.Counts.Prepared(protocol, t.end, inPlace)
	}
}

// startAgain leaves the whole transfer to frames, once the device has finished with it.
func (t *Transfer) startAgain() {
	t.unreachable = true
	t.path.Conn.Withdraw(&t.Work)
	if t.inflight == 0 {
		t.off = 0
		t.done(ErrNoDevice)
	}
}

// Complete implements [transport.Completion].
func (r *request) Complete(_ uint64, err error) {
	t, p := r.transfer, r.transfer.path
	if p.deviceBytes >= maxDeviceBytes {
		p.Conn.Schedule()
	}
	p.deviceBytes -= r.weight
	*r = request{}
	p.Shard.requests.Put(r)
	t.Complete(0, err)
}

// Complete follows a request or a Drain, and implements [transport.Completion].
func (t *Transfer) Complete(_ uint64, err error) {
	cpu.RaceAcquire()
	t.inflight--
	switch {
	case t.released:
		t.settle()
	case err != nil && !errors.Is(err, transport.ErrUnreachable):
		t.path.Conn.Owner.Fail(err)
	case err != nil || t.unreachable:
		t.startAgain()
	case t.inflight == 0 && t.off == t.end:
		t.flushWrites()
		t.done(nil)
	}
}
