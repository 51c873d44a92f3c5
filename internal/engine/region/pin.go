package region

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weft-hpc/weft/internal/transport"
)

// A Purpose says what a device's registration of a region is needed for.
type Purpose uint8

// A registration serves every purpose that it can. But a key that is handed out
// allows no more than its holder may do, so a region whose key allows anything but
// reading needs a second registration to be the source of a message.
const (
	WithRights    Purpose = iota // what the region's key allows
	ForOffers                    // a message's receiver can read the region, and do nothing else
	AsSource                     // of this side's puts
	AsDestination                // of this side's gets and receives
)

type pins struct {
	pinning sync.Mutex            // held while the device is asked, and so never by a shard
	pinned  atomic.Pointer[[]pin] // replaced under pinning
	gone    bool
}

type pin struct {
	fabric       transport.Fabric
	remote       transport.Rights
	registration transport.Registration // nil if the device refused
	err          error
	readOnly     error // why the device cannot write the memory, though it can read it
}

func (p *pin) serve(purpose Purpose) (transport.Registration, error) {
	if purpose == AsDestination && p.readOnly != nil {
		return nil, p.readOnly
	}
	return p.registration, p.err
}

func (r *Region) find(fabric transport.Fabric, purpose Purpose) (found *pin) {
	all := r.pinned.Load()
	if all == nil {
		return nil
	}
	remote := r.remoteRights(purpose)
	for i := range *all {
		switch p := &(*all)[i]; {
		case p.fabric != fabric:
		case purpose >= AsSource && p.registration != nil:
			return p
		case p.remote == remote:
			found = p
		}
	}
	return found
}

// Pinned returns what Pin would, if that needs no waiting.
func (r *Region) Pinned(fabric transport.Fabric, purpose Purpose) (_ transport.Registration, known bool) {
	p := r.find(fabric, purpose)
	if p == nil {
		return nil, false
	}
	registration, _ := p.serve(purpose)
	return registration, true
}

// Pin registers the region with a device, once, even if that fails. It can take seconds.
func (r *Region) Pin(fabric transport.Fabric, purpose Purpose) (transport.Registration, error) {
	r.pinning.Lock()
	defer r.pinning.Unlock()
	if r.gone {
		return nil, transport.ErrClosed
	}
	if p := r.find(fabric, purpose); p != nil {
		return p.serve(purpose)
	}
	p := pin{fabric: fabric, remote: r.remoteRights(purpose)}
	p.registration, p.err = r.register(fabric, p.remote|transport.LocalWrite)
	if p.err != nil && p.remote&^transport.RemoteRead == 0 {
		p.readOnly = p.err // as for a file that is mapped for reading
		p.registration, p.err = r.register(fabric, p.remote)
	}
	if p.err != nil {
		p.registration = nil
	}
	var all []pin
	if old := r.pinned.Load(); old != nil {
		all = slices.Clone(*old)
	}
	all = append(all, p)
	r.pinned.Store(&all)
	return p.serve(purpose)
}

func (r *Region) register(fabric transport.Fabric, rights transport.Rights) (transport.Registration, error) {
	if r.GPU != nil {
		return r.registerGPU(fabric, rights)
	}
	if r.segment != nil {
		return fabric.Register(r.segment.Data, rights)
	}
	return fabric.Register(r.Data, rights)
}

// remoteRights returns those of a new registration. For local use they are those
// that the region is likeliest to need later.
func (r *Region) remoteRights(purpose Purpose) (rights transport.Rights) {
	if r.Access&Read != 0 {
		rights |= transport.RemoteRead
	}
	if r.Access&Write != 0 {
		rights |= transport.RemoteWrite
	}
	if r.Access&Atomic != 0 && r.Access&DeviceAtomics != 0 {
		rights |= transport.RemoteAtomic
	}
	if purpose == ForOffers || purpose != WithRights && rights == 0 {
		return transport.RemoteRead
	}
	return rights
}

func (r *Region) unpin() {
	r.pinning.Lock()
	defer r.pinning.Unlock()
	r.gone = true
	if all := r.pinned.Swap(nil); all != nil {
		for _, p := range *all {
			if p.registration != nil {
				p.registration.Close()
			}
		}
	}
}
